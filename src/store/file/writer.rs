//! The one thread of a process that writes to the file. It takes the file's lock, gathers every
//! command that is waiting, and commits them together, so that they share the cost of one sync.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::FileLedger;
use super::errors::io_error;
use super::tail::IndexTail;
use super::writing::WriteTables;
use crate::ledger::StoreResult;
use crate::model::digest::Digest;
use crate::store::batch::Batch;
use crate::store::clock::ClockOffset;
use crate::store::queue::{QueuedCommand, Writer};

const MAX_BATCH_COMMANDS: usize = 512;
/// The tail is written out when it has this many events, because every reader has to apply them.
const MAX_TAIL_EVENTS: u64 = 1024;
/// The tail is also written out after this long with no command.
const TAIL_IDLE: Duration = Duration::from_millis(100);

pub struct WriterThread {
    queue: mpsc::Sender<Box<dyn QueuedCommand>>,
    thread: JoinHandle<()>,
}

impl WriterThread {
    pub fn start(file: Arc<FileLedger>) -> StoreResult<Self> {
        let (queue, commands) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("ledger".into())
            .spawn(move || serve(&file, &commands));
        Ok(Self { queue, thread: thread.map_err(io_error)? })
    }
}

impl Writer for WriterThread {
    fn submit(&self, command: Box<dyn QueuedCommand>) {
        // If the thread is gone, dropping the command tells its caller so.
        let _ = self.queue.send(command);
    }

    fn close(self: Box<Self>) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

type CommandReceiver = mpsc::Receiver<Box<dyn QueuedCommand>>;

/// Commits commands until the queue is closed.
fn serve(file: &FileLedger, queue: &CommandReceiver) {
    // The tail that the last commit left, if that commit succeeded.
    let mut tail: Option<IndexTail> = None;
    loop {
        if tail.as_ref().is_some_and(|tail| tail.events() > 0) {
            match queue.recv_timeout(TAIL_IDLE) {
                Ok(first) => tail = commit_batch(file, first, queue, tail),
                Err(_) => write_idle_tail(file, tail.take()),
            }
        } else {
            let Ok(first) = queue.recv() else { return };
            tail = commit_batch(file, first, queue, tail);
        }
    }
}

/// Writes out the tail while there is nothing else to do.
fn write_idle_tail(file: &FileLedger, tail: Option<IndexTail>) {
    // If this cannot be done now, the next process to write does it.
    let _ = file.write_if_free(|transaction| {
        let mut tables = file.writable(transaction, tail)?;
        let has_pending_rows = tables.tail()?.events() > 0;
        tables.write_tail()?;
        Ok(has_pending_rows)
    });
    // Only this thread can return the memory that its batches and the tail used to the system.
    mimalloc::collect(true);
}

/// Commits `first` with the commands that are queued once the lock is taken, and answers them all.
/// Returns the new tail if the commit succeeded.
fn commit_batch(
    file: &FileLedger,
    first: Box<dyn QueuedCommand>,
    queue: &CommandReceiver,
    tail: Option<IndexTail>,
) -> Option<IndexTail> {
    let mut commands = vec![first];
    let mut new_tail = None;
    let mut newest = None;
    let commit = file.write(|transaction| {
        commands.extend(queue.try_iter().take(MAX_BATCH_COMMANDS - 1));
        let mut tables = file.writable(transaction, tail)?;
        commands.retain_mut(|command| command.reserve());
        newest = decide_and_write(&mut commands, &mut tables)?;
        new_tail = Some(tables.tail?);
        Ok(newest.is_some())
    });
    if let (Ok(_), Some((position, hash))) = (&commit, newest) {
        file.last_seen.advance(position, hash);
    }
    for command in commands {
        // The ledger's clock is this machine's, so there is no offset.
        command.finish(commit.clone().map(|_| ClockOffset::default()));
    }
    new_tail.filter(|_| commit.is_ok())
}

/// Decides each command in turn, and writes the result to the tables. Returns the position and hash
/// of the last event, or `None` if there is nothing to commit.
fn decide_and_write(
    commands: &mut [Box<dyn QueuedCommand>],
    tables: &mut WriteTables<'_>,
) -> StoreResult<Option<(u64, Digest)>> {
    let now = tables.opened_at;
    let mut positions = tables.last_position()? + 1..;
    let mut batch = Batch::on(tables);
    for command in commands {
        let draft = command.decide(&batch, now);
        batch.append(draft, now, &mut positions)?;
    }
    let writes = batch.writes;
    let Some(newest) = writes.events.last() else { return Ok(None) };
    tables.store_writes(&writes)?;
    if tables.tail()?.events() >= MAX_TAIL_EVENTS {
        tables.write_tail()?;
    }
    Ok(Some((newest.position, newest.sealed.hash)))
}
