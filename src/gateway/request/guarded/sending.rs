//! Sends a guarded request that the ledger has let through, and settles it from the response.

use http::{Method, Request, Response, Uri, response};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use crate::gateway::request::body::{self, MemoryBudget, ReadEnd};
use crate::gateway::request::recorded::keeping::{KeptReply, ReplyKeeper};
use crate::gateway::request::{headers, reply, spelling};
use crate::gateway::state::replies::OpenReply;
use crate::gateway::telemetry::handling::Handling;
use crate::ledger::actions::dispatch::Attempt;
use crate::ledger::actions::settle::Settle;
use crate::ledger::launches::recordings::Miss;
use crate::model::action::Settlement;
use crate::model::action::{Cause, GrpcStatus, Status};
use crate::model::recording::{RecordingKind, Unrecorded};
use crate::model::refusal::{Code, Refusal};
use crate::policy::outcomes::settlement::SentRequest;
use crate::policy::rules::rule::OnDuplicate;
use crate::protocol::grpc;
use crate::protocol::headers::is_event_stream;
use crate::protocol::mcp::ToolCall;
use crate::protocol::operation::Operation;
use crate::protocol::response::UpstreamResponse;
use crate::store::{Permit, clock};
use crate::upstream::{BufferedBody, RequestBody, SendError};

use super::tool_stream::ToolStream;
use super::{GuardedResponse, GuardedTask, ShutdownGuard};

/// A request that has been dispatched and is not yet settled.
pub(super) struct Sending {
    pub attempt: Attempt,
    pub deadline: Instant,
    method: Method,
    uri: Uri,
    is_grpc: bool,
    shutdown_guard: ShutdownGuard,
}

impl GuardedTask {
    pub(super) fn tool_call(&self) -> Option<&ToolCall> {
        self.operation.as_deref()?.as_tool_call()
    }

    /// Sends the request, reads the response, and records the outcome.
    pub(super) async fn send(
        self,
        permit: Permit,
        request: Request<RequestBody>,
        shutdown_guard: ShutdownGuard,
    ) -> Result<GuardedResponse, Refusal> {
        if let Some(tally) = &self.gateway.tally {
            tally.count_dispatch();
        }
        let subject = permit.attempt().subject.clone();
        let sending = Sending {
            attempt: permit.attempt().clone(),
            deadline: Instant::now() + clock::now().until(permit.deadline()),
            method: request.method().clone(),
            uri: request.uri().clone(),
            is_grpc: grpc::is_grpc(request.headers()),
            shutdown_guard,
        };
        let tool = self.tool_call().map(|call| (call.clone(), request.clone().into_parts().0));

        let response = self.setup.upstreams.send_guarded(permit, &self.destination, request).await;
        let (mut head, mut unread) = match response {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(self.settle_unanswered(sending, &error).await),
        };
        headers::strip_response(&mut head);

        let (buffered, read_end) = match (is_event_stream(&head.headers), tool) {
            (true, Some((call, request))) if head.status.is_success() => {
                return Ok(self.follow(sending, ToolStream { call, request, head, body: unread }));
            }
            // An event stream may never end, so it is relayed like a body that is too large to store.
            (true, _) => (BufferedBody::default(), ReadEnd::TooLarge),
            // A response tells the outcome, so it is never dropped for lack of memory. It may take
            // the total past the limit, and then new requests are refused instead.
            (false, _) => {
                let budget = MemoryBudget { limit: usize::MAX, ..self.budget.clone() };
                budget.read(&mut unread, self.max_read_bytes(), sending.deadline).await
            }
        };
        let is_complete = read_end == ReadEnd::Complete;

        // A response that broke off or ran late has no more to relay, and its connection is closed.
        let can_continue = matches!(read_end, ReadEnd::Complete | ReadEnd::TooLarge);
        let mut unread = can_continue.then_some(unread);
        let status = self.settle_response(sending, &head, &buffered, is_complete).await?;
        if status == Status::Completed
            && let Some(unread) = &mut unread
        {
            unread.lift_deadline();
        }
        let body = if is_complete { buffered.boxed() } else { body::relay(buffered.bytes, unread) };
        Ok(GuardedResponse::new(Response::from_parts(head, body), Handling::Sent, subject, status))
    }

