//! Reads from a request's head where the request is going, and for which tenant.

use http::header::{self, HeaderMap};
use http::request::Parts;

use super::headers::{has_token, single_text};
use crate::model::ids::Tenant;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::protocol::host::{Endpoint, Host, Scheme, WebOrigin};

/// Returns the scheme, host and port that the request is addressed to.
///
/// Up to three places name the host: the `tunnel` that the request came through, an absolute URL,
/// and the `Host` header. They must all agree, or a server could act on a host that the rules never
/// checked.
pub fn origin(head: &Parts, tunnel: Option<&WebOrigin>) -> Result<WebOrigin, Refusal> {
    let host_header = single_text(&head.headers, "Host")?.map(parse_authority).transpose()?;
    let url_origin = origin_of_url(head)?;
    let origin = match (tunnel, &url_origin, &host_header) {
        (Some(origin), ..) | (None, Some(origin), _) => origin.clone(),
        (None, None, Some((host, port))) => WebOrigin::new(Scheme::Http, host.clone(), *port),
        (None, None, None) => {
            return Err(Refusal::bad_request(
                "the request names no host",
                "Send an absolute URL, or a Host header.",
            ));
        }
    };
    let endpoint = &origin.endpoint;
    let header_agrees = host_header.is_none_or(|(host, port)| {
        host == endpoint.host && port.is_none_or(|port| port == endpoint.port)
    });
    let url_agrees = url_origin.is_none_or(|url_origin| url_origin == origin);
    if !header_agrees || !url_agrees {
        return Err(Refusal::bad_request(
            format!("the request is addressed to {endpoint} but also names another host"),
            "The CONNECT target, the URL and the Host header must agree.",
        ));
    }
    Ok(origin)
}

/// Returns the origin in the request's URL, or `None` if the URL is only a path.
fn origin_of_url(head: &Parts) -> Result<Option<WebOrigin>, Refusal> {
    let scheme = head.uri.scheme_str();
    let authority = head.uri.authority();
    if scheme.is_none() && authority.is_none() {
        return Ok(None);
    }
    let scheme = Scheme::from_wire_name(scheme.unwrap_or_default()).map_err(|_| {
        Refusal::bad_request(
            "the URL is not http:// or https://",
            "The gateway carries only those.",
        )
    })?;
    let (host, port) = parse_authority(authority.map_or("", |authority| authority.as_str()))?;
    Ok(Some(WebOrigin::new(scheme, host, port)))
}

fn parse_authority(text: &str) -> Result<(Host, Option<u16>), Refusal> {
    Host::parse_authority(text).ok_or_else(|| {
        Refusal::bad_request(
            "the request's host is not valid",
            "Send name[:port], with no user name or password in the URL.",
        )
    })
}

/// Returns the target of a CONNECT request, which must be `host:port` with no scheme.
pub(super) fn connect_target(head: &Parts) -> Result<Endpoint, Refusal> {
    let target = head
        .uri
        .authority()
        .filter(|_| head.uri.scheme().is_none())
        .and_then(|authority| Endpoint::parse(authority.as_str()));
    target.ok_or_else(|| {
        Refusal::bad_request("CONNECT needs a host and a port", "Send CONNECT host:port.")
    })
}

/// Whether the headers ask for, or agree to, a WebSocket. No other upgrade is passed on.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, header::UPGRADE, "websocket")
}

/// Returns the tenant in the `X-Continuum-Tenant` header. An empty header counts as absent.
pub fn tenant(headers: &HeaderMap) -> Result<Option<Tenant>, Refusal> {
    let tenant = single_text(headers, "X-Continuum-Tenant")?
        .filter(|tenant| !tenant.is_empty())
        .map(str::parse::<Tenant>);
    tenant.transpose().map_err(|error| {
        Refusal::bad_request(error.to_string(), "Correct the X-Continuum-Tenant header.")
    })
}
