//! How freezing, revoking and thawing change the rows of halts.

use super::change::Change;
use crate::ledger::rows::{HaltRow, HaltVersionRow};
use crate::model::halt::{Halt, HaltKind, HaltOrder};
use crate::model::time::Timestamp;

pub fn halt(kind: HaltKind, order: &HaltOrder, since: Timestamp, position: u64) -> Vec<Change> {
    let halt = Halt { kind, order: order.clone(), since };
    vec![Change::put::<HaltRow>(&order.target, halt), Change::put::<HaltVersionRow>(&(), position)]
}

pub fn thaw(order: &HaltOrder, position: u64) -> Vec<Change> {
    vec![Change::delete::<HaltRow>(&order.target), Change::put::<HaltVersionRow>(&(), position)]
}
