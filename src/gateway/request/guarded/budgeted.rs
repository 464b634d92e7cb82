//! Counts a replay's response against the memory limit at the moment that the store reads it. One
//! commit can decide hundreds of replays, so counting them afterwards would be too late.

use crate::gateway::request::body::MemoryBudget;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

pub(super) struct BudgetedDispatch {
    pub dispatch: Dispatch,
    pub budget: MemoryBudget,
}

impl Command for BudgetedDispatch {
    type Outcome = DispatchOutcome<Attempt>;

    /// The memory is given back when the outcome is dropped, so deciding twice is harmless.
    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let outcome = self.dispatch.decide(view, now, draft)?;
        let DispatchOutcome::Replay { subject, status, response } = outcome else {
            return Ok(outcome);
        };
        Ok(match self.budget.reserve(response.bytes().len()) {
            Ok(share) => {
                let response = response.owned_by(|bytes| share.attach(bytes));
                DispatchOutcome::Replay { subject, status, response }
            }
            Err(refusal) => {
                // The log must not say that the launch was given an answer.
                *draft = Draft::default();
                DispatchOutcome::Refuse(refusal)
            }
        })
    }

    fn chain(&self) -> Option<&RunId> {
        self.dispatch.chain()
    }
}
