//! Proposing a plan, and certifying it. Only the second changes what a run may do.

use std::collections::HashMap;
use std::sync::Arc;

use super::CertifiedPlan;
use super::admission::{log_adoption, placement_in};
use crate::ledger::operator::approval::{VoteError, add_vote};
use crate::ledger::rows::{CertificateRow, ProposalRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::approval::{Risk, Vote, unfilled};
use crate::model::chain::Head;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, ActionType, ApprovalId, Role, RunId};
use crate::model::plan::{Certificate, Plan, PlanSignature, Slot, prefixes_of};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::access::agents::Token;
use crate::policy::access::approvals::proof;

/// An agent's proposal, for a run that the caller has checked.
pub struct ProposePlan {
    pub run: RunId,
    pub plan: Arc<Plan>,
}

impl Command for ProposePlan {
    /// Whether this very plan is in force already.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        let digest = self.plan.digest();
        if is_in_force(&self.run, digest, view)? {
            return Ok(true);
        }
        propose(&self.run, &self.plan, digest, Origin::ExternalAgent, view, draft)?;
        Ok(false)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

fn is_in_force(run: &RunId, digest: Digest, view: &dyn View) -> StoreResult<bool> {
    Ok(view.get::<CertificateRow>(run)?.is_some_and(|sealed| sealed.certificate.digest == digest))
}

/// Makes the plan the run's proposal, unless it is that already. Returns the votes that it has.
fn propose(
    run: &RunId,
    plan: &Arc<Plan>,
    digest: Digest,
    origin: Origin,
    view: &dyn View,
    draft: &mut Draft,
) -> StoreResult<Vec<Vote>> {
    if let Some(same) = view.get::<ProposalRow>(run)?.filter(|proposal| proposal.digest == digest) {
        return Ok(same.votes);
    }
    draft.log(run, origin, Fact::PlanProposed { digest, plan: plan.clone() });
    Ok(Vec::new())
}

/// One operator's certification. The plan comes into force with the last of its roles.
#[derive(Clone)]
pub struct CertifyPlan {
    pub run: RunId,
    pub plan: Arc<Plan>,
    pub policy: Arc<Policy>,
    pub token: Option<Token>,
    pub note: Option<String>,
    pub signature: Option<PlanSignature>,
    pub directory: Option<String>,
    pub earlier: EarlierEffects,
}

/// The effects that a run and its descendants have made so far, which a new plan must count.
#[derive(Clone, Default)]
pub struct EarlierEffects {
    /// The actions, oldest first.
    pub actions: Vec<ActionId>,
    /// The ends of those runs' chains. If any has grown since, the list may be short.
    pub heads: Vec<(RunId, Head)>,
}

pub enum Certified {
    /// The plan is in force as this version, and this many earlier effects count towards it.
    Now {
        version: u32,
        kept: u64,
    },
    Already,
    /// The vote is counted, and these roles are still to be filled.
    Awaits(Vec<Role>),
}

impl Command for CertifyPlan {
    /// `None` if a run has moved on since [`EarlierEffects`] was read. Nothing is logged then.
    type Outcome = Result<Option<Certified>, VoteError>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let outcome = self.certify(view, draft)?;
        if matches!(outcome, Err(_) | Ok(None)) {
            *draft = Draft::default();
        }
        Ok(outcome)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

impl CertifyPlan {
    fn certify(
        &self,
        view: &dyn View,
        draft: &mut Draft,
    ) -> StoreResult<<Self as Command>::Outcome> {
        let Self { run, plan, policy, .. } = self;
        let digest = plan.digest();
        if is_in_force(run, digest, view)? {
            return Ok(Ok(Some(Certified::Already)));
        }
        let roles = policy.roles_to_certify(plan);
        let mut votes = propose(run, plan, digest, Origin::Human, view, draft)?;
        if let Err(error) = self.endorse(digest, &roles, &mut votes, view, draft) {
            return Ok(Err(error));
        }
        let missing = unfilled(&roles, &votes);
        if !missing.is_empty() {
            return Ok(Ok(Some(Certified::Awaits(missing))));
        }
        let mut is_current = true;
        for (run, head) in &self.earlier.heads {
            is_current &= view.head(run)? == Some(*head);
        }
        let old = CertifiedPlan::own(run, view)?;
        let version = old.as_ref().map_or(1, |old| old.state.version + 1);
        let steps = plan.steps.iter().enumerate();
        let high_risk = steps.filter(|(_, step)| policy.risk_of(step) >= Risk::High);
        let certificate = Certificate {
            digest,
            version,
            roles,
            certified_by: votes.into_iter().map(|vote| vote.operator).collect(),
            high_risk: high_risk.map(|(index, _)| index).collect(),
            lease_ms: u64::try_from(policy.plans.lease.as_millis()).unwrap_or(u64::MAX),
            directory: self.directory.clone(),
            signature: self.signature.clone(),
        };
        draft.log(run, Origin::Human, Fact::PlanCertified(Box::new(certificate)));
        let kept = self.count_earlier_effects(version, old.as_ref(), view, draft)?;
        Ok(Ok(is_current.then_some(Certified::Now { version, kept })))
    }

