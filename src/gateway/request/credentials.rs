//! Reads who a client says it is. Nothing here checks the claim: `attribution` does that.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{self, HeaderMap, HeaderValue};

use super::headers::single_text;
use crate::model::launch::split_proxy_user;
use crate::model::refusal::Refusal;
use crate::policy::access::agents::Token;

/// What a client claims about itself, unchecked. A proxy URL carries every part, as in
/// `http://RUN:TOKEN@gateway` or `http://RUN~launch-3:TOKEN@gateway`.
#[derive(Clone, Default)]
pub struct Credentials {
    pub run_name: Option<String>,
    /// The number of one of the run's durable launches.
    pub launch: Option<u64>,
    pub token: Option<Token>,
}

impl Credentials {
    /// Takes the user name as the run's name, and the password as the agent's token.
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        let user = String::from_utf8_lossy(user);
        let (run_name, launch) = split_proxy_user(user.trim());
        Self {
            run_name: (!run_name.is_empty()).then(|| run_name.to_owned()),
            launch,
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
        let mut launches =
            [self.launch, from_request.launch, launch_header(headers)?].into_iter().flatten();
        let launch = launches.next();
        if launches.any(|other| Some(other) != launch) {
            return Err(Refusal::bad_request(
                "the proxy URL and Continuum-Launch name different launches",
                "Name the launch once.",
            ));
        }
        let token = self.token.or(from_request.token);
        Ok(Self { run_name: run_name.map(Into::into), launch, token })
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

fn launch_header(headers: &HeaderMap) -> Result<Option<u64>, Refusal> {
    let number = single_text(headers, "Continuum-Launch")?.map(|text| text.trim().parse());
    number.transpose().map_err(|_| {
        Refusal::bad_request(
            "the Continuum-Launch header is not a number",
            "Send the `launch` that POST /v1/launch returned.",
        )
    })
}
