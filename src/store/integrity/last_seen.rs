//! Noticing that an older copy has been put in the ledger's place while this process runs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::Digest;

/// The position and hash of the newest event that this process knows to be committed. The log only
/// grows, so a store that lacks this event has forgotten keys.
#[derive(Default)]
pub struct LastSeen(Mutex<Option<Landmark>>);

#[derive(Clone, Copy)]
pub struct Landmark {
    pub position: u64,
    hash: Digest,
}

impl LastSeen {
    /// Call this before beginning the transaction that is to be checked, or the landmark could be
    /// newer than the transaction.
    pub fn get(&self) -> Option<Landmark> {
        *self.lock()
    }

    pub fn advance(&self, position: u64, hash: Digest) {
        let mut newest = self.lock();
        if newest.is_none_or(|landmark| landmark.position < position) {
            *newest = Some(Landmark { position, hash });
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Landmark>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Landmark {
    /// `found` is the hash of the event that the store now has at this position.
    pub fn check(self, found: Option<Digest>) -> StoreResult<()> {
        if found == Some(self.hash) {
            return Ok(());
        }
        Err(StoreError::Replaced(
            "the ledger has lost events since it was opened, as it does when a backup is restored over it".into(),
        ))
    }
}
