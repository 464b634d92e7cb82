//! A dispatch: the gateway asks whether to send a guarded request, and the ledger records the
//! attempt before anything leaves.
//!
//! Three things decide, in this order: the key's own action (`duplicates`), the admission checks
//! (`admission`), and the approvals that the request's risk asks for.

use std::sync::Arc;

use super::admission::{Candidate, Intent, admit};
use super::doubt::{current, log_lapse};
use super::duplicates::{Duplicate, DuplicateAnswer};
use super::repeats::may_repeat;
use super::tenancy::Tenancy;
use super::types::{KeyingMatch, compare_keying, declare};
use crate::ledger::operator::approval::{self, ApprovalCandidate, Clearance};
use crate::ledger::refusals::subject_of;
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Flight, Keying, Signature, Status, UpstreamKey};
use crate::model::approval::UsedApproval;
use crate::model::digest::Salt;
use crate::model::event::{ClaimPayload, DispatchPayload, Fact, Origin};
use crate::model::ids::{GatewayId, Nonce, RunId, Tenant};
use crate::model::refusal::{Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::Effect;
use crate::policy::rules::rule::OnDuplicate;

/// The command that decides on one guarded request.
#[derive(Clone)]
pub struct Dispatch {
    pub id: Nonce,
    pub policy: Arc<Policy>,
    pub effect: Arc<Effect>,
    pub run: RunId,
    pub gateway: GatewayId,
    /// Whether the request has already waited for another that was in flight. It then shares that
    /// one's outcome and is never sent, so a crowd of duplicates cannot take turns at a declined card.
    pub waited: bool,
    /// Whether the request has already been held for an approval. It then asks for no other.
    pub held: bool,
}

/// What the gateway is to do with the request. The ledger gives an [`Attempt`] to send, and the
/// store turns that into a `Permit` once it is on disk.
#[derive(Debug)]
pub enum DispatchOutcome<Send> {
    Send(Send),
    /// Answer with the response that an earlier request got.
    Replay {
        subject: Subject,
        status: Status,
        response: StoredResponse,
    },
    /// An earlier request is in flight: wait for it, and then ask again.
    Wait(Subject),
    /// An approval is pending. The refusal is the answer if the approval does not come in time.
    Hold(Refusal),
    Refuse(Refusal),
}

/// The record of one attempt, which its settlement hands back to the ledger.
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
        let Self { effect, policy, run, .. } = self;
        let route = &effect.route;
        let stated = effect.stated_tenant.as_ref();
        let tenancy = match Tenancy::of(policy, run, stated, effect.memory_tenant.as_deref(), view)?
        {
            Ok(tenancy) => tenancy,
            Err(refusal) => return Ok(DispatchOutcome::Refuse(refusal)),
        };
        let tenant = tenancy.effective.as_ref();
        let identity = tenancy.identity(&route.action_type, &effect.key, route.scope, run);
        let action = current(identity.id(), view, now)?;
        let action = action.as_ref();
        let subject = subject_of(identity, run, action);

        if let Some(action) = action {
            let waited = self.waited;
            let duplicate =
                Duplicate { policy, effect, tenant, subject: &subject, action, waited, view, now };
            match duplicate.answer()? {
                Some(DuplicateAnswer::Replay(response)) => {
                    return Ok(DispatchOutcome::Replay {
                        subject,
                        status: action.status,
                        response,
                    });
                }
                Some(DuplicateAnswer::Wait) => return Ok(DispatchOutcome::Wait(subject)),
                Some(DuplicateAnswer::Refuse(refusal)) => {
                    return Ok(DispatchOutcome::Refuse(refusal));
                }
                None => {}
            }
        }

        let keying = policy.types.get(&route.action_type).unwrap_or(const { &Keying::UNROUTED });
        let keying_match = compare_keying(&route.action_type, keying, view)?;
        let intent = Intent::Send { effect, keying: &keying_match };
        let candidate = Candidate { intent, policy, run, identity: &subject.identity, action, now };
        if let Some(obstacle) = admit(&candidate, view)? {
            let refusal = obstacle.into_refusal(subject.clone());
            return Ok(DispatchOutcome::Refuse(refusal.about(subject)));
        }

        // A repeat that is meant is a new effect, which no earlier approval covers.
        let earlier = action.filter(|action| !may_repeat(route, action, now));
        let candidate = ApprovalCandidate {
            dispatch_id: self.id,
            policy,
            effect,
            subject: &subject,
            tenant,
            action: earlier,
            held: self.held,
        };
        let approval = match approval::check_approval(&candidate, view, now, draft)? {
            Clearance::Go(approval) => approval,
            Clearance::Hold(refusal) => return Ok(DispatchOutcome::Hold(refusal.about(subject))),
            Clearance::Refuse(refusal) => {
                return Ok(DispatchOutcome::Refuse(refusal.about(subject)));
            }
        };

        if matches!(keying_match, KeyingMatch::Free) {
            declare(&route.action_type, keying, Origin::Deterministic, draft);
        }
        let admitted = AdmittedRequest { dispatch: self, subject, tenant, action, approval };
        Ok(DispatchOutcome::Send(admitted.log_attempt(view.salt(), now, draft)))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// A request that nothing stands in the way of.
struct AdmittedRequest<'a> {
    dispatch: &'a Dispatch,
    subject: Subject,
    tenant: Option<&'a Tenant>,
    action: Option<&'a Action>,
    approval: Option<UsedApproval>,
}

