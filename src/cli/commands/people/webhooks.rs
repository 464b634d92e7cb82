//! Sends webhooks from the command line: those of `resume`, `watch` and `exec`, and `notify-test`.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use crate::app::home::Home;
use crate::app::outbound;
use crate::cli::args::people::WebhooksArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, warn};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::ops::notify::news::Notification;
use crate::ops::notify::{Notifier, NotifyOutcome};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::ops::watch::report;
use crate::policy::access::webhooks::WebhookEndpoint;
use crate::store::{Access, Store, blocking, clock};

/// Builds the notifier, or returns `None` if there are no endpoints.
fn open_notifier(home: &Home, args: &WebhooksArgs) -> Result<Option<Notifier>, CliError> {
    let mut config = home.config()?;
    if let Some(path) = &args.webhooks_config {
        config.load_webhooks(path)?;
    }
    if config.policy.webhooks.endpoints.is_empty() {
        return Ok(None);
    }
    config.fill_readable_secrets();
    let certificates = config.upstream_certificates()?;
    let policy = Arc::new(config.policy);
    let store = Arc::new(home.store_for(Access::Write, &policy)?);
    let upstreams = home.upstreams_for_command(&policy, certificates)?;
    Ok(Some(outbound::notifier(policy, store, upstreams)))
}

/// Sends the webhooks that a report calls for, such as one that asks for a person. A failure is
/// only a warning, since the exit code of `resume` must stay the verdict.
pub fn notify_of_report(home: &Home, args: &WebhooksArgs, report: &ResumeReport) {
    send(home, args, &Notification::of_run(report));
}

/// Sends the webhooks for a run's advisories and faults after the sequence `after`, since there may be no
/// gateway to do so.
pub fn notify_of_watcher(home: &Home, store: &Store, run: &RunId, after: u64) {
    let all_news = store.read_blocking(|snapshot| report::news(snapshot, None)).unwrap_or_default();
    let of_run = all_news.into_iter().filter(|news| news.run_id == *run && news.sequence > after);
    send(
        home,
        &WebhooksArgs { webhooks_config: None },
        &of_run.map(Notification::of_watcher).collect::<Vec<_>>(),
    );
}

fn send(home: &Home, args: &WebhooksArgs, all_news: &[Notification]) {
    if all_news.is_empty() {
        return;
    }
    let notifier = match open_notifier(home, args) {
        Ok(Some(notifier)) => notifier,
        Ok(None) => return,
        Err(error) => return warn(format!("no webhook was sent: {}", error.message)),
    };
    let mut deliveries = Vec::new();
    for news in all_news {
        for endpoint in notifier.endpoints_for(news.topic) {
            deliveries.push(send_or_warn(&notifier, news, endpoint));
        }
    }
    blocking::wait(join_all(deliveries));
}

async fn send_or_warn(notifier: &Notifier, news: &Notification, endpoint: &WebhookEndpoint) {
    let why = match notifier.notify(news, endpoint).await {
        Ok(NotifyOutcome::Failed(why)) => why,
        Err(error) => error.to_string(),
        Ok(_) => return,
    };
    warn(format!("the webhook at {} failed: {why}", notifier.host_of(endpoint)));
}

/// `continuum notify-test`: sends a test message to every endpoint at once.
pub fn test(home: &Home, args: &WebhooksArgs, out: &mut Output) -> CliResult {
    let notifier = open_notifier(home, args)?.ok_or_else(|| {
        CliError::usage("there are no endpoints; list some in .continuum/webhooks.json")
    })?;
    let endpoints = &notifier.policy.webhooks.endpoints;
    let body = json!({"event": "test", "text": "continuum: this is a test."});
    let id = Digest::of(&clock::now().0.to_be_bytes());
    let deliveries = endpoints.iter().map(|endpoint| notifier.deliver(endpoint, id, body.clone()));
    let outcomes = blocking::wait(join_all(deliveries));

    let mut results = Vec::new();
    for (endpoint, outcome) in endpoints.iter().zip(&outcomes) {
        let host = notifier.host_of(endpoint);
        let why = outcome.as_ref().err().map(ToString::to_string);
        results.push(json!({"host": host, "ok": why.is_none(), "reason": why}));
        if !out.is_json {
            out.line(format!("{host}: {}", why.as_deref().unwrap_or("delivered")))?;
        }
    }
    if out.is_json {
        out.json(&json!({"endpoints": results}))?;
    }
    Ok(if outcomes.iter().all(Result::is_ok) { Exit::Success } else { Exit::Error })
}
