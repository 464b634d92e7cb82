//! Finding damage before it frees a key, and stopping every process once one of them has found it.
//!
//! A process that finds damage marks the ledger. Every commit reads the mark, so nothing is sent
//! from then on, until `continuum repair` has rebuilt the ledger or found it intact.

mod background;
mod kept;
mod last_seen;
pub mod repair;
mod scrub;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(super) use background::BackgroundChecker;
pub(super) use last_seen::{LastSeen, SeenEvent};

use super::backend::Database;
use super::progress::ProgressReporter;
use super::snapshot::Snapshot;
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{Audit, Violation, ViolationKind};
use crate::model::ids::RunId;

/// Runs `work`, and returns `None` if it panicked. redb trusts its pages, and may panic on one
/// that was overwritten.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Returns the error to report for a panic, given the result of checking the pages' checksums. The
/// store is blamed only if that check found damage. Otherwise the panic is a bug.
pub(super) fn panic_cause(checksums: StoreResult<()>) -> StoreError {
    match checksums {
        Err(damage @ StoreError::Damaged(_)) => damage,
        _ => StoreError::Internal,
    }
}

impl Database {
    /// Marks the ledger if `error` is damage that could free a key.
    pub fn mark_if_damaged(&self, error: &StoreError) {
        if let StoreError::Damaged(why) = error {
            self.backend.mark_damaged(why);
        }
    }

    /// See [`Backend::set_replaced`](super::backend::Backend::set_replaced).
    pub fn set_replaced(&self, is_replaced: bool) {
        self.backend.set_replaced(is_replaced);
    }

    /// Checks the pages after a panic, and marks the ledger if they explain it.
    pub fn explain_panic(&self) -> StoreError {
        let error = panic_cause(self.backend.check_pages());
        self.mark_if_damaged(&error);
        error
    }

    /// Runs `work`, which reads the ledger, and turns a panic into the error that explains it.
    pub fn contain_panic<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        catch_panic(work).unwrap_or_else(|| Err(self.explain_panic().into()))
    }

    /// Checks the log, the indexes and the pages, and marks the ledger if a key could be freed.
    /// A ledger that is already marked is not intact, whatever else is found.
    pub fn verify(
        &self,
        snapshot: &Snapshot,
        run: Option<&RunId>,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<Audit> {
        let mut audit = self.audit(snapshot, run, progress)?;
        if let Some(violation) = &audit.violation {
            self.mark_if_damaged(&violation.clone().into());
        } else if let Err(marked) = snapshot.meta()?.check_undamaged() {
            audit.violation =
                Some(Violation::new(ViolationKind::UnreadableRecord, marked.to_string()));
        }
        Ok(audit)
    }

    /// Checks the log, the indexes and the pages, without marking the ledger. The pages come last,
    /// because a violation in the log can name the damaged event, and a failed checksum cannot.
    fn audit(
        &self,
        snapshot: &Snapshot,
        run: Option<&RunId>,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<Audit> {
        let mut audit = snapshot.verify(run, progress)?;
        if audit.violation.as_ref().is_none_or(|violation| !violation.kind.can_free_a_key()) {
            match self.backend.check_pages() {
                Err(StoreError::Damaged(why)) => {
                    audit.violation = Some(Violation::new(ViolationKind::UnreadableRecord, why));
                }
                checked => checked?,
            }
        }
        Ok(audit)
    }
}
