//! Performs a request on a route, at most once.
//!
//! 1. *Dispatch*: the ledger decides to send, replay, refuse, or make the request wait.
//! 2. *Send*: only a dispatch that is on disk yields the [`Permit`] that sending needs.
//! 3. *Settle*: the outcome and the response are written to the ledger.
//! 4. Only then does the client get the response.

mod budgeted;
mod dry_run;
mod sending;
mod tool_stream;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::budgeted::BudgetedDispatch;
use super::body::MemoryBudget;
use super::replay::Replayer;
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::gateway::telemetry::handling::Handling;
use crate::ledger::actions::dispatch::{Dispatch, DispatchOutcome};
use crate::ledger::refusals;
use crate::model::action::Status;
use crate::model::ids::AgentName;
use crate::model::recording::RecordingKind;
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::text::{WireName, printable};
use crate::ops::plans::files;
use crate::ops::recovery::revalidate::revalidate;
use crate::policy::Policy;
use crate::policy::rules::matching::Destination;
use crate::protocol::operation::Operation;
use crate::store::AccessError;
use crate::upstream::gauge::Share;
use crate::upstream::{Body, RequestBody};

/// The bounds on how often a waiting request asks the ledger again. It has to poll, because the
/// request or the approval that it waits for may be handled by another process.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A coding agent runs a tool before the reply that asks for it has ended. Its effect waits this
/// long for that reply to be on disk.
const MAX_RECORDING_WAIT: Duration = Duration::from_secs(2);

/// The response to a guarded request, with the facts that the access log needs.
pub struct GuardedResponse {
    pub response: Response<Body>,
    /// `Sent`, `Replayed`, `FromRecording` or `Example`.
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
    pub operation: Option<Arc<Operation>>,
    pub budget: MemoryBudget,
    /// Counts the parsed body in `dispatch` against the memory limit.
    pub _effect_memory: Share,
}

/// The gateway does not finish stopping while one of these exists.
type ShutdownGuard = OwnedRwLockReadGuard<()>;

/// A request's place among those that are held for a person.
struct HoldWait {
    _slot: Share,
    /// What the request waits for: an approval, or a verdict on a possible repeat.
    code: Code,
    deadline: Instant,
}

impl GuardedTask {
    /// Performs the request in a task of its own, so that a client that hangs up cannot cancel it
    /// between the send and the settlement.
    pub fn spawn(
        self,
        request: Request<RequestBody>,
    ) -> JoinHandle<Result<GuardedResponse, Refusal>> {
        tokio::spawn(Box::pin(self.perform(request)))
    }

