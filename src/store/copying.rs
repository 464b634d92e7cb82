//! Reads a whole store as a series of [`Writes`] of bounded size, for another store to write.
//!
//! `backup`, `migrate`, and `verify` and `repair` on PostgreSQL all copy in this way.

use bytes::Bytes;
use strum::VariantArray;

use super::progress::ProgressReporter;
use super::snapshot::Snapshot;
use super::writes::{ActionEdit, ArchivedRange, Writes};
use crate::ledger::StoreResult;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::RowWrite;

const MAX_CHUNK_ROWS: u64 = 2000;
const MAX_CHUNK_BYTES: usize = 8 * 1024 * 1024;

/// Passes everything in `source` to `write`, a chunk at a time. Returns the last event's position.
pub fn copy(
    source: &Snapshot,
    progress: &dyn ProgressReporter,
    write: &mut dyn FnMut(Writes) -> StoreResult<()>,
) -> StoreResult<u64> {
    // A new field of `Writes` stops this from compiling, as a reminder to copy that field below.
    let Writes {
        events: _,
        heads: _,
        runs: _,
        actions: _,
        rows: _,
        run_actions: _,
        state_events: _,
        responses: _,
        states: _,
        previews: _,
        attachments: _,
        archived: _,
        removals: _,
    } = Writes::default();

    let mut chunker = Chunker { progress, write };
    let mut last_position = 0;
    progress.begin("copying events", Some(source.event_count()?));
    chunker.copy_large(source.log(), |chunk, event| {
        let bytes = event.sealed.bytes.len();
        last_position = event.position;
        chunk.events.push(event);
        bytes
    })?;

    progress.begin("copying rows", None);
    chunker.copy(source.heads(), |chunk, (run, head)| chunk.heads.insert(run, head))?;
    chunker.copy(source.runs(), |chunk, run| chunk.runs.insert(run.run_id.clone(), run))?;
    chunker.copy(source.actions(None, 0), |chunk, action| {
        chunk.actions.insert(action.id, ActionEdit::adding(action))
    })?;
    chunker.copy(source.run_actions(), |chunk, pair| chunk.run_actions.push(pair))?;
    chunker.copy(source.state_events(), |chunk, pair| chunk.state_events.push(pair))?;
    for &table in RowTable::VARIANTS {
        let rows = source.erased_rows(table, "").map(|row| {
            let (name, json) = row?;
            RowWrite::copy_of(table, name, &json)
        });
        chunker.copy(rows, |chunk, row| chunk.rows.insert(row))?;
    }
    chunker.copy_large(source.responses(), |chunk, (position, response)| {
        let bytes = response.bytes().len();
        chunk.responses.insert(position, Some(response));
        bytes
    })?;
    chunker.copy_large(source.previews(""), |chunk, (id, preview)| {
        let bytes = preview.len();
        chunk.previews.insert(id, Some(preview));
        bytes
    })?;

    let attachments = source.attachment_digests().map(|digest| {
        let digest = digest?;
        Ok((digest, source.unchecked_attachment(digest)?))
    });
    chunker.copy_large(attachments, |chunk, (digest, content)| {
        let bytes = content.as_ref().map_or(0, Bytes::len);
        chunk.attachments.insert(digest.0, content);
        bytes
    })?;

    let runs_with_states = source.runs().map(|run| {
        let run = run?;
        let state = if run.checkpoint.is_some() { source.state(&run.run_id)? } else { None };
        Ok((run, state))
    });
    chunker.copy_large(runs_with_states, |chunk, (run, state)| {
        let bytes = state.as_ref().map_or(0, Bytes::len);
        if let Some(state) = state {
            chunk.states.insert(run.run_id.clone(), state);
        }
        // Every event was copied as a live one, so the archived ones are now archived again.
        if run.archived_through > 0 {
            let range = ArchivedRange { run: run.run_id, after: 0, through: run.archived_through };
            chunk.archived.push(range);
        }
        bytes
    })?;
    Ok(last_position)
}

/// Gathers rows into chunks, and writes each chunk when it is full.
pub(super) struct Chunker<'a> {
    pub progress: &'a dyn ProgressReporter,
    pub write: &'a mut dyn FnMut(Writes) -> StoreResult<()>,
}

impl Chunker<'_> {
    /// Copies small rows, so that only their number limits a chunk. `add` puts a row in the chunk.
    fn copy<T, R>(
        &mut self,
        rows: impl Iterator<Item = StoreResult<T>>,
        add: impl Fn(&mut Writes, T) -> R,
    ) -> StoreResult<()> {
        self.copy_large(rows, |chunk, row| {
            add(chunk, row);
            0
        })
    }

    /// Copies rows that can be large. `add` puts a row in the chunk, and returns its size in bytes.
    pub fn copy_large<T>(
        &mut self,
        rows: impl Iterator<Item = StoreResult<T>>,
        mut add: impl FnMut(&mut Writes, T) -> usize,
    ) -> StoreResult<()> {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let mut chunk = Writes::default();
            let mut count = 0;
            let mut bytes = 0;
            while count < MAX_CHUNK_ROWS
                && bytes < MAX_CHUNK_BYTES
                && let Some(row) = rows.next()
            {
                bytes += add(&mut chunk, row?);
                count += 1;
            }
            (self.write)(chunk)?;
            self.progress.advance(count);
        }
        Ok(())
    }
}
