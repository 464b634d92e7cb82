//! Adding facts to an open run.

use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::chain::Head;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::RunStatus;
use crate::model::time::Timestamp;

pub struct Append {
    pub run: RunId,
    pub origin: Origin,
    pub facts: Vec<Fact>,
    /// For facts that rest on a look at the run: where its chain ended then. Every claim and
    /// dispatch moves the head, so none can slip in between the look and the facts.
    pub seen: Option<Head>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unrecorded {
    NoSuchRun,
    Closed(RunStatus),
    /// The chain has grown since the look.
    Overtaken,
}

impl Command for Append {
    /// The sequence of the last of the facts.
    type Outcome = Result<u64, Unrecorded>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let (Some(run), Some(head)) = (view.run(&self.run)?, view.head(&self.run)?) else {
            return Ok(Err(Unrecorded::NoSuchRun));
        };
        if !run.is_open() {
            return Ok(Err(Unrecorded::Closed(run.status)));
        }
        if self.seen.is_some_and(|seen| seen != head) {
            return Ok(Err(Unrecorded::Overtaken));
        }
        self.facts.iter().for_each(|fact| draft.log(&self.run, self.origin, fact.clone()));
        Ok(Ok(head.sequence + self.facts.len() as u64))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
