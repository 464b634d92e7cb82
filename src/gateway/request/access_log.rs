//! Reports each finished request: as a line of the access log, in the metrics, and for some
//! requests as a note in the ledger.

use std::time::Instant;

use http::{HeaderMap, Method};

use super::model_call::ModelCall;
use crate::gateway::state::Gateway;
use crate::gateway::telemetry::handling::Handling;
use crate::ledger::runs::journal::Note;
use crate::model::action::Status;
use crate::model::event::{RefusedRequest, Traffic};
use crate::model::ids::{AgentName, RunId, Tenant};
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::text::{WireName, clipped};
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::rule::Rule;
use crate::protocol::grpc;
use crate::protocol::host::{Scheme, WebOrigin};
use crate::protocol::operation::Operation;

/// The status that is logged when the client leaves before its response. nginx uses the same.
const ABANDONED_STATUS: u16 = 499;
/// A long path segment is masked in the log, since it may be a secret. The service and method names
/// in a gRPC path run longer than ordinary words, so they get this higher limit.
const MAX_GRPC_SEGMENT_BYTES: usize = 80;
const MAX_OPERATION_CHARS: usize = 80;

/// What is known about one request, filled in as the request goes through the pipeline. The record
/// never holds a raw path, a query, a header or a body, because those can contain secrets.
pub struct AccessRecord<'a> {
    pub(super) gateway: &'a Gateway,
    /// When the request arrived. `None` once the record has been written.
    started: Option<Instant>,
    /// True if the method is safe, such as GET, and the request does not open a WebSocket.
    is_read_only: bool,
    pub traffic: Traffic,
    pub run: Option<RunId>,
    /// Set if the store failed while the request's run was being looked up.
    pub(super) run_lookup_failure: Option<Refusal>,
    /// The line of the config on which the matching rule starts.
    pub rule_line: Option<usize>,
    /// How far the request has got. A later refusal does not change this.
    pub handling: Handling,
    /// The action of a guarded request, and its status afterwards.
    pub action: Option<(Subject, Status)>,
    /// Set for an unrecorded model call under `[watch]`.
    pub model_call: Option<ModelCall>,
}

impl<'a> AccessRecord<'a> {
    pub fn new(gateway: &'a Gateway, method: &Method) -> Self {
        Self {
            gateway,
            started: Some(Instant::now()),
            is_read_only: method.is_safe(),
            traffic: Traffic { method: method.to_string(), ..Traffic::default() },
            run: None,
            run_lookup_failure: None,
            rule_line: None,
            handling: Handling::Abandoned,
            action: None,
            model_call: None,
        }
    }

    pub fn set_origin(&mut self, origin: &WebOrigin) {
        self.traffic.host = origin.authority();
        self.traffic.cleartext = origin.scheme == Scheme::Http;
    }

    /// Records the request's path, with the segments masked that could be ids or secrets.
    pub fn set_request(&mut self, request: &RequestHead, headers: &HeaderMap) {
        self.traffic.path = if grpc::is_grpc(headers) {
            request.path.masked_with_limit(MAX_GRPC_SEGMENT_BYTES)
        } else {
            request.path.masked()
        };
        self.traffic.websocket = request.is_websocket;
        self.is_read_only &= !request.is_websocket;
    }

    /// Records the name of the request's tool or AWS operation.
    pub fn set_operation(&mut self, operation: &Operation) {
        self.traffic.named_operation =
            operation.name().map(|name| clipped(name, MAX_OPERATION_CHARS).into());
        self.is_read_only |= operation.is_preliminary();
    }

    /// Whether the response is one that an earlier request got.
    pub fn is_replay(&self) -> bool {
        matches!(self.handling, Handling::Replayed | Handling::FromRecording)
    }

    /// Leaves the request out of the log and the metrics.
    pub fn discard(&mut self) {
        self.started = None;
    }

    /// Records the rule that matched. The rule's path pattern replaces the masked path.
    pub fn set_rule(&mut self, rule: &Rule) {
        self.rule_line = Some(rule.line);
        self.traffic.path = rule.path.to_string();
    }

    /// Writes the record to the log, the metrics and the journal. Later calls do nothing.
    pub fn finish(&mut self, status: u16, refusal: Option<&Refusal>) {
        let Some(started) = self.started.take() else { return };
        let took = started.elapsed();
        let code = refusal.map(|refusal| refusal.code);
        let verdict = match code {
            Some(Code::UpstreamFailed) => Handling::Failed,
            Some(_) => Handling::Refused,
            None => self.handling,
        };
        let subject = refusal
            .and_then(|refusal| refusal.subject.as_ref())
            .or(self.action.as_ref().map(|(subject, _)| subject));
        let identity = subject.map(|subject| &subject.identity);
        tracing::info!(
            target: "access",
            verdict = verdict.wire_name(),
            status,
            method = self.traffic.method,
            host = self.traffic.host,
            path = self.traffic.path,
            operation = self.traffic.named_operation,
            rule_line = self.rule_line,
            agent = self.traffic.agent.as_ref().map(AgentName::as_str),
            run = self.run.as_ref().map(RunId::as_str),
            tenant = identity
                .map(|identity| &identity.tenant)
                .filter(|tenant| **tenant != Tenant::default())
                .map(Tenant::as_str),
            action_type = identity.map(|identity| identity.action_type.as_str()),
            key = identity.map(|identity| identity.key.as_str()),
            action_status = self.action.as_ref().map(|(_, status)| status.wire_name()),
            code = code.map(Code::wire_name),
            reason = refusal.map(|refusal| refusal.reason.as_str()),
            ms = u64::try_from(took.as_millis()).unwrap_or(u64::MAX),
        );
        self.gateway.metrics.count_request(verdict, code, took);
        if let Some(tally) = &self.gateway.tally {
            tally.count_request(self.handling, refusal);
        }

        // The notes go by `self.handling`, not by the verdict: an allowed write that then failed
        // may still have reached the upstream.
        let mut traffic = std::mem::take(&mut self.traffic);
        // An SDK that retries after an error is not looping.
        if let Some(call) = self.model_call.take().filter(|_| (200..300).contains(&status)) {
            traffic.model_request = call.finish(self.gateway, self.run.as_ref(), started);
        }
        let refusal_code = code.filter(|_| verdict == Handling::Refused);
        let note = match (refusal_code, self.handling, subject) {
            (Some(code), ..) => Note::Refused(RefusedRequest {
                code,
                action_type: identity.map(|identity| identity.action_type.clone()),
                key: identity.map(|identity| identity.key.clone()),
                traffic,
            }),
            (None, Handling::Allowed | Handling::Tunnelled, _) if !self.is_read_only => {
                Note::Allowed(traffic)
            }
            (None, Handling::Learned, _) => Note::Learned(traffic),
            (None, Handling::Replayed, Some(subject)) => Note::Replayed(subject.action_id),
            _ => return,
        };
        let run = self.run.take();
        self.add_to_journal(run, note);
    }

    pub fn add_to_journal(&self, mut run: Option<RunId>, note: Note) {
        // The ledger files a note without a run under the newest run. If the config names agents,
        // that run could be another agent's, so the note goes to the system's run instead.
        if run.is_none() && !self.gateway.setup().policy.agents.is_empty() {
            run = Some(RunId::system());
        }
        self.gateway.journal.add(run, note, 1);
    }
}

impl Drop for AccessRecord<'_> {
    /// Logs a request that never finished. An HTTP/2 client can cancel a request at any point, even
    /// after it has gone to the upstream.
    fn drop(&mut self) {
        self.finish(ABANDONED_STATUS, None);
    }
}
