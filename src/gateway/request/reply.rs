//! Refusals as HTTP responses.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use crate::ledger::refusals::evidence;
use crate::model::action::{Cause, GrpcStatus};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{WireName, printable};
use crate::policy::access::address::Barred;
use crate::protocol::grpc;
use crate::protocol::host::WebOrigin;
use crate::upstream::{Body, SendError, Unreachable, whole};

const MAX_PHRASE_CHARS: usize = 200;
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// How a client shows a refusal best.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Json,
    /// git shows a body only if it is plain text.
    Text,
    /// A gRPC client shows `grpc-message`, and reads no body.
    Grpc,
}

impl Style {
    pub fn of(request: &HeaderMap) -> Self {
        match request.get(header::USER_AGENT) {
            _ if grpc::is_native(request) => Self::Grpc,
            Some(agent) if agent.as_bytes().starts_with(b"git/") => Self::Text,
            _ => Self::Json,
        }
    }
}

pub fn refuse(refusal: &Refusal, style: Style) -> Response<Body> {
    let in_words = || format!("continuum: {}", printable(&refusal.message()));
    let (content_type, body) = match style {
        Style::Json => ("application/json", format!("{}\n", to_json(refusal))),
        Style::Text => ("text/plain; charset=utf-8", in_words() + "\n"),
        Style::Grpc => ("application/grpc", String::new()),
    };
    let mut response = Response::new(whole(body));
    let mut set = |name, value: &str| {
        response
            .headers_mut()
            .extend(HeaderValue::try_from(value).map(|it| (HeaderName::from_static(name), it)))
    };
    set("content-type", content_type);
    set("continuum-refusal", refusal.code.wire_name());
    if style == Style::Grpc {
        let message = format!("{} ({})", in_words(), refusal.code);
        set(grpc::STATUS, &(grpc_status(refusal) as u8).to_string());
        set("grpc-message", &utf8_percent_encode(&message, GRPC_ESCAPED).to_string());
        return response;
    }
    if refusal.code.is_final() {
        set("x-should-retry", "false");
        set("stripe-should-retry", "false");
    }
    if let Some(wait) = refusal.retry_after {
        set("retry-after", &wait.as_millis().div_ceil(1000).max(1).to_string());
    }
    if refusal.code == Code::AuthRequired {
        // git and .NET send their credentials only after this.
        set("proxy-authenticate", "Basic realm=\"continuum\"");
    }
    *response.status_mut() =
        StatusCode::from_u16(refusal.http_status).unwrap_or(StatusCode::FORBIDDEN);
    // Most clients show nothing else of a refused CONNECT.
    let phrase = format!("{}: {}", refusal.code, refusal.reason);
    let phrase: String = phrase
        .chars()
        .map(|c| if matches!(c, ' '..='~') { c } else { '?' })
        .take(MAX_PHRASE_CHARS)
        .collect();
    if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
        response.extensions_mut().insert(phrase);
    }
    response
}

/// Clients retry on UNAVAILABLE, so every refusal that may be retried is that.
fn grpc_status(refusal: &Refusal) -> GrpcStatus {
    match refusal.code {
        Code::BadRequest | Code::PayloadMismatch | Code::TooLarge => GrpcStatus::InvalidArgument,
        Code::AuthRequired => GrpcStatus::Unauthenticated,
        code if code.is_final() => GrpcStatus::PermissionDenied,
        _ => GrpcStatus::Unavailable,
    }
}

/// Shaped so that the Stripe, OpenAI, Slack, Twilio and Resend SDKs each find something to show.
fn to_json(refusal: &Refusal) -> serde_json::Value {
    let mut body = json!({
        "ok": false,
        "reason": refusal.reason,
        "error": {"type": "continuum_refusal", "code": refusal.code, "message": refusal.message()},
        "code": refusal.code,
        "message": refusal.message(),
    });
    if let Some(subject) = &refusal.subject {
        body["action_type"] = json!(subject.identity.action_type);
        body["key"] = json!(subject.identity.key);
        body["run_id"] = json!(subject.run_id);
        body["action_id"] = json!(subject.action_id);
        body["external_id"] = json!(subject.external_id);
    }
    if let Some(id) = refusal.approval_id {
        body["approval_id"] = json!(id);
    }
    if let Some(next) = &refusal.next {
        body["next"] = json!(next);
    }
    body
}

pub fn then_close(response: &mut Response<Body>) {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
}

pub fn unreachable(origin: &WebOrigin, why: &Unreachable) -> Refusal {
    let (code, advice) = match why {
        Unreachable::Barred(Barred::NotPublic) => {
            (Code::AddressDenied, "If that is intended, it needs a rule with allow_private = true.")
        }
        Unreachable::Barred(_) => (Code::AddressDenied, "The gateway does not connect there."),
        Unreachable::TooMany(_) => return Refusal::overloaded(why, "upstream_connections"),
        Unreachable::Parent(_) => (
            Code::UpstreamUnreachable,
            "Check the URL and credentials of upstream_proxy and that it allows CONNECT to this port, or add the host to its `except`.",
        ),
        Unreachable::Tls(_) => (
            Code::UpstreamUnreachable,
            "If the upstream has a private CA, add it to upstream_ca; if it speaks plain HTTP, start the rule's host with http://.",
        ),
        _ => (Code::UpstreamUnreachable, "Trying again is safe."),
    };
    Refusal::new(
        code,
        format!("{origin} was not reached: {why}"),
        format!("Nothing was sent. {advice}"),
    )
}

/// `if_sent` is the advice for when the upstream may have the request.
pub fn failed(origin: &WebOrigin, error: &SendError, if_sent: &str) -> Refusal {
    match error {
        SendError::NotSent(why) => unreachable(origin, why),
        SendError::MaybeSent(cause) => {
            let reason = format!(
                "{origin} may have received the request, but {}",
                evidence(Some(*cause), None)
            );
            let refusal = Refusal::new(Code::UpstreamFailed, reason, if_sent);
            if *cause == Cause::Timeout { refusal.timed_out() } else { refusal }
        }
    }
}
