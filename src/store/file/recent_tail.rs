//! The tail that a recent snapshot computed, from which the next snapshot starts.
//!
//! Without this, each snapshot would apply every event that is not indexed yet. That takes
//! milliseconds, and a recorded model call takes a snapshot before its first byte.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::tail::IndexTail;

/// Keeping a tail costs a copy, so the kept one is replaced only when it is this many events behind.
const MAX_EVENTS_BEHIND: u64 = 16;

#[derive(Default)]
pub struct RecentTail(Mutex<Option<Arc<IndexTail>>>);

impl RecentTail {
    /// Returns a copy of the kept tail. Call this before the read transaction begins, so that the
    /// tail cannot be ahead of the transaction.
    pub fn get(&self) -> Option<IndexTail> {
        let kept = self.slot().clone();
        kept.as_deref().cloned()
    }

    /// Keeps a copy of `tail`, unless the kept one is nearly as new.
    pub fn offer(&self, tail: &IndexTail) {
        let is_close = self.slot().as_ref().is_some_and(|kept| {
            kept.after == tail.after && tail.through < kept.through + MAX_EVENTS_BEHIND
        });
        if !is_close {
            let copy = Arc::new(tail.clone());
            *self.slot() = Some(copy);
        }
    }

    /// Drops the kept tail, so that the next snapshot reads its events from the file.
    pub fn forget(&self) {
        *self.slot() = None;
    }

    fn slot(&self) -> MutexGuard<'_, Option<Arc<IndexTail>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
