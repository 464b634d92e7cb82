//! Certifying a plan, and the signature that can go with it.

use std::collections::HashSet;

use crate::ledger::plans::certify::{Certified, CertifyPlan, EarlierEffects};
use crate::ledger::plans::earlier::takes_a_place;
use crate::ledger::plans::governing;
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::plan::{Plan, PlanSignature};
use crate::ops::operator::attest::{PublicKey, Signer};
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::{MAX_TRIES, RunError, RunResult};
use crate::store::{Snapshot, Store};

/// Each earlier effect is counted by an event in the certificate's own commit.
const MAX_EARLIER_EFFECTS: usize = 10_000;

#[derive(Debug, thiserror::Error)]
#[error(
    "the run has made more than {MAX_EARLIER_EFFECTS} effects of the plan's types, which a new plan would have to count; certify it for a new run"
)]
struct TooManyEffects;

/// Runs the command, with its `earlier` effects filled in.
pub fn certify(store: &Store, mut command: CertifyPlan) -> RunResult<Certified> {
    for _ in 0..MAX_TRIES {
        command.earlier =
            earlier_effects(&*store.database().snapshot()?, &command.run, &command.plan)?;
        if let Some(outcome) = store.run_blocking(command.clone())?.map_err(RunError::refused)? {
            return Ok(outcome);
        }
    }
    Err(RunError::keeps_changing(&command.run))
}

fn earlier_effects(snapshot: &Snapshot, run: &RunId, plan: &Plan) -> RunResult<EarlierEffects> {
    let family = read_family(snapshot, run)?;
    if let Some(root) = family.first().map(|member| &member.case.run).filter(|root| !root.is_open())
    {
        return Err(RunError::closed(run, root.status));
    }
    let effects = plan.steps.iter().flat_map(|step| &step.effects);
    let types: HashSet<_> = effects.map(|effect| &effect.action_type).collect();
    let plan_owner = |run| Ok::<_, RunError>(governing(run, snapshot)?.map(|state| state.run));
    let roots_plan = plan_owner(run)?;
    let mut heads = Vec::new();
    let mut actions = Vec::new();
    for member in &family {
        let member_id = &member.case.run.run_id;
        // A descendant with a plan of its own stays under that.
        if plan_owner(member_id)? != roots_plan {
            continue;
        }
        heads.push((member_id.clone(), member.head));
        for action in snapshot.actions(Some(member_id), 0) {
            let action = action?;
            if action.run_id == *member_id
                && takes_a_place(&action)
                && types.contains(&action.identity.action_type)
            {
                actions.push((action.position, action.id));
            }
            if actions.len() > MAX_EARLIER_EFFECTS {
                return Err(RunError::refused(TooManyEffects));
            }
        }
    }
    actions.sort_unstable();
    Ok(EarlierEffects { actions: actions.into_iter().map(|(_, id)| id).collect(), heads })
}

fn signed_text(run: &RunId, digest: Digest) -> String {
    format!("continuum plan\n{run}\n{digest}\n")
}

pub fn sign(signer: &Signer, run: &RunId, digest: Digest) -> PlanSignature {
    let value = signer.sign(signed_text(run, digest).as_bytes()).as_ref().into();
    PlanSignature { public_key: signer.public_key().pem(), value }
}

pub fn is_signed_by(
    key: &PublicKey,
    signature: &PlanSignature,
    run: &RunId,
    digest: Digest,
) -> bool {
    key.verifies(signed_text(run, digest).as_bytes(), &signature.value)
}
