//! Reads the outcome of a gRPC or gRPC-Web call. The HTTP status is 200 whatever happened, and
//! `grpc-status` says how the call ended.

use http::{HeaderMap, header};

use super::body::document::sole;
use super::response::UpstreamResponse;
use crate::model::action::GrpcStatus;
use crate::model::text::WireName;

/// The name of the trailer, or header, that holds the status.
pub const STATUS: &str = "grpc-status";
/// In gRPC-Web, the flag of the frame that holds the trailers.
const WEB_TRAILERS: u8 = 0x80;

/// Whether a message is gRPC or gRPC-Web.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    has_type(headers, b"application/grpc")
}

/// Whether a message is gRPC and not gRPC-Web. Native gRPC needs HTTP/2.
pub fn is_native(headers: &HeaderMap) -> bool {
    is_grpc(headers) && !has_type(headers, b"application/grpc-web")
}

fn has_type(headers: &HeaderMap, prefix: &[u8]) -> bool {
    let start =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Returns the call's status, or `None` unless the whole response arrived with exactly one.
///
/// The status is normally in the trailers. A response with no body may have it in the headers, and
/// gRPC-Web has it in a frame of the body.
pub fn status(response: &UpstreamResponse<'_>) -> Option<GrpcStatus> {
    let status_in =
        |headers: &HeaderMap| parse_status(sole(headers.get_all(STATUS).iter()).ok()?.as_bytes());
    match (response.trailers.filter(|trailers| !trailers.is_empty()), response.body?) {
        (Some(trailers), _) => status_in(trailers),
        (None, []) => status_in(response.headers),
        (None, body) => status_in_web_frames(body).filter(|_| !is_native(response.headers)),
    }
}

fn parse_status(digits: &[u8]) -> Option<GrpcStatus> {
    GrpcStatus::ALL.get(str::from_utf8(digits).ok()?.trim().parse::<usize>().ok()?).copied()
}

/// Finds the status in a gRPC-Web body. Each frame is a flag byte, a four-byte length and its
/// content.
fn status_in_web_frames(mut body: &[u8]) -> Option<GrpcStatus> {
    loop {
        let ([flags, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let (frame, rest) = rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)?;
        if *flags == WEB_TRAILERS {
            let headers =
                str::from_utf8(frame).ok()?.lines().filter_map(|line| line.split_once(':'));
            let (_, value) =
                sole(headers.filter(|(name, _)| name.eq_ignore_ascii_case(STATUS))).ok()?;
            return parse_status(value.as_bytes());
        }
        body = rest;
    }
}

/// Whether the response's body starts with a message, and not with gRPC-Web's trailers.
pub fn has_message(response: &UpstreamResponse<'_>) -> bool {
    response.body.and_then(<[u8]>::first).is_some_and(|flags| *flags != WEB_TRAILERS)
}