    /// Returns how much of a response is read before it is settled. A tool's result and a push's
    /// report are the only word on the outcome, so they are read even if too large to be stored.
    fn max_read_bytes(&self) -> usize {
        let limits = &self.setup.policy.limits;
        match self.operation.as_deref() {
            Some(Operation::Mcp(_) | Operation::Push(_)) => {
                limits.stored_response.max(limits.guarded_body)
            }
            Some(Operation::Aws(_)) | None => limits.stored_response,
        }
    }

    /// Records that the request got no answer, and returns what the client is told.
    pub(super) async fn settle_unanswered(&self, sending: Sending, error: &SendError) -> Refusal {
        let Sending { attempt, shutdown_guard, .. } = sending;
        let cause = match error {
            SendError::NotSent(_) => Cause::Unsent,
            SendError::MaybeSent(cause) => *cause,
        };
        let refusal =
            reply::send_failed(&self.destination.origin, error, self.resend_advice(&attempt))
                .about(attempt.subject.clone());
        self.settle(Settle::unanswered(attempt, cause), shutdown_guard)
            .await
            .err()
            .unwrap_or(refusal)
    }

    /// Records the outcome that a response shows, and in a durable launch the response too.
    /// `is_complete` is false if `body` is only the start of the response's body.
    pub(super) async fn settle_response(
        &self,
        sending: Sending,
        head: &response::Parts,
        body: &BufferedBody,
        is_complete: bool,
    ) -> Result<Status, Refusal> {
        let route = &self.dispatch.effect.route;
        let sent = SentRequest {
            method: &sending.method,
            origin: &self.destination.origin,
            path: sending.uri.path(),
            agent: self.agent.as_ref(),
            is_grpc: sending.is_grpc,
            is_aws: route.egress.is_aws(&route.rule),
            operation: self.operation.as_ref(),
        };
        let settlement = self.settlement_for(sending.attempt, &sent, head, body, is_complete);
        let miss = settlement.attempt.miss.clone();
        let keeper = miss.as_deref().and_then(|miss| self.keeper_for(miss, settlement.outcome));
        let status = self.settle(settlement, sending.shutdown_guard).await?;
        // A failed resend leaves the action unknown, which no recording may hide.
        if let Some((keeper, _open)) = keeper.filter(|_| status != Status::Unknown) {
            let body = if is_complete { Ok(body.clone()) } else { Err(Unrecorded::NotStored) };
            let reply = KeptReply { head, body, outline: &[], tokens: None, is_given: true };
            Box::pin(keeper.keep(reply, &self.gateway, &self.setup.policy.limits)).await;
        }
        Ok(status)
    }

