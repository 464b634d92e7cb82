//! This machine's wall clock. The ledger's own time comes from its backend, which may run on
//! another machine. A `Permit`'s deadline is set by the ledger's clock and obeyed by this one, so the
//! offset between the two is measured at each commit.

use crate::model::time::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(jiff::Timestamp::now().as_millisecond())
}

/// An upper bound on how far the ledger's clock is ahead of this machine's, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockOffset(i64);

impl ClockOffset {
    /// Measures the offset, given that the ledger's clock showed `there` at some moment after this
    /// machine's clock showed `here`.
    pub(super) fn between(here: Timestamp, there: Timestamp) -> Self {
        // Both times are rounded down to a millisecond, so one is added to keep this an upper
        // bound.
        Self(there.0.saturating_sub(here.0).saturating_add(1))
    }

    /// Converts a time on the ledger's clock to this machine's. The result may be early, but never
    /// late, so no request is sent after its deadline.
    pub(super) fn locally(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_sub(self.0))
    }
}
