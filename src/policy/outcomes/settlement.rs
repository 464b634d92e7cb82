//! Settles a side effect from the upstream's response: completed, failed, safe to retry, or unknown.
//!
//! A response that leaves any doubt settles as unknown, because `Failed` and `Retry` both let the
//! request be sent again.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, Method, header};

use super::operations::{self, Reading};
use super::receipt;
use crate::model::action::{GrpcStatus, Settlement};
use crate::model::ids::AgentName;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::keys::template::Template;
use crate::policy::rules::condition::{Condition, StatusPattern};
use crate::policy::rules::matching::{RequestHead, Ruling};
use crate::protocol::body::document::{Document, sole};
use crate::protocol::grpc;
use crate::protocol::host::{Host, Scheme, WebOrigin};
use crate::protocol::mcp::ClientMessage;
use crate::protocol::operation::Operation;
use crate::protocol::response::UpstreamResponse;

/// The settings with which a route overrides how its responses are settled.
#[derive(Debug, Default)]
pub struct SettlementRules {
    /// The HTTP entries of `settle`. A single status such as `409` sorts before a class such as
    /// `4xx`, so it is found first.
    pub by_status: BTreeMap<StatusPattern, Settlement>,
    /// The gRPC entries of `settle`. A gRPC call that got a 200 uses these and not `by_status`.
    pub by_grpc_status: BTreeMap<GrpcStatus, Settlement>,
    pub retry_when: Option<Condition>,
    pub failure_when: Option<Condition>,
    /// If this is set, a successful status completes the effect only when the condition holds too.
    pub success_when: Option<Condition>,
    /// The template for the receipt.
    pub external_id: Option<Template>,
}

impl SettlementRules {
    /// Whether settling may need the response's body.
    pub fn reads_body(&self) -> bool {
        self.retry_when.is_some()
            || self.failure_when.is_some()
            || self.success_when.is_some()
            || self.external_id.is_some()
    }
}

/// What settling needs to know about the request that was sent.
pub struct SentRequest<'a> {
    pub method: &'a Method,
    pub origin: &'a WebOrigin,
    pub path: &'a str,
    pub agent: Option<&'a AgentName>,
    pub is_grpc: bool,
    /// Whether the route is for AWS, whose errors say more than their status does.
    pub is_aws: bool,
    pub operation: Option<&'a Arc<Operation>>,
}

impl UpstreamResponse<'_> {
    /// Whether the outcome is in `grpc-status`. The 2xx then says only that the call was delivered.
    pub fn is_grpc(&self, sent: &SentRequest<'_>) -> bool {
        self.status.is_success() && (sent.is_grpc || grpc::is_grpc(self.headers))
    }
}

impl Policy {
    /// Returns the settlement and, if the effect completed, its receipt.
    ///
    /// The first of these that applies decides: the route's `settle` table, `retry_when`,
    /// `failure_when`, and the default for the protocol or the status.
    pub fn settle(
        &self,
        outcomes: &SettlementRules,
        sent: &SentRequest<'_>,
        response: &UpstreamResponse<'_>,
    ) -> (Settlement, Option<String>) {
        let Reading { outcome, fields: document, receipt } = self.read(outcomes, sent, response);
        let holds = |condition: &Option<Condition>, if_unset| {
            condition.as_ref().map_or(Some(if_unset), |condition| {
                condition.holds_for(response.status, response.headers, document.as_ref())
            })
        };
        let (configured, default) = if response.is_grpc(sent) {
            let status = grpc::status(response);
            let configured = status.and_then(|status| outcomes.by_grpc_status.get(&status));
            (configured, default_for_grpc(status, response))
        } else {
            let entry = outcomes.by_status.iter().find(|(pattern, _)| pattern.has(response.status));
            let default = outcome.unwrap_or_else(|| self.default_for_http(sent, response));
            (entry.map(|(_, settlement)| settlement), default)
        };
        let is_retry = holds(&outcomes.retry_when, false);
        let is_failure = holds(&outcomes.failure_when, false);
        // A condition that cannot be decided is `None`, and keeps the response from being a success.
        let is_success = is_retry == Some(false)
            && is_failure == Some(false)
            && holds(&outcomes.success_when, true) == Some(true);
        let settlement = match configured {
            Some(settlement) => *settlement,
            None if is_retry == Some(true) => Settlement::Retry,
            None if is_failure == Some(true) => Settlement::Failed,
            None if default == Settlement::Completed && !is_success => Settlement::Unknown,
            None => default,
        };
        let receipt = match &outcomes.external_id {
            _ if settlement != Settlement::Completed => None,
            Some(template) => receipt::from_response(template, response, document.as_ref()),
            None => receipt,
        };
        (settlement, receipt)
    }

