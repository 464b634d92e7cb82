//! The calls about actions.

mod intercept;
mod list;
mod outcome;

pub use intercept::Intercept;
pub use list::List;
pub use outcome::{Compensate, Complete, Fail, Reconcile};
use serde_json::value::RawValue;

use crate::ledger::StoreResult;
use crate::model::action::Action;
use crate::store::Snapshot;

/// What the agent reported with it, while that is kept. An upstream's response is only ever replayed.
fn result_of(action: &Action, snapshot: &Snapshot) -> StoreResult<Option<Box<RawValue>>> {
    let Some(kept) = action.response.filter(|_| !action.routed) else { return Ok(None) };
    let stored = snapshot.response(action)?.filter(|it| it.digest() == kept.digest);
    Ok(stored.and_then(|it| serde_json::from_slice(it.decode()?.0.body()).ok()))
}
