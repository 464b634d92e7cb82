//! Receives OpenTelemetry traces over OTLP/HTTP, and logs the tool calls that are in them.
//!
//! Spans that are not tool calls are ignored. Of a tool call, only the ids, the tool's name, a file's
//! path and whether it failed are kept. Its arguments and results never reach the ledger.

mod spans;
mod wire;

use self::wire::WireValue;
use super::http_server::{JSON, respond, status_of, too_large};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::without_bom;
use crate::ops::agent::calls::CallContext;
use crate::ops::agent::spans::{RejectedSpans, record};
use crate::protocol::body::coding::{self, DecodeError};
use crate::protocol::otlp::OtlpEncoding;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use prost::Message;
use serde_json::json;

pub use crate::protocol::otlp::{PATH, PROTOBUF};

/// The limit on a body, both as it is sent and after it is decompressed.
pub const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Message)]
struct ExportTraceServiceResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<ExportTracePartialSuccess>,
}

#[derive(Message)]
struct ExportTracePartialSuccess {
    #[prost(uint64, tag = "1")]
    rejected_spans: u64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// Answers one export. Spans that name no run are logged in `default_run`.
///
/// A caller that has already refused the request passes the refusal as `context`, so that it is
/// sent in the format that an OTLP exporter expects.
pub async fn receive(
    request: Request<Bytes>,
    context: Result<CallContext, Refusal>,
    default_run: Option<RunId>,
) -> Response<Bytes> {
    let Some(encoding) = OtlpEncoding::of(request.headers()) else {
        let message = format!("the Content-Type must be {PROTOBUF} or {JSON}");
        return failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, message, OtlpEncoding::Json);
    };
    let work =
        move |context: &CallContext| export(context, &request, encoding, default_run.as_ref());
    let outcome = match context {
        Ok(context) => context.run_off_thread(work).await,
        Err(refusal) => Err(refusal),
    };
    match outcome {
        Ok(rejected) => success(rejected, encoding),
        Err(refusal) => failure(status_of(&refusal), refusal.message(), encoding),
    }
}

/// Decodes the request and logs its tool spans. Returns the spans that could not be logged.
fn export(
    context: &CallContext,
    request: &Request<Bytes>,
    encoding: OtlpEncoding,
    default_run: Option<&RunId>,
) -> Result<RejectedSpans, Refusal> {
    let body = coding::decode(request.headers(), request.body(), MAX_BODY_BYTES).map_err(
        |why| match why {
            DecodeError::TooLarge => too_large(MAX_BODY_BYTES),
            _ => Refusal::bad_request(
                "the body cannot be decompressed",
                "Send it plain, or with gzip.",
            ),
        },
    )?;
    let root = match encoding {
        OtlpEncoding::Protobuf => WireValue::Protobuf(&body),
        OtlpEncoding::Json => WireValue::Json(without_bom(&body)),
    };
    let mut rejected = RejectedSpans::default();
    let spans = spans::find_tool_spans(root, &mut rejected).map_err(|why| {
        Refusal::new(Code::BadRequest, format!("this is not an export of traces: {why}"), "")
    })?;
    record(context, spans, default_run, &mut rejected)?;
    Ok(rejected)
}

/// Builds the response to an export that was accepted, even if some of its spans were not.
fn success(
    RejectedSpans { count, reason: why }: RejectedSpans,
    encoding: OtlpEncoding,
) -> Response<Bytes> {
    match encoding {
        OtlpEncoding::Json if count == 0 => respond(StatusCode::OK, JSON, "{}"),
        OtlpEncoding::Json => {
            // Protobuf's JSON mapping writes a 64-bit integer as a string.
            let partial = json!({"rejectedSpans": count.to_string(), "errorMessage": why});
            respond(StatusCode::OK, JSON, json!({"partialSuccess": partial}).to_string())
        }
        OtlpEncoding::Protobuf => {
            let partial = ExportTracePartialSuccess { rejected_spans: count, error_message: why };
            let body =
                ExportTraceServiceResponse { partial_success: (count > 0).then_some(partial) };
            respond(StatusCode::OK, PROTOBUF, body.encode_to_vec())
        }
    }
}

fn failure(status: StatusCode, message: String, encoding: OtlpEncoding) -> Response<Bytes> {
    respond(status, encoding.content_type(), encoding.failure(status.as_u16(), message))
}