    /// Returns where to record a durable launch's response, if the ledger would not replay it.
    fn keeper_for<'a>(
        &'a self,
        miss: &'a Miss,
        outcome: Settlement,
    ) -> Option<(ReplyKeeper<'a>, OpenReply)> {
        let route = &self.dispatch.effect.route;
        let kind = match (outcome, route.on_duplicate) {
            // A request for input, or for a new session, is of no use to a later launch.
            (Settlement::Retry, _) if self.tool_call().is_some() => return None,
            (Settlement::Failed | Settlement::Retry, _) => RecordingKind::Failure,
            (Settlement::Completed, OnDuplicate::Send) => RecordingKind::Write,
            (Settlement::Completed, OnDuplicate::Refuse) => RecordingKind::Effect,
            (Settlement::Completed, OnDuplicate::Replay) | (Settlement::Unknown, _) => return None,
        };
        // While the reply is listed as open, a gateway that is stopping waits for it.
        let open = self.gateway.open_replies.open(&miss.run, miss.launch, miss.key.name);
        Some((ReplyKeeper { miss, kind, rule: &route.rule, egress: &route.egress }, open))
    }

    /// Tells the client whether it may repeat a request that may have reached the upstream.
    fn resend_advice(&self, attempt: &Attempt) -> &'static str {
        if self.dispatch.effect.route.on_duplicate == OnDuplicate::Send {
            return "It sets a state, so sending it again is harmless.";
        }
        if attempt.upstream_key.is_some() {
            return "Sending it again is harmless: while it has attempts left, it goes under the same idempotency key.";
        }
        "The action's outcome is now unknown, so the gateway will not send it again until that is resolved."
    }

    /// Works out from the upstream's response what to write to the ledger.
    fn settlement_for(
        &self,
        attempt: Attempt,
        sent: &SentRequest,
        head: &response::Parts,
        body: &BufferedBody,
        is_complete: bool,
    ) -> Settle {
        let policy = &self.setup.policy;
        let route = &self.dispatch.effect.route;
        let response = UpstreamResponse {
            status: head.status,
            headers: &head.headers,
            body: is_complete.then_some(&body.bytes),
            trailers: Some(&body.trailers),
        };
        let read_outcome = || policy.settle(&route.outcomes, sent, &response);
        let (outcome, external_id) =
            if route.outcomes.reads_body() || sent.operation.is_some() || sent.is_aws {
                body::run_parser(&head.headers, &body.bytes, read_outcome)
            } else {
                read_outcome()
            };
        let undo = (outcome == Settlement::Completed && !route.undos.is_empty()).then(|| {
            body::run_parser(&head.headers, &body.bytes, || {
                self.dispatch.effect.undo_for(&response, policy.fields_of(sent, &response).as_ref())
            })
        });
        let is_grpc = response.is_grpc(sent);
        let grpc_status = if is_grpc { grpc::status(&response) } else { None };
        let is_grpc_error = is_grpc && grpc_status != Some(GrpcStatus::Ok);

        // An upstream may echo a secret that the gateway added to the request, such as an API key.
        // A receipt or a response that contains such a secret is not stored.
        let has_secret = |bytes: &[u8]| route.egress.has_secret_in(bytes);
        let may_have_encoded_secret = || {
            let limit = policy.limits.decompressed_body;
            body::run_parser(&head.headers, &body.bytes, || {
                route.egress.may_be_encoded_in(&head.headers, &body.bytes, limit)
            })
        };
        let is_replayable = is_complete
            && route.on_duplicate == OnDuplicate::Replay
            && self.dispatch.effect.is_replayable
            && body.bytes.len() <= policy.limits.stored_response;
        let stored_response = is_replayable
            .then(|| spelling::stored(head, body))
            .filter(|stored| !has_secret(stored.bytes()) && !may_have_encoded_secret());
        Settle {
            attempt,
            outcome,
            cause: if is_grpc_error { Cause::GrpcError } else { Cause::Response },
            http_status: Some(head.status.as_u16()),
            grpc_status,
            external_id: external_id.filter(|receipt| !has_secret(receipt.as_bytes())),
            response: stored_response,
            undo: undo.flatten(),
        }
    }

    /// Writes the outcome to the ledger. If that takes too long, the client is told that the outcome
    /// is in doubt, and the write goes on in the background, since no one else knows what happened.
    async fn settle(
        &self,
        settlement: Settle,
        shutdown_guard: ShutdownGuard,
    ) -> Result<Status, Refusal> {
        let subject = settlement.attempt.subject.clone();
        let gateway = self.gateway.clone();
        gateway.metrics.count_settlement(&subject.identity.action_type, settlement.outcome);
        if let Some(tally) = &gateway.tally {
            tally.count_settlement(settlement.outcome, settlement.cause);
        }
        let write = tokio::spawn(async move {
            let _shutdown_guard = shutdown_guard;
            gateway.store.settle(settlement).await
        });
        match timeout(self.setup.policy.limits.store_wait * 2, write).await {
            Ok(Ok(Some(status))) => Ok(status),
            _ => Err(Refusal::new(
                Code::UpstreamFailed,
                format!(
                    "{} may have been performed, but the store could not record its outcome",
                    subject.identity
                ),
                "Sending it again is harmless, and gets the outcome once the store is back.",
            )
            .about(subject)),
        }
    }
}
