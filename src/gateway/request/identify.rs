//! Where a request is going and whose it is, from whichever form the client used.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;

use crate::model::ids::Tenant;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::policy::access::agents::Token;
use crate::protocol::body::document::{Unusable, sole};
use crate::protocol::host::{Endpoint, Host, Scheme, WebOrigin};

/// `tunnel` is the CONNECT that the request came through. Every place that names the host must
/// name the same one, or a server could act on one that no rule was asked about.
pub fn origin(head: &Parts, tunnel: Option<&WebOrigin>) -> Result<WebOrigin, Refusal> {
    let host = text(&head.headers, "Host")?.map(authority).transpose()?;
    let absolute = match (head.uri.scheme_str(), head.uri.authority()) {
        (None, None) => None,
        (scheme, name) => {
            let wrong = |_| {
                Refusal::bad_request(
                    "the URL is not http:// or https://",
                    "The gateway carries only those.",
                )
            };
            let scheme = Scheme::from_wire_name(scheme.unwrap_or_default()).map_err(wrong)?;
            let (host, port) = authority(name.map_or("", |name| name.as_str()))?;
            Some(WebOrigin::new(scheme, host, port))
        }
    };
    let origin = match (tunnel, &absolute, &host) {
        (Some(origin), ..) | (None, Some(origin), _) => origin.clone(),
        (None, None, Some((host, port))) => WebOrigin::new(Scheme::Http, host.clone(), *port),
        (None, None, None) => {
            return Err(Refusal::bad_request(
                "the request names no host",
                "Send an absolute URL, or a Host header.",
            ));
        }
    };
    let Endpoint { host: name, port } = &origin.endpoint;
    let host_agrees = host.is_none_or(|(its_name, its_port)| {
        its_name == *name && its_port.is_none_or(|its| its == *port)
    });
    if !host_agrees || absolute.is_some_and(|absolute| absolute != origin) {
        return Err(Refusal::bad_request(
            format!("the request is addressed to {} but also names another host", origin.endpoint),
            "The CONNECT target, the URL and the Host header must agree.",
        ));
    }
    Ok(origin)
}

pub fn connect_target(head: &Parts) -> Result<Endpoint, Refusal> {
    let target = head
        .uri
        .authority()
        .filter(|_| head.uri.scheme().is_none())
        .and_then(|it| Endpoint::parse(it.as_str()));
    target.ok_or_else(|| {
        Refusal::bad_request("CONNECT needs a host and a port", "Send CONNECT host:port.")
    })
}

/// What a client has said of itself.
#[derive(Clone, Default)]
pub struct Credentials {
    pub run_name: Option<String>,
    pub token: Option<Token>,
}

impl Credentials {
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        let run_name = String::from_utf8_lossy(user).trim().to_owned();
        Self {
            run_name: Some(run_name).filter(|name| !name.is_empty()),
            token: Token::of(password),
        }
    }

    /// Adds what a request says to what its tunnel said. One for the gateway itself may put its
    /// login in `Authorization`, as a client does with the one in `CONTINUUM_URL`.
    pub fn and(&self, headers: &HeaderMap, is_for_us: bool) -> Result<Self, Refusal> {
        let direct = headers.get(header::AUTHORIZATION).filter(|_| is_for_us);
        let given = headers
            .get(header::PROXY_AUTHORIZATION)
            .or(direct)
            .and_then(Self::read)
            .unwrap_or_default();
        let stated = text(headers, "Continuum-Run")?.map(str::trim).filter(|name| !name.is_empty());
        let mut names =
            [self.run_name.as_deref(), given.run_name.as_deref(), stated].into_iter().flatten();
        let first = names.next();
        if names.any(|name| Some(name) != first) {
            return Err(Refusal::bad_request(
                "the proxy URL and Continuum-Run name different runs",
                "Name the run once.",
            ));
        }
        Ok(Self { run_name: first.map(Into::into), token: self.token.or(given.token) })
    }

    fn read(header: &HeaderValue) -> Option<Self> {
        let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self::new(b"", rest.trim().as_bytes()));
        }
        let decoded = STANDARD_PAD_INDIFFERENT
            .decode(rest.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let mut parts = decoded.splitn(2, |byte| *byte == b':');
        Some(Self::new(parts.next()?, parts.next().unwrap_or_default()))
    }
}

/// Whether a request asks to become a WebSocket. Any other upgrade is not passed on.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    super::headers::lists(headers, header::UPGRADE, "websocket")
}

pub fn tenant(headers: &HeaderMap) -> Result<Option<Tenant>, Refusal> {
    let tenant = text(headers, "X-Continuum-Tenant")?
        .filter(|tenant| !tenant.is_empty())
        .map(str::parse::<Tenant>);
    tenant.transpose().map_err(|error| {
        Refusal::bad_request(error.to_string(), "Correct the X-Continuum-Tenant header.")
    })
}

/// A header that may be sent at most once.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    match sole(headers.get_all(name).iter())
        .and_then(|value| str::from_utf8(value.as_bytes()).map_err(|_| Unusable::NotText))
    {
        Ok(text) => Ok(Some(text)),
        Err(Unusable::Missing) => Ok(None),
        Err(why) => {
            Err(Refusal::bad_request(format!("the {name} header {why}"), "Send it once, as text."))
        }
    }
}

fn authority(text: &str) -> Result<(Host, Option<u16>), Refusal> {
    Host::parse_authority(text).ok_or_else(|| {
        Refusal::bad_request(
            "the request's host is not valid",
            "Send name[:port], with no user name or password in the URL.",
        )
    })
}
