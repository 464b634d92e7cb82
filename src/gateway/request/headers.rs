//! The headers that stop at the gateway, in both directions.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Uri, Version, request, response};
use hyper::body::Body;

use crate::model::refusal::Refusal;
use crate::protocol::grpc;
use crate::protocol::headers::stops_here;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// Whether the header `name` has `token` in its list.
pub fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

/// Removes hop-by-hop headers, those that `Connection` names, and our own.
pub fn strip(headers: &mut HeaderMap) {
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    // Nearly always it is just `keep-alive`.
    let names_others = headers.get_all(header::CONNECTION).iter().any(|it| it != "keep-alive");
    let stops = |name: &&HeaderName| match name.as_str() {
        "content-length" => is_chunked,
        name => stops_here(name) || (names_others && lists(headers, header::CONNECTION, name)),
    };
    for name in headers.keys().filter(stops).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// What a request's hop-by-hop headers said that the next hop must hear too.
pub struct Hop {
    takes_trailers: bool,
    is_in_tunnel: bool,
}

impl Hop {
    /// Leaves the headers as the upstream will get them, so that rules and keys see only those.
    pub fn take(head: &mut request::Parts, is_in_tunnel: bool) -> Self {
        let takes_trailers = lists(&head.headers, header::TE, "trailers");
        strip(&mut head.headers);
        if head.version == Version::HTTP_2 {
            // HTTP/2 may split this header, which HTTP/1.1 may not.
            let crumbs: Vec<_> =
                head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if let (2.., Ok(joined)) =
                (crumbs.len(), HeaderValue::from_bytes(&crumbs.join(&b"; "[..])))
            {
                head.headers.insert(header::COOKIE, joined);
            }
        }
        Self { takes_trailers, is_in_tunnel }
    }

    /// Readies a request for `origin`. It goes on in HTTP/2 if it came so, unless it is in cleartext
    /// and the client had no reason to think that the upstream speaks it.
    pub fn send_on(
        &self,
        head: &mut request::Parts,
        origin: &WebOrigin,
        body: &impl Body,
    ) -> Result<(), Refusal> {
        address_to(head, origin)?;
        let may_keep_http2 =
            origin.scheme == Scheme::Https || self.is_in_tunnel || grpc::is_native(&head.headers);
        if head.version != Version::HTTP_2 || !may_keep_http2 {
            head.version = Version::HTTP_11;
        }
        if self.takes_trailers {
            head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if !head.headers.contains_key(header::CONTENT_LENGTH) {
            match body.size_hint().exact() {
                None if !body.is_end_stream() => {
                    head.headers
                        .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                }
                // Some servers refuse a POST that has no length at all.
                _ if body.is_end_stream()
                    && !matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {}
                length => {
                    drop(head.headers.insert(header::CONTENT_LENGTH, length.unwrap_or(0).into()))
                }
            }
        }
        Ok(())
    }
}

pub fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Puts a request in origin form, with a `Host` that is right for where it is going.
fn address_to(head: &mut request::Parts, origin: &WebOrigin) -> Result<(), Refusal> {
    let invalid =
        |_| Refusal::bad_request("the request target is not a valid URL", "Percent-encode it.");
    if let Some(authority) = head.uri.authority().filter(|_| head.version == Version::HTTP_2) {
        // A request's signature may cover the host as the client spelled it.
        head.headers.extend(HeaderValue::try_from(authority.as_str()).map(|it| (header::HOST, it)));
    }
    let named_port = head
        .headers
        .get(header::HOST)
        .and_then(|value| Host::parse_authority(value.to_str().ok()?))
        .map(|(_, port)| port);
    if named_port.is_none_or(|port| port.is_some_and(|port| port != origin.endpoint.port)) {
        head.headers.insert(
            header::HOST,
            HeaderValue::try_from(origin.authority())
                .map_err(http::Error::from)
                .map_err(invalid)?,
        );
    }
    if head.uri.authority().is_some() {
        head.uri = match head.uri.path_and_query().filter(|it| it.path().len() > 1) {
            Some(target) => target.clone().into(),
            // The path may be empty, which reads as `/` but would not be written so.
            None => {
                let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                Uri::builder().path_and_query(format!("/{query}")).build().map_err(invalid)?
            }
        };
    }
    Ok(())
}

pub fn relay(head: &mut response::Parts) {
    strip(&mut head.headers);
    head.version = Version::HTTP_11;
}
