//! The changes to rows that an event can cause.

use crate::ledger::rows::erased::RowWrite;
use crate::ledger::rows::{Launches, LaunchesRow, Row};
use crate::ledger::{StoreResult, View};
use crate::model::action::Action;
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::run::Run;

/// One change for the store to make. A new kind of row needs no variant: use [`Change::put`] and
/// [`Change::delete`].
#[derive(Debug)]
pub enum Change {
    /// Writes or deletes a row that is defined in [`rows`](crate::ledger::rows).
    Row(RowWrite),
    /// Writes a run. The store also indexes it by its position, and by whether it is open.
    Run(Box<Run>),
    /// Writes an action. The store derives its indexes from the row, such as [`Action::held_key`].
    Action(Box<Action>),
    /// Records that the run claimed or sent the action whose first event is at `position`.
    RunAction { run: RunId, position: u64 },
    /// Indexes the event as one that its run's state is computed from. See
    /// [`Fact::affects_run_state`](crate::model::event::Fact::affects_run_state).
    StateEvent,
    /// Moves the run's events with a sequence in `after + 1..=through` to the archive.
    Archive { after: u64, through: u64 },
    /// Deletes the [`Attachment`](crate::model::recording::Attachment) that has this digest.
    DeleteAttachment(Digest),
}

impl Change {
    /// Creates or replaces the row of kind `R` that has this key.
    pub fn put<R: Row>(key: &R::Key, value: R::Value) -> Self {
        Self::Row(RowWrite::new::<R>(key, Some(value)))
    }

    /// Deletes the row of kind `R` that has this key, if there is one.
    pub fn delete<R: Row>(key: &R::Key) -> Self {
        Self::Row(RowWrite::new::<R>(key, None))
    }
}

/// Edits the row of a run's launches. There is no change if the run has had no launch.
pub fn edit_launches(
    run: &RunId,
    view: &dyn View,
    edit: impl FnOnce(&mut Launches),
) -> StoreResult<Vec<Change>> {
    let Some(mut all) = view.get::<LaunchesRow>(run)? else { return Ok(Vec::new()) };
    edit(&mut all);
    Ok(vec![Change::put::<LaunchesRow>(run, all)])
}
