//! Hosts, endpoints and origins in one canonical form, so that no other spelling of a host can get
//! past a rule about it.

mod pattern;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

pub use pattern::{HostPattern, OriginPattern};

const MAX_NAME_BYTES: usize = 253;

/// Whether HTTP is spoken in cleartext or over TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// A canonical host. A name is in lower case and punycode, with no trailing dot. Every spelling of
/// an address, such as `127.1`, `0x7f000001` or `[::ffff:127.0.0.1]`, parses to that address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Ip(IpAddr),
}

impl Host {
    /// Parses a host in any spelling. An IPv6 address needs its brackets.
    pub fn parse(text: &str) -> Option<Self> {
        Self::already_canonical(text).or_else(|| Self::in_any_spelling(text))
    }

    /// Parses a host that is plainly canonical already, and returns `None` for any other. Nearly
    /// every request takes this fast path, which avoids IDNA processing.
    pub fn already_canonical(text: &str) -> Option<Self> {
        let is_plain = |label: &str| {
            label.starts_with(|c: char| c.is_ascii_lowercase())
                && !label.starts_with("xn--")
                && label.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        };
        match text.parse::<Ipv4Addr>() {
            Ok(ip) => Some(Self::Ip(ip.into())),
            Err(_) => (text.len() <= MAX_NAME_BYTES && text.split('.').all(is_plain))
                .then(|| Self::Name(text.into())),
        }
    }

    /// Parses a host by the URL standard. This is the slow path of [`Self::parse`].
    pub fn in_any_spelling(text: &str) -> Option<Self> {
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(ip) => Some(Self::Ip(ip.into())),
            url::Host::Ipv6(ip) => Some(Self::Ip(ip.to_canonical())),
            url::Host::Domain(mut name) => {
                if name.ends_with('.') {
                    name.pop();
                }
                let is_label = |label: &str| {
                    !label.is_empty()
                        && label
                            .bytes()
                            .all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
                };
                (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label))
                    .then_some(Self::Name(name))
            }
        }
    }

    /// Parses `host[:port]`.
    pub fn parse_authority(text: &str) -> Option<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Some((Self::parse(host)?, port))
    }

    pub fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Name(own_name) if own_name == name)
    }

    pub fn is_loopback(&self) -> bool {
        self.is_named("localhost") || matches!(self, Self::Ip(ip) if ip.is_loopback())
    }

    /// Returns the host with no brackets around an IPv6 address, as certificates and resolvers need
    /// it.
    pub fn without_brackets(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Ip(ip) => ip.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
            Self::Ip(ip) => write!(f, "{ip}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// Splits `host[:port]`. Returns `None` if there is a port that is not a number from 1 to 65535.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => {
            let is_digits = port.bytes().all(|b| b.is_ascii_digit());
            let port = port.parse().ok().filter(|port| is_digits && *port != 0)?;
            Some((host, Some(port)))
        }
        _ => Some((text, None)),
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Parses `host:port`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = Host::parse_authority(text)?;
        Some(Self { host, port: port? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A scheme, a host and a port, such as `https://api.example.com:443`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WebOrigin {
    pub scheme: Scheme,
    pub endpoint: Endpoint,
}

impl WebOrigin {
    /// Makes an origin, with the scheme's default port if `port` is `None`.
    pub fn new(scheme: Scheme, host: Host, port: Option<u16>) -> Self {
        Self { scheme, endpoint: Endpoint { host, port: port.unwrap_or(scheme.default_port()) } }
    }

    /// Returns the value for a `Host` header, which leaves out the scheme's default port.
    pub fn authority(&self) -> String {
        if self.endpoint.port == self.scheme.default_port() {
            self.endpoint.host.to_string()
        } else {
            self.endpoint.to_string()
        }
    }
}

impl fmt::Display for WebOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_one_host() {
        for (spelling, canonical) in [
            ("API.Example.com.", "api.example.com"),
            ("Bücher.example", "xn--bcher-kva.example"),
            ("127.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("0x7f.0.0.1", "127.0.0.1"),
            ("[::FFFF:127.0.0.1]", "127.0.0.1"),
            ("[2001:DB8:0:0::1]", "[2001:db8::1]"),
        ] {
            assert_eq!(Host::parse(spelling).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn what_is_not_an_authority_is_refused() {
        for text in [
            "",
            "a.com..",
            ".a.com",
            "a b",
            "u@a.com",
            "a.com:",
            "a.com:0",
            "a.com:+1",
            "a.com:65536",
            "*.a.com",
            "::1",
        ] {
            assert_eq!(Host::parse_authority(text), None, "{text}");
        }
    }
}
