//! Writing events, rows and the indexes over them, inside one transaction.

use redb::ReadableTable;
use serde::Serialize;

use super::tables::{Context, Raw, Table, Tables, aged, fault, number, under};
use crate::ledger::Read;
use crate::model::ids::RunId;
use crate::model::text::Spelled;
use crate::store::batch::{Edit, Writes, encode};
use crate::store::copying::copy;
use crate::store::progress::Progress;
use crate::store::snapshot::Snapshot;

pub type Writable<'txn> = Tables<redb::Table<'txn, Raw, Raw>>;

impl<'txn> Writable<'txn> {
    pub fn of(transaction: &'txn redb::WriteTransaction, context: &Context) -> Read<Self> {
        Self::open(context, |table| transaction.open_table(table.definition()))
    }

    pub fn last_position(&self) -> Read<u64> {
        let last = self.table(Table::Events).last().map_err(fault)?;
        last.map_or(Ok(0), |(key, _)| number(key.value()))
    }

    /// Gives the last event's position.
    pub fn fill(&mut self, source: &Snapshot, progress: &dyn Progress) -> Read<u64> {
        copy(source, progress, &mut |part| self.keep(&part))
    }

    pub fn keep(&mut self, writes: &Writes) -> Read<()> {
        let Writes { events, heads, runs, types, actions, responses, touched, grants, authorities } =
            writes;
        for event in events {
            let value = [&event.sealed.hash.0, event.sealed.bytes.as_slice()].concat();
            self.put(Table::Events, &event.position.to_be_bytes(), &value)?;
            self.link(&event.run, event.sequence, event.position)?;
        }
        for (run, head) in heads {
            self.put_row(Table::Heads, run.as_str(), head)?;
        }
        for (name, run) in runs {
            self.put(Table::RunOrder, &run.position.to_be_bytes(), name.as_str().as_bytes())?;
            self.put_row(Table::Runs, name.as_str(), run)?;
        }
        for (name, record) in types {
            self.put_row(Table::Types, name.as_str(), record)?;
        }
        actions.values().try_for_each(|edit| self.edit(edit))?;
        for (position, response) in responses {
            match response {
                Some(response) => {
                    self.put(Table::Responses, &position.to_be_bytes(), response.bytes())
                }
                None => self.remove(Table::Responses, &position.to_be_bytes()),
            }?;
        }
        for (run, position) in touched {
            self.put(Table::RunActions, &under(run.as_str(), *position), &[])?;
        }
        for (id, holder) in grants {
            self.put_row(Table::Grants, id.as_str(), holder)?;
        }
        authorities.iter().try_for_each(|(id, consumed)| match consumed {
            Some(row) => self.put_row(Table::Authorities, id.as_str(), row),
            None => self.remove(Table::Authorities, id.as_str().as_bytes()),
        })
    }

    pub fn link(&mut self, run: &RunId, sequence: u64, position: u64) -> Read<()> {
        self.put(Table::Chains, &under(run.as_str(), sequence), &position.to_be_bytes())
    }

    fn edit(&mut self, Edit { action, before, after }: &Edit) -> Read<()> {
        let (id, position) = (action.id, action.position.to_be_bytes());
        self.put(Table::Actions, &position, encode(action)?.as_bytes())?;
        if before.is_none() {
            self.put(Table::ActionIds, &id.0, &position)?;
            if let Some(bare) = action.bare_key() {
                self.put(Table::Namesakes, &[bare.0, id.0].concat(), &[])?;
            }
        }
        let before = before.unwrap_or_default();
        match (before.hold, after.hold) {
            (old, Some((key, status))) if old != after.hold => {
                self.put(Table::Holds, &[key.0, id.0].concat(), status.word().as_bytes())?
            }
            (Some((key, _)), None) => self.remove(Table::Holds, &[key.0, id.0].concat())?,
            _ => {}
        }
        if before.dormant != after.dormant {
            if let Some(old) = before.dormant {
                self.remove(Table::Dormant, &under(old.word(), action.position))?;
            }
            if let Some(new) = after.dormant {
                self.put(Table::Dormant, &under(new.word(), action.position), &[])?;
            }
        }
        if before.response != after.response {
            if let Some(old) = before.response {
                self.remove(Table::ResponseAges, &aged(old.since, id))?;
            }
            if let Some(new) = after.response {
                self.put(Table::ResponseAges, &aged(new.since, id), &[])?;
            }
        }
        Ok(())
    }

    fn put_row(&mut self, table: Table, name: &str, row: &impl Serialize) -> Read<()> {
        self.put(table, name.as_bytes(), encode(row)?.as_bytes())
    }

    fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> Read<()> {
        self.tables[table as usize].insert(key, value).map(drop).map_err(fault)
    }

    fn remove(&mut self, table: Table, key: &[u8]) -> Read<()> {
        self.tables[table as usize].remove(key).map(drop).map_err(fault)
    }
}
