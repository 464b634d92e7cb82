//! Checks that the fields of one route make sense together.

use crate::config::Problem;
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::action::Scope;
use crate::model::repeat::OnLookalike;
use crate::policy::keys::template::ValueSource;
use crate::policy::outcomes::probe::HttpProbe;
use crate::policy::rules::rule::{OnDuplicate, Route};
use crate::protocol::body::field::FieldPath;

/// Checks `route`, which was read from `fields`. Each problem points at the field to change.
pub fn check(
    fields: &Fields<'_>,
    route: &Route,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    if let Some(node) = fields.get("scope")
        && route.scope == Scope::Run
        && route.key_template.is_memory()
    {
        return Err(node.problem("a memory key is one record in every run", "remove `scope`"));
    }
    if let Some(node) = fields.get("mcp_server")
        && route.rule.operations.is_none()
    {
        let cause = "this route would take the server's listings for effects";
        return Err(node.problem(cause, "name its tools, as in tool = \"refund\" or tool = \"*\""));
    }
    if let Some(node) = fields.get("on_duplicate")
        && route.rule.is_for_refs()
        && route.on_duplicate == OnDuplicate::Replay
    {
        return Err(node.problem("a push is never replayed", "use \"send\" or \"refuse\""));
    }
    if let Some(node) = fields.get("repeat_after")
        && route.on_duplicate == OnDuplicate::Send
    {
        let cause = "on_duplicate = \"send\" sends every repeat at once";
        return Err(node.problem(cause, "remove one of the two"));
    }
    if let Some(node) = fields.get("lookalike")
        && route.on_duplicate == OnDuplicate::Send
    {
        let cause = "on_duplicate = \"send\" says that a repeat is harmless";
        return Err(node.problem(cause, "remove one of the two"));
    }
    if let Some(node) = fields.get("lookalike")
        && route.on_duplicate == OnDuplicate::Refuse
        && route.lookalike.as_ref().is_some_and(|lookalike| lookalike.then == OnLookalike::Replay)
    {
        let cause = "on_duplicate = \"refuse\" stores no response to replay";
        return Err(node.problem(cause, "use then = \"hold\""));
    }
    if let Some(node) = fields.get("match_fields")
        && !route.compared_fields.iter().flatten().all(is_body_field)
    {
        warnings.push(node.problem(
            "`match_fields` reads only plain fields of the body, so one of these compares nothing",
            "list headers in `match_headers`; the path and the query are always compared",
        ));
    }
    if let Some(node) = fields.get("idempotency_header")
        && let Some(idempotency) = &route.idempotency
        && idempotency.window <= route.timeout + route.settle_time
    {
        warnings.push(node.problem(
            "no resend fits in the idempotency window",
            "make it longer than `timeout` plus `settle_time`",
        ));
    }
    if let Some(node) = fields.get("risk_when")
        && route.risk_rules.raised.iter().any(|(_, risk)| *risk <= route.risk_rules.risk)
    {
        let cause =
            format!("this would not raise the risk, which is {} anyway", route.risk_rules.risk);
        return Err(node.problem(cause, "give it a higher one, as in risk = \"critical\""));
    }
    if let Some(node) = fields.get("set_headers") {
        check_set_headers(node, route)?;
    }
    if let Some(node) = fields.get("probe")
        && let Some(probe) = &route.probe
    {
        check_probe(node, probe, route, warnings)?;
    }
    Ok(())
}

fn is_body_field(field: &FieldPath) -> bool {
    matches!(ValueSource::parse_condition_field(field.as_str()), Ok(ValueSource::Body(_)))
}

fn check_set_headers(node: &Node, route: &Route) -> Result<(), Problem> {
    for (name, _) in &route.egress.set_headers {
        let header = ValueSource::Header(name.clone());
        let is_in_key = route.key_template.sources().any(|source| *source == header);
        if is_in_key || route.match_headers.contains(name) {
            let cause = format!("the key reads {name}, which would put its value in the log");
            return Err(node.problem(cause, "make the key from something else"));
        }
        if route.idempotency.as_ref().is_some_and(|idempotency| idempotency.header == name) {
            let cause = format!("{name} is the `idempotency_header`, which the gateway fills");
            return Err(node.problem(cause, "remove it from `set_headers`"));
        }
    }
    Ok(())
}

fn check_probe(
    node: &Node,
    probe: &HttpProbe,
    route: &Route,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    if !route.egress.set_headers.is_empty() && !probe.url.is_at(&route.rule.site) {
        warnings.push(node.problem(
            "the probe is not at the route's host, so it goes without `set_headers`",
            "if it needs them, use the route's scheme, host and port",
        ));
    }
    if probe.url.uses(&["upstream_key"]) && route.idempotency.is_none() {
        return Err(node.problem(
            "the probe uses {upstream_key}, but the route sends none",
            "add `idempotency_header`",
        ));
    }
    let asks_by_what_was_sent = probe.url.uses(&["upstream_key"])
        || (probe.url.uses(&["key"]) && !route.key_template.uses_fingerprint());
    if probe.absent_when.is_some() && !asks_by_what_was_sent {
        warnings.push(node.problem(
            "the upstream is never told an action's id or fingerprint, so this probe may call a performed effect absent",
            "look it up by a {key} that the request carries, or by {upstream_key}",
        ));
    }
    Ok(())
}
