//! x

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Host, Scheme, WebOrigin, split_port};
use crate::model::mistake::Mistake;
use crate::model::text::WireName;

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
