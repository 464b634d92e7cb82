//! The rows that say which runs and agents are frozen or revoked.

use std::borrow::Cow;

use super::{KeyPart, Row, RowKind};
use crate::model::halt::{Halt, HaltTarget};

/// The halt on a run or an agent. Thawing deletes the row.
pub struct HaltRow;

impl Row for HaltRow {
    const KIND: RowKind = RowKind::Halt;
    type Key = HaltTarget;
    type Value = Halt;
}

impl KeyPart for HaltTarget {
    fn part_text(&self) -> Cow<'_, str> {
        match self {
            Self::Run(run) => ["run/", run.as_str()].concat().into(),
            Self::Agent(agent) => ["agent/", agent.as_str()].concat().into(),
        }
    }
}

/// The position of the last event that changed any halt. Gateways poll this one row, and list the
/// halts again only when it has changed.
pub struct HaltVersionRow;

impl Row for HaltVersionRow {
    const KIND: RowKind = RowKind::HaltVersion;
    type Key = ();
    type Value = u64;
}