impl AdmittedRequest<'_> {
    /// Logs the dispatch, after a claim on the request's behalf if the key has none open.
    fn log_attempt(self, salt: &Salt, now: Timestamp, draft: &mut Draft) -> Attempt {
        let Dispatch { id, effect, run, gateway, .. } = self.dispatch;
        let route = &effect.route;
        let mut steps = Steps::after(self.subject.action_id, self.action);
        let unknown = self.action.filter(|action| action.status == Status::Unknown);
        if let Some(action) = unknown {
            log_lapse(action, &mut steps, draft);
        } else if self.action.is_none_or(|action| action.status != Status::Started) {
            let claim = steps.next(self.automatic_claim());
            draft.log(run, Origin::Deterministic, Fact::ActionClaimed(claim));
        }

        // A resend goes under the first send's signature and upstream key. Any other attempt takes
        // a new key, because under the old one the upstream would replay its failure.
        let resent = unknown.filter(|action| !may_repeat(route, action, now));
        let new_key = || {
            route.idempotency.as_ref().map(|idempotency| UpstreamKey {
                header: idempotency.header.to_string(),
                value: *id,
                expires_at: now.plus(idempotency.window),
            })
        };
        let attempt = Attempt {
            id: *id,
            number: self.action.map_or(0, |action| action.attempt) + 1,
            deadline: now.plus(route.timeout),
            signature: resent
                .and_then(|action| action.signature.clone())
                .unwrap_or_else(|| effect.signature(self.tenant, salt)),
            upstream_key: resent.map_or_else(new_key, |action| action.upstream_key.clone()),
            is_resend: unknown.is_some(),
            subject: self.subject,
        };
        let dispatched = DispatchPayload {
            attempt: attempt.number,
            dispatch_id: *id,
            rule: route.rule.to_string(),
            upstream_key: attempt.upstream_key.clone(),
            flight: Flight { gateway: Some(*gateway), deadline: attempt.deadline },
            quiet_at: attempt.deadline.plus(route.settle_time),
            request: attempt.signature.clone(),
            // An effect that was first sent as one that must happen once stays so when it is resent,
            // whatever the route says now.
            repeatable: route.on_duplicate == OnDuplicate::Send && resent.is_none(),
            approval: self.approval,
        };
        draft.log(run, Origin::Deterministic, Fact::ActionDispatched(steps.next(dispatched)));
        attempt
    }

    /// Returns the claim that `claim = "auto"` makes. It keeps what an earlier claim expected.
    fn automatic_claim(&self) -> ClaimPayload {
        ClaimPayload {
            identity: self.subject.identity.clone(),
            routed: true,
            route_known: false,
            permit_id: None,
            expect: self.action.map(|action| action.expect.clone()).unwrap_or_default(),
            grant: None,
            pinning: self.action.map(|action| action.pinning.clone()).unwrap_or_default(),
        }
    }
}
