//! Adding facts to an open run.

use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::chain::Head;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::RunStatus;
use crate::model::time::Timestamp;

/// Adds events to the chain of an open run, such as an agent's reports of its progress.
pub struct AppendFacts {
    pub run: RunId,
    pub origin: Origin,
    pub facts: Vec<Fact>,
    /// The end of the run's chain when the caller read the run, if the facts depend on what it
    /// read. The command fails if the chain has grown since. Every claim and dispatch adds to the
    /// chain, so none can slip in between that read and these facts.
    pub seen: Option<Head>,
}

/// Why the facts were not added.
#[derive(Debug, PartialEq, Eq)]
pub enum AppendError {
    NoSuchRun,
    Closed(RunStatus),
    /// The chain has grown since [`AppendFacts::seen`].
    Overtaken,
}

impl Command for AppendFacts {
    /// The sequence of the last of the facts.
    type Outcome = Result<u64, AppendError>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let (Some(run), Some(head)) = (view.run(&self.run)?, view.head(&self.run)?) else {
            return Ok(Err(AppendError::NoSuchRun));
        };
        if !run.is_open() {
            return Ok(Err(AppendError::Closed(run.status)));
        }
        if self.seen.is_some_and(|seen| seen != head) {
            return Ok(Err(AppendError::Overtaken));
        }
        for fact in &self.facts {
            draft.log(&self.run, self.origin, fact.clone());
        }
        Ok(Ok(head.sequence + self.facts.len() as u64))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