    /// Returns the fields of a response that conditions and templates read.
    pub fn fields_of(
        &self,
        sent: &SentRequest<'_>,
        response: &UpstreamResponse<'_>,
    ) -> Option<Document> {
        let read = self.read(&SettlementRules::default(), sent, response).fields;
        read.or_else(|| response.document(&self.limits))
    }

    fn read(
        &self,
        outcomes: &SettlementRules,
        sent: &SentRequest<'_>,
        response: &UpstreamResponse<'_>,
    ) -> Reading {
        let limits = &self.limits;
        match sent.operation.map(|operation| &**operation) {
            Some(Operation::Mcp(ClientMessage::ToolCall(call))) => {
                operations::of_tool_call(call, response, limits)
            }
            Some(Operation::Push(push)) => operations::of_push(push, response, limits),
            Some(Operation::Aws(call)) => {
                operations::of_aws_call(call.may_fail_late(), response, limits)
            }
            _ if sent.is_aws => operations::of_aws_call(false, response, limits),
            _ => {
                let fields = outcomes.reads_body().then(|| response.document(limits)).flatten();
                Reading { fields, ..Reading::default() }
            }
        }
    }

    fn default_for_http(
        &self,
        sent: &SentRequest<'_>,
        response: &UpstreamResponse<'_>,
    ) -> Settlement {
        let is_safe_to_follow =
            |method| self.is_redirect_guarded(sent, method, response.headers) == Some(true);
        match response.status.as_u16() {
            200..=299 | 303 => Settlement::Completed,
            401 | 425 | 429 => Settlement::Retry,
            // If an allow rule matched the new location, the client would perform the effect there
            // and the ledger would not know. Such a redirect falls through to unknown.
            307 | 308 if is_safe_to_follow(sent.method) => Settlement::Retry,
            // Most clients follow a 301 with GET, so both methods are checked.
            301 if is_safe_to_follow(sent.method) && is_safe_to_follow(&Method::GET) => {
                Settlement::Retry
            }
            // After a timeout, a conflict or a closed connection, the effect may have happened.
            408 | 409 | 499 => Settlement::Unknown,
            400..=499 => Settlement::Failed,
            _ => Settlement::Unknown,
        }
    }

    /// Whether a client that followed the redirect would match a route or be refused. Returns `None`
    /// if the `Location` cannot be read, or if the answer depends on a rule's `when`.
    fn is_redirect_guarded(
        &self,
        sent: &SentRequest<'_>,
        method: &Method,
        headers: &HeaderMap,
    ) -> Option<bool> {
        let location = sole(headers.get_all(header::LOCATION).iter()).ok()?.to_str().ok()?;
        let base = url::Url::parse(&format!("{}{}", sent.origin, sent.path)).ok()?;
        let target = base.join(location).ok()?;
        let origin = WebOrigin::new(
            Scheme::from_wire_name(target.scheme()).ok()?,
            Host::parse(target.host_str()?)?,
            target.port(),
        );
        let Ok(mut head) = RequestHead::new(method, origin, target.path(), &HeaderMap::new())
        else {
            // The gateway would refuse this path.
            return Some(true);
        };
        head.agent = sent.agent.cloned();
        head.operation = sent.operation.cloned();
        if self.has_conditions_on(&head) {
            return None;
        }
        Some(matches!(self.rule_on(&head), Ok(Ruling::Guard(..)) | Err(_)))
    }
}

fn default_for_grpc(status: Option<GrpcStatus>, response: &UpstreamResponse<'_>) -> Settlement {
    use GrpcStatus::*;
    let Some(status) = status else { return Settlement::Unknown };
    match status {
        Ok => Settlement::Completed,
        // A server that has sent a message may have begun to act, whatever error follows.
        _ if grpc::has_message(response) => Settlement::Unknown,
        Unauthenticated => Settlement::Retry,
        InvalidArgument | NotFound | PermissionDenied | FailedPrecondition | OutOfRange
        | Unimplemented => Settlement::Failed,
        // Unlike a 429, RESOURCE_EXHAUSTED also follows a call that ran and whose response was too
        // large to send.
        Cancelled | Unknown | DeadlineExceeded | AlreadyExists | ResourceExhausted | Aborted
        | Internal | Unavailable | DataLoss => Settlement::Unknown,
    }
}
