//! Reads and rewrites headers. Some headers apply to one hop only, so the gateway removes them in
//! both directions and sets its own for the next hop.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri, Version, request, response};

use crate::model::refusal::Refusal;
use crate::protocol::body::document::{FieldError, sole};
use crate::protocol::grpc;
use crate::protocol::headers::is_never_forwarded;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// Whether the comma-separated header `name` contains `token`, ignoring case.
pub(super) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

/// Returns the value of a header, and refuses the request if the header is repeated or is not UTF-8.
pub(super) fn single_text<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> Result<Option<&'a str>, Refusal> {
    let text = sole(headers.get_all(name).iter())
        .and_then(|value| str::from_utf8(value.as_bytes()).map_err(|_| FieldError::NotText));
    match text {
        Ok(text) => Ok(Some(text)),
        Err(FieldError::Missing) => Ok(None),
        Err(why) => {
            Err(Refusal::bad_request(format!("the {name} header {why}"), "Send it once, as text."))
        }
    }
}

/// Removes the hop-by-hop headers, the headers that `Connection` names, and the gateway's own.
pub fn strip(headers: &mut HeaderMap) {
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    // `Connection` is nearly always just `keep-alive`, and then need not be searched for each name.
    let connection_names_headers =
        headers.get_all(header::CONNECTION).iter().any(|value| value != "keep-alive");
    let is_removed = |name: &&HeaderName| match name.as_str() {
        "content-length" => is_chunked,
        name => {
            is_never_forwarded(name)
                || (connection_names_headers && has_token(headers, header::CONNECTION, name))
        }
    };
    for name in headers.keys().filter(is_removed).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Prepares the head of an upstream's response for the client.
pub(super) fn strip_response(head: &mut response::Parts) {
    strip(&mut head.headers);
    head.version = Version::HTTP_11;
    state_length_once(head);
}

/// Leaves one plain `Content-Length`, and none on a 204. HTTP/1.1 clients accept `5, 5` or the same
/// header twice, and HTTP/2 clients do not. hyper has refused a body whose lengths differ.
fn state_length_once(head: &mut response::Parts) {
    let header::Entry::Occupied(mut entry) = head.headers.entry(header::CONTENT_LENGTH) else {
        return;
    };
    let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let first = entry.get().as_bytes().split(|byte| *byte == b',').next().unwrap_or_default();
    let first = first.trim_ascii();
    if !is_number(first) || (head.status == StatusCode::NO_CONTENT && first != b"0") {
        entry.remove_entry_mult();
    } else if !entry.iter().eq([first])
        && let Ok(length) = HeaderValue::from_bytes(first)
    {
        entry.insert(length);
    }
}

/// Counts this hop against the `Max-Forwards` of an OPTIONS or a TRACE. Returns false if the request
/// may go no further.
pub(super) fn count_hop(head: &mut request::Parts) -> bool {
    if !matches!(head.method, Method::OPTIONS | Method::TRACE) {
        return true;
    }
    let value = head.headers.get(header::MAX_FORWARDS);
    let Some(hops) = value.and_then(|value| value.to_str().ok()?.parse::<u64>().ok()) else {
        return true;
    };
    head.headers.insert(header::MAX_FORWARDS, hops.saturating_sub(1).into());
    hops > 0
}

/// Sets the headers of a WebSocket handshake again, after [`strip`] has removed them.
pub(super) fn set_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Remembers the facts about the client's hop that decide how the request goes to the upstream.
pub(super) struct NextHop {
    /// The client sent `TE: trailers`.
    accepts_trailers: bool,
    is_in_tunnel: bool,
}

impl NextHop {
    /// Strips the request's headers, so that rules and keys see only what the upstream will see.
    pub fn strip_request(head: &mut request::Parts, is_in_tunnel: bool) -> Self {
        let accepts_trailers = has_token(&head.headers, header::TE, "trailers");
        strip(&mut head.headers);
        if head.version == Version::HTTP_2 {
            join_cookies(&mut head.headers);
        }
        Self { accepts_trailers, is_in_tunnel }
    }

    /// Sets the URL, the HTTP version and the framing headers for sending the request to `origin`.
    /// `body_length` is `None` if it is not known in advance.
    ///
    /// An HTTP/2 request stays HTTP/2 over TLS, inside a tunnel, or if it is gRPC. Otherwise the
    /// client chose HTTP/2 only for the proxy, and the upstream may not speak it.
    pub fn prepare(
        &self,
        head: &mut request::Parts,
        origin: &WebOrigin,
        body_length: Option<u64>,
    ) -> Result<(), Refusal> {
        set_host(head, origin)?;
        use_origin_form(head)?;
        let may_keep_http2 =
            origin.scheme == Scheme::Https || self.is_in_tunnel || grpc::is_native(&head.headers);
        if head.version != Version::HTTP_2 || !may_keep_http2 {
            head.version = Version::HTTP_11;
        }
        if self.accepts_trailers {
            head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        set_framing(head, body_length);
        Ok(())
    }
}

/// Joins several `Cookie` headers into one. HTTP/2 may split that header, and HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// Sets `Content-Length` or `Transfer-Encoding`, unless the request already states its length.
fn set_framing(head: &mut request::Parts, length: Option<u64>) {
    if head.headers.contains_key(header::CONTENT_LENGTH) {
        return;
    }
    let has_body = length != Some(0);
    // Some servers refuse these methods without a length, even if there is no body.
    let needs_length = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if has_body && length.is_none() {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    } else if has_body || needs_length {
        head.headers.insert(header::CONTENT_LENGTH, length.unwrap_or(0).into());
    }
}

/// Makes the `Host` header right for `origin`. The client's own spelling is kept unless it names
/// another port, because the request may carry a signature that covers the header.
fn set_host(head: &mut request::Parts, origin: &WebOrigin) -> Result<(), Refusal> {
    if head.version == Version::HTTP_2
        && let Some(authority) = head.uri.authority()
        && let Ok(host) = HeaderValue::try_from(authority.as_str())
    {
        head.headers.insert(header::HOST, host);
    }
    let is_usable = head
        .headers
        .get(header::HOST)
        .and_then(|value| Host::parse_authority(value.to_str().ok()?))
        .is_some_and(|(_, port)| port.is_none_or(|port| port == origin.endpoint.port));
    if !is_usable {
        let host = HeaderValue::try_from(origin.authority()).map_err(|_| invalid_target())?;
        head.headers.insert(header::HOST, host);
    }
    Ok(())
}

/// Reduces an absolute URL to its path and query: `http://a.test/b?c` becomes `/b?c`.
fn use_origin_form(head: &mut request::Parts) -> Result<(), Refusal> {
    if head.uri.authority().is_none() {
        return Ok(());
    }
    head.uri = match head.uri.path_and_query().filter(|target| target.path().len() > 1) {
        Some(target) => target.clone().into(),
        // `Uri` reports an empty path as `/` but would write it as empty, so it is built anew.
        None => {
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let uri = Uri::builder().path_and_query(format!("/{query}")).build();
            uri.map_err(|_| invalid_target())?
        }
    };
    Ok(())
}

fn invalid_target() -> Refusal {
    Refusal::bad_request("the request target is not a valid URL", "Percent-encode it.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_http2_request_with_an_authority_and_a_host_gets_one_host_header() {
        let request = http::Request::get("https://pay.test/").version(Version::HTTP_2);
        let (mut head, ()) = request.header("host", "pay.test").body(()).unwrap().into_parts();
        let origin = WebOrigin::new(Scheme::Https, Host::Name("pay.test".into()), None);
        set_host(&mut head, &origin).unwrap();
        assert_eq!(Vec::from_iter(head.headers.get_all(header::HOST)), ["pay.test"]);
    }
}
