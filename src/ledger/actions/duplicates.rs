//! Answers a request whose key already has an action: with a replay, a wait or a refusal, or by
//! leaving the way open for it to be sent.

use super::repeats::may_repeat;
use crate::ledger::{StoreResult, View, refusals};
use crate::model::action::{Action, Status};
use crate::model::ids::Tenant;
use crate::model::refusal::{Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::{Comparison, Effect};
use crate::policy::rules::rule::OnDuplicate;

/// A request, with the action that an earlier request or a claim has made for its key.
pub struct Duplicate<'a> {
    pub policy: &'a Policy,
    pub effect: &'a Effect,
    pub tenant: Option<&'a Tenant>,
    pub subject: &'a Subject,
    pub action: &'a Action,
    /// Whether the request has already waited for another that was in flight.
    pub waited: bool,
    /// The attempt with which the request's own durable run performed the key, if the run must get
    /// that effect again and not a new one.
    pub own_attempt: Option<u32>,
    pub view: &'a dyn View,
    pub now: Timestamp,
}

/// How a duplicate is answered without being sent.
pub enum DuplicateAnswer {
    Replay(StoredResponse),
    /// An earlier request is in flight, and its outcome will be this one's too.
    Wait,
    Refuse(Refusal),
}

/// Why an unknown action cannot be sent again under its idempotency key.
enum NoResend {
    /// The first send carried no idempotency key, or the route no longer has one.
    NoUpstreamKey,
    DifferentRequest,
    KeyMayExpire,
    OutOfAttempts,
}

impl NoResend {
    fn explanation(&self) -> Option<&'static str> {
        match self {
            Self::NoUpstreamKey => None,
            Self::DifferentRequest => Some("this request or its account differs from the first"),
            Self::KeyMayExpire => {
                Some("the upstream could forget its idempotency key before a resend was over")
            }
            Self::OutOfAttempts => Some("it has used all of its attempts"),
        }
    }
}

/// Returns an action's stored response, if it has not expired and is the one that the chain names.
pub fn stored_response(
    action: &Action,
    policy: &Policy,
    view: &dyn View,
    now: Timestamp,
) -> StoreResult<Option<StoredResponse>> {
    let Some(kept) = action.response else { return Ok(None) };
    if now > kept.since.plus(policy.limits.response_retention) {
        return Ok(None);
    }
    Ok(view.response(action)?.filter(|response| response.digest() == kept.digest))
}

impl Duplicate<'_> {
    /// Returns the request's answer, or `None` if the action's status lets it be sent.
    pub fn answer(&self) -> StoreResult<Option<DuplicateAnswer>> {
        let Self { action, effect, .. } = *self;
        // A write that sets a state waits only for its turn, and is then sent like any other.
        let shares_outcome = self.waited && effect.route.on_duplicate != OnDuplicate::Send;
        let is_meant_repeat =
            self.own_attempt.is_none() && may_repeat(&effect.route, action, self.now);
        if !shares_outcome && is_meant_repeat {
            return Ok(None);
        }
        let subject = || self.subject.clone();
        if self.was_reopened_since() {
            return Ok(Some(DuplicateAnswer::Refuse(refusals::completed(subject(), None))));
        }
        let refusal = match action.status {
            Status::InFlight if action.is_at_tool() => refusals::held_elsewhere(subject(), action),
            Status::InFlight => return Ok(Some(DuplicateAnswer::Wait)),
            Status::Unknown => match self.check_resend() {
                Ok(()) if shares_outcome => refusals::first_in_doubt(subject()),
                Ok(()) => return Ok(None),
                Err(why) => refusals::outcome_unknown(subject(), action, why.explanation()),
            },
            Status::Started if !action.sendable => {
                refusals::outcome_unknown(subject(), action, None)
            }
            Status::Started | Status::Failed | Status::Compensated if !shares_outcome => {
                return Ok(None);
            }
            Status::Completed | Status::Started | Status::Failed | Status::Compensated => {
                return self.earlier_outcome().map(Some);
            }
        };
        Ok(Some(DuplicateAnswer::Refuse(refusal)))
    }

    /// Whether the key was opened for a repeat after the run's own effect, and that repeat has not
    /// completed. The action's status then says nothing of the run's effect, whose response is gone.
    fn was_reopened_since(&self) -> bool {
        self.action.status != Status::Completed
            && self.own_attempt.is_some_and(|attempt| self.action.has_outlived(attempt))
    }

    /// Whether the answer tells the agent that this very request has been performed. After any
    /// other refusal, a model may well try again in other words.
    pub fn is_known_to_be_done(&self) -> bool {
        let is_same =
            |sent| self.effect.compare(sent, self.tenant, self.view.salt()) == Comparison::Same;
        self.was_reopened_since()
            || (self.action.status == Status::Completed
                && self.action.signature.as_ref().is_none_or(is_same))
    }

    /// Answers with the earlier request's response if it may, or else says what came of that request.
    fn earlier_outcome(&self) -> StoreResult<DuplicateAnswer> {
        let sent = self.action.signature.as_ref();
        let likeness = sent.map(|sent| self.effect.compare(sent, self.tenant, self.view.salt()));
        let may_replay = self.effect.route.on_duplicate == OnDuplicate::Replay
            && self.effect.is_replayable
            && likeness == Some(Comparison::Same);
        if may_replay
            && let Some(response) = stored_response(self.action, self.policy, self.view, self.now)?
        {
            return Ok(DuplicateAnswer::Replay(response));
        }
        Ok(DuplicateAnswer::Refuse(if self.action.status == Status::Completed {
            self.already_done(likeness)
        } else {
            refusals::first_not_performed(self.subject.clone(), self.action)
        }))
    }

    /// Words the refusal for a completed action by how this request differs from the one sent.
    fn already_done(&self, likeness: Option<Comparison>) -> Refusal {
        let subject = self.subject.clone();
        let effect = self.effect;
        match likeness.zip(self.action.signature.as_ref()) {
            Some((Comparison::OtherPayload, sent)) => {
                let differences = effect.differences(sent, self.tenant, self.view.salt());
                refusals::done_differently(subject, &differences, effect.route.on_duplicate)
            }
            Some((Comparison::OtherOperation, _)) => {
                refusals::done_as_another_operation(subject, &effect.operation_headers())
            }
            Some((Comparison::OtherAccount, _)) => refusals::done_by_another_account(subject),
            Some((Comparison::Same, _)) | None => {
                refusals::completed(subject, effect.omitted_key_source.as_ref())
            }
        }
    }

    /// An unknown action may be sent again only where the upstream is sure to see that it is the
    /// same request, and so to perform it at most once.
    fn check_resend(&self) -> Result<(), NoResend> {
        let Self { action, effect, .. } = *self;
        let route = &effect.route;
        let (Some(upstream_key), Some(sent), Some(_)) =
            (&action.upstream_key, &action.signature, &route.idempotency)
        else {
            return Err(NoResend::NoUpstreamKey);
        };
        if !effect.is_exactly(sent, self.tenant, self.view.salt()) {
            return Err(NoResend::DifferentRequest);
        }
        // The first send may have had a longer timeout, and be the last to arrive.
        let over_at = Some(self.now.plus(route.timeout + route.settle_time)).max(action.quiet_at);
        if over_at >= Some(upstream_key.expires_at) {
            return Err(NoResend::KeyMayExpire);
        }
        if action.is_out_of_attempts(self.policy.route_budget(route)) {
            return Err(NoResend::OutOfAttempts);
        }
        Ok(())
    }
}
