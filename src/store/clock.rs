//! This machine's wall clock. The ledger's own time comes from its backend, which may be elsewhere.

use crate::model::time::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(jiff::Timestamp::now().as_millisecond())
}

/// The most by which the ledger's clock is ahead of this machine's, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockOffset(i64);

impl ClockOffset {
    /// The ledger's clock showed `there` at some moment after this machine's showed `here`.
    pub(super) fn between(here: Timestamp, there: Timestamp) -> Self {
        // Each is rounded down.
        Self(there.0.saturating_sub(here.0).saturating_add(1))
    }

    /// A time on this machine's clock that comes no later than the ledger's `time`.
    pub(super) fn locally(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_sub(self.0))
    }
}
