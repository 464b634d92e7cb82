//! The one thread that writes. It takes the file's lock, then every command that is waiting, and
//! gives them one commit between them.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::tail::Tail;
use super::writing::Writable;
use super::{FileLedger, io_fault};
use crate::ledger::StoreResult;
use crate::model::digest::Digest;
use crate::store::batch::Batch;
use crate::store::clock::ClockOffset;
use crate::store::job::{Job, Writer};

const MAX_BATCH_COMMANDS: usize = 512;
/// The tail is written at this length, since every reader has to fold it,
const MAX_TAIL_EVENTS: u64 = 1024;
/// and after this long with no command.
const TAIL_IDLE: Duration = Duration::from_millis(100);

pub struct Thread {
    queue: mpsc::Sender<Box<dyn Job>>,
    thread: JoinHandle<()>,
}

impl Thread {
    pub fn start(file: Arc<FileLedger>) -> StoreResult<Self> {
        let (queue, jobs) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("ledger".into()).spawn(move || serve(&file, &jobs));
        Ok(Self { queue, thread: thread.map_err(io_fault)? })
    }
}

impl Writer for Thread {
    fn submit(&self, job: Box<dyn Job>) {
        // If the thread is gone, dropping the job tells its sender so.
        let _ = self.queue.send(job);
    }

    fn close(self: Box<Self>) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

fn serve(file: &FileLedger, queue: &mpsc::Receiver<Box<dyn Job>>) {
    let mut tail = None;
    loop {
        let first = match tail.as_ref().is_some_and(|tail: &Tail| tail.events() > 0) {
            true => queue.recv_timeout(TAIL_IDLE).ok(),
            false => match queue.recv() {
                Ok(first) => Some(first),
                Err(_) => return,
            },
        };
        let Some(first) = first else {
            // If this cannot be done now, the next writer does it.
            let known = tail.take();
            let _ = file.write_if_free(|transaction| {
                let mut tables = file.writable(transaction, known)?;
                let lags = tables.tail()?.events() > 0;
                tables.write_tail().map(|()| lags)
            });
            // Only this thread can give back what its batches and the tail took.
            mimalloc::collect(true);
            continue;
        };
        let (mut jobs, mut left) = (vec![first], None);
        let mut newest = None;
        let commit = file.write(|transaction| {
            jobs.extend(queue.try_iter().take(MAX_BATCH_COMMANDS - 1));
            let mut tables = file.writable(transaction, tail.take())?;
            jobs.retain_mut(|job| job.seize());
            newest = run(&mut jobs, &mut tables)?;
            left = Some(tables.tail?);
            Ok(newest.is_some())
        });
        if let (Ok(_), Some((position, hash))) = (&commit, newest) {
            file.last_seen.advance(position, hash);
        }
        tail = left.filter(|_| commit.is_ok());
        for job in jobs {
            job.finish(commit.clone().map(|_| ClockOffset::default()));
        }
    }
}

/// Returns the position and hash of the last event, if there is anything to commit.
fn run(jobs: &mut [Box<dyn Job>], tables: &mut Writable<'_>) -> StoreResult<Option<(u64, Digest)>> {
    let (now, mut positions) = (tables.opened_at, tables.last_position()? + 1..);
    let mut batch = Batch::on(tables);
    for job in jobs {
        let draft = job.decide(&batch, now);
        batch.append(draft, now, &mut positions)?;
    }
    let writes = batch.writes;
    let Some(newest) = writes.events.last() else { return Ok(None) };
    tables.keep(&writes)?;
    if tables.tail()?.events() >= MAX_TAIL_EVENTS {
        tables.write_tail()?;
    }
    Ok(Some((newest.position, newest.sealed.hash)))
}
