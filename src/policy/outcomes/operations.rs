//! What a response means in the protocols whose HTTP status does not tell: MCP, git and AWS.

use http::StatusCode;

use super::receipt;
use crate::model::action::Settlement;
use crate::model::limits::Limits;
use crate::protocol::aws::errors::{self, ErrorKind};
use crate::protocol::body::coding;
use crate::protocol::body::document::Document;
use crate::protocol::git::Push;
use crate::protocol::mcp::reply::{CallEnd, Reply};
use crate::protocol::mcp::{ToolCall, ToolInput};
use crate::protocol::response::UpstreamResponse;

/// MCP's errors for a call that was turned away before its tool ran: a header contradicts the body,
/// or the revision is not supported.
const NOT_DELIVERED: [i64; 2] = [-32020, -32022];
/// MCP's errors for a call that needs something more from the client: a capability, or a visit to a URL.
const NEEDS_MORE: [i64; 2] = [-32021, -32042];

/// A response as its protocol reads it.
#[derive(Default)]
pub struct Reading {
    /// The outcome, unless the route overrides it. `None` leaves it to the HTTP status.
    pub outcome: Option<Settlement>,
    /// The fields that the route's conditions and its `external_id` read.
    pub fields: Option<Document>,
    /// The receipt, for a route that has no `external_id`.
    pub receipt: Option<String>,
}

pub fn of_tool_call(call: &ToolCall, response: &UpstreamResponse<'_>, limits: &Limits) -> Reading {
    let reply = Reply::in_response(response, limits).filter(|reply| reply.id == call.id);
    let is_delivered = response.status.is_success();
    let outcome = match reply.as_ref().map(Reply::call_end) {
        // A tool whose question was declined may have stopped there, or have gone on without.
        Some(CallEnd::Done) if call.input == ToolInput::Declined => Some(Settlement::Unknown),
        Some(CallEnd::Done) if is_delivered => Some(Settlement::Completed),
        Some(CallEnd::NeedsInput) => Some(Settlement::Retry),
        Some(CallEnd::TurnedAway) => Some(Settlement::Failed),
        Some(CallEnd::Error(code)) if NOT_DELIVERED.contains(&code) => Some(Settlement::Retry),
        Some(CallEnd::Error(code)) if NEEDS_MORE.contains(&code) => Some(Settlement::Retry),
        // A server that has forgotten the session says 404, and the client begins another.
        Some(CallEnd::Error(_)) | None if response.status == StatusCode::NOT_FOUND => {
            Some(Settlement::Retry)
        }
        Some(CallEnd::Error(_)) | None
            if !is_delivered && response.status != StatusCode::SEE_OTHER =>
        {
            None
        }
        _ => Some(Settlement::Unknown),
    };
    let fields = match reply {
        Some(reply) => reply.fields(limits),
        None if is_delivered => None,
        None => response.document(limits),
    };
    Reading { outcome, fields, receipt: None }
}

/// A push that has moved any ref is completed, and its receipt names those that it moved.
pub fn of_push(push: &Push, response: &UpstreamResponse<'_>, limits: &Limits) -> Reading {
    if !response.status.is_success() && response.status != StatusCode::SEE_OTHER {
        return Reading::default();
    }
    let decode = |body| coding::decode(response.headers, body, limits.decompressed_body).ok();
    let Some(accepted) = response.body.and_then(decode).and_then(|body| push.accepted_in(&body))
    else {
        return Reading { outcome: Some(Settlement::Unknown), ..Reading::default() };
    };
    let moved: Vec<_> =
        accepted.iter().map(|update| format!("{}@{}", update.name, update.new)).collect();
    let count = format!("{} of {} refs", moved.len(), push.updates.len());
    Reading {
        outcome: Some(if moved.is_empty() { Settlement::Failed } else { Settlement::Completed }),
        fields: Some(push.fields()),
        receipt: receipt::from_text(&moved.join(" ")).or(Some(count)),
    }
}

/// `may_hide_error` is true for the S3 calls that report a late failure under status 200.
pub fn of_aws_call(
    may_hide_error: bool,
    response: &UpstreamResponse<'_>,
    limits: &Limits,
) -> Reading {
    let fields = response.document(limits);
    let error = errors::kind_of_error(response.headers, fields.as_ref());
    let outcome = match error {
        _ if response.status.is_success() => {
            let is_doubtful = may_hide_error && (error.is_some() || response.body.is_none());
            is_doubtful.then_some(Settlement::Unknown)
        }
        Some(ErrorKind::NotPerformed) => Some(Settlement::Retry),
        Some(ErrorKind::MayBePerformed) => Some(Settlement::Unknown),
        Some(ErrorKind::Other) | None => None,
    };
    Reading { outcome, fields, receipt: None }
}
