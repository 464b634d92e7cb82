//! Answers "may this key go ahead?" for a request, a claim and a tool call alike.
//!
//! A command first looks at the key's own action, which may already give the answer: a replay, a
//! wait, or "completed". If that leaves the way open, it calls [`admit`] in the same commit. A
//! request that is admitted may then still be held for an approval.
//!
//! To add a check, write it in `checks.rs`, give [`Obstacle`] a variant, and add it to the list.

mod candidate;
mod checks;
mod holders;
mod lookalikes;
mod obstacle;

pub use candidate::{Candidate, Intent, WordedInput};
pub use lookalikes::Resemblance;
pub use obstacle::Obstacle;

use crate::ledger::plans::admission::Placing;
use crate::ledger::python::imported_keys::find_imported;
use crate::ledger::{StoreResult, View};
use crate::model::refusal::Code;
use crate::model::repeat::OnLookalike;

/// Returns the first thing that stands in the candidate's way, or `None` if it may go ahead.
pub fn admit(candidate: &Candidate<'_>, view: &dyn View) -> StoreResult<Option<Obstacle>> {
    let imported = find_imported(&candidate.identity_in_clear(), None, view)?;

    if let Some(holder) = holders::find(candidate, imported.as_ref(), view)? {
        return Ok(Some(Obstacle::HeldBy(Box::new(holder))));
    }
    if let Some(refusal) = checks::barred_run(candidate, view)? {
        return Ok(Some(Obstacle::RunBarred(refusal)));
    }
    if let Some(launch) = checks::superseded_launch(candidate) {
        return Ok(Some(Obstacle::Superseded { launch }));
    }
    if let Some(stored) = checks::conflicting_keying(candidate) {
        return Ok(Some(Obstacle::Rekeyed(stored.clone())));
    }
    if let Some(authority) = checks::consumed_authority(candidate, view)? {
        return Ok(Some(Obstacle::AuthorityConsumed(authority)));
    }
    if let Some(action) = checks::exhausted_budget(candidate) {
        return Ok(Some(Obstacle::OutOfAttempts(Box::new(action.clone()))));
    }
    let last_status = candidate.action.or(imported.as_ref()).map(|action| action.status);
    if checks::lacks_claim(candidate, last_status) {
        return Ok(Some(Obstacle::Unclaimed { last_status }));
    }
    if let Some(field) = checks::unexpected_field(candidate, view) {
        return Ok(Some(Obstacle::UnexpectedValue { field: field.into() }));
    }
    if let Some((grant, prior)) = checks::used_grant(candidate, view)? {
        return Ok(Some(Obstacle::GrantUsed { grant: grant.clone(), prior: Box::new(prior) }));
    }
    if let Some(obstacle) = plan_obstacle(candidate, view)? {
        return Ok(Some(obstacle));
    }
    if let Some(refusal) = checks::exceeded_cap(candidate) {
        return match refusal.code {
            Code::CapExceeded => unless_repeat(Obstacle::Capped(refusal), candidate, view),
            _ => Ok(Some(Obstacle::Capped(refusal))),
        };
    }
    if checks::would_act_in_dry_run(candidate) {
        return Ok(Some(Obstacle::DryRun));
    }
    if let Some(not_valid) = checks::unvalidated_run(candidate, view)? {
        return unless_repeat(Obstacle::Unvalidated(not_valid), candidate, view);
    }
    // This comes last, so that nobody is asked about a request that would be refused anyway, and so
    // that a route which only warns has passed every other check.
    if let Some(resemblance) = lookalikes::find(candidate, view)? {
        return Ok(Some(Obstacle::Resembles(Box::new(resemblance))));
    }
    Ok(None)
}

fn plan_obstacle(candidate: &Candidate<'_>, view: &dyn View) -> StoreResult<Option<Obstacle>> {
    let refusal = match candidate.placing {
        Placing::Free | Placing::In(_) => return Ok(None),
        Placing::NeedsFiles(query) => return Ok(Some(Obstacle::Unmeasured(query.clone()))),
        Placing::Refused(refusal) => refusal,
    };
    let obstacle = Obstacle::Planned(refusal.clone());
    match refusal.code {
        Code::NotInPlan => unless_repeat(obstacle, candidate, view),
        _ => Ok(Some(obstacle)),
    }
}

/// Returns an obstacle that stops only new effects, unless the candidate may not be new.
///
/// A restarted model's rewording finds its step or its cap full. It is then dealt with as a possible
/// repeat, so that the agent can be given the earlier response. Only a warning would let it be sent.
fn unless_repeat(
    obstacle: Obstacle,
    candidate: &Candidate<'_>,
    view: &dyn View,
) -> StoreResult<Option<Obstacle>> {
    let resemblance =
        lookalikes::find(candidate, view)?.filter(|found| found.then != Some(OnLookalike::Warn));
    Ok(Some(resemblance.map_or(obstacle, |found| Obstacle::Resembles(Box::new(found)))))
}
