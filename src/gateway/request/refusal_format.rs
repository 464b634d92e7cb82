//! Writes a refusal in the form that the request's client is most likely to show.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode, request};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::model::action::GrpcStatus;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{WireName, printable};
use crate::policy::rules::operations::Protocol;
use crate::protocol::aws::errors::{self, ErrorShape};
use crate::protocol::git::report;
use crate::protocol::grpc;
use crate::protocol::mcp::{self, ClientMessage, ToolCall, reply};
use crate::protocol::operation::Operation;
use crate::protocol::otlp::{self, OtlpEncoding};
use crate::upstream::{Body, full_body};

const MAX_PHRASE_CHARS: usize = 200;
/// The bytes that `grpc-message` must percent-encode, besides those outside ASCII.
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const JSON: &str = "application/json";

/// The form of a refusal. MCP and git have the request's operation, once that has been read.
#[derive(Clone)]
pub enum RefusalFormat {
    Json,
    /// Outside a push, git shows a body only if it is plain text.
    Text,
    /// A gRPC client shows `grpc-message`, and reads no body.
    Grpc,
    Aws(ErrorShape),
    Otlp(OtlpEncoding),
    Mcp(Option<Arc<Operation>>),
    Git(Option<Arc<Operation>>),
}

/// A refusal's body, and whether its protocol reports an error under HTTP status 200.
struct Wording {
    content_type: &'static str,
    body: Vec<u8>,
    is_under_ok: bool,
}

impl Wording {
    fn new(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { content_type, body: body.into(), is_under_ok: false }
    }

    fn under_ok(self) -> Self {
        Self { is_under_ok: true, ..self }
    }
}

impl RefusalFormat {
    pub fn for_request(headers: &HeaderMap) -> Self {
        if grpc::is_native(headers) {
            return Self::Grpc;
        }
        if let Some(shape) = ErrorShape::for_request(headers) {
            return Self::Aws(shape);
        }
        if mcp::is_from_client(headers) {
            return Self::Mcp(None);
        }
        let user_agent = headers.get(header::USER_AGENT);
        let is_git = user_agent.is_some_and(|value| value.as_bytes().starts_with(b"git/"));
        if is_git { Self::Text } else { Self::Json }
    }

    /// Notes that the rules take the request to be in `protocol`.
    pub fn expect(&mut self, protocol: Protocol) {
        match protocol {
            Protocol::Mcp => *self = Self::Mcp(None),
            Protocol::Git => *self = Self::Git(None),
            Protocol::Aws => {}
        }
    }

    /// Notes the operation that a refusal will answer.
    /// Chooses OTLP's format for an export of traces that is addressed to the gateway itself.
    pub fn expect_at_gateway(&mut self, head: &request::Parts) {
        if head.uri.path().trim_end_matches('/') == otlp::PATH
            && let Some(encoding) = OtlpEncoding::of(&head.headers)
        {
            *self = Self::Otlp(encoding);
        }
    }

    pub fn answer(&mut self, operation: &Arc<Operation>) {
        if let Self::Mcp(known) | Self::Git(known) = self {
            *known = Some(operation.clone());
        }
    }

    fn word(&self, refusal: &Refusal) -> Wording {
        let text = || Wording::new("text/plain; charset=utf-8", in_words(refusal) + "\n");
        let json = |body: Value| Wording::new(JSON, format!("{body}\n"));
        match self {
            Self::Json => json(to_json(refusal)),
            Self::Text => text(),
            Self::Grpc => Wording::new("application/grpc", "").under_ok(),
            Self::Otlp(encoding) => {
                let body = encoding.failure(refusal.http_status, refusal.message());
                Wording::new(encoding.content_type(), body)
            }
            Self::Aws(shape) => match shape.to_xml(refusal.code.wire_name(), &in_words(refusal)) {
                Some(xml) => Wording::new("text/xml", xml),
                None => {
                    let mut body = to_json(refusal);
                    body["__type"] = json!(refusal.code);
                    body["message"] = json!(in_words(refusal));
                    json(body)
                }
            },
            Self::Mcp(operation) => match operation.as_deref() {
                Some(Operation::Mcp(call @ ClientMessage::ToolCall(_))) => {
                    json(mcp_answer(call, refusal)).under_ok()
                }
                Some(Operation::Mcp(message)) => json(mcp_answer(message, refusal)),
                // No rule may have said that this is MCP, so the usual fields stay where they were.
                _ => {
                    let mut body = to_json(refusal);
                    let error = mcp_answer(&ClientMessage::Other { id: Value::Null }, refusal);
                    for name in ["jsonrpc", "id", "error"] {
                        body[name] = error[name].clone();
                    }
                    json(body)
                }
            },
            // A report would say that the refs were not moved, and they may have been.
            Self::Git(_) if refusal.code == Code::UpstreamFailed => {
                Wording::new(report::MEDIA_TYPE, report::fatal(&in_words(refusal))).under_ok()
            }
            Self::Git(operation) => {
                let summary = format!("continuum: {}", refusal.code);
                let body = match operation.as_deref().and_then(Operation::as_push) {
                    Some(push) => push.rejection(&summary, &with_next(refusal)),
                    None => Some(report::fatal(&in_words(refusal))),
                };
                body.map_or_else(text, |body| Wording::new(report::MEDIA_TYPE, body).under_ok())
            }
        }
    }