    /// Drops the votes that the config no longer bears out, and adds this operator's if it is needed.
    fn endorse(
        &self,
        digest: Digest,
        roles: &[Role],
        votes: &mut Vec<Vote>,
        view: &dyn View,
        draft: &mut Draft,
    ) -> Result<(), VoteError> {
        if roles.is_empty() {
            return Ok(());
        }
        let id = ApprovalId(std::array::from_fn(|place| digest.0[place]));
        votes.retain_mut(|vote| {
            let mut operators = self.policy.operators.iter();
            let Some(voter) = operators.find(|operator| operator.name == vote.operator) else {
                return false;
            };
            vote.roles = voter.roles_among(roles);
            // Another operator's token need not be readable in this process.
            voter.token().is_none_or(|token| proof(token, id, view.salt()) == vote.proof)
        });
        let token = self.token.ok_or(VoteError::NoOperator)?;
        let person = self.policy.operator(token).ok_or(VoteError::NoOperator)?;
        if unfilled(roles, votes).is_empty() {
            return Ok(());
        }
        let vote = Vote {
            operator: person.name.clone(),
            roles: person.roles_among(roles),
            proof: proof(token, id, view.salt()),
            note: self.note.clone(),
        };
        add_vote(roles, votes, vote.clone())?;
        draft.log(&self.run, Origin::Human, Fact::PlanEndorsed { digest, vote });
        Ok(())
    }

    /// Gives each earlier effect to the first step that has room for it, or else to the first whose
    /// scope it is in. Returns how many there were.
    fn count_earlier_effects(
        &self,
        version: u32,
        old: Option<&CertifiedPlan>,
        view: &dyn View,
        draft: &mut Draft,
    ) -> StoreResult<u64> {
        let mut slots: HashMap<(&ActionType, &str), Vec<Slot>> = HashMap::new();
        let mut room = HashMap::new();
        for (step, planned) in self.plan.steps.iter().enumerate() {
            for (effect, kind) in planned.effects.iter().enumerate() {
                let slot = Slot { run: self.run.clone(), version, step, effect };
                slots.entry((&kind.action_type, &kind.key_prefix)).or_default().push(slot);
                room.insert((step, effect), kind.max);
            }
        }
        let mut kept = 0;
        for id in &self.earlier.actions {
            let Some(action) = view.action(*id)?.filter(takes_a_place) else { continue };
            let key = key_in_clear(&action, old);
            let of_prefix = |prefix| slots.get(&(&action.identity.action_type, prefix));
            let fitting: Vec<&Slot> = prefixes_of(key).filter_map(of_prefix).flatten().collect();
            let with_room =
                fitting.iter().find(|slot| room.get(&(slot.step, slot.effect)) > Some(&0));
            let Some(slot) = with_room.or(fitting.first()) else { continue };
            room.entry((slot.step, slot.effect)).and_modify(|left| *left = left.saturating_sub(1));
            log_adoption(&self.run, &action, (*slot).clone(), draft);
            kept += 1;
        }
        Ok(kept)
    }
}

/// Whether an action's effect stands, or may. One that was undone leaves room in a new plan.
pub fn takes_a_place(action: &Action) -> bool {
    action.status == Status::Completed || action.is_unresolved()
}

/// Returns the key, or for a concealed one the prefix under which the old plan admitted it.
fn key_in_clear<'a>(action: &'a Action, old: Option<&'a CertifiedPlan>) -> &'a str {
    let key = &action.identity.key;
    if !key.is_concealed() {
        return key.as_str();
    }
    let old_prefix = old.and_then(|old| {
        let slot = &placement_in(&old.state, action)?.slot;
        Some(old.steps.get(slot.step)?.step().effects.get(slot.effect)?.key_prefix.as_str())
    });
    old_prefix.unwrap_or_default()
}
