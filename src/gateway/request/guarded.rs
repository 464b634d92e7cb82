//! Performs a request on a route, at most once.
//!
//! 1. *Dispatch*: the ledger decides to send, replay, refuse, or make the request wait.
//! 2. *Send*: only a dispatch that is on disk yields the [`Permit`] that sending needs.
//! 3. *Settle*: the outcome and the response are written to the ledger.
//! 4. Only then does the client get the response.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, header, response};
use http_body_util::BodyExt;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::body::{self, MemoryBudget, ReadEnd};
use super::{headers, reply};
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::gateway::telemetry::handling::Handling;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::refusals;
use crate::model::action::{Cause, GrpcStatus, Status};
use crate::model::ids::AgentName;
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::outcomes::settlement::SentRequest;
use crate::policy::rules::matching::Destination;
use crate::policy::rules::rule::OnDuplicate;
use crate::protocol::body::coding;
use crate::protocol::grpc;
use crate::protocol::response::UpstreamResponse;
use crate::store::{Permit, clock};
use crate::upstream::gauge::Share;
use crate::upstream::{Body, BufferedBody, SendError};

/// The bounds on how often a waiting request asks the ledger again. It has to poll, because the
/// request or the approval that it waits for may be handled by another process.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The response to a guarded request, with the facts that the access log needs.
pub struct GuardedResponse {
    pub response: Response<Body>,
    /// Either `SentRequest` or `Replayed`.
    pub handling: Handling,
    pub subject: Subject,
    pub status: Status,
}

impl GuardedResponse {
    /// Also tells the client the action's status, in the `continuum-status` header.
    fn new(
        mut response: Response<Body>,
        handling: Handling,
        subject: Subject,
        status: Status,
    ) -> Self {
        response
            .headers_mut()
            .insert("continuum-status", HeaderValue::from_static(status.wire_name()));
        Self { response, handling, subject, status }
    }
}

/// Everything that a guarded request needs in order to finish without its client.
pub struct GuardedTask {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    pub dispatch: Dispatch,
    pub destination: Destination,
    pub agent: Option<AgentName>,
    /// Counts the parsed body in `dispatch` against the memory limit.
    pub _effect_memory: Share,
}

/// The gateway does not finish stopping while one of these exists.
type ShutdownGuard = OwnedRwLockReadGuard<()>;

/// A request's place among those that are held for approval.
struct ApprovalWait {
    _slot: Share,
    deadline: Instant,
}

impl GuardedTask {
    /// Performs the request in a task of its own, so that a client that hangs up cannot cancel it
    /// between the send and the settlement.
    pub fn spawn(
        self,
        request: Request<BufferedBody>,
    ) -> JoinHandle<Result<GuardedResponse, Refusal>> {
        tokio::spawn(self.perform(request))
    }

