//! The index rows of the newest events, which are kept in memory and written many at a time.
//!
//! A commit has to make only its events and their responses durable. Every other
//! row follows from those, so whoever opens the tables folds the events that are not indexed yet.
//! That spares each commit most of its pages, and an action's row all but its last state.

use std::collections::BTreeMap;

use serde::Serialize;

use super::layout::{Table, aged, under};
use crate::ledger::StoreResult;
use crate::ledger::rows::erased::RowValue;
use crate::ledger::rows::json::encode;
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::store::writes::{ActionEdit, Writes};

/// `None` hides a stored row.
pub type Recent = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct Tail {
    /// The stored indexes cover the log up to this position,
    pub after: u64,
    /// and these rows up to this one.
    pub upto: u64,
    tables: Vec<Recent>,
}

impl Tail {
    pub fn after(position: u64) -> Self {
        Self { after: position, upto: position, tables: vec![Recent::new(); Table::ALL.len()] }
    }

    pub fn events(&self) -> u64 {
        self.upto.saturating_sub(self.after)
    }

    pub fn of(&self, table: Table) -> &Recent {
        &self.tables[table as usize]
    }

    /// For events that are stored already, each given by its run, sequence and position.
    pub fn refolded(&mut self, events: &[(RunId, u64, u64)], writes: &Writes) -> StoreResult<()> {
        events.iter().for_each(|(run, sequence, position)| self.link(run, *sequence, *position));
        self.index(writes)
    }

    fn link(&mut self, run: &RunId, sequence: u64, position: u64) {
        self.put(Table::Chains, under(run.as_str(), sequence), position.to_be_bytes());
        self.upto = self.upto.max(position);
    }

    pub fn index(&mut self, writes: &Writes) -> StoreResult<()> {
        let Writes {
            events,
            runs,
            actions,
            run_actions,
            rows,
            heads,
            state_events,
            responses: _,
            states: _,
            previews: _,
            archived: _,
        } = writes;
        events.iter().for_each(|event| self.link(&event.run, event.sequence, event.position));
        for (run, head) in heads {
            self.put_row(Table::Heads, run.as_str(), Some(head))?;
        }
        for (name, run) in runs {
            self.put(Table::RunOrder, run.position.to_be_bytes(), name.as_str());
            let open = run.is_open().then(|| name.as_str().into());
            self.tables[Table::OpenRuns as usize].insert(run.position.to_be_bytes().into(), open);
            self.put_row(Table::Runs, name.as_str(), Some(run))?;
        }

        actions.values().try_for_each(|edit| self.edit(edit))?;
        for (run, position) in run_actions {
            self.put(Table::RunActions, under(run.as_str(), *position), []);
        }
        for (run, sequence) in state_events {
            self.put(Table::Facts, under(run.as_str(), *sequence), []);
        }
        for (table, rows) in rows.tables() {
            for (name, value) in rows {
                let json = value.as_ref().map(RowValue::to_json).transpose()?;
                self.tables[Table::from(table) as usize]
                    .insert(name.as_str().into(), json.map(Into::into));
            }
        }
        Ok(())
    }

    fn edit(&mut self, ActionEdit { action, before, after }: &ActionEdit) -> StoreResult<()> {
        let (id, position) = (action.id, action.position);
        self.put_row(Table::Actions, position.to_be_bytes(), Some(action))?;
        if before.is_none() {
            self.put(Table::ActionIds, id.0, position.to_be_bytes());
            if let Some(bare) = action.bare_key() {
                self.put(Table::Namesakes, [bare.0, id.0].concat(), []);
            }
        }
        let marks = [before.unwrap_or_default(), *after];
        let held = marks
            .map(|it| it.hold.map(|(key, status)| ([key.0, id.0].concat(), status.wire_name())));
        self.replace(Table::Holds, held);
        self.replace(
            Table::Dormant,
            marks.map(|it| Some((under(it.dormant?.wire_name(), position), ""))),
        );
        self.replace(Table::ResponseAges, marks.map(|it| Some((aged(it.response?.since, id), ""))));
        Ok(())
    }

    fn replace(&mut self, table: Table, [old, new]: [Option<(Vec<u8>, &str)>; 2]) {
        if old != new {
            self.tables[table as usize].extend(old.map(|(key, _)| (key, None)));
            new.into_iter().for_each(|(key, value)| self.put(table, key, value));
        }
    }

    fn put_row(
        &mut self,
        table: Table,
        key: impl Into<Vec<u8>>,
        row: Option<&impl Serialize>,
    ) -> StoreResult<()> {
        let row = row.map(encode).transpose()?;
        self.tables[table as usize].insert(key.into(), row.map(Into::into));
        Ok(())
    }

    fn put(&mut self, table: Table, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.tables[table as usize].insert(key.into(), Some(value.into()));
    }
}
