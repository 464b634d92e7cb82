//! Why no rule lets a request out, in words.

use super::RequestHead;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::rules::rule::Rule;
use crate::protocol::host::{Endpoint, WebOrigin};
use crate::protocol::path::Reading;

impl Policy {
    pub(super) fn unmatched(&self, asked: &RequestHead) -> Refusal {
        let near = self.near(&asked.origin.endpoint.host);
        let on_host = || near.exits().filter(|rule| rule.site.serves(&asked.origin));
        if let Some(rule) = on_host()
            .filter(|it| it.path.fits(&asked.path, Reading::Raw))
            .max_by(|a, b| a.specificity(b))
        {
            near_miss(asked, rule)
        } else if on_host().next().is_some() {
            Refusal::new(
                Code::RequestDenied,
                format!(
                    "{} has rules, but {} is not under any of its prefixes or paths",
                    asked.origin.authority(),
                    asked.path.masked()
                ),
                "Add a [[routes]] or [[allow]] rule for this path to the gateway's config.",
            )
        } else {
            unknown_host(&asked.origin.to_string(), &asked.origin)
        }
    }
}

pub(super) fn denied(rule: &Rule, target: &Endpoint) -> Refusal {
    let advice = format!("The [[deny]] rule is on line {} of the gateway's config.", rule.line);
    match rule.is_whole_host() {
        true => {
            Refusal::new(Code::HostDenied, format!("{} is denied by a rule", target.host), advice)
        }
        false => Refusal::new(
            Code::RequestDenied,
            format!("the request is denied by the rule {rule}"),
            advice,
        ),
    }
}

pub(super) fn near_miss(asked: &RequestHead, rule: &Rule) -> Refusal {
    let add_a_rule = "Add a [[routes]] rule if this request is a side effect, or an [[allow]] rule for it if it is harmless; `continuum suggest` drafts them.";
    let (why, advice) = if !rule.is_for(asked.agent.as_ref()) {
        (
            "it is not for this agent".into(),
            "Add the agent to that rule's `agents`, or give it a rule of its own.",
        )
    } else if !rule.methods.has(&asked.method) {
        (format!("{} is not among its allowed methods", asked.method), add_a_rule)
    } else if asked.is_websocket {
        (
            "it does not allow a WebSocket".into(),
            "Set websocket = true on an [[allow]] rule. Its messages then pass unguarded.",
        )
    } else {
        ("the request does not meet its `when`".into(), add_a_rule)
    };
    Refusal::new(Code::RequestDenied, format!("the nearest rule is {rule}, and {why}"), advice)
}

pub(super) fn unknown_host(shown: &str, origin: &WebOrigin) -> Refusal {
    Refusal::new(
        Code::HostDenied,
        format!("no upstream registered for {shown}"),
        format!(
            "To let it through, add a [[routes]] or [[allow]] rule with host = \"{origin}\" to the gateway's config."
        ),
    )
}
