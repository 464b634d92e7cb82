//! Proposing a plan, and certifying it. Only the second changes what a run may do.

use std::sync::Arc;

use super::admission::log_adoption;
use super::earlier::{Adopted, Recount, recount, takes_a_place};
use super::step::TrackedStep;
use super::{CertifiedPlan, governing};
use crate::ledger::operator::approval::{VoteError, add_vote};
use crate::ledger::rows::{CertificateRow, ProposalRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::approval::{Risk, Vote, unfilled};
use crate::model::chain::Head;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, ApprovalId, Role, RunId, StepId};
use crate::model::plan::{Certificate, Plan, PlanSignature, Slot};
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
    /// The plan has its roles, but no step for an effect that this step of the old one has in doubt.
    DropsDoubt(StepId),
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
        let old = CertifiedPlan::own(run, view)?;
        let mut old_steps = old.iter().flat_map(|old| &old.steps);
        if is_in_force(run, digest, view)? && !old_steps.any(TrackedStep::has_undone_effect) {
            return Ok(Ok(Some(Certified::Already)));
        }
        let replaced = match governing(run, view)? {
            Some(state) => view.get::<CertificateRow>(&state.run)?,
            None => None,
        };
        let former_roles = replaced.map(|sealed| sealed.certificate.roles).unwrap_or_default();
        let roles = policy.roles_to_replace(plan, &former_roles);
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
        let version = old.as_ref().map_or(1, |old| old.state.version + 1);
        let mut actions = Vec::new();
        for id in &self.earlier.actions {
            actions.extend(view.action(*id)?.filter(takes_a_place));
        }
        let Recount { adopted, carried } = match recount(plan, old.as_ref(), &actions) {
            Ok(recount) => recount,
            Err(step) => return Ok(Ok(is_current.then_some(Certified::DropsDoubt(step)))),
        };
        let kept = adopted.iter().filter(|adopted| !adopted.restates).count() as u64
            + carried.iter().map(|count| u64::from(count.completed)).sum::<u64>();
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
            carried,
        };
        draft.log(run, Origin::Human, Fact::PlanCertified(Box::new(certificate)));
        for Adopted { action, place: (step, effect), restates } in adopted {
            log_adoption(
                run,
                action,
                Slot { run: run.clone(), version, step, effect },
                restates,
                draft,
            );
        }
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
}
