//! Pruning: moving old events to archive files, and deleting the copies of files that no run needs.
//!
//! An operator does this with `continuum prune`, and a gateway does it if its config has `[prune]`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::export::archive::{self, ArchiveError};
use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::ActionId;
use crate::model::time::Timestamp;
use crate::ops::recovery::workspace::{Workspace, WorkspaceError};
use crate::store::pruning::{PruneStep, plan_step};
use crate::store::{AccessError, Snapshot, Store};

const REVISITED_PER_STEP: usize = 1000;
/// A step is planned again if one of its actions changes before its commit, up to this many times.
const MAX_TRIES: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum PruneError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("the old actions kept changing, or another process is pruning; try again later")]
    Contended,
}

impl From<StoreError> for PruneError {
    fn from(error: StoreError) -> Self {
        Self::Access(error.into())
    }
}

/// What has been pruned so far.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Pruned {
    /// The events that were written to archive files.
    pub events: u64,
    /// The actions of which only the key is left.
    pub actions: u64,
    pub archive_files: u64,
    pub archive_bytes: u64,
    pub file_snapshots: u64,
}

/// One pass over a ledger. Call [`Self::step`] until it returns false. Stopping earlier loses nothing.
pub struct Pruner {
    store: Arc<Store>,
    workspace: Workspace,
    archive: PathBuf,
    age: Duration,
    cutoff: Timestamp,
    /// The actions that an earlier pass had to leave, and that may be free to go now.
    left_earlier: Vec<ActionId>,
    pub pruned: Pruned,
}

impl Pruner {
    /// Begins a pass over all that is older than `age` now.
    pub fn new(
        store: Arc<Store>,
        workspace: Workspace,
        archive: PathBuf,
        age: Duration,
    ) -> StoreResult<Self> {
        let snapshot = store.database().snapshot()?;
        let cutoff = snapshot.now().minus(age);
        let left_earlier = snapshot.actions_left_by_pruning()?;
        Ok(Self { store, workspace, archive, age, cutoff, left_earlier, pruned: Pruned::default() })
    }

    /// Does one commit's worth of work. Returns false once the pass is finished.
    pub fn step(&mut self) -> Result<bool, PruneError> {
        let revisited =
            self.left_earlier.split_off(self.left_earlier.len().saturating_sub(REVISITED_PER_STEP));
        if self.commit_step(&revisited)? || !self.left_earlier.is_empty() {
            return Ok(true);
        }
        if self.workspace.old_copies(self.age).next().is_some() {
            let unused = unused_copies(&*self.store.database().snapshot()?)?;
            for digest in self.workspace.old_copies(self.age).filter(|old| unused.contains(old)) {
                self.workspace.drop_copy(digest)?;
                self.pruned.file_snapshots += 1;
            }
        }
        Ok(false)
    }

    /// Returns false if there was nothing to commit.
    fn commit_step(&mut self, revisited: &[ActionId]) -> Result<bool, PruneError> {
        for _ in 0..MAX_TRIES {
            let step =
                plan_step(&*self.store.database().ordered_snapshot()?, self.cutoff, revisited)?;
            let Some(PruneStep { events, command }) = step else { return Ok(false) };
            // The events are on disk in their file before the commit that removes them.
            let written = (!events.is_empty())
                .then(|| archive::write(&self.archive, command.from, command.to, &events));
            let bytes = written.transpose()?;
            let actions = command.removal.actions.len() as u64;
            if self.store.run_blocking(command)? {
                self.pruned.events += events.len() as u64;
                self.pruned.actions += actions;
                self.pruned.archive_files += u64::from(bytes.is_some());
                self.pruned.archive_bytes += bytes.unwrap_or(0);
                return Ok(true);
            }
        }
        Err(PruneError::Contended)
    }
}

/// Returns the digests of the files that closed runs have observed, and no open run has. Only an open
/// run can be rewound. Any other copy in the home may be another ledger's.
fn unused_copies(snapshot: &Snapshot) -> StoreResult<HashSet<Digest>> {
    let (mut of_open, mut of_closed) = (HashSet::new(), HashSet::new());
    for run in snapshot.runs() {
        let run = run?;
        let observed = if run.is_open() { &mut of_open } else { &mut of_closed };
        for entry in snapshot.state_events_of(&run.run_id, 0) {
            if let Fact::FileObserved(file) = entry?.1.open()?.fact {
                observed.extend(file.sha256);
            }
        }
    }
    Ok(&of_closed - &of_open)
}
