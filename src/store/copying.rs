//! Reads all of a store as [`Writes`], a part at a time, for another store to keep.

use bytes::Bytes;

use super::batch::{Edit, Writes};
use super::progress::Progress;
use super::snapshot::{Listing, Snapshot};
use crate::ledger::StoreResult;

const MAX_PART_ROWS: u64 = 2000;
const MAX_PART_BYTES: usize = 8 * 1024 * 1024;

/// Gives the last event's position.
pub fn copy(
    source: &Snapshot,
    progress: &dyn Progress,
    keep: &mut dyn FnMut(Writes) -> StoreResult<()>,
) -> StoreResult<u64> {
    let (mut parts, mut last) = (Parts { progress, keep }, 0);
    progress.begin("copying events", Some(source.event_count()?));
    parts.weighed(source.log(), |part, event| {
        let bytes = event.sealed.bytes.len();
        last = event.position;
        part.events.push(event);
        bytes
    })?;
    progress.begin("copying rows", None);
    parts.of(source.heads(), |part, (run, head)| part.heads.insert(run, head))?;
    parts.of(source.runs(), |part, run| part.runs.insert(run.run_id.clone(), run))?;
    parts.of(source.types(), |part, row| part.types.insert(row.action_type.clone(), row))?;
    parts.of(source.actions(None, 0), |part, it| part.actions.insert(it.id, Edit::adding(it)))?;
    parts.of(source.touched(), |part, row| part.touched.push(row))?;
    parts.of(source.noted(), |part, row| part.noted.push(row))?;
    parts.of(source.grants(), |part, (id, holder)| part.grants.insert(id, holder))?;
    parts.of(source.authorities(), |part, row| {
        part.authorities.insert(row.authority_id.clone(), Some(row))
    })?;
    parts.of(source.memos(""), |part, (name, value)| part.memos.insert(name, Some(value)))?;
    parts.weighed(source.responses(), |part, (position, response)| {
        let bytes = response.bytes().len();
        part.responses.insert(position, Some(response));
        bytes
    })?;
    parts.weighed(source.previews(""), |part, (id, preview)| {
        let bytes = preview.len();
        part.previews.insert(id, Some(preview));
        bytes
    })?;
    let states = source.runs().map(|run| {
        let run = run?;
        let state = run.checkpoint.map_or(Ok(None), |_| source.state(&run.run_id))?;
        Ok((run, state))
    });
    parts.weighed(Box::new(states), |part, (run, state)| {
        let bytes = state.as_ref().map_or(0, Bytes::len);
        part.states.extend(state.map(|state| (run.run_id.clone(), state)));
        part.archived.extend((run.archived_through > 0).then_some((
            run.run_id,
            0,
            run.archived_through,
        )));
        bytes
    })?;
    Ok(last)
}

struct Parts<'a> {
    progress: &'a dyn Progress,
    keep: &'a mut dyn FnMut(Writes) -> StoreResult<()>,
}

impl Parts<'_> {
    fn of<T, R>(
        &mut self,
        rows: Listing<'_, T>,
        add: impl Fn(&mut Writes, T) -> R,
    ) -> StoreResult<()> {
        self.weighed(rows, |part, row| {
            add(part, row);
            0
        })
    }

    /// `add` gives the row's size.
    fn weighed<T>(
        &mut self,
        rows: Listing<'_, T>,
        mut add: impl FnMut(&mut Writes, T) -> usize,
    ) -> StoreResult<()> {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let (mut part, mut count, mut bytes) = (Writes::default(), 0, 0);
            while count < MAX_PART_ROWS
                && bytes < MAX_PART_BYTES
                && let Some(row) = rows.next()
            {
                bytes += add(&mut part, row?);
                count += 1;
            }
            (self.keep)(part)?;
            self.progress.advance(count);
        }
        Ok(())
    }
}
