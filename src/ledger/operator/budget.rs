//! An operator gives one key more attempts.

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::event::{BudgetPayload, Fact, Origin};
use crate::model::ids::ActionId;
use crate::model::time::Timestamp;

/// Raises an action's budget of attempts, so that it has at least `by` attempts left.
pub struct RaiseBudget {
    pub action_id: ActionId,
    /// The budget that the config gives the action, which applies if it was never raised.
    pub configured: u32,
    pub by: u32,
}

impl Command for RaiseBudget {
    /// The action's new budget, or `None` if there is no such action.
    type Outcome = Option<u32>;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<Option<u32>> {
        let Some(action) = view.action(self.action_id)? else { return Ok(None) };
        let max_attempts =
            action.budget(self.configured).max(action.attempts).saturating_add(self.by);
        let step = Steps::after(action.id, Some(&action)).next(BudgetPayload { max_attempts });
        draft.log(&action.run_id, Origin::Human, Fact::BudgetRaised(step));
        Ok(Some(max_attempts))
    }
}
