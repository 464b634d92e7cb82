//! The error of the operations on a run.

use std::error::Error;

use crate::ledger::StoreError;
use crate::model::chain::Violation;
use crate::model::ids::RunId;
use crate::model::run::RunStatus;
use crate::store::AccessError;

/// Why an operation on a run failed.
///
/// Each operation has an error type of its own, such as `ForkError`, and sorts it into one of these
/// classes. The class decides the command line's exit code, and the code of an agent's refusal.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("no such run: '{0}'")]
    NoSuchRun(RunId),
    /// The caller's input is wrong, or names something that does not exist.
    #[error(transparent)]
    BadInput(Box<dyn Error + Send + Sync>),
    /// The input is sound, but the present state of the run or its files does not allow the operation.
    #[error(transparent)]
    Refused(Box<dyn Error + Send + Sync>),
    /// An action is in doubt, and a probe or a person must settle it first.
    #[error(transparent)]
    InDoubt(Box<dyn Error + Send + Sync>),
    /// The run is busy, so the operation may succeed later.
    #[error(transparent)]
    InFlight(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Store(#[from] AccessError),
}

/// The result of an operation on a run.
pub type RunResult<T> = Result<T, RunError>;

/// The reasons for failure that several operations share.
#[derive(Debug, thiserror::Error)]
enum UnwritableRun {
    #[error(
        "the run '{run}' is {status}, and takes nothing more; `continuum fork` branches from it"
    )]
    Closed { run: RunId, status: RunStatus },
    #[error("the run '{0}' keeps moving on; stop its agent, and try again")]
    KeepsChanging(RunId),
}

impl RunError {
    pub fn bad_input(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::BadInput(Box::new(cause))
    }

    pub fn refused(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::Refused(Box::new(cause))
    }

    pub fn in_doubt(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::InDoubt(Box::new(cause))
    }

    pub fn in_flight(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::InFlight(Box::new(cause))
    }

    /// The error for writing to a run that is completed or aborted.
    pub fn closed(run: &RunId, status: RunStatus) -> Self {
        Self::refused(UnwritableRun::Closed { run: run.clone(), status })
    }

    /// The error for a run that changed during each of [`MAX_TRIES`](super::MAX_TRIES) tries.
    pub fn keeps_changing(run: &RunId) -> Self {
        Self::in_flight(UnwritableRun::KeepsChanging(run.clone()))
    }
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}

impl From<Violation> for RunError {
    fn from(violation: Violation) -> Self {
        StoreError::from(violation).into()
    }
}
