//! The headers that a proxy must not forward.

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