    /// Builds the response that tells a client of a refusal.
    pub fn refuse(&self, refusal: &Refusal) -> Response<Body> {
        let Wording { content_type, body, is_under_ok } = self.word(refusal);
        let mut response = Response::new(full_body(body));
        let mut set = |name, value: &str| {
            if let Ok(value) = HeaderValue::try_from(value) {
                response.headers_mut().insert(HeaderName::from_static(name), value);
            }
        };
        set("content-type", content_type);
        set("continuum-refusal", refusal.code.wire_name());
        if let Self::Grpc = self {
            let message = format!("{} ({})", in_words(refusal), refusal.code);
            set(grpc::STATUS, &(grpc_status(refusal) as u8).to_string());
            set("grpc-message", &utf8_percent_encode(&message, GRPC_ESCAPED).to_string());
        }
        if is_under_ok {
            return response;
        }
        if let Self::Aws(ErrorShape::Json) = self {
            set(errors::TYPE_HEADER, refusal.code.wire_name());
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
}

fn in_words(refusal: &Refusal) -> String {
    format!("continuum: {}", printable(&refusal.message()))
}

/// Adds the command that unblocks the request, for a client that shows only one text.
fn with_next(refusal: &Refusal) -> String {
    let next = refusal.next.as_ref().map(|next| format!(" Next: {}", printable(next)));
    in_words(refusal) + &next.unwrap_or_default()
}

/// Writes the refusal of an MCP message: a tool's result, or else a JSON-RPC error whose `data` is
/// the refusal in its usual form.
pub fn mcp_answer(message: &ClientMessage, refusal: &Refusal) -> Value {
    if let ClientMessage::ToolCall(call) = message {
        return tool_result(call, refusal);
    }
    let is_malformed = matches!(refusal.code, Code::BadRequest | Code::TooLarge);
    let code = if is_malformed { reply::INVALID_REQUEST } else { reply::REFUSED };
    let mut error = reply::error(message.id(), code, &in_words(refusal));
    error["error"]["data"] = to_json(refusal);
    error
}

/// Writes a refusal as a tool's result, for a model to read. A model that is told only "no" tries
/// again in other words, so the text says what has happened and what to do next.
pub fn tool_result(call: &ToolCall, refusal: &Refusal) -> Value {
    let guidance = match refusal.code {
        Code::BadRequest | Code::TooLarge | Code::KeyUnavailable | Code::AmountUnavailable => {
            "The tool did not run. Correct the arguments, and call it again."
        }
        Code::ApprovalRequired => {
            "The tool has not run yet. Tell the user that the call is waiting for approval. Once it is approved, call the tool again with exactly the same arguments; any change needs a new approval."
        }
        Code::PossibleRepeat => {
            "The tool did not run, because an earlier call may have done the same already. Tell the user. Once a person has decided, call the tool again with exactly the same arguments."
        }
        Code::AlreadyCompleted | Code::PayloadMismatch => {
            "The tool did not run this time. Do not reword the call to get it through; if something different is really needed, tell the user."
        }
        Code::OutcomeUnknown | Code::UpstreamFailed => {
            "The effect may or may not have happened. Do not try to make it in other words or with another tool. Tell the user that a person must check."
        }
        Code::CapExceeded => {
            "The tool did not run. Do not split the call up, or make the effect in another way. Tell the user."
        }
        Code::StepNotReady => {
            "The tool has not run yet. Finish the step that it waits for, or tell the user if that needs a person. Then call the tool again."
        }
        Code::RunUnsafe => {
            "The tool did not run. Look at what has changed, and record it again or tell the user. Then check that the call is still right before you repeat it."
        }
        Code::DryRun => "The tool did not run, and nothing is wrong. Go on as if it had succeeded.",
        code if !code.is_final() => {
            "This call did not run the tool. Wait a moment, and call it again with exactly the same arguments."
        }
        _ => {
            "The tool did not run. Do not try to make the same effect in another way. Tell the user."
        }
    };
    let mut text = format!("continuum ({}): {}. {guidance}", refusal.code, refusal.reason);
    if let Some(next) = &refusal.next {
        text.push_str(&format!(" The user, and not you, can run: {next}"));
    }
    reply::tool_error(call, &text, json!({"continuum/refusal": to_json(refusal)}))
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
