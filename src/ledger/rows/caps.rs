//! The rows of the caps' totals.

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::amount::Amount;
use crate::model::cap::TotalName;
use crate::model::digest::Digest;
use crate::model::time::Timestamp;

/// One total, found by [`TotalName::id`].
pub struct TotalRow;

impl Row for TotalRow {
    const KIND: RowKind = RowKind::Total;
    type Key = Digest;
    type Value = Total;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Total {
    pub name: TotalName,
    /// What was spent while the cap had no window.
    pub lasting: Amount,
    /// What was spent under a window, by the millisecond at which it stops counting, earliest first.
    pub slices: Vec<(i64, Amount)>,
    /// When the total reached the cap's `warn_at`, if it had at its latest charge.
    pub warned_at: Option<Timestamp>,
}

impl Total {
    pub fn blank(name: TotalName) -> Self {
        Self { name, lasting: Amount::ZERO, slices: Vec::new(), warned_at: None }
    }

    /// Lists the amounts that count now and will stop counting, each with when.
    pub fn expiring(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Amount)> {
        let slices = self.slices.iter().filter(move |(until, _)| *until > now.0);
        slices.map(|&(until, amount)| (Timestamp(until), amount))
    }

    /// Returns what counts now. A cap that has a window leaves out what it spent while it had none,
    /// or that would count for ever.
    pub fn used(&self, has_window: bool, now: Timestamp) -> Amount {
        let expiring = self.expiring(now).map(|(_, amount)| amount).sum();
        if has_window { expiring } else { self.lasting.plus(expiring) }
    }
}

/// The id of a total that has a `warned_at`. Webhooks list these, and so need not read every total.
pub struct WarnedTotalRow;

impl Row for WarnedTotalRow {
    const KIND: RowKind = RowKind::WarnedTotal;
    type Key = Digest;
    type Value = Digest;
}
