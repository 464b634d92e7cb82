//! The encodings of OTLP/HTTP, and the body with which an export is refused.

use http::HeaderMap;
use prost::Message;
use serde_json::json;

use super::headers::media_type;
use crate::model::action::GrpcStatus;

pub const PATH: &str = "/v1/traces";
pub const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

/// A response has the same encoding as its request.
#[derive(Clone, Copy)]
pub enum OtlpEncoding {
    Protobuf,
    Json,
}

/// The message `google.rpc.Status`.
#[derive(Message)]
struct RpcStatus {
    #[prost(uint64, tag = "1")]
    code: u64,
    #[prost(string, tag = "2")]
    message: String,
}

impl OtlpEncoding {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        match media_type(headers).as_str() {
            PROTOBUF => Some(Self::Protobuf),
            JSON => Some(Self::Json),
            _ => None,
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => PROTOBUF,
            Self::Json => JSON,
        }
    }

    /// Returns the body of a response with this HTTP status, which must be that of a failure.
    pub fn failure(self, http_status: u16, message: String) -> Vec<u8> {
        let code = match http_status {
            401 | 407 => GrpcStatus::Unauthenticated,
            403 => GrpcStatus::PermissionDenied,
            413 | 429 => GrpcStatus::ResourceExhausted,
            500.. => GrpcStatus::Unavailable,
            _ => GrpcStatus::InvalidArgument,
        } as u64;
        match self {
            Self::Protobuf => RpcStatus { code, message }.encode_to_vec(),
            Self::Json => json!({"code": code, "message": message}).to_string().into(),
        }
    }
}
