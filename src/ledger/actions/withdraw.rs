//! Takes back a go-ahead that reached the log but never reached the agent, as when a commit lands
//! after its sender has timed out. Left in place, it would make the agent's retry look like a repeat.

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Cause, Status};
use crate::model::event::{Fact, Origin, WithdrawalPayload};
use crate::model::ids::{ActionId, Nonce};
use crate::model::time::Timestamp;

/// The command that withdraws a go-ahead. It is safe to run again, and safe whether or not the go-ahead landed.
#[derive(Clone)]
pub struct Withdraw {
    pub action_id: ActionId,
    /// The id of the claim, or of the pass through the gate, whose answer was never given.
    pub permit_id: Nonce,
}

impl Command for Withdraw {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let action = view.action(self.action_id)?;
        let Some(action) = action.filter(|action| action.permit_id == Some(self.permit_id)) else {
            return Ok(());
        };
        // Any other status means that someone has acted on the action or said what came of it.
        let is_untouched = match action.status {
            Status::Started => true,
            Status::InFlight => action.is_at_tool(),
            Status::Unknown => {
                !action.routed && matches!(action.cause, Some(Cause::ClaimedAgain | Cause::Overdue))
            }
            Status::Completed | Status::Failed | Status::Compensated => false,
        };
        if is_untouched {
            let step = Steps::after(action.id, Some(&action))
                .next(WithdrawalPayload { attempt: action.attempt });
            draft.log(&action.run_id, Origin::Deterministic, Fact::ActionWithdrawn(step));
        }
        Ok(())
    }
}
