//! Recording a run's state, asking whether it may go on, and changing its course.
//!
//! These read files and the store on the caller's thread.

pub mod assess;
pub mod checkpoint;
pub mod course;
pub mod family;
pub mod record;
pub mod restore;
pub mod resume_report;
pub mod workspace;

use crate::ledger::StoreError;
use crate::ledger::runs::recording::{Append, Unrecorded};
use crate::model::chain::Violation;
use crate::model::ids::RunId;
use crate::store::{AccessError, Store};

/// How often a look at a run is taken again, if the run has moved on before anything could be written.
const MAX_LOOKS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such run: '{0}'")]
    NoSuchRun(RunId),
    /// What was asked for is wrong, or is not there.
    #[error("{0}")]
    Mistaken(String),
    /// It cannot be done as things stand.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    InDoubt(String),
    #[error("{0}")]
    InFlight(String),
    #[error(transparent)]
    Store(#[from] AccessError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<StoreError> for Error {
    fn from(fault: StoreError) -> Self {
        Self::Store(fault.into())
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        StoreError::from(violation).into()
    }
}

fn still_busy(run: &RunId) -> Error {
    Error::InFlight(format!("the run '{run}' keeps moving on; stop its agent, and try again"))
}

pub fn closed(run: &RunId, status: impl std::fmt::Display) -> Error {
    Error::Refused(format!(
        "the run '{run}' is {status}, and takes nothing more; `continuum fork` branches from it"
    ))
}

/// Gives the last fact's sequence, or `None` if the run was not as it had been seen.
pub fn append(store: &Store, command: Append) -> Result<Option<u64>> {
    let run = command.run.clone();
    match store.run_blocking(command)? {
        Ok(sequence) => Ok(Some(sequence)),
        Err(Unrecorded::Overtaken) => Ok(None),
        Err(Unrecorded::NoSuchRun) => Err(Error::NoSuchRun(run)),
        Err(Unrecorded::Closed(status)) => Err(closed(&run, status)),
    }
}
