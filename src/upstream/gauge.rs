//! Counts the use of a limited resource, such as connections or bytes of memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::BodyExt;

use super::body::Body;
use crate::model::share::is_within_share;

/// A counter that its clones share. The limit is passed to each call rather than stored, so that
/// after a reload the new limit applies to what is already counted.
#[derive(Clone, Default)]
pub struct Gauge {
    levels: Arc<Levels>,
    /// The part of the level that one holder has, in a gauge that [`Self::of`] returned.
    own: Option<Arc<AtomicUsize>>,
}

#[derive(Default)]
struct Levels {
    total: AtomicUsize,
    by_holder: Mutex<HashMap<String, Arc<AtomicUsize>>>,
}

/// An amount that is counted in a [`Gauge`] until this value is dropped.
pub struct Share {
    gauge: Gauge,
    amount: usize,
}

impl Gauge {
    /// Returns the same gauge as one holder, such as an agent, uses it. A limit then also keeps
    /// the holder to its [fair share](crate::model::share).
    pub fn of(&self, holder: Option<&impl ToString>) -> Self {
        let own = holder.map(|holder| {
            let mut all = self.levels.by_holder.lock().unwrap_or_else(PoisonError::into_inner);
            all.entry(holder.to_string()).or_default().clone()
        });
        Self { levels: self.levels.clone(), own }
    }

    /// Whether a limit on this gauge may stop its holder before it stops everyone.
    pub fn is_of_holder(&self) -> bool {
        self.own.is_some()
    }

    /// Returns the sum of all shares that exist.
    pub fn level(&self) -> usize {
        self.levels.total.load(Ordering::Relaxed)
    }

    fn counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        [&self.levels.total].into_iter().chain(self.own.as_deref())
    }

    /// Counts `amount` without checking any limit.
    pub fn take(&self, amount: usize) -> Share {
        for counter in self.counters() {
            counter.fetch_add(amount, Ordering::Relaxed);
        }
        Share { gauge: self.clone(), amount }
    }

    /// Counts `amount`, or returns `None` if `limit` does not allow that.
    pub fn try_take(&self, amount: usize, limit: usize) -> Option<Share> {
        let mut share = Share { gauge: self.clone(), amount: 0 };
        share.try_grow(amount, limit).then_some(share)
    }
}

impl Share {
    /// Adds `amount` to this share, or returns false if `limit` does not allow that.
    pub fn try_grow(&mut self, amount: usize, limit: usize) -> bool {
        let Gauge { levels, own } = &self.gauge;
        let held = own.as_ref().map_or(0, |own| own.load(Ordering::Relaxed));
        let grown = |level: usize| {
            let fits = if amount == 0 {
                level <= limit
            } else {
                is_within_share(held, amount, level, limit)
            };
            fits.then(|| level + amount)
        };
        if levels.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).is_err() {
            return false;
        }
        if let Some(own) = own {
            own.fetch_add(amount, Ordering::Relaxed);
        }
        self.amount += amount;
        true
    }

    /// Gives a share that has no holder yet to `holder`. Returns false if that would take the holder
    /// past its fair share of `limit`.
    pub fn try_give_to(&mut self, holder: &impl ToString, limit: usize) -> bool {
        if self.gauge.is_of_holder() {
            return true;
        }
        let gauge = self.gauge.of(Some(holder));
        let others = gauge.level().saturating_sub(self.amount);
        let grown =
            |held| is_within_share(held, self.amount, others, limit).then(|| held + self.amount);
        let grow = |own: &AtomicUsize| {
            own.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).is_ok()
        };
        let is_given = gauge.own.as_deref().is_some_and(grow);
        if is_given {
            self.gauge = gauge;
        }
        is_given
    }

    /// Keeps the share counted until `body` is dropped.
    pub fn attach_to_body(self, body: Body) -> Body {
        // Unlike `map_frame`, this keeps the body's length known.
        let holding = body.map_err(move |error| {
            let _counted = &self;
            error
        });
        holding.boxed()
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
        for counter in self.gauge.counters() {
            counter.fetch_sub(self.amount, Ordering::Relaxed);
        }
    }
}
