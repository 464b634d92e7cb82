//! Attempt budgets: reporting how many attempts are left, and granting an action more.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::operator::budget::RaiseBudget;
use crate::model::action::Status;
use crate::model::ids::{ActionId, ActionType, Key, RunId};
use crate::policy::Policy;
use crate::policy::outcomes::budget::UNLIMITED;
use crate::store::{AccessError, Snapshot, Store};

/// How much of its budget one action has used.
#[derive(Serialize)]
pub struct BudgetUsage {
    pub action_type: ActionType,
    pub attempts: u32,
    pub max_attempts: u32,
    pub remaining: u32,
    /// Whether the action is not completed, and has no attempts left.
    pub exhausted: bool,
    pub action_id: ActionId,
    pub key: Key,
}

/// Returns, for each action type with a limited budget, the action that is closest to running out.
/// That is the unfinished action with the fewest attempts left, or a completed one if all are.
pub fn usage(
    snapshot: &Snapshot,
    policy: &Policy,
    run: Option<&RunId>,
) -> StoreResult<Vec<BudgetUsage>> {
    let mut tightest = BTreeMap::<ActionType, ((bool, u32), BudgetUsage)>::new();
    for action in snapshot.actions(run, 0) {
        let action = action?;
        let max_attempts = action.budget(policy.type_budget(&action.identity.action_type));
        if max_attempts == UNLIMITED {
            continue;
        }
        let is_completed = action.status == Status::Completed;
        let remaining = max_attempts.saturating_sub(action.attempts);
        let action_type = action.identity.action_type;
        // A lower rank is tighter, and `false` is lower than `true`.
        let rank = (is_completed, remaining);
        if tightest.get(&action_type).is_none_or(|(lowest_rank, _)| rank < *lowest_rank) {
            let usage = BudgetUsage {
                action_type: action_type.clone(),
                attempts: action.attempts,
                max_attempts,
                remaining,
                exhausted: remaining == 0 && !is_completed,
                action_id: action.id,
                key: action.identity.key,
            };
            tightest.insert(action_type, (rank, usage));
        }
    }
    Ok(tightest.into_values().map(|(_, usage)| usage).collect())
}

/// Grants an action `by` more attempts. Returns its new budget, or `None` if there is no such action.
pub fn raise(
    store: &Store,
    policy: &Policy,
    action_id: ActionId,
    by: u32,
) -> Result<Option<u32>, AccessError> {
    let Some(action) = store.read_blocking(move |snapshot| snapshot.action(action_id))? else {
        return Ok(None);
    };
    let configured = policy.type_budget(&action.identity.action_type);
    store.run_blocking(RaiseBudget { action_id, configured, by })
}
