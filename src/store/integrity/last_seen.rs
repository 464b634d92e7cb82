//! Noticing that an older copy has been put in the ledger's place while this process runs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::Digest;
use crate::model::pruning::PruneMark;

/// The position and hash of the newest event that this process knows to be committed. A store that
/// lacks this event, and has not pruned it, has forgotten keys.
#[derive(Default)]
pub struct LastSeen(Mutex<Option<SeenEvent>>);

/// An event that is known to be committed.
#[derive(Clone, Copy)]
pub struct SeenEvent {
    pub position: u64,
    hash: Digest,
}

impl LastSeen {
    /// Returns the newest known event. Call this before beginning the transaction that is to be
    /// checked. Otherwise the event could be newer than the transaction, and would look lost.
    pub fn get(&self) -> Option<SeenEvent> {
        *self.lock()
    }

    /// Remembers a committed event, unless a newer one is already known.
    pub fn advance(&self, position: u64, hash: Digest) {
        let mut newest = self.lock();
        if newest.is_none_or(|seen_event| seen_event.position < position) {
            *newest = Some(SeenEvent { position, hash });
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<SeenEvent>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SeenEvent {
    /// Whether the store's `mark` explains the event's absence.
    pub fn is_pruned(self, mark: Option<PruneMark>) -> bool {
        mark.is_some_and(|mark| self.position <= mark.through)
    }

    /// Fails if the store has lost this event. `found` is the hash of the event that the store now
    /// has at this event's position.
    pub fn check(self, found: Option<Digest>) -> StoreResult<()> {
        if found == Some(self.hash) {
            return Ok(());
        }
        Err(StoreError::Replaced(
            "the ledger has lost events since it was opened, as it does when a backup is restored over it".into(),
        ))
    }
}
