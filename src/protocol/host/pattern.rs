//! The patterns with which rules match hosts, schemes and ports.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Host, Scheme, WebOrigin, split_port};
use crate::model::mistake::Mistake;
use crate::model::text::WireName;

/// A set of hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Exact(Host),
    /// The addresses in a network, such as `10.0.0.0/8`.
    Range(IpNet),
    /// The names under a domain. `*.example.com` is kept as `.example.com`, and does not match
    /// `example.com` itself.
    Under(String),
    /// Every host, written `*`.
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

    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::Exact(expected), _) => expected == host,
            (Self::Range(range), Host::Ip(ip)) => range.contains(ip),
            (Self::Under(suffix), Host::Name(name)) => name.ends_with(suffix),
            _ => false,
        }
    }

    /// Whether some host matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Exact(host), pattern) | (pattern, Self::Exact(host)) => pattern.matches(host),
            (Self::Range(a), Self::Range(b)) => a.contains(b) || b.contains(a),
            (Self::Under(a), Self::Under(b)) => a.ends_with(b) || b.ends_with(a),
            _ => false,
        }
    }

    /// Ranks patterns that match the same host. A higher rank is more specific: an exact host comes
    /// first, then the longer domain or the smaller network, and `*` comes last.
    pub fn rank(&self) -> usize {
        match self {
            Self::Exact(_) => usize::MAX,
            Self::Range(range) => 1 + usize::from(range.prefix_len()),
            Self::Under(suffix) => suffix.len(),
            Self::Any => 0,
        }
    }

    /// Returns the addresses that the pattern names, or `None` if it names hosts in another way.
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

/// A rule's `host` field: `[scheme://]pattern[:port]`.
///
/// A route or an allow that leaves out the scheme or the port gets the default, HTTPS on port 443;
/// see [`Self::serves`]. A deny that leaves one out applies to all of them; see [`Self::covers`].
#[derive(Clone, Debug)]
pub struct OriginPattern {
    pub scheme: Option<Scheme>,
    pub pattern: HostPattern,
    pub port: Option<u16>,
}

impl OriginPattern {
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
        // The text is first read with no port, because `::1` and `fd00::/8` have colons of their
        // own.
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

    /// Returns the scheme and the port that a route or an allow with this `host` sends to.
    pub fn outbound(&self) -> (Scheme, u16) {
        let scheme = self.scheme.unwrap_or(Scheme::Https);
        (scheme, self.port.unwrap_or(scheme.default_port()))
    }

    /// Whether a route or an allow with this `host` takes a request for `requested`.
    ///
    /// A cleartext request may be sent on over TLS, but never the reverse. In a cleartext request,
    /// ports 80 and 443 both mean the default port. So `a.com` serves `https://a.com`,
    /// `http://a.com` and `http://a.com:443`, while `http://a.com` does not serve `https://a.com`.
    pub fn serves(&self, requested: &WebOrigin) -> bool {
        let (scheme, port) = self.outbound();
        let reaches = match requested.scheme {
            Scheme::Https => scheme == Scheme::Https && port == requested.endpoint.port,
            Scheme::Http => {
                port == requested.endpoint.port
                    || (port == scheme.default_port()
                        && matches!(requested.endpoint.port, 80 | 443))
            }
        };
        reaches && self.pattern.matches(&requested.endpoint.host)
    }

    /// Whether a CONNECT to `port` can carry a request that a rule with this `host` serves.
    pub fn serves_connect(&self, port: u16) -> bool {
        self.outbound().1 == port || (port == 80 && self.outbound() == (Scheme::Https, 443))
    }

    /// Whether a deny with this `host` applies to a scheme and a port. `a.com` applies to all of
    /// them, and `a.com:443` to both schemes on that port.
    pub fn covers(&self, scheme: Scheme, port: u16) -> bool {
        self.scheme.is_none_or(|expected| expected == scheme)
            && self.port.is_none_or(|expected| expected == port)
    }
}

impl fmt::Display for OriginPattern {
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
        let pattern = OriginPattern::parse("*.Example.com").unwrap().pattern;
        let fits = |name| pattern.matches(&Host::parse(name).unwrap());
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
            assert_eq!(OriginPattern::parse(written).unwrap().to_string(), read);
        }
    }
}
