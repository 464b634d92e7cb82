//! `continuum check METHOD URL`: what the gateway would make of a request. Nothing is sent.

use std::io::Read;
use std::path::Path;

use http::request::Parts;
use http::{Request, header};
use serde_json::{Value, json};

use crate::cli::args::Check;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::open_input;
use crate::cli::output::Out;
use crate::gateway::request::{body, headers, identify};
use crate::ledger::refusals::claim_command;
use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::keys::effect::{Effect, Guarded};
use crate::policy::rules::matching::{Destination, RequestHead, Ruling};
use crate::policy::rules::rule::{ClaimMode, EgressOptions, Rule};

pub fn run(policy: &Policy, method: &str, url: &str, args: &Check, out: &mut Out) -> Outcome {
    let (head, body) = request(method, url, args, policy.limits.guarded_body)?.into_parts();
    let mut facts = json!({"verdict": "refused"});
    if let Err(refusal) = explain(policy, head, &body, args.agent.as_ref(), &mut facts) {
        facts["status"] = json!(refusal.http_status);
        facts["code"] = json!(refusal.code);
        facts["message"] = json!(refusal.message());
    }
    out.facts(&facts)?;
    Ok(Exit::Fine)
}

/// The request that curl would make of these arguments.
fn request(
    method: &str,
    url: &str,
    args: &Check,
    max_body: usize,
) -> Result<Request<Vec<u8>>, Failure> {
    if !url.contains("://") {
        return Err(Failure::usage("the URL must start with http:// or https://"));
    }
    let mut request = Request::builder().method(method.to_uppercase().as_str()).uri(url);
    for line in &args.header {
        let (name, value) = line
            .split_once(':')
            .ok_or_else(|| Failure::usage("write a header as 'Name: value'"))?;
        request = request.header(name.trim(), value.trim());
    }
    let mut body = Vec::new();
    if let Some(data) = &args.data {
        match data.strip_prefix('@') {
            Some(path) => drop(
                open_input(Path::new(path))?.take(max_body as u64 + 1).read_to_end(&mut body)?,
            ),
            None => body = data.clone().into(),
        }
        if request.headers_ref().is_some_and(|headers| !headers.contains_key(header::CONTENT_TYPE))
        {
            request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
    }
    request
        .body(body)
        .map_err(|error| Failure::usage(format!("this is not a valid request: {error}")))
}

fn explain(
    policy: &Policy,
    mut head: Parts,
    body: &[u8],
    agent: Option<&AgentName>,
    facts: &mut Value,
) -> Result<(), Refusal> {
    let origin = identify::origin(&head, None)?;
    let tenant = identify::tenant(&head.headers)?;
    let is_websocket = identify::is_websocket(&head.headers);
    headers::strip(&mut head.headers);
    let mut asked = RequestHead::new(&head.method, origin, head.uri.path(), &head.headers)?;
    (asked.agent, asked.is_websocket) = (agent.cloned(), is_websocket);
    let query = head.uri.query().unwrap_or_default();
    let limit = policy.limits.guarded_body;
    let held = || {
        if body.len() <= limit {
            Ok(body)
        } else {
            Err(body::too_large(limit, body::GUARDED_BODY_ADVICE))
        }
    };
    let read_body = policy.needs_body(&asked, &head.headers).then(held).transpose()?;
    policy.read_conditions(&mut asked, query, &head.headers, read_body)?;
    let mut met = |rule: &Rule, passage: &EgressOptions, destination: &Destination| {
        facts["rule"] = json!(rule.to_string());
        facts["line"] = json!(rule.line);
        facts["upstream"] = json!(destination.origin.to_string());
        if destination.dial != destination.origin.endpoint {
            facts["connect_to"] = json!(destination.dial.to_string());
        }
        if let Some(proxy) = policy.upstream_proxy.as_ref().filter(|_| destination.is_proxied) {
            facts["through"] = json!(proxy.origin.to_string());
        }
        if !passage.capabilities.is_empty() {
            facts["capability"] = json!(passage.capabilities);
        }
        if !passage.set_headers.is_empty() {
            facts["set_headers"] =
                passage.set_headers.iter().map(|(name, _)| name.as_str()).collect();
        }
    };
    match policy.rule_on(&asked)? {
        Ruling::Pass(allow, destination) => {
            met(&allow.rule, &allow.passage, &destination);
            facts["verdict"] = json!(if allow.tunnel { "tunnelled" } else { "allowed" });
        }
        Ruling::Learn(_) => facts["verdict"] = json!("learned"),
        Ruling::Guard(route, destination) => {
            met(&route.rule, &route.passage, &destination);
            let request = Guarded {
                asked: &asked,
                origin: &destination.origin,
                query,
                headers: &head.headers,
                body: held()?,
                tenant: tenant.as_ref(),
            };
            let effect = Effect::derive(policy, route, &request)?;
            facts["verdict"] = json!("guarded");
            facts["action_type"] = json!(route.action_type);
            facts["key"] = json!(effect.key);
            facts["scope"] = json!(route.scope);
            facts["claim"] = json!(route.claim);
            facts["on_duplicate"] = json!(route.on_duplicate);
            facts["fingerprint"] = json!(effect.fingerprint);
            if let Some(review) = &effect.review {
                facts["risk"] = json!(review.risk);
                facts["approvers"] = json!(policy.approvals.roles_for(review.risk));
            }
            if let fields @ [_, ..] = effect.absent_fields().as_slice() {
                facts["warning"] =
                    json!(format!("the body lacks these match_fields: {}", fields.join(", ")));
            }
            if route.claim == ClaimMode::Required {
                facts["next"] = json!(claim_command(&route.action_type, &effect.key, None, None));
            }
        }
    }
    Ok(())
}
