//! Keeps [`RunClaimsRow`] up to date as agents claim and complete run-scoped actions.

use super::change::Change;
use crate::ledger::rows::{RunClaims, RunClaimsRow};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::ids::Identity;

/// Makes `identity` the latest claim of its key. Of the earlier actions, only completed ones are
/// kept.
pub fn record_claim(identity: &Identity, view: &dyn View) -> StoreResult<Change> {
    let key = identity.global_id();
    let mut completed = Vec::new();
    for id in view.get::<RunClaimsRow>(&key)?.into_iter().flat_map(RunClaims::into_ids) {
        if let Some(action) = view.action(id)?
            && action.status == Status::Completed
        {
            completed.push(action.id);
        }
    }
    completed.truncate(RunClaims::MAX_COMPLETED);
    Ok(Change::put::<RunClaimsRow>(&key, RunClaims { latest: identity.id(), completed }))
}

/// Adds a completed action that the row no longer lists. That happens when an action fails, another
/// run claims the key, and the first action is then found to have occurred after all.
pub fn record_completion(action: &Action, view: &dyn View) -> StoreResult<Option<Change>> {
    if action.routed || action.identity.run.is_none() || action.status != Status::Completed {
        return Ok(None);
    }
    let key = action.identity.global_id();
    let Some(mut claims) = view.get::<RunClaimsRow>(&key)? else { return Ok(None) };
    if claims.latest == action.id || claims.completed.contains(&action.id) {
        return Ok(None);
    }
    claims.completed.truncate(RunClaims::MAX_COMPLETED - 1);
    claims.completed.push(action.id);
    Ok(Some(Change::put::<RunClaimsRow>(&key, claims)))
}
