//! A request on a route: is it sent, sent again, replayed, kept waiting or refused?

use std::sync::Arc;

use super::doubt::{current, log_lapse, other_holder};
use super::repeats::may_repeat;
use super::tenancy::Tenancy;
use super::types::{KeyingMatch, declare, standing};
use crate::ledger::operator::approval::{self, Clearance};
use crate::ledger::operator::authority::spent_among;
use crate::ledger::operator::halt;
use crate::ledger::python::imported_keys::forebear;
use crate::ledger::{Command, Draft, Steps, StoreResult, View, refusals};
use crate::model::action::{Action, Flight, Keying, Signature, Status, UpstreamKey};
use crate::model::approval::Sanction;
use crate::model::event::{Claimed, Dispatched, Fact, Origin};
use crate::model::ids::{GatewayId, Nonce, RunId, Tenant};
use crate::model::refusal::{Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::{Effect, Likeness};
use crate::policy::rules::rule::{ClaimMode, OnDuplicate};

#[derive(Clone)]
pub struct Dispatch {
    pub id: Nonce,
    pub policy: Arc<Policy>,
    pub effect: Arc<Effect>,
    pub run: RunId,
    pub gateway: GatewayId,
    /// It has already found another request in flight. That one's outcome answers it, so it is
    /// never sent: a crowd of duplicates cannot take turns at a declined card.
    pub waited: bool,
    /// It has already been held for an approval, and asks for no other.
    pub held: bool,
}

#[derive(Debug)]
pub enum DispatchOutcome<Send> {
    Send(Send),
    Replay {
        subject: Subject,
        status: Status,
        response: StoredResponse,
    },
    Wait(Subject),
    /// It needs an approval that is pending. This is its answer if that does not come in time.
    Hold(Refusal),
    Refuse(Refusal),
}

/// The record of one attempt, which its settlement hands back.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: Nonce,
    pub subject: Subject,
    pub number: u32,
    pub deadline: Timestamp,
    pub signature: Signature,
    pub upstream_key: Option<UpstreamKey>,
    /// An earlier attempt may have been performed, so only a success settles the action.
    pub is_resend: bool,
}

impl Command for Dispatch {
    type Outcome = DispatchOutcome<Attempt>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { effect, policy, .. } = self;
        let tenants = (policy.bound_tenant.as_ref(), effect.stated_tenant.as_ref());
        let tenancy = match Tenancy::of(tenants, effect.memory_tenant.as_deref(), &self.run, view)?
        {
            Ok(tenancy) => tenancy,
            Err(refusal) => return Ok(DispatchOutcome::Refuse(refusal)),
        };
        let identity =
            tenancy.identity(&effect.route.action_type, &effect.key, effect.route.scope, &self.run);
        let action = current(identity.id(), view, now)?;
        let external_id = action.as_ref().and_then(|action| action.external_id.clone());
        let subject =
            Subject { action_id: identity.id(), identity, run_id: self.run.clone(), external_id };
        let case = Case { dispatch: self, view, now, subject, tenant: tenancy.effective, action };
        if let Some(answer) = case.answer_from_status()? {
            return Ok(answer);
        }
        let standing = standing(&effect.route.action_type, case.keying(), view)?;
        if let Some(refusal) = case.obstacle(&standing)? {
            return Ok(DispatchOutcome::Refuse(refusal.about(case.subject)));
        }
        // A repeat that is meant is a new effect, which no earlier approval covers.
        let earlier = case.action.as_ref().filter(|action| !case.may_repeat(action));
        let about = (&case.subject, case.tenant.as_ref(), earlier);
        Ok(match approval::clear(self, about, (view, now), draft)? {
            Clearance::Go(approval) => DispatchOutcome::Send(case.send(&standing, approval, draft)),
            Clearance::Hold(refusal) => DispatchOutcome::Hold(refusal.about(case.subject)),
            Clearance::Refuse(refusal) => DispatchOutcome::Refuse(refusal.about(case.subject)),
        })
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// One request, and the action that it is for.
struct Case<'a> {
    dispatch: &'a Dispatch,
    view: &'a dyn View,
    now: Timestamp,
    subject: Subject,
    tenant: Option<Tenant>,
    action: Option<Action>,
}

