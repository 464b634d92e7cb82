//! The refusals that explain why no rule lets a request out, and what to change in the config.

use super::RequestHead;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::clipped;
use crate::policy::Policy;
use crate::policy::rules::rule::Rule;
use crate::protocol::host::{Endpoint, WebOrigin};
use crate::protocol::mcp::{self, ClientMessage};
use crate::protocol::operation::Operation;
use crate::protocol::path::PathReading;

const MAX_NAME_CHARS: usize = 100;

impl Policy {
    /// Explains why a request matches no rule, by naming the closest rule if there is one.
    pub(super) fn unmatched(&self, head: &RequestHead) -> Refusal {
        if let Some(refusal) = unnamed_operation(head) {
            return refusal;
        }
        let rules = self.rules_on_host(&head.origin.endpoint.host);
        let on_origin = || rules.egress_rules().filter(|rule| rule.site.serves(&head.origin));
        let on_path = on_origin().filter(|rule| rule.path.matches(&head.path, PathReading::Raw));
        if let Some(rule) = on_path.max_by(|a, b| a.specificity(b)) {
            return near_miss(head, rule);
        }
        if on_origin().next().is_none() {
            return unknown_host(&head.origin.to_string(), &head.origin);
        }
        Refusal::new(
            Code::RequestDenied,
            format!(
                "{} has rules, but {} is not under any of its prefixes or paths",
                head.origin.authority(),
                head.path.masked()
            ),
            "Add a [[routes]] or [[allow]] rule for this path to the gateway's config.",
        )
    }
}

/// Refuses a request that no rule admits, in the terms of its own protocol.
fn unnamed_operation(head: &RequestHead) -> Option<Refusal> {
    let server = mcp::stdio_server(&head.origin.endpoint.host)
        .map_or_else(|| head.origin.authority(), |name| format!("the server '{name}'"));
    let (what, advice) = match head.operation.as_deref()? {
        Operation::Mcp(ClientMessage::ToolCall(call)) => (
            format!("this call of the tool `{}`", clipped(&call.name, MAX_NAME_CHARS)),
            "Name it in the `tool` of a [[routes]] or [[allow]] rule, whose `when` it must meet.",
        ),
        Operation::Mcp(ClientMessage::Other { .. }) => (
            "this MCP method".into(),
            "Add an [[allow]] rule for it, as with when = { field = \"method\", equals = \"resources/read\" }.",
        ),
        Operation::Mcp(_) => {
            ("any tool".into(), "`continuum suggest --help` says how to draft rules for its tools.")
        }
        Operation::Push(push) => {
            let update = push.updates.first()?;
            let verb = if update.is_deletion() { "deleting" } else { "a push to" };
            (
                format!("{verb} {}", clipped(&update.name, MAX_NAME_CHARS)),
                "Push to another ref, or have a route's `git_ref` and `git_delete` admit this.",
            )
        }
        Operation::Aws(call) => (
            call.name.clone(),
            "Name it in the `aws_operation` of a [[routes]] rule, or of an [[allow]] rule if it is a read.",
        ),
    };
    Some(Refusal::new(Code::RequestDenied, format!("no rule admits {what} on {server}"), advice))
}

/// Refuses a request that a deny rule covers.
pub(super) fn denied(rule: &Rule, target: &Endpoint) -> Refusal {
    let advice = format!("The [[deny]] rule is on line {} of the gateway's config.", rule.line);
    if rule.is_whole_host() {
        return Refusal::new(
            Code::HostDenied,
            format!("{} is denied by a rule", target.host),
            advice,
        );
    }
    Refusal::new(Code::RequestDenied, format!("the request is denied by the rule {rule}"), advice)
}

/// Refuses a request that has the host and path of `rule`, and says what else did not match.
pub(super) fn near_miss(head: &RequestHead, rule: &Rule) -> Refusal {
    let add_a_rule = "Add a [[routes]] rule if this request is a side effect, or an [[allow]] rule for it if it is harmless; `continuum suggest` drafts them.";
    let (why, advice) = if !rule.is_for(head.agent.as_ref()) {
        (
            "it is not for this agent".into(),
            "Add the agent to that rule's `agents`, or give it a rule of its own.",
        )
    } else if !rule.methods.has(&head.method) {
        (format!("{} is not among its allowed methods", head.method), add_a_rule)
    } else if head.is_websocket {
        (
            "it does not allow a WebSocket".into(),
            "Set websocket = true on an [[allow]] rule. Its messages then pass unguarded.",
        )
    } else {
        ("the request does not meet its `when`".into(), add_a_rule)
    };
    Refusal::new(Code::RequestDenied, format!("the nearest rule is {rule}, and {why}"), advice)
}

/// Refuses a request to an origin that no rule names. `shown` is how the message spells its target.
pub(super) fn unknown_host(shown: &str, origin: &WebOrigin) -> Refusal {
    Refusal::new(
        Code::HostDenied,
        format!("no upstream registered for {shown}"),
        format!(
            "To let it through, add a [[routes]] or [[allow]] rule with host = \"{origin}\" to the gateway's config."
        ),
    )
}