    /// Asks the ledger what to do, again and again while the answer is to wait, and does it.
    async fn perform(mut self, request: Request<BufferedBody>) -> Result<GuardedResponse, Refusal> {
        let limits = &self.setup.policy.limits;
        let mut waiting_since = Instant::now();
        let mut duplicate_slot = None;
        let mut approval_wait = None;
        let Ok(shutdown_guard) = self.gateway.shutdown_lock.clone().try_read_owned() else {
            return Err(Refusal::new(
                Code::Overloaded,
                "the gateway is stopping",
                "Nothing was sent. Try again shortly.",
            ));
        };
        loop {
            match self.gateway.store.dispatch(self.dispatch.clone()).await? {
                DispatchOutcome::Send(permit) => {
                    return self.send(permit, request, shutdown_guard).await;
                }
                DispatchOutcome::Refuse(refusal) => return Err(refusal),
                DispatchOutcome::Replay { subject, status, response } => {
                    let response = self.replay(&response, request.headers())?;
                    return Ok(GuardedResponse::new(response, Handling::Replayed, subject, status));
                }
                // The request needs an approval. The client gets `refusal` if none comes in time.
                DispatchOutcome::Hold(refusal) => {
                    approval_wait =
                        approval_wait.or_else(|| self.begin_approval_wait(waiting_since));
                    let Some(wait) = &approval_wait else { return Err(refusal) };
                    if !self.pause_for_approval(wait.deadline).await {
                        return Err(refusal);
                    }
                    self.dispatch.held = true;
                    waiting_since = Instant::now();
                }
                // Another request for the same action is in flight.
                DispatchOutcome::Wait(subject) => {
                    duplicate_slot = duplicate_slot.or_else(|| {
                        self.gateway.waiting_duplicates.try_take(1, limits.waiting_duplicates)
                    });
                    if duplicate_slot.is_none() || waiting_since.elapsed() >= limits.duplicate_wait
                    {
                        return Err(refusals::in_flight(subject));
                    }
                    self.dispatch.waited = true;
                    let pause = waiting_since.elapsed() / 8;
                    sleep(pause.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
                }
            }
        }
    }

    /// Returns `None` if `limits.held_requests` is reached.
    fn begin_approval_wait(&self, since: Instant) -> Option<ApprovalWait> {
        let policy = &self.setup.policy;
        let slot = self.gateway.held_requests.try_take(1, policy.limits.held_requests)?;
        Some(ApprovalWait { _slot: slot, deadline: since + policy.approvals.hold })
    }

    /// Sleeps until it is time to ask the ledger again. Returns false if the request must stop
    /// waiting: at the deadline, at shutdown, or after a reload. A new config may have other rules
    /// and other approvers, so the client must then send the request again.
    async fn pause_for_approval(&self, deadline: Instant) -> bool {
        if Instant::now() >= deadline {
            return false;
        }
        let is_same_policy = |policy: &Policy| std::ptr::eq(policy, &*self.setup.policy);
        tokio::select! {
            () = sleep_until((Instant::now() + MAX_POLL_INTERVAL).min(deadline)) => true,
            () = self.gateway.stopping() => false,
            () = self.gateway.revoked(is_same_policy) => false,
        }
    }

    /// Builds the response to a duplicate from the stored response to the first request.
    fn replay(
        &self,
        stored: &StoredResponse,
        request_headers: &HeaderMap,
    ) -> Result<Response<Body>, Refusal> {
        let effect = &self.dispatch.effect;
        let limits = &self.setup.policy.limits;
        let fields = effect.absent_fields();
        if !fields.is_empty() {
            let rule_line = effect.route.rule.line;
            tracing::warn!(
                rule_line,
                ?fields,
                "a replayed request lacks these match_fields; if one is misspelt, different requests look the same"
            );
        }
        let Some((response, trailers)) = stored.decode() else {
            return Err(Refusal::new(
                Code::StoreUnavailable,
                "the stored response cannot be read",
                "Run `continuum verify`.",
            ));
        };
        let (mut head, mut body) = response.into_parts();
        // The first client may have accepted a compression that this client does not.
        if !coding::accepts(request_headers, &head.headers)
            && let Ok(decoded) = body::run_parser(&head.headers, &body, || {
                coding::decode(&head.headers, &body, limits.decompressed_body)
            })
        {
            body = decoded.into_owned().into();
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        head.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
        let budget =
            MemoryBudget { gauge: &self.gateway.buffered_bytes, limit: limits.buffered_bytes };
        let bytes = budget.reserve(body.len())?.attach(body);
        Ok(Response::from_parts(head, BufferedBody { bytes, trailers }.boxed()))
    }

    /// Sends the request, reads the response, and records the outcome.
    async fn send(
        &self,
        permit: Permit,
        request: Request<BufferedBody>,
        shutdown_guard: ShutdownGuard,
    ) -> Result<GuardedResponse, Refusal> {
        if let Some(tally) = &self.gateway.tally {
            tally.count_dispatch();
        }
        let attempt = permit.attempt().clone();
        let subject = attempt.subject.clone();
        let deadline = Instant::now() + clock::now().until(permit.deadline());
        let method = request.method().clone();
        let uri = request.uri().clone();
        let sent = SentRequest {
            method: &method,
            origin: &self.destination.origin,
            path: uri.path(),
            agent: self.agent.as_ref(),
            is_grpc: grpc::is_grpc(request.headers()),
        };

        let response = self.setup.upstreams.send_guarded(permit, &self.destination, request).await;
        let (mut head, mut unread) = match response {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let cause = match &error {
                    SendError::NotSent(_) => Cause::Unsent,
                    SendError::MaybeSent(cause) => *cause,
                };
                let advice = self.resend_advice(&attempt);
                self.settle(Settle::unanswered(attempt, cause), shutdown_guard).await?;
                return Err(reply::send_failed(sent.origin, &error, advice).about(subject));
            }
        };
        headers::strip_response(&mut head);

        let (buffered, read_end) = if is_event_stream(&head.headers) {
            // An event stream may never end, so it is relayed like a body that is too large to store.
            (BufferedBody::default(), ReadEnd::TooLarge)
        } else {
            // A response tells the outcome, so it is never dropped for lack of memory. It may take
            // the total past the limit, and then new requests are refused instead.
            let budget = MemoryBudget { gauge: &self.gateway.buffered_bytes, limit: usize::MAX };
            budget.read(&mut unread, self.setup.policy.limits.stored_response, deadline).await
        };
        let is_complete = read_end == ReadEnd::Complete;
        let settlement = self.settlement_for(attempt, &sent, &head, &buffered, is_complete);

        // A response that broke off or ran late has no more to relay, and its connection is closed.
        let can_continue = matches!(read_end, ReadEnd::Complete | ReadEnd::TooLarge);
        let mut unread = can_continue.then_some(unread);
        let status = self.settle(settlement, shutdown_guard).await?;
        if status == Status::Completed
            && let Some(unread) = &mut unread
        {
            unread.lift_deadline();
        }
        let body = if is_complete { buffered.boxed() } else { body::relay(buffered.bytes, unread) };
        Ok(GuardedResponse::new(Response::from_parts(head, body), Handling::Sent, subject, status))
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

    /// Works out from the upstream's response what to write to the ledger. `is_complete` is false
    /// if `body` is only the start of the response's body.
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
        let (outcome, external_id) = if route.outcomes.reads_body() {
            body::run_parser(&head.headers, &body.bytes, read_outcome)
        } else {
            read_outcome()
        };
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
        let is_replayable = is_complete && route.on_duplicate == OnDuplicate::Replay;
        let stored_response = is_replayable
            .then(|| StoredResponse::new(head.status, &head.headers, &body.bytes, &body.trailers))
            .filter(|stored| !has_secret(stored.bytes()) && !may_have_encoded_secret());
        Settle {
            attempt,
            outcome,
            cause: if is_grpc_error { Cause::GrpcError } else { Cause::Response },
            http_status: Some(head.status.as_u16()),
            grpc_status,
            external_id: external_id.filter(|receipt| !has_secret(receipt.as_bytes())),
            response: stored_response,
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
            tally.count_settlement(settlement.cause);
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

fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|value| {
        value.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
    })
}
