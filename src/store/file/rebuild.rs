//! Makes a new ledger file from a damaged store's log, trusting none of its indexes.

use std::collections::HashSet;
use std::path::Path;

use redb::ReadableDatabase;

use super::errors::redb_error;
use super::handle::builder;
use super::header::write_meta;
use super::tables::{FileContext, Tables};
use super::writing::WriteTables;
use crate::ledger::actions::expiry::{discard_attachments, discard_responses};
use crate::ledger::launches::dropping;
use crate::ledger::rows::{RecordedRunRow, Recording};
use crate::ledger::{Draft, StoreError, StoreResult};
use crate::model::chain::{SealedEvent, Violation, ViolationKind};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, RunId};
use crate::model::recording::DropReason;
use crate::store::batch::Batch;
use crate::store::integrity::catch_panic;
use crate::store::meta::{Meta, WriteState};
use crate::store::progress::ProgressReporter;
use crate::store::pruning::restore_baseline;
use crate::store::snapshot::{Snapshot, SnapshotReader};
use crate::store::writes::{LogEntry, Writes};

// These keep each transaction small, because its memory grows with its rows and a response can be
// large.
const EVENTS_PER_COMMIT: usize = 20_000;
const RESPONSES_PER_COMMIT: usize = 100;
const ATTACHMENTS_PER_COMMIT: usize = 20;

/// What a rebuild recovered, and what it could not.
#[derive(Default)]
pub struct Rebuilt {
    pub events: u64,
    /// Events with one flipped bit, which their hashes were enough to put right.
    pub mended_events: u64,
    /// Actions whose stored responses were damaged. Their duplicates are refused, not replayed.
    pub lost_responses: Vec<ActionId>,
    /// Recordings whose replies were damaged, each with its run. Those calls are made again.
    pub lost_recordings: Vec<(RunId, Recording)>,
    /// Effects' `show` fields and undos that were damaged.
    pub lost_attachments: Vec<Digest>,
    /// Runs whose stored state was damaged. A new checkpoint makes it again from the log.
    pub lost_states: Vec<RunId>,
}

struct Rebuilder<'a> {
    source: &'a Snapshot,
    meta: Meta,
    database: redb::Database,
    context: FileContext,
    rebuilt: Rebuilt,
}

/// Rebuilds `source` into the empty file at `path`.
///
/// Fails with [`StoreError::Damaged`] if the log itself is broken.
pub fn rebuild(
    source: &Snapshot,
    meta: &Meta,
    path: &Path,
    progress: &dyn ProgressReporter,
) -> StoreResult<Rebuilt> {
    let mut rebuilder = Rebuilder {
        source,
        meta: meta.clone(),
        database: builder().create(path).map_err(redb_error)?,
        context: FileContext::detached(meta.salt),
        rebuilt: Rebuilt::default(),
    };
    progress.begin("rebuilding from the log", source.event_count().ok());
    let mut last = rebuilder.copy_baseline()?;
    while let Some(position) = rebuilder.copy_events(last, progress)? {
        last = position;
    }
    progress.begin("copying responses", None);
    rebuilder.copy_responses(progress)?;
    rebuilder.copy_attachments(progress)?;
    rebuilder.copy_states_and_previews()?;
    rebuilder.finish(last)
}

/// Reads from the damaged store, where an error or a panic only means that the row is lost.
fn salvage<T>(read: impl FnOnce() -> StoreResult<Option<T>>) -> StoreResult<Option<T>> {
    match catch_panic(read) {
        None | Some(Err(StoreError::Damaged(_))) => Ok(None),
        Some(found) => found,
    }
}

