//! The rows that stand in for pruned events.
//!
//! Only the mark is computed from the log. `prune` writes the others, and the mark has their digest.

use std::borrow::Cow;

use super::{KeyPart, Row, RowKey, RowKind};
use crate::model::ids::{ActionId, Identity};
use crate::model::pruning::{PruneMark, PrunedKey};

/// The payload of the newest `LOG_PRUNED`.
pub struct PruneMarkRow;

impl Row for PruneMarkRow {
    const KIND: RowKind = RowKind::PruneMark;
    type Key = ();
    type Value = PruneMark;
}

/// The key of a completed action whose own row is gone. It is never deleted.
pub struct PrunedKeyRow;

impl Row for PrunedKeyRow {
    const KIND: RowKind = RowKind::PrunedKey;
    type Key = (Namesakes, ActionId);
    type Value = PrunedKey;
}

impl PrunedKeyRow {
    pub fn key_of(identity: &Identity) -> (Namesakes, ActionId) {
        (Namesakes(identity.bare_id()), identity.id())
    }
}

/// Groups the actions that have one type and key, in any tenant and run. Only half of the id is
/// stored, so two groups could merge, which would only make a probe more cautious.
pub struct Namesakes(ActionId);

impl KeyPart for Namesakes {
    fn part_text(&self) -> Cow<'_, str> {
        hex::encode(&self.0.0[..8]).into()
    }
}

/// The JSON that a row of any kind had just after the last pruned event. `verify` and `repair`
/// start from these, and apply the events that are left.
pub struct BaselineRow;

impl Row for BaselineRow {
    const KIND: RowKind = RowKind::Baseline;
    type Key = BaselineName;
    type Value = String;
}

/// A row's table, a slash, and its own name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BaselineName(pub String);

impl RowKey for BaselineName {
    fn key_text(&self) -> Cow<'_, str> {
        self.0.as_str().into()
    }
}
