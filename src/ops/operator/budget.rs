//! How the attempts stand, and raising a key's budget, which is the operator's alone.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::operator::budget::Raise;
use crate::model::action::Status;
use crate::model::ids::{ActionId, ActionType, Key, RunId};
use crate::policy::Policy;
use crate::policy::outcomes::budget::UNLIMITED;
use crate::store::{AccessError, Snapshot, Store};

/// A type, and its unfinished key with the fewest attempts left.
#[derive(Serialize)]
pub struct Usage {
    pub action_type: ActionType,
    pub attempts: u32,
    pub max_attempts: u32,
    pub remaining: u32,
    pub exhausted: bool,
    pub action_id: ActionId,
    pub key: Key,
}

pub fn usage(snapshot: &Snapshot, policy: &Policy, run: Option<&RunId>) -> StoreResult<Vec<Usage>> {
    let mut tightest = BTreeMap::<ActionType, ((bool, u32), Usage)>::new();
    for action in snapshot.actions(run, 0) {
        let action = action?;
        let max_attempts = action.budget(policy.type_budget(&action.identity.action_type));
        if max_attempts == UNLIMITED {
            continue;
        }
        let (is_done, remaining) =
            (action.status == Status::Completed, max_attempts.saturating_sub(action.attempts));
        let (action_type, key, rank) =
            (action.identity.action_type, action.identity.key, (is_done, remaining));
        if tightest.get(&action_type).is_none_or(|(other, _)| rank < *other) {
            let exhausted = remaining == 0 && !is_done;
            let usage = Usage {
                action_type: action_type.clone(),
                attempts: action.attempts,
                max_attempts,
                remaining,
                exhausted,
                action_id: action.id,
                key,
            };
            tightest.insert(action_type, (rank, usage));
        }
    }
    Ok(tightest.into_values().map(|(_, usage)| usage).collect())
}

/// Gives the new budget; `None` if there is no such action.
pub fn raise(
    store: &Store,
    policy: &Policy,
    action_id: ActionId,
    by: u32,
) -> Result<Option<u32>, AccessError> {
    let Some(action) = store.read_blocking(move |view| view.action(action_id))? else {
        return Ok(None);
    };
    store.run_blocking(Raise {
        action_id,
        configured: policy.type_budget(&action.identity.action_type),
        by,
    })
}
