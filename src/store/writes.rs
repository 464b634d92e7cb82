//! Everything that one commit writes, in a form that either backend can store.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use strum::VariantArray;

use crate::ledger::operator::prune::Removal;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::{RowValue, RowWrite};
use crate::model::action::{Action, ResponseRef, Status};
use crate::model::chain::{Head, SealedEvent};
use crate::model::ids::{ActionId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;

/// New events, and the final state of every row that they changed. A `None` deletes its row.
///
/// The code that stores, locks or copies writes names every field and never uses `..`, so the
/// compiler lists each place that a new field must reach.
#[derive(Default)]
pub struct Writes {
    pub events: Vec<LogEntry>,
    pub heads: IndexMap<RunId, Head>,
    pub runs: IndexMap<RunId, Run>,
    pub actions: IndexMap<ActionId, ActionEdit>,
    /// The rows of every kind that is defined in [`crate::ledger::rows`].
    pub rows: RowWrites,
    /// Pairs of a run and the position of an action that it claimed or sent. A pair may be stored
    /// already.
    pub run_actions: Vec<(RunId, u64)>,
    /// The run and sequence of each event that a run's state is computed from.
    pub state_events: Vec<(RunId, u64)>,
    /// Upstreams' responses, by the position of their action.
    pub responses: IndexMap<u64, Option<StoredResponse>>,
    /// The state of each run's newest checkpoint.
    pub states: IndexMap<RunId, Bytes>,
    /// The previews of held requests, by the id of their approval.
    pub previews: BTreeMap<String, Option<Bytes>>,
    /// Recorded replies, and the previews of possible repeats, by their digests.
    pub attachments: BTreeMap<[u8; 32], Option<Bytes>>,
    pub archived: Vec<ArchivedRange>,
    /// The events and actions that are pruned. Their responses, attachments and rows are above.
    pub removals: Vec<Arc<Removal>>,
}

/// A sealed event with its position in the whole log and its sequence in its run's chain.
pub struct LogEntry {
    pub position: u64,
    pub run: RunId,
    pub sequence: u64,
    pub sealed: SealedEvent,
}

/// The stored events of `run` with a sequence in `after + 1..=through`, which move to the archive.
pub struct ArchivedRange {
    pub run: RunId,
    pub after: u64,
    pub through: u64,
}

/// The changed rows of one table, by name.
pub type TableWrites = IndexMap<String, Option<RowValue>>;

/// The changed rows of every [`RowTable`].
#[derive(Default)]
pub struct RowWrites([TableWrites; RowTable::VARIANTS.len()]);

impl RowWrites {
    pub fn insert(&mut self, write: RowWrite) {
        self.0[write.table as usize].insert(write.name, write.value);
    }

    pub fn table(&self, table: RowTable) -> &TableWrites {
        &self.0[table as usize]
    }

    /// Returns the tables that have changes.
    pub fn tables(&self) -> impl Iterator<Item = (RowTable, &TableWrites)> {
        RowTable::VARIANTS.iter().copied().zip(&self.0).filter(|(_, rows)| !rows.is_empty())
    }
}

/// An action's new row, with what a backend needs in order to move the action's index entries.
pub struct ActionEdit {
    pub action: Arc<Action>,
    /// The indexed fields as they are stored, or `None` if the action is new to the store.
    pub before: Option<IndexedFields>,
    pub after: IndexedFields,
}

impl ActionEdit {
    pub fn adding(action: Action) -> Self {
        Self { before: None, after: IndexedFields::of(&action), action: action.into() }
    }
}

/// The fields of an action that are indexed and can change.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct IndexedFields {
    /// The global id of the key that the action holds while it is in flight or unknown, and which
    /// of the two it is.
    pub hold: Option<(ActionId, Status)>,
    /// The status, if it [is dormant](Status::is_dormant).
    pub dormant: Option<Status>,
    pub response: Option<ResponseRef>,
}

impl IndexedFields {
    pub fn of(action: &Action) -> Self {
        Self {
            hold: action.held_key().map(|key| (key, action.status)),
            dormant: Some(action.status).filter(|status| status.is_dormant()),
            response: action.response,
        }
    }
}
