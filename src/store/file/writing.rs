//! Writing events, rows and the indexes over them, inside one transaction.

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::ReadableTable;

use super::layout::{Table, number, under};
use super::tables::{Tables, fault};
use super::tail::Tail;
use crate::ledger::StoreResult;
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::store::copying::copy;
use crate::store::progress::Progress;
use crate::store::snapshot::Snapshot;
use crate::store::writes::{LogEntry, Writes};

pub type Writable<'txn> = Tables<&'txn redb::WriteTransaction>;

impl Writable<'_> {
    /// A reader cannot make a table that is missing.
    pub fn create_all(&self) -> StoreResult<()> {
        Table::ALL.iter().try_for_each(|table| self.table(*table).map(drop))
    }

    pub fn last_position(&self) -> StoreResult<u64> {
        let last = self.table(Table::Events)?.last().map_err(fault)?;
        // If events were cut off, their positions are not used again.
        Ok(last.map_or(Ok(0), |(key, _)| number(key.value()))?.max(self.tail()?.upto))
    }

    /// Gives the last event's position.
    pub fn fill(&mut self, source: &Snapshot, progress: &dyn Progress) -> StoreResult<u64> {
        self.create_all()?;
        copy(source, progress, &mut |part| self.keep(&part).and_then(|()| self.write_tail()))
    }

    pub fn keep(&mut self, writes: &Writes) -> StoreResult<()> {
        let events = writes.events.iter().map(|LogEntry { position, sealed, .. }| {
            (position.to_be_bytes(), Some([&sealed.hash.0, sealed.bytes.as_slice()].concat()))
        });
        self.set(Table::Events, events)?;
        let responses = writes
            .responses
            .iter()
            .map(|(at, it)| (at.to_be_bytes(), it.as_ref().map(|it| it.bytes())));
        self.set(Table::Responses, BTreeMap::from_iter(responses))?;
        let states = writes.states.iter().map(|(run, state)| (run.as_str(), Some(state)));
        self.set(Table::States, BTreeMap::from_iter(states))?;
        self.set(Table::Previews, writes.previews.iter().map(|(id, it)| (id, it.as_ref())))?;
        self.tail_mut()?.index(writes)?;
        if !writes.archived.is_empty() {
            // Whoever folds a tail looks for it among the live events alone.
            self.write_tail()?;
        }
        writes
            .archived
            .iter()
            .try_for_each(|range| self.archive(&range.run, range.after, range.through))
    }

    fn archive(&mut self, run: &RunId, after: u64, upto: u64) -> StoreResult<()> {
        for sequence in after + 1..=upto {
            let position = self.get(Table::Chains, &under(run.as_str(), sequence), number)?;
            // What is missing is for `verify` to name.
            let Some(position) = position.map(u64::to_be_bytes) else { continue };
            let events = self.table_mut(Table::Events)?;
            let event = events.remove(&position[..]).map_err(fault)?.map(|it| it.value().to_vec());
            if let Some(event) = event {
                self.table_mut(Table::Archive)?.insert(&position[..], &event[..]).map_err(fault)?;
            }
        }
        Ok(())
    }

    /// Brings the stored indexes up to date.
    pub fn write_tail(&mut self) -> StoreResult<()> {
        let empty = Tail::after(self.tail()?.upto);
        let tail = std::mem::replace(self.tail_mut()?, empty);
        for table in Table::ALL.iter().copied() {
            self.set(table, tail.of(table).iter().map(|(key, value)| (key, value.as_ref())))?;
        }
        self.set(Table::Indexed, [([], Some(tail.upto.to_be_bytes()))])
    }

    /// The keys must rise. Those past the table's end are appended, which is quicker and fills its pages.
    fn set(
        &mut self,
        table: Table,
        rows: impl IntoIterator<Item = (impl AsRef<[u8]>, Option<impl AsRef<[u8]>>)>,
    ) -> StoreResult<()> {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        let table = self.table_mut(table)?;
        let last = table.last().map_err(fault)?.map(|(key, _)| key.value().to_vec());
        while let Some((key, value)) =
            rows.next_if(|(key, _)| Some(key.as_ref()) <= last.as_deref())
        {
            match value {
                Some(value) => table.insert(key.as_ref(), value.as_ref()).map(drop),
                None => table.remove(key.as_ref()).map(drop),
            }
            .map_err(fault)?;
        }
        let mut end = table.upper_bound_mut(Bound::<&[u8]>::Unbounded).map_err(fault)?;
        for (key, value) in rows.filter_map(|(key, value)| Some((key, value?))) {
            end.insert_before(key.as_ref(), value.as_ref()).map_err(fault)?;
        }
        end.close().map_err(fault)
    }
}
