//! Builds policies and requests from text, for tests and benchmarks. Malformed text causes a panic.

use http::{HeaderMap, Uri};

use crate::config::{Format, compile};
#[cfg(test)]
use crate::model::digest::Digest;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::keys::effect::{Effect, RoutedRequest};
#[cfg(test)]
use crate::policy::recording::RecordedCall;
use crate::policy::rules::matching::{RequestHead, Ruling};
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// Compiles a config written in TOML.
pub fn policy(toml: &str) -> Policy {
    compile("test.toml", toml.as_bytes(), Format::Toml).unwrap().value
}

/// Builds the head of a request for an absolute URL.
pub fn request_head(method: &str, url: &str, headers: &HeaderMap) -> Result<RequestHead, Refusal> {
    let url: Uri = url.parse().unwrap();
    let (host, port) = Host::parse_authority(url.authority().unwrap().as_str()).unwrap();
    let origin =
        WebOrigin::new(Scheme::from_wire_name(url.scheme_str().unwrap()).unwrap(), host, port);
    RequestHead::new(&method.parse().unwrap(), origin, url.path(), headers)
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// Digests a POST to `url`. Panics unless a recording rule matches it.
#[cfg(test)]
pub fn recorded_digest(
    policy: &Policy,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Digest {
    let headers = &header_map(headers);
    let head = &request_head("POST", url, headers).unwrap();
    let Ok(Ruling::Pass(allow, destination)) = policy.rule_on(head) else {
        panic!("{url} meets no allow")
    };
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let request =
        &RoutedRequest { head, origin: &destination.origin, query, headers, body, tenant: None };
    RecordedCall { allow, record: allow.record.as_ref().unwrap(), request }.digest(policy).digest
}

/// Derives the effect of a POST to `url`. Panics if an allow rule matches it and no route does.
pub fn effect(
    policy: &Policy,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<Effect, Refusal> {
    let headers = header_map(headers);
    let head = request_head("POST", url, &headers)?;
    let Ruling::Guard(route, destination) = policy.rule_on(&head)? else {
        panic!("{url} meets no route")
    };
    let query = url.split_once('?').map_or("", |(_, query)| query);
    Effect::derive(
        policy,
        route,
        &RoutedRequest {
            head: &head,
            origin: &destination.origin,
            query,
            headers: &headers,
            body,
            tenant: None,
        },
    )
}
