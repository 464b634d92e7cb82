//! Resolving an action: a person says whether its effect occurred, or that it was undone.

use crate::ledger::operator::resolve::{Resolve, VerdictError, Witness};
use crate::model::action::{Action, Verdict};
use crate::model::ids::{ActionId, OperatorName};
use crate::store::{AccessError, Store};

/// A person's verdict on an action.
pub struct Resolution {
    pub action_id: ActionId,
    pub verdict: Verdict,
    /// The attempt that the verdict is about. The default is the latest when [`resolve`] starts.
    pub attempt: Option<u32>,
    /// Accepts the verdict even while the upstream could still act on the request.
    pub force: bool,
    /// The upstream's id for the effect, if it occurred.
    pub external_id: Option<String>,
    pub note: Option<String>,
    /// Who gave the verdict, if they are logged in by name.
    pub operator: Option<OperatorName>,
}

/// Records a verdict, and returns the action as it stands afterwards. The inner error says why the
/// ledger did not accept the verdict.
pub fn resolve(
    store: &Store,
    resolution: Resolution,
) -> Result<Result<Action, VerdictError>, AccessError> {
    let Resolution { action_id, verdict, attempt, force, external_id, note, operator } = resolution;
    let (before, looked_at) =
        store.read_blocking(move |snapshot| Ok((snapshot.action(action_id)?, snapshot.now())))?;
    let Some(before) = before else { return Ok(Err(VerdictError::NoSuchAction)) };
    let command = Resolve {
        action_id,
        verdict,
        attempt: attempt.unwrap_or(before.attempt),
        looked_at,
        witness: Witness::Person { force },
        external_id,
        note,
        operator,
    };
    if let Err(rejected) = store.run_blocking(command)? {
        return Ok(Err(rejected));
    }
    let after = store.read_blocking(move |snapshot| snapshot.action(action_id))?;
    Ok(after.ok_or(VerdictError::NoSuchAction))
}
