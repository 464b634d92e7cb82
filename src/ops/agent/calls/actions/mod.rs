//! The calls about actions: claiming one, reporting what came of it, and listing a run's actions.
//!
//! In these calls an action's id is named `action_key`.

mod intercept;
mod list;
mod outcome;

use serde_json::value::RawValue;

pub use self::intercept::InterceptAction;
pub use self::list::ListActions;
pub use self::outcome::{ActionReply, CompleteAction, FailAction, ReconcileAction, tidy_note};
use crate::ledger::StoreResult;
use crate::model::action::Action;
use crate::store::Snapshot;

/// Returns the result that the agent reported for an action, if it is still stored. A routed action
/// has none: what is stored for it is the upstream's response, which only a replay may return.
fn reported_result(action: &Action, snapshot: &Snapshot) -> StoreResult<Option<Box<RawValue>>> {
    let Some(logged) = action.response.filter(|_| !action.routed) else { return Ok(None) };
    let stored = snapshot.response(action)?.filter(|stored| stored.digest() == logged.digest);
    Ok(stored.and_then(|stored| {
        let (response, ..) = stored.decode()?;
        serde_json::from_slice(response.body()).ok()
    }))
}
