//! An operator gives one key more attempts.

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::event::{Fact, Origin, Raised};
use crate::model::ids::ActionId;
use crate::model::time::Timestamp;

pub struct Raise {
    pub action_id: ActionId,
    /// What the config gives it.
    pub configured: u32,
    pub by: u32,
}

impl Command for Raise {
    /// Its budget afterwards; `None` if there is no such action.
    type Outcome = Option<u32>;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<Option<u32>> {
        Ok(view.action(self.action_id)?.map(|action| {
            let max_attempts =
                action.budget(self.configured).max(action.attempts).saturating_add(self.by);
            let step = Steps::after(action.id, Some(&action)).next(Raised { max_attempts });
            draft.log(&action.run_id, Origin::Human, Fact::BudgetRaised(step));
            max_attempts
        }))
    }
}
