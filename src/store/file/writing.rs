//! Writing events, rows and the indexes over them, inside one transaction.

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::ReadableTable;

use super::errors::redb_error;
use super::layout::{Table, name_and_number, number};
use super::tables::Tables;
use super::tail::{IndexTail, PendingValue};
use crate::ledger::StoreResult;
use crate::model::response::StoredResponse;
use crate::model::text::WireName;
use crate::store::copying::copy;
use crate::store::progress::ProgressReporter;
use crate::store::snapshot::Snapshot;
use crate::store::writes::{ArchivedRange, LogEntry, Writes};

/// The tables of a write transaction.
pub type WriteTables<'txn> = Tables<&'txn redb::WriteTransaction>;

impl WriteTables<'_> {
    /// Creates every table, because a read transaction cannot open a table that is missing.
    pub fn create_all(&self) -> StoreResult<()> {
        Table::ALL.iter().try_for_each(|table| self.table(*table).map(drop))
    }

    /// Returns the highest position that has been used.
    pub fn last_position(&self) -> StoreResult<u64> {
        let last = self.table(Table::Events)?.last().map_err(redb_error)?;
        let last_event = last.map_or(Ok(0), |(key, _)| number(key.value()))?;
        // The indexes can be further on if events were cut off. Those positions are not used again.
        Ok(last_event.max(self.tail()?.through))
    }

    /// Copies all of `source` into these empty tables. Returns the last event's position.
    pub fn fill(&mut self, source: &Snapshot, progress: &dyn ProgressReporter) -> StoreResult<u64> {
        self.create_all()?;
        copy(source, progress, &mut |chunk| {
            self.store_writes(&chunk)?;
            self.write_tail()
        })
    }

    /// Writes a part of a pruned ledger's baseline, which covers the log up to `through`.
    pub fn store_baseline(&mut self, part: &Writes, through: u64) -> StoreResult<()> {
        self.store_writes(part)?;
        self.tail_mut()?.through = through;
        self.write_tail()
    }

    /// Writes events and attachments to their tables, and adds the index rows to the tail.
    pub fn store_writes(&mut self, writes: &Writes) -> StoreResult<()> {
        let Writes {
            events,
            responses,
            states,
            previews,
            attachments,
            archived,
            removals,
            // `IndexTail::index` takes these.
            heads: _,
            runs: _,
            actions: _,
            rows: _,
            run_actions: _,
            state_events: _,
        } = writes;
        let events = events.iter().map(|LogEntry { position, sealed, .. }| {
            (position.to_be_bytes(), Some([&sealed.hash.0, sealed.bytes.as_slice()].concat()))
        });
        self.set(Table::Events, events)?;
        let responses = responses.iter().map(|(position, response)| {
            (position.to_be_bytes(), response.as_ref().map(StoredResponse::bytes))
        });
        self.set(Table::Responses, responses.collect::<BTreeMap<_, _>>())?;
        let states = states.iter().map(|(run, state)| (run.as_str(), Some(state)));
        self.set(Table::States, states.collect::<BTreeMap<_, _>>())?;
        self.set(Table::Previews, previews.iter().map(|(id, preview)| (id, preview.as_ref())))?;
        self.set(
            Table::Attachments,
            attachments.iter().map(|(digest, bytes)| (digest, bytes.as_ref())),
        )?;
        self.tail_mut()?.index(writes)?;
        if !archived.is_empty() || !removals.is_empty() {
            // A reader computes the tail from the live events alone, so no unindexed event may be
            // archived or removed.
            self.write_tail()?;
        }
        for event in removals.iter().flat_map(|removal| &removal.events) {
            for table in [Table::Events, Table::Archive] {
                self.table_mut(table)?
                    .remove(&event.position.to_be_bytes()[..])
                    .map_err(redb_error)?;
            }
        }
        archived.iter().try_for_each(|range| self.archive(range))
    }

    /// Moves a range of a run's events from `Events` to `Archive`.
    fn archive(&mut self, range: &ArchivedRange) -> StoreResult<()> {
        let ArchivedRange { run, after, through } = range;
        for sequence in after + 1..=*through {
            let position =
                self.get(Table::Chains, &name_and_number(run.as_str(), sequence), number)?;
            // A missing event is skipped here, and left for `verify` to report.
            let Some(position) = position.map(u64::to_be_bytes) else { continue };
            let events = self.table_mut(Table::Events)?;
            let event = events
                .remove(&position[..])
                .map_err(redb_error)?
                .map(|event| event.value().to_vec());
            if let Some(event) = event {
                self.table_mut(Table::Archive)?
                    .insert(&position[..], &event[..])
                    .map_err(redb_error)?;
            }
        }
        Ok(())
    }

    /// Writes the tail's pending rows to the index tables, and empties the tail.
    pub fn write_tail(&mut self) -> StoreResult<()> {
        let empty = IndexTail::after(self.tail()?.through);
        let tail = std::mem::replace(self.tail_mut()?, empty);
        for table in Table::ALL.iter().copied() {
            let rows = tail.of(table).iter().map(|(key, value)| {
                Ok((key, value.as_ref().map(PendingValue::bytes).transpose()?))
            });
            self.set(table, rows.collect::<StoreResult<Vec<_>>>()?)?;
        }
        self.set(Table::Indexed, [([], Some(tail.through.to_be_bytes()))])
    }

    /// Writes rows, or deletes those whose value is `None`. The keys must be in ascending order.
    /// Keys past the table's last one are appended, which is quicker than inserting and leaves full
    /// pages.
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
        let last = table.last().map_err(redb_error)?.map(|(key, _)| key.value().to_vec());
        while let Some((key, value)) =
            rows.next_if(|(key, _)| Some(key.as_ref()) <= last.as_deref())
        {
            match value {
                Some(value) => table.insert(key.as_ref(), value.as_ref()).map(drop),
                None => table.remove(key.as_ref()).map(drop),
            }
            .map_err(redb_error)?;
        }
        let mut end = table.upper_bound_mut(Bound::<&[u8]>::Unbounded).map_err(redb_error)?;
        for (key, value) in rows.filter_map(|(key, value)| Some((key, value?))) {
            end.insert_before(key.as_ref(), value.as_ref()).map_err(redb_error)?;
        }
        end.close().map_err(redb_error)
    }
}
