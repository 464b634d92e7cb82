//! The headers that a proxy must not forward.

/// Whether a header, named in lower case, is hop-by-hop or the gateway's own.
pub fn stops_here(name: &str) -> bool {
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
