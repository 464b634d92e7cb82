//! Collects notes of refusals, allowed writes and replays, and writes them to the ledger in batches.
//! No request waits for its note to be written.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;
use tokio::sync::Notify;

use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::runs::journal::{Note, RecordNotes};
use crate::model::event::{RefusedRequest, Traffic};
use crate::model::ids::RunId;
use crate::store::Store;

/// Once a batch has this many distinct notes, further refusals and writes are counted without
/// their run, host or path, so that a flood cannot fill the memory.
const MAX_DETAILED_NOTES: usize = 1024;
/// Once a batch has this many distinct notes, replays of further actions reach only the access log.
const MAX_NOTES: usize = 65_536;
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How often each note has occurred in each run, in the order of first occurrence.
type NoteCounts = IndexMap<(Option<RunId>, Note), u64>;

/// The notes that are not in the ledger yet.
#[derive(Default)]
pub struct Journal {
    counts: Mutex<NoteCounts>,
    has_notes: Notify,
    /// Held during a flush, so that the last flush at shutdown waits for one that is under way.
    flushing: tokio::sync::Mutex<()>,
}

impl Journal {
    fn counts(&self) -> MutexGuard<'_, NoteCounts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `count` occurrences of a note to the next batch.
    pub fn add(&self, run: Option<RunId>, note: Note, count: u64) {
        let mut counts = self.counts();
        let mut key = (run, note);
        if counts.len() >= MAX_DETAILED_NOTES && !counts.contains_key(&key) {
            let traffic = Traffic::default();
            key = match key {
                (_, Note::Refused(RefusedRequest { code, .. })) => (
                    Some(RunId::system()),
                    Note::Refused(RefusedRequest { code, traffic, action_type: None, key: None }),
                ),
                (_, Note::Allowed(_)) => (Some(RunId::system()), Note::Allowed(traffic)),
                (_, Note::Learned(_)) => (Some(RunId::system()), Note::Learned(traffic)),
                (_, Note::Listed(_)) => return,
                (_, Note::Replayed(_) | Note::ToolUsed(_)) if counts.len() >= MAX_NOTES => return,
                small => small,
            };
        }
        // A page of tools builds on the page before it, so one that comes again moves to the end.
        if matches!(key, (_, Note::Listed(_))) {
            counts.shift_remove(&key);
        }
        *counts.entry(key).or_default() += count;
        self.has_notes.notify_one();
    }

    /// Flushes whenever there are notes. A lone note is written at once. While notes keep coming,
    /// the pause between batches doubles, up to a second.
    pub async fn flush_forever(&self, store: &Store) {
        let mut pause = MIN_PAUSE;
        loop {
            self.has_notes.notified().await;
            self.flush(store).await;
            tokio::time::sleep(pause).await;
            pause = if self.counts().is_empty() { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        }
    }

    /// Writes all waiting notes. Notes that could not be written are kept for the next flush.
    pub async fn flush(&self, store: &Store) {
        let _flushing = self.flushing.lock().await;
        let notes: Vec<_> = std::mem::take(&mut *self.counts())
            .into_iter()
            .map(|((run, note), count)| (run, note, count))
            .collect();
        let batches = notes.chunks(MAX_ACTIONS_PER_COMMAND);
        let writes = batches.clone().map(|batch| store.run(RecordNotes(batch.to_vec())));
        for (batch, result) in batches.zip(join_all(writes).await) {
            if result.is_err() {
                for (run, note, count) in batch {
                    self.add(run.clone(), note.clone(), *count);
                }
            }
        }
    }
}
