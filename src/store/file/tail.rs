//! The tail: the index rows of the newest events, which are kept in memory and written many at a
//! time.
//!
//! A commit has to make only its events and their attachments durable. Every other row can be
//! computed from those, so whoever opens the tables applies the events that are not indexed yet.
//! This spares each commit most of its page writes, and often only the final state of an action's
//! row is written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::layout::{Table, name_and_number, response_age_key};
use crate::ledger::StoreResult;
use crate::ledger::operator::prune::{Removal, RemovedAction};
use crate::ledger::rows::erased::RowValue;
use crate::ledger::rows::json::encode;
use crate::model::action::Action;
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::store::writes::{ActionEdit, IndexedFields, Writes};

/// One table's rows that are not written yet. `None` deletes a stored row.
pub type PendingRows = BTreeMap<Vec<u8>, Option<PendingValue>>;

/// The value of a row that is not written yet.
#[derive(Clone)]
pub enum PendingValue {
    Bytes(Vec<u8>),
    /// The next commit usually reads and replaces an action, so it is encoded as late as possible.
    Action(Arc<Action>),
}

impl PendingValue {
    /// Returns the value as it is stored.
    pub fn bytes(&self) -> StoreResult<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::Action(action) => Ok(encode(action)?.into_bytes().into()),
        }
    }
}

/// The index rows of the events whose positions are in `after + 1..=through`.
#[derive(Clone)]
pub struct IndexTail {
    /// The stored indexes cover the log up to this position.
    pub after: u64,
    /// The pending rows cover the log up to this position.
    pub through: u64,
    /// The pending rows of each [`Table`], in the order of that enum.
    tables: Vec<PendingRows>,
}

/// An event's sequence in its run's chain, and its position in the whole log.
pub struct ChainLink {
    pub run: RunId,
    pub sequence: u64,
    pub position: u64,
}

impl IndexTail {
    /// Returns an empty tail for indexes that cover the log up to `position`.
    pub fn after(position: u64) -> Self {
        Self {
            after: position,
            through: position,
            tables: vec![PendingRows::new(); Table::ALL.len()],
        }
    }

    /// Returns how many positions the tail covers.
    pub fn events(&self) -> u64 {
        self.through.saturating_sub(self.after)
    }

    pub fn of(&self, table: Table) -> &PendingRows {
        &self.tables[table as usize]
    }

    /// Takes one table's pending rows out of the tail, and leaves `rows` in their place.
    pub fn swap(&mut self, table: Table, rows: &mut PendingRows) {
        std::mem::swap(&mut self.tables[table as usize], rows);
    }

    /// Indexes events that are already stored, and so are given as `links` and not in `writes`.
    pub fn index_stored_events(&mut self, links: &[ChainLink], writes: &Writes) -> StoreResult<()> {
        for link in links {
            self.link(&link.run, link.sequence, link.position);
        }
        self.index(writes)
    }

    fn link(&mut self, run: &RunId, sequence: u64, position: u64) {
        self.put(Table::Chains, name_and_number(run.as_str(), sequence), position.to_be_bytes());
        self.through = self.through.max(position);
    }

