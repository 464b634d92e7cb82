//! Webhooks from the command line: `resume`'s, and `continuum notify-test`.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use crate::app::home::{Home, variable};
use crate::cli::args::people::Webhooks;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::ops::notify::news::News;
use crate::ops::notify::{Notifier, Told};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::policy::Policy;
use crate::policy::access::webhooks::SECRET_VARIABLE;
use crate::store::{Access, Store};
use crate::trust;
use crate::upstream::Upstreams;
use crate::upstream::gauge::Gauge;

pub fn notifier(policy: Arc<Policy>, store: Arc<Store>, upstreams: Arc<Upstreams>) -> Notifier {
    let shared_secret = variable(SECRET_VARIABLE).map(|it| it.into_encoded_bytes());
    Notifier { policy, store, upstreams, shared_secret }
}

/// `None` if there are no endpoints.
fn open(home: &Home, args: &Webhooks) -> Result<Option<Notifier>, Failure> {
    let config = home.config(false)?.with_webhooks(args.webhooks_config.as_deref())?;
    if config.policy.webhooks.endpoints.is_empty() {
        return Ok(None);
    }
    config.fill_what_can_be_read();
    let (roots, policy) = (config.upstream_roots()?, Arc::new(config.policy));
    let store = Arc::new(home.store(Access::Write, &policy.limits)?);
    let upstreams = home.upstreams(
        &policy,
        roots,
        trust::system_roots(),
        home.presence().addresses(),
        Gauge::default(),
    )?;
    Ok(Some(notifier(policy, store, upstreams)))
}

/// No failure here changes the verdict's exit code.
pub async fn tell_of(home: &Home, args: &Webhooks, asked: &ResumeReport) {
    let news = News::of_run(asked);
    let notifier = match news.first().map_or(Ok(None), |_| open(home, args)) {
        Ok(Some(notifier)) => notifier,
        Ok(None) => return,
        Err(failure) => return say(format!("warning: no webhook was sent: {}", failure.message)),
    };
    let notifier = &notifier;
    let each = news
        .iter()
        .flat_map(|news| notifier.endpoints_for(news.topic).map(move |endpoint| (news, endpoint)));
    join_all(each.map(|(news, endpoint)| async move {
        if let Told::Failed(why) =
            notifier.tell(news, endpoint).await.unwrap_or_else(|it| Told::Failed(it.to_string()))
        {
            say(format!("warning: the webhook at {} failed: {why}", notifier.host_of(endpoint)));
        }
    }))
    .await;
}

pub async fn test(home: &Home, args: &Webhooks, out: &mut Out) -> Outcome {
    let notifier = open(home, args)?.ok_or_else(|| {
        Failure::usage("there are no endpoints; list some in .continuum/webhooks.json")
    })?;
    let (endpoints, mut results) = (&notifier.policy.webhooks.endpoints, Vec::new());
    let body = json!({"event": "test", "text": "continuum: this is a test."});
    let outcomes = join_all(endpoints.iter().map(|it| notifier.deliver(it, body.clone()))).await;
    for (endpoint, outcome) in endpoints.iter().zip(&outcomes) {
        let (host, why) = (notifier.host_of(endpoint), outcome.as_ref().err());
        results.push(json!({"host": host, "ok": why.is_none(), "reason": why}));
        if !out.is_json {
            out.line(format!("{host}: {}", why.map_or("delivered", String::as_str)))?;
        }
    }
    if out.is_json {
        out.json(&json!({"endpoints": results}))?;
    }
    Ok(if outcomes.iter().all(Result::is_ok) { Exit::Fine } else { Exit::Error })
}
