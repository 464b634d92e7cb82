//! Reads `webhooks.json`, which says where notifications go.

use std::time::Duration;

use crate::config::people::dashboard_url;
use crate::config::read::Fields;
use crate::config::tree::{Format, Node};
use crate::config::{Compiled, Diagnostic, Problem, compile_with};
use crate::model::event::Topic;
use crate::model::mistake::Mistake;
use crate::model::text::WireName;
use crate::policy::access::webhooks::{WebhookEndpoint, WebhookSettings, split};
use crate::policy::rules::secret::Secret;

const MAX_ENDPOINTS: usize = 32;

/// Compiles the file. No error quotes a line of it, since a webhook's URL is often a secret.
pub fn webhooks(file_name: &str, bytes: &[u8]) -> Result<Compiled<WebhookSettings>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| read(root, warnings))
        .map_err(Diagnostic::without_excerpt)
}

fn read(root: &Node, warnings: &mut Vec<Problem>) -> Result<WebhookSettings, Problem> {
    let fields = Fields::of(root, "the webhooks file")?
        .tolerating(&["dashboard_base_url", "endpoints"], warnings)?;
    if let Some(surplus) = fields.get("endpoints").and_then(|list| list.items().get(MAX_ENDPOINTS))
    {
        let cause = format!("there can be {MAX_ENDPOINTS} endpoints");
        return Err(surplus.problem(cause, "remove some"));
    }
    Ok(WebhookSettings {
        dashboard_base_url: fields.optional("dashboard_base_url", dashboard_url)?,
        endpoints: fields.list("endpoints", |node| endpoint(node, warnings))?,
    })
}

fn endpoint(node: &Node, warnings: &mut Vec<Problem>) -> Result<WebhookEndpoint, Problem> {
    let known = ["url", "secret", "events", "re_notify_seconds", "retries", "timeout"];
    let fields = Fields::of(node, "an endpoint")?.tolerating(&known, warnings)?;
    let url_node = fields.required("url", "https://hooks.example.com/continuum")?;
    let url = url_node.parse_with(Secret::parse)?;
    // A URL that refers to a variable or a file cannot be checked until that has been read.
    if url.sources().next().is_none() {
        split(url_node.text()?).map_err(|why| url_node.problem(why.to_string(), "correct it"))?;
    }
    let default_topics = vec![
        Topic::ActionUnknown,
        Topic::Advisory,
        Topic::ApprovalPending,
        Topic::CapWarning,
        Topic::PossibleRepeat,
        Topic::RequestHuman,
        Topic::WatchFault,
    ];
    Ok(WebhookEndpoint {
        url,
        secret: fields.optional("secret", |node| node.parse_with(Secret::parse))?,
        events: fields.read_or("events", default_topics, |node| node.words(topic))?,
        re_notify: fields.read_or(
            "re_notify_seconds",
            Duration::from_secs(3600),
            Node::duration,
        )?,
        retries: fields.read_or("retries", 2, |node| node.count(0, 10))? as u32,
        timeout: fields.read_or("timeout", Duration::from_secs(5), Node::positive_duration)?,
    })
}

fn topic(word: &str) -> Result<Topic, Mistake> {
    Topic::from_wire_name(word)
        .map_err(|fix| Mistake::new(format!("`{word}` is not an event"), fix))
}
