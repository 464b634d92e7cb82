//! gRPC answers 200 whatever happened, and says how a call ended in `grpc-status`.

use http::{HeaderMap, header};

use super::body::document::sole;
use super::response::UpstreamResponse;
use crate::model::action::GrpcStatus;
use crate::model::text::WireName;

pub const STATUS: &str = "grpc-status";
/// In gRPC-Web, the flag of the frame that holds the trailers.
const WEB_TRAILERS: u8 = 0x80;

/// Whether a message is gRPC or gRPC-Web.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    has_type(headers, b"application/grpc")
}

/// gRPC proper needs HTTP/2.
pub fn is_native(headers: &HeaderMap) -> bool {
    is_grpc(headers) && !has_type(headers, b"application/grpc-web")
}

fn has_type(headers: &HeaderMap, prefix: &[u8]) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|it| it.as_bytes().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// `None` unless the whole answer came and ended with one.
pub fn status(answer: &UpstreamResponse<'_>) -> Option<GrpcStatus> {
    let named = |fields: &HeaderMap| numbered(sole(fields.get_all(STATUS).iter()).ok()?.as_bytes());
    match (answer.trailers.filter(|trailers| !trailers.is_empty()), answer.body?) {
        (Some(trailers), _) => named(trailers),
        (None, []) => named(answer.headers),
        (None, body) => in_web_frames(body).filter(|_| !is_native(answer.headers)),
    }
}

fn numbered(digits: &[u8]) -> Option<GrpcStatus> {
    GrpcStatus::ALL.get(str::from_utf8(digits).ok()?.trim().parse::<usize>().ok()?).copied()
}

fn in_web_frames(mut body: &[u8]) -> Option<GrpcStatus> {
    loop {
        let ([flags, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let (frame, rest) = rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)?;
        if *flags == WEB_TRAILERS {
            let fields =
                str::from_utf8(frame).ok()?.lines().filter_map(|line| line.split_once(':'));
            let (_, value) =
                sole(fields.filter(|(name, _)| name.eq_ignore_ascii_case(STATUS))).ok()?;
            return numbered(value.as_bytes());
        }
        body = rest;
    }
}

/// Whether the response's body starts with a message, and not with gRPC-Web's trailers.
pub fn has_message(response: &UpstreamResponse<'_>) -> bool {
    response.body.and_then(<[u8]>::first).is_some_and(|flags| *flags != WEB_TRAILERS)
}
