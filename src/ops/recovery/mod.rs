//! Recording a run's state, and assessing whether the run may resume. Agents and operators both use
//! these operations.
//!
//! The rules are in the pure module [`crate::recovery`]. The functions here read the store and the
//! project's files for it, and so they all block.

pub mod assess;
pub mod checkpoint;
pub mod family;
pub mod record;
pub mod restore;
pub mod resume_report;
pub mod revalidate;
pub mod workspace;

mod activity;
mod error;
mod references;

pub use error::{RunError, RunResult};

use crate::ledger::runs::recording::{AppendError, AppendFacts};
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::store::Store;

/// An operation that reads a run and then writes to it starts over if the run changed in between.
/// It gives up after this many tries.
pub const MAX_TRIES: usize = 8;

/// Appends facts to an open run, whatever else has been logged since the caller read it. Returns
/// the sequence of the last fact, as [`try_append`] does.
pub fn append(
    store: &Store,
    run: &RunId,
    origin: Origin,
    facts: Vec<Fact>,
) -> RunResult<Option<u64>> {
    try_append(store, AppendFacts { run: run.clone(), origin, facts, seen: None })
}

/// Appends facts to an open run, and returns the sequence of the last one. Returns `None`, and
/// appends nothing, if the run's chain no longer ends at the head that the command has `seen`.
pub fn try_append(store: &Store, command: AppendFacts) -> RunResult<Option<u64>> {
    let run = command.run.clone();
    match store.run_blocking(command)? {
        Ok(sequence) => Ok(Some(sequence)),
        Err(AppendError::Overtaken) => Ok(None),
        Err(AppendError::NoSuchRun) => Err(RunError::NoSuchRun(run)),
        Err(AppendError::Closed(status)) => Err(RunError::closed(&run, status)),
    }
}
