//! Taking a checkpoint of a run's state, and archiving the events before it.

use bytes::Bytes;

use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::chain::Head;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::{StateCheckpoint, Trigger};
use crate::model::time::Timestamp;

/// Takes a checkpoint: stores a run's state, and logs its digest so that damage to it can be found.
pub struct SealCheckpoint {
    pub run: RunId,
    /// The encoded state that results from the run's events up to `source_sequence`.
    pub state: Bytes,
    pub source_sequence: u64,
    pub completed: u64,
    pub trigger: Trigger,
    pub reason: Option<String>,
}

impl Command for SealCheckpoint {
    /// The checkpoint's sequence, or `None` if another checkpoint was taken since the state was
    /// read.
    type Outcome = Option<u64>;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<Option<u64>> {
        let run = view.run(&self.run)?.filter(|run| run.checkpoint <= Some(self.source_sequence));
        let (Some(run), Some(head)) = (run, view.head(&self.run)?) else { return Ok(None) };
        let fingerprint = Digest::of(&self.state);
        // The version counts distinct states, so a checkpoint of an unchanged state repeats it.
        let has_changed = run.fingerprint != Some(fingerprint);
        let checkpoint = StateCheckpoint {
            version: run.checkpoint_version.map_or(0, |last| last + u64::from(has_changed)),
            trigger: self.trigger,
            reason: self.reason.clone(),
            source_sequence: self.source_sequence,
            fingerprint,
            completed: self.completed,
        };
        draft.log(&self.run, Origin::Deterministic, Fact::StateCheckpointed(checkpoint));
        draft.state = Some((self.run.clone(), self.state.clone()));
        Ok(Some(head.sequence + 1))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Moves a run's events up to `through` into the archive.
pub struct ArchiveEvents {
    pub run: RunId,
    pub through: Head,
}

impl Command for ArchiveEvents {
    /// How many events were newly archived.
    type Outcome = u64;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<u64> {
        let Head { sequence: anchored_through, hash: chain_hash } = self.through;
        let run = view.run(&self.run)?;
        let count = run.map_or(0, |run| anchored_through.saturating_sub(run.archived_through));
        if count > 0 {
            let anchor = Fact::EventLogAnchored { anchored_through, chain_hash };
            draft.log(&self.run, Origin::Deterministic, anchor);
        }
        Ok(count)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
