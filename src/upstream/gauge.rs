//! Counts the use of a limited resource, such as connections or bytes of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

/// A counter that its clones share. The limit is passed to each call rather than stored, so that
/// after a reload the new limit applies to what is already counted.
#[derive(Clone, Default)]
pub struct Gauge(Arc<AtomicUsize>);

/// An amount that is counted in a [`Gauge`] until this value is dropped.
pub struct Share {
    gauge: Gauge,
    amount: usize,
}

impl Gauge {
    /// Returns the sum of all shares that exist.
    pub fn level(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts `amount` without checking any limit.
    pub fn take(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Share { gauge: self.clone(), amount }
    }

    /// Counts `amount`, or returns `None` if the level would then exceed `limit`.
    pub fn try_take(&self, amount: usize, limit: usize) -> Option<Share> {
        let mut share = Share { gauge: self.clone(), amount: 0 };
        share.try_grow(amount, limit).then_some(share)
    }
}

impl Share {
    /// Adds `amount` to this share, or returns false if the level would then exceed `limit`.
    pub fn try_grow(&mut self, amount: usize, limit: usize) -> bool {
        let grown = |level: usize| level.checked_add(amount).filter(|level| *level <= limit);
        let has_grown =
            self.gauge.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).is_ok();
        if has_grown {
            self.amount += amount;
        }
        has_grown
    }

    /// Ties the share to `bytes`, so that it is counted for as long as any clone of them lives.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _share: Share,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Counted { bytes, _share: self })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
