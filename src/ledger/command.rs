//! The trait that every write to the ledger implements.

use super::draft::Draft;
use super::error::StoreResult;
use super::view::View;
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

/// Work that touches many actions is split into commands of this size, so that PostgreSQL can still
/// lock their rows one by one and need not lock the whole ledger.
pub const MAX_ACTIONS_PER_COMMAND: usize = 100;

/// A request to change the ledger, such as "dispatch this request" or "freeze this run".
pub trait Command: Send + 'static {
    /// What the caller is told once the command is committed.
    type Outcome: Send + 'static;

    /// Reads rows from `view`, adds the events to write to `draft`, and returns the outcome.
    ///
    /// A store may call this more than once, so it must have no side effects. Only the last outcome
    /// counts, and the caller may act on it only once everything in `draft` is committed.
    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome>;

    /// Returns the run whose chain the command will probably add to. A store uses this only to
    /// choose which commands share a commit, so a wrong answer costs speed and not correctness.
    fn chain(&self) -> Option<&RunId> {
        None
    }
}
