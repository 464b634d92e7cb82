//! Reads what concerns people: `[operators]`, `[approvals]`, `dashboard_url` and `webhooks.json`.

use std::time::Duration;

use super::fields::{APPROVALS, OPERATOR};
use super::read::Fields;
use super::tree::{Format, Node};
use super::{Compiled, Diagnostic, Lines, Problem, compile_with};
use crate::model::approval::Risk;
use crate::model::digest::Digest;
use crate::model::event::Topic;
use crate::model::ids::{BadId, Role};
use crate::model::mistake::Mistake;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::access::approvals::{ANYONE, Approvals, Operator};
use crate::policy::access::webhooks::{self, Endpoint, Webhooks};
use crate::policy::rules::secret::Secret;
use crate::protocol::body::field::folded;

const MAX_ROLES: usize = 8;
const MAX_ENDPOINTS: usize = 32;

fn role(word: &str) -> Result<Role, Mistake> {
    word.parse()
        .map_err(|why: BadId| Mistake::new(why.to_string(), "write it like \"project_lead\""))
}

pub(super) fn operators(node: &Node) -> Result<Vec<Operator>, Problem> {
    let mut operators: Vec<Operator> = Vec::new();
    for entry in node.entries("`operators`, as in [operators.NAME],")? {
        let wrong = |cause: String, fix: &str| Problem::new(entry.at, cause, fix);
        let fields = Fields::of(&entry.node, "an operator")?.only(&OPERATOR.names())?;
        let digest = |text: &str| {
            Digest::from_hex(text).ok_or_else(|| {
                Mistake::new(
                    "this is not a SHA-256",
                    "give what `printf %s TOKEN | sha256sum` prints",
                )
            })
        };
        let operator = Operator {
            name: entry
                .name
                .parse()
                .map_err(|why| wrong(format!("{why}"), "choose a short, plain name"))?,
            roles: fields.or("roles", Vec::new(), |node| node.words(role))?,
            secret: fields.maybe("token", |node| node.parsed(Secret::parse))?,
            token_sha256: fields.maybe("token_sha256", |node| node.parsed(digest))?,
        };
        if operator.secret.is_some() == operator.token_sha256.is_some() {
            return Err(wrong(
                "an operator has `token` or `token_sha256`".into(),
                "give one, as in token = \"${ADA_TOKEN}\"",
            ));
        }
        if operators.iter().any(|other| other.name == operator.name) {
            return Err(wrong(format!("the name '{}' is taken", operator.name), "choose another"));
        }
        operators.push(operator);
    }
    Ok(operators)
}

pub(super) fn approvals(node: &Node) -> Result<Approvals, Problem> {
    let fields = Fields::of(node, "`approvals`")?.only(&APPROVALS.names())?;
    let mut approvals = Approvals::default();
    for risk in [Risk::Medium, Risk::High, Risk::Critical] {
        let Some(node) = fields.get(risk.wire_name()) else { continue };
        let roles = match node.text().ok().and_then(|text| text.parse::<usize>().ok()) {
            Some(count) => vec![node.parsed(|_| role(ANYONE))?; count.min(MAX_ROLES + 1)],
            None => node.words(role)?,
        };
        if roles.len() > MAX_ROLES || roles.is_empty() && risk >= Risk::High {
            let cause = format!("a {risk} risk needs from 1 to {MAX_ROLES} approvers");
            return Err(node.wrong(cause, "list their roles, or write 1 for any one operator"));
        }
        approvals.roles[risk as usize] = roles;
    }
    approvals.hold = fields.or("hold", approvals.hold, Node::duration)?;
    approvals.expires = fields.or("expires", approvals.expires, Node::positive_duration)?;
    approvals.mask = fields.or("mask", Vec::new(), |node| {
        node.words(|name| Ok(folded(name).rsplit('.').next().unwrap_or_default().to_owned()))
    })?;
    Ok(approvals)
}

/// One for each risk that a route can have and that the operators cannot approve.
pub(super) fn unfillable(policy: &Policy, lines: &Lines) -> Vec<Problem> {
    let problem = |risk: &Risk| {
        let (route, roles) = (
            policy.routes.iter().find(|it| it.stakes.possible().any(|own| own == *risk))?,
            policy.approvals.roles_for(*risk),
        );
        let names = Vec::from_iter(roles.iter().map(Role::as_str)).join(", ");
        (!policy.can_fill(roles)).then(|| {
            Problem::new(
                lines.start_of(route.rule.line),
                format!("nobody can approve this route's {risk} risk, which needs one operator for each of: {names}"),
                format!("add [operators.NAME] tables with those roles, or set {risk} = 1 under [approvals]"),
            )
        })
    };
    Risk::ALL.iter().filter_map(problem).collect()
}

pub(super) fn dashboard_url(node: &Node) -> Result<url::Url, Problem> {
    let url = url::Url::parse(node.text()?).ok();
    let is_bare = |it: &url::Url| {
        matches!(it.scheme(), "http" | "https") && it.path() == "/" && it.password().is_none()
    };
    url.filter(is_bare).ok_or_else(|| {
        node.wrong(
            "this is not the dashboard's address",
            "write it like \"https://continuum.example.com\", with no path",
        )
    })
}

pub fn webhooks(name: &str, bytes: &[u8]) -> Result<Compiled<Webhooks>, Diagnostic> {
    let compiled = compile_with(name, bytes, Format::Json, |root, _, _| {
        let fields =
            Fields::of(root, "the webhooks file")?.only(&["dashboard_base_url", "endpoints"])?;
        let listed = fields.get("endpoints").map_or(&[][..], Node::items);
        if let Some(node) = listed.get(MAX_ENDPOINTS) {
            return Err(
                node.wrong(format!("there can be {MAX_ENDPOINTS} endpoints"), "remove some")
            );
        }
        Ok(Webhooks {
            dashboard_base_url: fields.maybe("dashboard_base_url", dashboard_url)?,
            endpoints: listed.iter().map(endpoint).collect::<Result<_, _>>()?,
        })
    });
    compiled.map_err(Diagnostic::without_line)
}

fn endpoint(node: &Node) -> Result<Endpoint, Problem> {
    let known = ["url", "secret", "events", "re_notify_seconds", "retries", "timeout"];
    let fields = Fields::of(node, "an endpoint")?.only(&known)?;
    let written = fields.need("url", "https://hooks.example.com/continuum")?;
    let url = written.parsed(Secret::parse)?;
    if url.sources().next().is_none() {
        webhooks::split(written.text()?).map_err(|why| written.wrong(why, "correct it"))?;
    }
    let topic = |word: &str| {
        Topic::from_wire_name(word)
            .map_err(|fix| Mistake::new(format!("`{word}` is not an event"), fix))
    };
    let urgent = vec![Topic::ActionUnknown, Topic::ApprovalPending, Topic::RequestHuman];
    Ok(Endpoint {
        url,
        secret: fields.maybe("secret", |node| node.parsed(Secret::parse))?,
        events: fields.or("events", urgent, |node| node.words(topic))?,
        re_notify: fields.or("re_notify_seconds", Duration::from_secs(3600), Node::duration)?,
        retries: fields.or("retries", 2, |node| node.count(0, 10))? as u32,
        timeout: fields.or("timeout", Duration::from_secs(5), Node::positive_duration)?,
    })
}
