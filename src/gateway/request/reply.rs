//! Turns a failure to send into a refusal, and a refusal into an HTTP response.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use crate::ledger::refusals::evidence;
use crate::model::action::{Cause, GrpcStatus};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{WireName, printable};
use crate::policy::access::address::ForbiddenAddress;
use crate::protocol::grpc;
use crate::protocol::host::WebOrigin;
use crate::upstream::{Body, SendError, Unreachable, full_body};

const MAX_PHRASE_CHARS: usize = 200;
/// The bytes that `grpc-message` must percent-encode, besides those outside ASCII.
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The form of a refusal that a client is most likely to show to its user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefusalFormat {
    Json,
    /// git shows a body only if it is plain text.
    Text,
    /// A gRPC client shows `grpc-message`, and reads no body.
    Grpc,
}

impl RefusalFormat {
    pub fn for_request(headers: &HeaderMap) -> Self {
        if grpc::is_native(headers) {
            return Self::Grpc;
        }
        let user_agent = headers.get(header::USER_AGENT);
        let is_git = user_agent.is_some_and(|value| value.as_bytes().starts_with(b"git/"));
        if is_git { Self::Text } else { Self::Json }
    }
}

/// Builds the response that tells a client of a refusal.
pub fn refuse(refusal: &Refusal, format: RefusalFormat) -> Response<Body> {
    let in_words = || format!("continuum: {}", printable(&refusal.message()));
    let (content_type, body) = match format {
        RefusalFormat::Json => ("application/json", format!("{}\n", to_json(refusal))),
        RefusalFormat::Text => ("text/plain; charset=utf-8", in_words() + "\n"),
        RefusalFormat::Grpc => ("application/grpc", String::new()),
    };
    let mut response = Response::new(full_body(body));
    let mut set = |name, value: &str| {
        if let Ok(value) = HeaderValue::try_from(value) {
            response.headers_mut().insert(HeaderName::from_static(name), value);
        }
    };
    set("content-type", content_type);
    set("continuum-refusal", refusal.code.wire_name());
    if format == RefusalFormat::Grpc {
        // gRPC reports an error with HTTP status 200.
        let message = format!("{} ({})", in_words(), refusal.code);
        set(grpc::STATUS, &(grpc_status(refusal) as u8).to_string());
        set("grpc-message", &utf8_percent_encode(&message, GRPC_ESCAPED).to_string());
        return response;
    }
    if refusal.code.is_final() {
        // SDKs that retry by themselves obey these headers.
        set("x-should-retry", "false");
        set("stripe-should-retry", "false");
    }
    if let Some(wait) = refusal.retry_after {
        set("retry-after", &wait.as_millis().div_ceil(1000).max(1).to_string());
    }
    if refusal.code == Code::AuthRequired {
        // git and .NET send their credentials only after this challenge.
        set("proxy-authenticate", "Basic realm=\"continuum\"");
    }
    *response.status_mut() =
        StatusCode::from_u16(refusal.http_status).unwrap_or(StatusCode::FORBIDDEN);
    if let Some(phrase) = reason_phrase(refusal) {
        response.extensions_mut().insert(phrase);
    }
    response
}

/// Returns the refusal's reason as text for the status line, which is all that most clients show
/// of a refused CONNECT.
fn reason_phrase(refusal: &Refusal) -> Option<ReasonPhrase> {
    let phrase: String = format!("{}: {}", refusal.code, refusal.reason)
        .chars()
        .map(|c| if matches!(c, ' '..='~') { c } else { '?' })
        .take(MAX_PHRASE_CHARS)
        .collect();
    ReasonPhrase::try_from(phrase).ok()
}

/// Picks the gRPC status of a refusal. Clients retry on UNAVAILABLE, so every refusal that may be
/// retried gets that status.
fn grpc_status(refusal: &Refusal) -> GrpcStatus {
    match refusal.code {
        Code::BadRequest | Code::PayloadMismatch | Code::TooLarge => GrpcStatus::InvalidArgument,
        Code::AuthRequired => GrpcStatus::Unauthenticated,
        code if code.is_final() => GrpcStatus::PermissionDenied,
        _ => GrpcStatus::Unavailable,
    }
}

/// Builds the JSON body of a refusal. The code and the message appear more than once, so that the
/// Stripe, OpenAI, Slack, Twilio and Resend SDKs each find them where they look.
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
    if let Some((action_id, receipt)) = &refusal.earlier {
        body["earlier"] = json!({"action_id": action_id, "external_id": receipt});
    }
    if let Some(next) = &refusal.next {
        body["next"] = json!(next);
    }
    body
}

pub fn close_connection_after(response: &mut Response<Body>) {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
}

/// Returns the refusal for a state that should be impossible, such as a task that panicked.
pub fn internal_error() -> Refusal {
    Refusal::new(
        Code::UpstreamFailed,
        "the gateway failed while handling the request",
        "Sending it again is harmless: the ledger decides.",
    )
}

/// Returns the refusal for a request of which no byte reached `origin`.
pub fn unreachable(origin: &WebOrigin, why: &Unreachable) -> Refusal {
    let (code, advice) = match why {
        Unreachable::Barred(ForbiddenAddress::NotPublic) => {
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

/// Returns the refusal for an allowed request that got no response.
pub fn allowed_send_failed(origin: &WebOrigin, error: &SendError) -> Refusal {
    send_failed(origin, error, "No route guards it, so the gateway would not stop a repeat.")
}

/// Returns the refusal for a request that got no response. `advice_if_sent` is used when the
/// upstream may have received the request.
pub fn send_failed(origin: &WebOrigin, error: &SendError, advice_if_sent: &str) -> Refusal {
    match error {
        SendError::NotSent(why) => unreachable(origin, why),
        SendError::MaybeSent(cause) => {
            let reason = format!(
                "{origin} may have received the request, but {}",
                evidence(Some(*cause), None)
            );
            let refusal = Refusal::new(Code::UpstreamFailed, reason, advice_if_sent);
            if *cause == Cause::Timeout { refusal.timed_out() } else { refusal }
        }
    }
}
