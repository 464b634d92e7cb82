//! Hosts in one canonical form, and the patterns that rules match them with.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use strum::{Display, IntoStaticStr, VariantArray};

use ipnet::IpNet;

use crate::model::mistake::Mistake;
use crate::model::text::WireName;

const MAX_NAME_BYTES: usize = 253;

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

/// Lower case, punycode, no trailing dot; every spelling of an address (`127.1`, `0x7f000001`,
/// `[::ffff:127.0.0.1]`) is that address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Ip(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        Self::already_canonical(text).or_else(|| Self::in_any_spelling(text))
    }

    /// Nearly every request's host is, which spares it IDNA.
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

    /// Reads `host[:port]`.
    pub fn parse_authority(text: &str) -> Option<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Some((Self::parse(host)?, port))
    }

    pub fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if own == name)
    }

    pub fn is_loopback(&self) -> bool {
        self.is_named("localhost") || matches!(self, Self::Ip(ip) if ip.is_loopback())
    }

    /// Without brackets, as certificates and resolvers want it.
    pub fn bare(&self) -> String {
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

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => {
            let is_digits = port.bytes().all(|b| b.is_ascii_digit());
            Some((host, Some(port.parse().ok().filter(|port| is_digits && *port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Reads `host:port`.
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

/// An endpoint and how it is spoken to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WebOrigin {
    pub scheme: Scheme,
    pub endpoint: Endpoint,
}

impl WebOrigin {
    pub fn new(scheme: Scheme, host: Host, port: Option<u16>) -> Self {
        Self { scheme, endpoint: Endpoint { host, port: port.unwrap_or(scheme.default_port()) } }
    }

    /// As a `Host` header has it.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Exact(Host),
    /// Addresses in a network.
    Range(IpNet),
    /// Names under a domain, kept with its leading dot.
    Under(String),
    Any,
}

impl HostPattern {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            Some(Self::Any)
        } else if let Some(domain) = text.strip_prefix("*.") {
            match Host::parse(domain)? {
                Host::Name(name) => Some(Self::Under(format!(".{name}"))),
                Host::Ip(_) => None,
            }
        } else if let Ok(range) = text.replace(['[', ']'], "").parse::<IpNet>() {
            Some(Self::Range(range.trunc()))
        } else {
            Host::parse(text).map(Self::Exact)
        }
    }

    pub fn fits(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::Exact(own), _) => own == host,
            (Self::Range(range), Host::Ip(ip)) => range.contains(ip),
            (Self::Under(suffix), Host::Name(name)) => name.ends_with(suffix),
            _ => false,
        }
    }

    /// Whether some host fits both.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Exact(host), pattern) | (pattern, Self::Exact(host)) => pattern.fits(host),
            (Self::Range(a), Self::Range(b)) => a.contains(b) || b.contains(a),
            (Self::Under(a), Self::Under(b)) => a.ends_with(b) || b.ends_with(a),
            _ => false,
        }
    }

    /// Higher is more specific, among patterns that fit one host.
    pub fn rank(&self) -> usize {
        match self {
            Self::Exact(_) => usize::MAX,
            Self::Range(range) => 1 + usize::from(range.prefix_len()),
            Self::Under(suffix) => suffix.len(),
            Self::Any => 0,
        }
    }

    /// The addresses that it spells out, if it does.
    pub fn addresses(&self) -> Option<IpNet> {
        match self {
            Self::Exact(Host::Ip(ip)) => Some((*ip).into()),
            Self::Range(range) => Some(*range),
            _ => None,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(host) => write!(f, "{host}"),
            Self::Range(range) => write!(f, "{range}"),
            Self::Under(suffix) => write!(f, "*{suffix}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// A rule's `host` field: `[scheme://]name[:port]`.
#[derive(Clone, Debug)]
pub struct Site {
    pub scheme: Option<Scheme>,
    pub pattern: HostPattern,
    pub port: Option<u16>,
}

impl Site {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) => {
                let wrong =
                    |fix| Mistake::new(format!("`{scheme}` is not a scheme that rules know"), fix);
                (Some(Scheme::from_wire_name(scheme).map_err(wrong)?), rest)
            }
            None => (None, text),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let whole = match rest.parse::<IpAddr>() {
            Ok(ip) => Some(HostPattern::Exact(Host::Ip(ip.to_canonical()))),
            Err(_) => HostPattern::parse(rest),
        };
        let parsed = whole.map(|pattern| (pattern, None)).or_else(|| {
            let (host, port) = split_port(rest)?;
            Some((HostPattern::parse(host)?, port))
        });
        match parsed {
            Some((pattern, port)) => Ok(Self { scheme, pattern, port }),
            None if rest.contains('/') => Err(Mistake::new(
                "`host` holds a path",
                "keep the host here, and put the path in `path` or `prefix`",
            )),
            None => Err(Mistake::new(
                "this is not a host",
                "write [scheme://]name[:port], as in \"api.example.com\", \"*.example.com\" or \"http://127.0.0.1:8000\"",
            )),
        }
    }

    /// The scheme and port that a route or an allow sends to.
    pub fn outbound(&self) -> (Scheme, u16) {
        let scheme = self.scheme.unwrap_or(Scheme::Https);
        (scheme, self.port.unwrap_or(scheme.default_port()))
    }

    /// Whether a route or an allow here takes a request. Cleartext may go on over TLS, never the
    /// reverse; and in cleartext, naming port 80 or 443 is like naming none.
    pub fn serves(&self, asked: &WebOrigin) -> bool {
        let (scheme, port) = self.outbound();
        let reaches = match asked.scheme {
            Scheme::Https => scheme == Scheme::Https && port == asked.endpoint.port,
            Scheme::Http => {
                port == asked.endpoint.port
                    || (port == scheme.default_port() && matches!(asked.endpoint.port, 80 | 443))
            }
        };
        reaches && self.pattern.fits(&asked.endpoint.host)
    }

    /// Whether a CONNECT to `port` can carry a request that this site serves.
    pub fn serves_connect(&self, port: u16) -> bool {
        self.outbound().1 == port || (port == 80 && self.outbound() == (Scheme::Https, 443))
    }

    /// Whether a deny here covers a scheme and port: it covers all that it does not narrow.
    pub fn covers(&self, scheme: Scheme, port: u16) -> bool {
        self.scheme.is_none_or(|own| own == scheme) && self.port.is_none_or(|own| own == port)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(scheme) = self.scheme {
            write!(f, "{scheme}://")?;
        }
        write!(f, "{}", self.pattern)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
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

    #[test]
    fn a_wildcard_takes_subdomains_only() {
        let pattern = Site::parse("*.Example.com").unwrap().pattern;
        let fits = |name| pattern.fits(&Host::parse(name).unwrap());
        assert!(fits("a.example.com") && fits("a.b.example.com"));
        assert!(!fits("example.com") && !fits("badexample.com"));
    }

    #[test]
    fn sites_read_as_people_write_them() {
        for (written, read) in [
            ("a.com:8443", "a.com:8443"),
            ("HTTP://A.com/", "http://a.com"),
            ("::1", "[::1]"),
            ("[::1]:80", "[::1]:80"),
            ("10.1.2.3/8:81", "10.0.0.0/8:81"),
            ("fd00::/8", "fd00::/8"),
        ] {
            assert_eq!(Site::parse(written).unwrap().to_string(), read);
        }
    }
}