impl Rebuilder<'_> {
    /// Commits the rows that `fill` puts in a batch.
    fn commit(&self, fill: impl FnOnce(&mut Batch<'_>) -> StoreResult<()>) -> StoreResult<()> {
        let transaction = self.database.begin_write().map_err(redb_error)?;
        let mut tables = WriteTables::of(&transaction, &self.context, None)?;
        tables.create_all()?;
        let mut batch = Batch::on(&tables);
        fill(&mut batch)?;
        let writes: Writes = batch.writes;
        tables.store_writes(&writes)?;
        tables.write_tail()?;
        drop(tables);
        transaction.commit().map_err(redb_error)
    }

    fn snapshot(&self) -> StoreResult<impl SnapshotReader + use<>> {
        Tables::of(self.database.begin_read().map_err(redb_error)?, &self.context, None)
    }

    /// Copies what stands in for the pruned events, if there are any. Returns the last one's position.
    fn copy_baseline(&mut self) -> StoreResult<u64> {
        let mark = self.source.logged_prune_mark()?;
        let mut mend =
            |sealed: &mut SealedEvent| self.rebuilt.mended_events += u64::from(sealed.mend());
        restore_baseline(self.source, mark, &mut mend, &mut |part| {
            self.rebuilt.events += part.events.len() as u64;
            let transaction = self.database.begin_write().map_err(redb_error)?;
            let mut tables = WriteTables::of(&transaction, &self.context, None)?;
            tables.create_all()?;
            tables.store_baseline(&part, mark.through)?;
            drop(tables);
            transaction.commit().map_err(redb_error)
        })?;
        Ok(mark.through)
    }

    /// Copies and applies the next events. Returns the position of the last one, or `None` if none
    /// was left.
    fn copy_events(
        &mut self,
        after: u64,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<Option<u64>> {
        let mut last = after;
        let mut count = 0;
        let mut mended = 0;
        self.commit(|batch| {
            for logged in self.source.events(None, after).take(EVENTS_PER_COMMIT) {
                let (position, mut sealed) = logged?;
                if position <= last || self.meta.lacks_events_between(last, position) {
                    let detail = format!("the event after position {last} is missing");
                    return Err(Violation::new(ViolationKind::SequenceGap, detail).into());
                }
                mended += u64::from(sealed.mend());
                let event = batch.reapply::<StoreError>(&sealed, position)?;
                let entry =
                    LogEntry { position, run: event.run_id, sequence: event.sequence, sealed };
                batch.writes.events.push(entry);
                last = position;
                count += 1;
                progress.advance(1);
            }
            Ok(())
        })?;
        self.rebuilt.events += count;
        self.rebuilt.mended_events += mended;
        Ok((count > 0).then_some(last))
    }

    /// Copies each response that still has the digest that the log names, and records the others as
    /// lost.
    fn copy_responses(&mut self, progress: &dyn ProgressReporter) -> StoreResult<()> {
        let snapshot = self.snapshot()?;
        let mut actions = snapshot.actions(None, 0).peekable();
        let mut lost = Vec::new();
        while actions.peek().is_some() {
            self.commit(|batch| {
                while batch.writes.responses.len() < RESPONSES_PER_COMMIT
                    && let Some(action) = actions.next().transpose()?
                {
                    let Some(kept) = action.response else { continue };
                    match salvage(|| self.source.response(&action))? {
                        Some(response) if response.digest() == kept.digest => {
                            batch.writes.responses.insert(action.position, Some(response));
                        }
                        _ => lost.push(action.id),
                    }
                    progress.advance(1);
                }
                Ok(())
            })?;
        }
        self.rebuilt.lost_responses = lost;
        Ok(())
    }

    /// Copies each attachment that still has its digest, and notes those that are lost.
    fn copy_attachments(&mut self, progress: &dyn ProgressReporter) -> StoreResult<()> {
        let snapshot: &Snapshot = &self.snapshot()?;
        let mut digests = snapshot.attachment_digests().peekable();
        let mut lost = HashSet::new();
        while digests.peek().is_some() {
            self.commit(|batch| {
                for digest in digests.by_ref().take(ATTACHMENTS_PER_COMMIT) {
                    let digest = digest?;
                    let content = salvage(|| self.source.attachment(digest))?;
                    lost.extend(content.is_none().then_some(digest));
                    batch.writes.attachments.insert(digest.0, content);
                    progress.advance(1);
                }
                Ok(())
            })?;
        }
        let copied: &Snapshot = &self.snapshot()?;
        self.rebuilt.lost_attachments = copied.missing_effect_attachments()?;
        for row in snapshot.list::<RecordedRunRow>() {
            let (run, _) = row?;
            let recordings = dropping::list(&run, snapshot)?.into_iter();
            let damaged = recordings.filter(|recording| lost.contains(&recording.recorded.reply));
            self.rebuilt.lost_recordings.extend(damaged.map(|recording| (run.clone(), recording)));
        }
        Ok(())
    }

    fn copy_states_and_previews(&mut self) -> StoreResult<()> {
        let snapshot = self.snapshot()?;
        let mut lost = Vec::new();
        self.commit(|batch| {
            for run in snapshot.runs() {
                let run = run?;
                let state = salvage(|| self.source.state(&run.run_id))?;
                if run.check_state(state.as_deref()).is_ok() {
                    batch.writes.states.extend(state.map(|state| (run.run_id, state)));
                } else if run.checkpoint.is_some() {
                    lost.push(run.run_id);
                }
            }
            // Previews are copied unchecked, because each is checked against its approval when
            // shown.
            let previews =
                salvage(|| self.source.previews("").collect::<StoreResult<Vec<_>>>().map(Some))?;
            let previews = previews.into_iter().flatten().map(|(id, preview)| (id, Some(preview)));
            batch.writes.previews.extend(previews);
            Ok(())
        })?;
        self.rebuilt.lost_states = lost;
        Ok(())
    }

    /// Logs what was lost, and writes the metadata that makes the file a ledger.
    /// `last` is the position of the last event that was copied.
    fn finish(mut self, last: u64) -> StoreResult<Rebuilt> {
        let mut draft = Draft::default();
        discard_responses(&self.rebuilt.lost_responses, &mut draft);
        for (run, recording) in &self.rebuilt.lost_recordings {
            dropping::log_drop(
                run,
                std::slice::from_ref(recording),
                DropReason::Damaged,
                &mut draft,
            );
        }
        discard_attachments(&self.rebuilt.lost_attachments, &mut draft);
        self.rebuilt.events += draft.entries.len() as u64;
        self.commit(|batch| batch.append(draft, self.source.now(), &mut (last + 1..)))?;

        let gaps_until = self.meta.gaps_until.or(Some(last));
        let transaction = self.database.begin_write().map_err(redb_error)?;
        write_meta(&transaction, &Meta { write_state: WriteState::Open, gaps_until, ..self.meta })?;
        transaction.commit().map_err(redb_error)?;
        Ok(self.rebuilt)
    }
}