    /// Asks the ledger what to do, again and again while the answer is to wait, and does it.
    async fn perform(mut self, request: Request<RequestBody>) -> Result<GuardedResponse, Refusal> {
        let limits = &self.setup.policy.limits;
        let mut waiting_since = Instant::now();
        let mut duplicate_slot = None;
        let mut hold_wait: Option<HoldWait> = None;
        let Ok(shutdown_guard) = self.gateway.shutdown_lock.clone().try_read_owned() else {
            return Err(Refusal::new(
                Code::Overloaded,
                "the gateway is stopping",
                "Nothing was sent. Try again shortly.",
            ));
        };
        let replies = self.gateway.open_replies.wait_for_begun(&self.dispatch.run);
        drop(timeout(MAX_RECORDING_WAIT, replies).await);
        let replayer = Replayer {
            gateway: &self.gateway,
            budget: &self.budget,
            limits,
            request_headers: request.headers(),
        };
        let mut file_query = None;
        loop {
            // The files are hashed before each dispatch, since they can change during a hold.
            if let Some(query) = &file_query {
                let measured = files::measure_in_turn(query, &self.setup.workspace, self.sharer());
                self.dispatch.files = Some(Arc::new(measured.await?));
            }
            let turn = self.gateway.store_turn(&self.setup.policy, self.agent.as_ref()).await?;
            let command =
                BudgetedDispatch { dispatch: self.dispatch.clone(), budget: self.budget.clone() };
            let outcome = self.gateway.store.dispatch(command).await?;
            drop(turn);
            let was_revalidated = std::mem::take(&mut self.dispatch.is_just_revalidated);
            match outcome {
                DispatchOutcome::Send(permit) if self.setup.policy.is_dry_run => {
                    return Box::pin(self.answer_with_example(permit)).await;
                }
                DispatchOutcome::Send(permit) => {
                    return self.send(permit, request, shutdown_guard).await;
                }
                DispatchOutcome::Refuse(refusal) => return Err(refusal),
                DispatchOutcome::Measure(query) => file_query = Some(query),
                DispatchOutcome::Revalidate(due) => {
                    if was_revalidated && waiting_since.elapsed() >= limits.duplicate_wait {
                        return Err(AccessError::Overloaded.into());
                    }
                    let Setup { policy, workspace, .. } = &*self.setup;
                    Box::pin(revalidate(&self.gateway.store, policy, workspace, due)).await?;
                    self.dispatch.is_just_revalidated = true;
                }
                DispatchOutcome::Replay { subject, status, response } => {
                    self.warn_of_absent_fields();
                    let response = replayer.stored(&response)?;
                    return Ok(GuardedResponse::new(response, Handling::Replayed, subject, status));
                }
                DispatchOutcome::Recorded { subject, recording, key } => {
                    let response = replayer.recorded(&self.dispatch.run, &recording, key).await?;
                    let has_failed = recording.recorded.kind == RecordingKind::Failure;
                    let status = if has_failed { Status::Failed } else { Status::Completed };
                    return Ok(GuardedResponse::new(
                        response,
                        Handling::FromRecording,
                        subject,
                        status,
                    ));
                }
                // The request needs a person. The client gets `refusal` if nobody answers in time.
                DispatchOutcome::Hold(refusal) => {
                    // A request that needs a verdict and then an approval gets the full time for each.
                    if hold_wait.as_ref().is_none_or(|wait| wait.code != refusal.code) {
                        drop(hold_wait.take());
                        hold_wait = self.begin_hold(&refusal, waiting_since);
                    }
                    let Some(wait) = &hold_wait else { return Err(refusal) };
                    if !self.pause_for_person(wait.deadline).await {
                        return Err(refusal);
                    }
                    if refusal.code == Code::PossibleRepeat {
                        self.dispatch.held_as_repeat = true;
                    } else {
                        self.dispatch.held = true;
                    }
                    waiting_since = Instant::now();
                }
                // Another request for the same action is in flight.
                DispatchOutcome::Wait(subject) => {
                    duplicate_slot = duplicate_slot.or_else(|| {
                        self.gateway
                            .waiting_duplicates
                            .of(self.sharer())
                            .try_take(1, limits.waiting_duplicates)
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

    fn sharer(&self) -> Option<&AgentName> {
        self.setup.policy.sharer(self.agent.as_ref())
    }

    /// Returns `None` if `limits.held_requests` is reached.
    fn begin_hold(&self, refusal: &Refusal, since: Instant) -> Option<HoldWait> {
        if refusal.code == Code::PossibleRepeat {
            let run = &self.dispatch.run;
            tracing::warn!(%run, "a request is held: {}; see `continuum repeats`", printable(&refusal.reason));
        }
        let policy = &self.setup.policy;
        let slot = self
            .gateway
            .held_requests
            .of(self.sharer())
            .try_take(1, policy.limits.held_requests)?;
        Some(HoldWait { _slot: slot, code: refusal.code, deadline: since + policy.approvals.hold })
    }

    /// Sleeps until it is time to ask the ledger again. Returns false if the request must stop
    /// waiting: at the deadline, at shutdown, or after a reload. A new config may have other rules
    /// and other approvers, so the client must then send the request again.
    async fn pause_for_person(&self, deadline: Instant) -> bool {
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

    /// A misspelt name in `match_fields` would make different requests look the same.
    fn warn_of_absent_fields(&self) {
        let effect = &self.dispatch.effect;
        let fields = effect.misspelt_fields();
        if !fields.is_empty() {
            let rule_line = effect.route.rule.line;
            tracing::warn!(
                rule_line,
                ?fields,
                "a replayed request lacks these match_fields; if one is misspelt, different requests look the same"
            );
        }
    }
}