impl Case<'_> {
    /// The answer, unless the action's status lets a request leave.
    fn answer_from_status(&self) -> StoreResult<Option<DispatchOutcome<Attempt>>> {
        let Some(action) = &self.action else { return Ok(None) };
        let (subject, effect) = (self.subject.clone(), &self.dispatch.effect);
        // A write that sets a state waits only for its turn, and is then sent like any other.
        let waited = self.dispatch.waited && effect.route.on_duplicate != OnDuplicate::Send;
        if !waited && self.may_repeat(action) {
            return Ok(None);
        }
        let refusal = match action.status {
            Status::InFlight if action.is_at_tool() => refusals::held_elsewhere(subject, action),
            Status::InFlight => return Ok(Some(DispatchOutcome::Wait(subject))),
            Status::Unknown => match self.check_resend(action) {
                Ok(()) if waited => refusals::first_in_doubt(subject),
                Ok(()) => return Ok(None),
                Err(why_not) => refusals::outcome_unknown(subject, action, why_not),
            },
            Status::Started if !action.sendable => refusals::outcome_unknown(subject, action, None),
            Status::Started | Status::Failed | Status::Compensated if !waited => return Ok(None),
            status => {
                let likeness = action
                    .signature
                    .as_ref()
                    .map(|sent| effect.compare(sent, self.tenant.as_ref(), self.view.salt()));
                match self.response(action, likeness)? {
                    Some(response) => {
                        return Ok(Some(DispatchOutcome::Replay { subject, status, response }));
                    }
                    None if status == Status::Completed => self.already_done(action, likeness),
                    None => refusals::first_not_performed(subject, action),
                }
            }
        };
        Ok(Some(DispatchOutcome::Refuse(refusal)))
    }

    fn may_repeat(&self, action: &Action) -> bool {
        may_repeat(&self.dispatch.effect.route, action, self.now)
    }

    fn already_done(&self, action: &Action, likeness: Option<Likeness>) -> Refusal {
        let (subject, effect) = (self.subject.clone(), &self.dispatch.effect);
        match likeness.zip(action.signature.as_ref()) {
            Some((Likeness::OtherPayload, sent)) => {
                let differences = effect.differences(sent, self.tenant.as_ref(), self.view.salt());
                refusals::done_differently(subject, &differences, effect.route.on_duplicate)
            }
            Some((Likeness::OtherOperation, _)) => {
                refusals::done_as_another_operation(subject, &effect.operation_headers())
            }
            Some((Likeness::OtherAccount, _)) => refusals::done_by_another_account(subject),
            Some((Likeness::Same, _)) | None => {
                refusals::completed(subject, effect.unused_name.as_ref())
            }
        }
    }

    /// The stored response, if this request may have it and it is the one that the chain names.
    fn response(
        &self,
        action: &Action,
        likeness: Option<Likeness>,
    ) -> StoreResult<Option<StoredResponse>> {
        let Dispatch { effect, policy, .. } = self.dispatch;
        let is_wanted =
            effect.route.on_duplicate == OnDuplicate::Replay && likeness == Some(Likeness::Same);
        match action.response.filter(|kept| {
            is_wanted && self.now <= kept.since.plus(policy.limits.response_retention)
        }) {
            Some(kept) => {
                Ok(self.view.response(action)?.filter(|response| response.digest() == kept.digest))
            }
            None => Ok(None),
        }
    }

    /// An unknown action may be sent again only where the upstream is sure to see that it is the
    /// same. The error says why not, if its first send had an upstream key at all.
    fn check_resend(&self, action: &Action) -> Result<(), Option<&'static str>> {
        let (effect, route) = (&self.dispatch.effect, &self.dispatch.effect.route);
        let (Some(key), Some(sent), Some(_)) =
            (&action.upstream_key, &action.signature, &route.idempotency)
        else {
            return Err(None);
        };
        // The first send may have had a longer timeout, and be the last to arrive.
        let over_at = Some(self.now.plus(route.timeout + route.settle_time)).max(action.quiet_at);
        if !effect.is_exactly(sent, self.tenant.as_ref(), self.view.salt()) {
            Err(Some("this request or its account differs from the first"))
        } else if over_at >= Some(key.expires_at) {
            Err(Some("the upstream could forget its idempotency key before a resend was over"))
        } else if self.is_out_of_attempts(action) {
            Err(Some("it has used all of its attempts"))
        } else {
            Ok(())
        }
    }

    fn is_out_of_attempts(&self, action: &Action) -> bool {
        action.status != Status::Completed
            && action
                .is_out_of_attempts(self.dispatch.policy.route_budget(&self.dispatch.effect.route))
    }

    fn status(&self) -> Option<Status> {
        self.action.as_ref().map(|action| action.status)
    }

    fn needs_claim(&self) -> bool {
        !matches!(self.status(), Some(Status::Started | Status::Unknown))
    }

    fn keying(&self) -> &Keying {
        self.dispatch
            .policy
            .types
            .get(&self.subject.identity.action_type)
            .unwrap_or(const { &Keying::UNROUTED })
    }

    /// Whatever else stands between the request and the upstream.
    fn obstacle(&self, standing: &KeyingMatch) -> StoreResult<Option<Refusal>> {
        let (effect, identity, view) = (&self.dispatch.effect, &self.subject.identity, self.view);
        let subject = || self.subject.clone();
        let open = (!self.needs_claim()).then_some(self.subject.action_id);
        let grant = self
            .action
            .as_ref()
            .filter(|_| open.is_some())
            .and_then(|action| Some(action.grant.as_ref()?.id.as_str()));
        let forebear = forebear(identity, None, view)?;
        let last_status = self.status().or(forebear.as_ref().map(|it| it.status));
        let must_be_claimed =
            effect.route.claim == ClaimMode::Required || last_status == Some(Status::Compensated);
        let blocks = |other: &Action| !other.status.is_dormant() && !self.may_repeat(other);
        let holder = other_holder(identity, view, self.now, blocks)?;
        Ok(Some(if let Some(holder) = holder.or(forebear.filter(blocks)) {
            refusals::held_elsewhere(subject(), &holder)
        } else if let Some(refusal) =
            halt::objection(&self.dispatch.run, &effect.route.passage.capabilities, view)?
        {
            refusal
        } else if let KeyingMatch::Conflict(stored) = standing {
            refusals::rekeyed(subject(), stored)
        } else if let Some(spent) =
            spent_among(|| effect.texts().chain(grant).collect(), open, view)?
        {
            refusals::authority_consumed(identity, &spent)
        } else if let Some(action) =
            self.action.as_ref().filter(|action| self.is_out_of_attempts(action))
        {
            refusals::budget_exhausted(action)
        } else if self.needs_claim() && must_be_claimed {
            refusals::claim_required(subject(), last_status)
        } else if let Some(field) =
            self.action.as_ref().and_then(|action| effect.breaks(&action.expect, view.salt()))
        {
            refusals::unexpected(subject(), field)
        } else {
            return Ok(None);
        }))
    }

    fn send(
        self,
        standing: &KeyingMatch,
        approval: Option<Sanction>,
        draft: &mut Draft,
    ) -> Attempt {
        let Dispatch { id, effect, run, gateway, .. } = self.dispatch;
        let (route, action) = (&effect.route, self.action.as_ref());
        if matches!(standing, KeyingMatch::Free) {
            declare(&route.action_type, self.keying(), Origin::Deterministic, draft);
        }
        let mut steps = Steps::after(self.subject.action_id, action);
        let doubtful = action.filter(|action| action.status == Status::Unknown);
        let resent = doubtful.filter(|action| !self.may_repeat(action));
        if let Some(action) = doubtful {
            log_lapse(action, &mut steps, draft);
        } else if self.needs_claim() {
            let (expect, pinning) = action
                .map(|action| (action.expect.clone(), action.pinning.clone()))
                .unwrap_or_default();
            let claim = Claimed {
                identity: self.subject.identity.clone(),
                routed: true,
                route_known: false,
                permit_id: None,
                expect,
                grant: None,
                pinning,
            };
            draft.log(run, Origin::Deterministic, Fact::ActionClaimed(steps.next(claim)));
        }

        // Anything but a resend takes a new key: under the old one the upstream would replay its failure.
        let new_key = || {
            route.idempotency.as_ref().map(|it| UpstreamKey {
                header: it.header.to_string(),
                value: *id,
                expires_at: self.now.plus(it.window),
            })
        };
        let attempt = Attempt {
            id: *id,
            number: action.map_or(0, |action| action.attempt) + 1,
            deadline: self.now.plus(route.timeout),
            signature: resent
                .and_then(|action| action.signature.clone())
                .unwrap_or_else(|| effect.signature(self.tenant.as_ref(), self.view.salt())),
            upstream_key: resent.map_or_else(new_key, |action| action.upstream_key.clone()),
            is_resend: doubtful.is_some(),
            subject: self.subject,
        };
        let dispatch = Dispatched {
            attempt: attempt.number,
            dispatch_id: *id,
            rule: route.rule.to_string(),
            upstream_key: attempt.upstream_key.clone(),
            flight: Flight { gateway: Some(*gateway), deadline: attempt.deadline },
            quiet_at: attempt.deadline.plus(route.settle_time),
            request: attempt.signature.clone(),
            // A resend of an effect that must happen once stays that, whatever the route says now.
            repeatable: route.on_duplicate == OnDuplicate::Send && resent.is_none(),
            approval,
        };
        draft.log(run, Origin::Deterministic, Fact::ActionDispatched(steps.next(dispatch)));
        attempt
    }
}
