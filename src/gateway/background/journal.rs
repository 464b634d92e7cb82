//! Gathers refusals, allowed writes and replays, and writes them to the chain in batches.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;
use tokio::sync::Notify;

use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::runs::journal::{Note, RecordNotes};
use crate::model::event::{Refused, Traffic};
use crate::model::ids::RunId;
use crate::store::Store;

/// Past this many different notes in a batch, refusals and writes are counted without detail.
const MAX_DETAILED_NOTES: usize = 1024;
/// Past this many, replays of further actions reach only the access log.
const MAX_NOTES: usize = 65_536;
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(1);

type Counts = IndexMap<(Option<RunId>, Note), u64>;

#[derive(Default)]
pub struct Journal {
    counts: Mutex<Counts>,
    has_notes: Notify,
    flushing: tokio::sync::Mutex<()>,
}

impl Journal {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, run: Option<RunId>, note: Note, count: u64) {
        let mut counts = self.counts();
        let mut key = (run, note);
        if counts.len() >= MAX_DETAILED_NOTES && !counts.contains_key(&key) {
            let traffic = Traffic::default();
            key = match key {
                (_, Note::Refused(Refused { code, .. })) => (
                    Some(RunId::system()),
                    Note::Refused(Refused { code, traffic, action_type: None, key: None }),
                ),
                (_, Note::Allowed(_)) => (Some(RunId::system()), Note::Allowed(traffic)),
                (_, Note::Learned(_)) => (Some(RunId::system()), Note::Learned(traffic)),
                (_, Note::Replayed(_)) if counts.len() >= MAX_NOTES => return,
                replay => replay,
            };
        }
        *counts.entry(key).or_default() += count;
        self.has_notes.notify_one();
    }

    /// A lone note is written at once; under a flood the batches grow apart, up to a second.
    pub async fn keep_flushing(&self, store: &Store) {
        let mut pause = MIN_PAUSE;
        loop {
            self.has_notes.notified().await;
            self.flush(store).await;
            tokio::time::sleep(pause).await;
            pause = if self.counts().is_empty() { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        }
    }

    pub async fn flush(&self, store: &Store) {
        let _turn = self.flushing.lock().await;
        let notes: Vec<_> = std::mem::take(&mut *self.counts())
            .into_iter()
            .map(|((run, note), count)| (run, note, count))
            .collect();
        let record = |notes: &[_]| store.run(RecordNotes(notes.to_vec()));
        let parts = || notes.chunks(MAX_ACTIONS_PER_COMMAND);
        for (notes, recorded) in parts().zip(join_all(parts().map(record)).await) {
            let unwritten = notes.iter().filter(|_| recorded.is_err()).cloned();
            unwritten.for_each(|(run, note, count)| self.add(run, note, count));
        }
    }
}
