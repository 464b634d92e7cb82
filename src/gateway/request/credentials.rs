//! Reads who a client says it is. Nothing here checks the claim: `attribution` does that.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{self, HeaderMap, HeaderValue};

use super::headers::single_text;
use crate::model::refusal::Refusal;
use crate::policy::access::agents::Token;

/// What a client claims about itself, unchecked. A proxy URL carries both parts, as in
/// `http://RUN:TOKEN@gateway`.
#[derive(Clone, Default)]
pub struct Credentials {
    pub run_name: Option<String>,
    pub token: Option<Token>,
}

impl Credentials {
    /// Takes the user name as the run's name, and the password as the agent's token.
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        let run_name = String::from_utf8_lossy(user).trim().to_owned();
        Self {
            run_name: Some(run_name).filter(|name| !name.is_empty()),
            token: Token::of(password),
        }
    }

    /// Combines a tunnel's credentials (`self`) with those in a request's headers. The tunnel's
    /// token takes precedence, and all places that name a run must name the same run.
    ///
    /// A request for the gateway itself may use `Authorization` in place of `Proxy-Authorization`,
    /// because that is where a client puts the credentials from `CONTINUUM_URL`.
    pub fn with_headers(&self, headers: &HeaderMap, is_for_gateway: bool) -> Result<Self, Refusal> {
        let authorization = headers.get(header::AUTHORIZATION).filter(|_| is_for_gateway);
        let from_request = headers
            .get(header::PROXY_AUTHORIZATION)
            .or(authorization)
            .and_then(Self::parse)
            .unwrap_or_default();
        let run_header =
            single_text(headers, "Continuum-Run")?.map(str::trim).filter(|name| !name.is_empty());
        let mut run_names =
            [self.run_name.as_deref(), from_request.run_name.as_deref(), run_header]
                .into_iter()
                .flatten();
        let run_name = run_names.next();
        if run_names.any(|other| Some(other) != run_name) {
            return Err(Refusal::bad_request(
                "the proxy URL and Continuum-Run name different runs",
                "Name the run once.",
            ));
        }
        Ok(Self { run_name: run_name.map(Into::into), token: self.token.or(from_request.token) })
    }

    /// Parses `Bearer TOKEN`, or `Basic` followed by `RUN:TOKEN` in base64.
    fn parse(header: &HeaderValue) -> Option<Self> {
        let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self::new(b"", rest.trim().as_bytes()));
        }
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let decoded = STANDARD_PAD_INDIFFERENT.decode(rest.trim()).ok()?;
        let mut parts = decoded.splitn(2, |byte| *byte == b':');
        Some(Self::new(parts.next()?, parts.next().unwrap_or_default()))
    }
}
