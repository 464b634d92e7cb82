//! An OTLP/HTTP receiver of traces. It keeps the spans of tool calls, and of those only a few names.

mod spans;
mod wire;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use prost::Message;
use serde_json::json;
use wire::Node;

use super::http_server::{JSON, respond, status_of, too_large};
use crate::model::action::GrpcStatus;
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::without_bom;
use crate::ops::agent::calls::Context;
use crate::ops::agent::spans::{Rejected, record};
use crate::protocol::body::coding::{self, Undecodable};

pub const PATH: &str = "/v1/traces";
pub const PROTOBUF: &str = "application/x-protobuf";
/// As it is sent, and once it is decompressed.
pub const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Message)]
struct Exported {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<Counted>,
}

/// `ExportTracePartialSuccess` and `google.rpc.Status` are both this on the wire.
#[derive(Message)]
struct Counted {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(string, tag = "2")]
    message: String,
}

/// `run` is for spans that name none. A refusal in place of a context is passed on in OTLP's form.
pub async fn receive(
    request: Request<Bytes>,
    context: Result<Context, Refusal>,
    run: Option<RunId>,
) -> Response<Bytes> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let content_type = content_type.and_then(|it| it.split(';').next()).unwrap_or_default().trim();
    let Some(is_json) = [PROTOBUF, JSON]
        .iter()
        .position(|it| it.eq_ignore_ascii_case(content_type))
        .map(|it| it == 1)
    else {
        let why = format!("the Content-Type must be {PROTOBUF} or {JSON}");
        return failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, why, true);
    };
    let outcome = match context {
        Ok(context) => {
            context.work(move |context| export(context, &request, is_json, run.as_ref())).await
        }
        Err(refusal) => Err(refusal),
    };
    match (outcome, is_json) {
        (Err(refusal), _) => failure(status_of(&refusal), refusal.message(), is_json),
        (Ok(Rejected { count: 0, .. }), true) => respond(StatusCode::OK, JSON, "{}"),
        (Ok(Rejected { count, why }), true) => {
            let body = json!({"partialSuccess": {"rejectedSpans": count.to_string(), "errorMessage": why}});
            respond(StatusCode::OK, JSON, body.to_string())
        }
        (Ok(Rejected { count, why }), false) => {
            let partial_success = (count > 0).then_some(Counted { number: count, message: why });
            respond(StatusCode::OK, PROTOBUF, Exported { partial_success }.encode_to_vec())
        }
    }
}

fn export(
    context: &Context,
    request: &Request<Bytes>,
    is_json: bool,
    run: Option<&RunId>,
) -> Result<Rejected, Refusal> {
    let body = coding::decode(request.headers(), request.body(), MAX_BODY_BYTES).map_err(
        |why| match why {
            Undecodable::TooLarge => too_large(MAX_BODY_BYTES),
            _ => Refusal::bad_request(
                "the body cannot be decompressed",
                "Send it plain, or with gzip.",
            ),
        },
    )?;
    let root = if is_json { Node::Json(without_bom(&body)) } else { Node::Protobuf(&body) };
    let mut rejected = Rejected::default();
    let spans = spans::of_tools(root, &mut rejected).map_err(|why| {
        Refusal::new(Code::BadRequest, format!("this is not an export of traces: {why}"), "")
    })?;
    record(context, spans, run, &mut rejected).map(|()| rejected)
}

fn failure(status: StatusCode, message: String, is_json: bool) -> Response<Bytes> {
    let code = match status.as_u16() {
        403 => GrpcStatus::PermissionDenied,
        413 => GrpcStatus::ResourceExhausted,
        500.. => GrpcStatus::Unavailable,
        _ => GrpcStatus::InvalidArgument,
    } as u64;
    match is_json {
        true => respond(status, JSON, json!({"code": code, "message": message}).to_string()),
        false => respond(status, PROTOBUF, Counted { number: code, message }.encode_to_vec()),
    }
}
