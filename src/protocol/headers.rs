//! The headers that a proxy must not forward, and the one that says what a body is.

use http::{HeaderMap, header};

/// Whether the gateway must drop a header before it forwards a message. Those are the hop-by-hop
/// headers, and the gateway's own such as `X-Continuum-Tenant`. `name` must be in lower case.
pub fn is_never_forwarded(name: &str) -> bool {
    const HOP_BY_HOP: [&str; 8] = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    HOP_BY_HOP.contains(&name) || name.starts_with("continuum-") || name.starts_with("x-continuum-")
}

/// Returns a message's `Content-Type` in lower case and without its parameters, or else "".
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers) == "text/event-stream"
}