    /// Adds the index rows for `writes`.
    pub fn index(&mut self, writes: &Writes) -> StoreResult<()> {
        let Writes {
            events,
            runs,
            actions,
            run_actions,
            rows,
            heads,
            state_events,
            removals,
            // These are not computed from the log, so `store_writes` writes them at once.
            responses: _,
            states: _,
            previews: _,
            attachments: _,
            archived: _,
        } = writes;
        for removal in removals {
            self.unindex(removal);
        }
        for event in events {
            self.link(&event.run, event.sequence, event.position);
        }
        for (run, head) in heads {
            self.put_json(Table::Heads, run.as_str(), head)?;
        }
        for (name, run) in runs {
            self.put(Table::RunOrder, run.position.to_be_bytes(), name.as_str());
            let open = run.is_open().then(|| PendingValue::Bytes(name.as_str().into()));
            self.tables[Table::OpenRuns as usize].insert(run.position.to_be_bytes().into(), open);
            self.put_json(Table::Runs, name.as_str(), run)?;
        }

        for edit in actions.values() {
            self.index_action(edit);
        }
        for (run, position) in run_actions {
            self.put(Table::RunActions, name_and_number(run.as_str(), *position), []);
        }
        for (run, sequence) in state_events {
            self.put(Table::Facts, name_and_number(run.as_str(), *sequence), []);
        }
        for (table, rows) in rows.tables() {
            for (name, value) in rows {
                let json = value.as_ref().map(RowValue::to_json).transpose()?;
                self.tables[Table::from(table) as usize].insert(
                    name.as_str().into(),
                    json.map(|json| PendingValue::Bytes(json.into())),
                );
            }
        }
        Ok(())
    }

    /// Deletes the index rows of pruned events and actions. Only completed actions are pruned, so
    /// none is in `Holds` or `Dormant`.
    fn unindex(&mut self, removal: &Removal) {
        let mut delete = |table: Table, key: Vec<u8>| self.tables[table as usize].insert(key, None);
        for event in &removal.events {
            delete(Table::Chains, name_and_number(event.run.as_str(), event.sequence));
        }
        for RemovedAction { action, runs } in &removal.actions {
            delete(Table::Actions, action.position.to_be_bytes().into());
            delete(Table::ActionIds, action.id.0.into());
            if let Some(bare) = action.bare_key() {
                delete(Table::Namesakes, [bare.0, action.id.0].concat());
            }
            if let Some(kept) = action.response {
                delete(Table::ResponseAges, response_age_key(kept.since, action.id));
            }
            for run in runs {
                delete(Table::RunActions, name_and_number(run.as_str(), action.position));
            }
        }
    }

    /// Writes an action's row, and moves its entries in the indexes over actions.
    fn index_action(&mut self, edit: &ActionEdit) {
        let ActionEdit { action, before, after } = edit;
        let id = action.id;
        let position = action.position;
        let row = PendingValue::Action(action.clone());
        self.tables[Table::Actions as usize].insert(position.to_be_bytes().into(), Some(row));
        if before.is_none() {
            self.put(Table::ActionIds, id.0, position.to_be_bytes());
            if let Some(bare) = action.bare_key() {
                self.put(Table::Namesakes, [bare.0, id.0].concat(), []);
            }
        }
        let before = before.unwrap_or_default();
        let hold = |fields: &IndexedFields| {
            fields.hold.map(|(key, status)| ([key.0, id.0].concat(), status.wire_name()))
        };
        self.move_entry(Table::Holds, hold(&before), hold(after));
        let dormant = |fields: &IndexedFields| {
            fields.dormant.map(|status| (name_and_number(status.wire_name(), position), ""))
        };
        self.move_entry(Table::Dormant, dormant(&before), dormant(after));
        let age = |fields: &IndexedFields| {
            fields.response.map(|kept| (response_age_key(kept.since, id), ""))
        };
        self.move_entry(Table::ResponseAges, age(&before), age(after));
    }

    /// Replaces the index entry `old` by `new`, if they differ. Each is a key and a value.
    fn move_entry(
        &mut self,
        table: Table,
        old: Option<(Vec<u8>, &str)>,
        new: Option<(Vec<u8>, &str)>,
    ) {
        if old == new {
            return;
        }
        if let Some((key, _)) = old {
            self.tables[table as usize].insert(key, None);
        }
        if let Some((key, value)) = new {
            self.put(table, key, value);
        }
    }

    fn put_json(
        &mut self,
        table: Table,
        key: impl Into<Vec<u8>>,
        row: &impl Serialize,
    ) -> StoreResult<()> {
        self.put(table, key, encode(row)?);
        Ok(())
    }

    fn put(&mut self, table: Table, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.tables[table as usize].insert(key.into(), Some(PendingValue::Bytes(value.into())));
    }
}
