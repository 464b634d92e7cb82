//! A person's verdict on an action. The operator's alone.

use crate::ledger::operator::resolve::{Rejected, Resolve, Witness};
use crate::model::action::{Action, Verdict};
use crate::model::ids::{ActionId, OperatorName};
use crate::store::{AccessError, Store};

pub struct Resolution {
    pub action_id: ActionId,
    pub verdict: Verdict,
    /// Without it, the attempt that is the latest when the command starts.
    pub attempt: Option<u32>,
    pub force: bool,
    pub external_id: Option<String>,
    pub note: Option<String>,
    pub operator: Option<OperatorName>,
}

/// Gives the action as it stands afterwards.
pub fn resolve(
    store: &Store,
    resolution: Resolution,
) -> Result<Result<Action, Rejected>, AccessError> {
    let Resolution { action_id, verdict, attempt, force, external_id, note, operator } = resolution;
    let looked = store.read_blocking(move |view| Ok((view.action(action_id)?, view.now())))?;
    let (Some(seen), looked_at) = looked else {
        return Ok(Err(Rejected::NoSuchAction));
    };
    let attempt = attempt.unwrap_or(seen.attempt);
    if let Err(rejected) = store.run_blocking(Resolve {
        action_id,
        verdict,
        attempt,
        looked_at,
        witness: Witness::Person { force },
        external_id,
        note,
        operator,
    })? {
        return Ok(Err(rejected));
    }
    Ok(store.read_blocking(move |view| view.action(action_id))?.ok_or(Rejected::NoSuchAction))
}
