//! `continuum check METHOD URL`: explains how the gateway would handle a request. Nothing is sent.

use std::io::Read;
use std::path::Path;

use http::request::Parts;
use http::{Request, header};
use serde_json::{Value, json};

use crate::cli::args::CheckArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::{add_headers, open_input};
use crate::cli::output::Output;
use crate::gateway::request::{body, headers, identify};
use crate::ledger::refusals::claim_command;
use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::caps::Cost;
use crate::policy::keys::effect::{Effect, RoutedRequest};
use crate::policy::rules::matching::{Destination, RequestHead, Ruling};
use crate::policy::rules::operations::Protocol;
use crate::policy::rules::rule::{ClaimMode, EgressOptions, Rule};
use crate::protocol::operation::Operation;

pub fn run(
    policy: &Policy,
    method: &str,
    url: &str,
    args: &CheckArgs,
    out: &mut Output,
) -> CliResult {
    let (head, body) = build_request(method, url, args, policy.limits.guarded_body)?.into_parts();
    let mut findings = json!({"verdict": "refused"});
    if let Err(refusal) = explain(policy, head, &body, args.agent.as_ref(), &mut findings) {
        findings["status"] = json!(refusal.http_status);
        findings["code"] = json!(refusal.code);
        findings["message"] = json!(refusal.message());
    }
    out.fields(&findings)?;
    Ok(Exit::Success)
}

/// Builds the request that curl would send for the same `-H` and `-d` arguments.
fn build_request(
    method: &str,
    url: &str,
    args: &CheckArgs,
    max_body: usize,
) -> Result<Request<Vec<u8>>, CliError> {
    if !url.contains("://") {
        return Err(CliError::usage("the URL must start with http:// or https://"));
    }
    let request = Request::builder().method(method.to_uppercase().as_str()).uri(url);
    let mut request = add_headers(request, &args.header)?;
    let mut body = Vec::new();
    if let Some(data) = &args.data {
        match data.strip_prefix('@') {
            Some(path) => {
                // One byte over the limit is enough for the body to be refused as too large.
                open_input(Path::new(path))?.take(max_body as u64 + 1).read_to_end(&mut body)?;
            }
            None => body = data.clone().into(),
        }
        if request.headers_ref().is_some_and(|headers| !headers.contains_key(header::CONTENT_TYPE))
        {
            request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
    }
    request
        .body(body)
        .map_err(|error| CliError::usage(format!("this is not a valid request: {error}")))
}

/// Takes the request through the same steps as the gateway does, up to the ledger. What it learns is
/// added to `findings` as it goes, so that a refusal still shows which rule the request matched.
fn explain(
    policy: &Policy,
    mut head: Parts,
    body: &[u8],
    agent: Option<&AgentName>,
    findings: &mut Value,
) -> Result<(), Refusal> {
    let origin = identify::origin(&head, None)?;
    let tenant = identify::tenant(&head.headers)?;
    let is_websocket = identify::is_websocket(&head.headers);
    headers::strip(&mut head.headers);
    let mut request_head = RequestHead::new(&head.method, origin, head.uri.path(), &head.headers)?;
    request_head.agent = agent.cloned();
    request_head.is_websocket = is_websocket;
    let query = head.uri.query().unwrap_or_default();
    let limit = policy.limits.guarded_body;
    let body_within_limit = || {
        if body.len() <= limit {
            Ok(body)
        } else {
            Err(body::too_large(limit, body::GUARDED_BODY_ADVICE))
        }
    };
    if let Some(protocol) = policy.protocol_of(&request_head) {
        let needs_whole = protocol == Protocol::Mcp;
        let body = if needs_whole { body_within_limit()? } else { body };
        policy.read_operation(protocol, &mut request_head, query, &head.headers, body)?;
        if let Some(name) = request_head.operation.as_deref().and_then(Operation::name) {
            findings["operation"] = json!(name);
        }
    }
    let read_body =
        policy.needs_body(&request_head, &head.headers).then(body_within_limit).transpose()?;
    policy.read_conditions(&mut request_head, query, &head.headers, read_body)?;
    let mut note_match = |rule: &Rule, egress: &EgressOptions, destination: &Destination| {
        findings["rule"] = json!(rule.to_string());
        findings["line"] = json!(rule.line);
        findings["upstream"] = json!(destination.origin.to_string());
        if destination.dial != destination.origin.endpoint {
            findings["connect_to"] = json!(destination.dial.to_string());
        }
        if let Some(proxy) = policy.upstream_proxy.as_ref().filter(|_| destination.is_proxied) {
            findings["through"] = json!(proxy.origin.to_string());
        }
        if !egress.capabilities.is_empty() {
            findings["capability"] = json!(egress.capabilities);
        }
        if !egress.set_headers.is_empty() {
            findings["set_headers"] =
                egress.set_headers.iter().map(|(name, _)| name.as_str()).collect();
        }
    };
    match policy.rule_on(&request_head)? {
        Ruling::Pass(allow, destination) => {
            note_match(&allow.rule, &allow.egress, &destination);
            findings["verdict"] = json!(if allow.tunnel { "tunnelled" } else { "allowed" });
        }
        Ruling::Preliminary(rule, egress, destination) => {
            note_match(rule, egress, &destination);
            findings["verdict"] = json!("allowed");
        }
        Ruling::Learn(_) => findings["verdict"] = json!("learned"),
        Ruling::Guard(route, destination) => {
            note_match(&route.rule, &route.egress, &destination);
            let request = RoutedRequest {
                head: &request_head,
                origin: &destination.origin,
                query,
                headers: &head.headers,
                body: body_within_limit()?,
                tenant: tenant.as_ref(),
            };
            let effect = Effect::derive(policy, route, &request)?;
            let costs = effect.details.costs.clone()?;
            findings["verdict"] = json!("guarded");
            findings["action_type"] = json!(route.action_type);
            findings["key"] = json!(effect.key);
            findings["scope"] = json!(route.scope);
            findings["claim"] = json!(route.claim);
            findings["on_duplicate"] = json!(route.on_duplicate);
            findings["fingerprint"] = json!(effect.fingerprint);
            if let Some(requirement) = &effect.approval {
                findings["risk"] = json!(requirement.risk);
                findings["approvers"] = json!(policy.approvals.roles_for(requirement.risk));
            }
            if !costs.is_empty() {
                let cost = |cost: &Cost| (cost.cap.name.to_string(), json!(cost.amount));
                findings["costs"] = Value::Object(costs.iter().map(cost).collect());
            }
            let fields = effect.absent_fields();
            if !fields.is_empty() {
                findings["warning"] =
                    json!(format!("the body lacks these match_fields: {}", fields.join(", ")));
            }
            if route.claim == ClaimMode::Required {
                findings["next"] =
                    json!(claim_command(&route.action_type, &effect.key, None, None));
            }
        }
    }
    Ok(())
}
