//! The one thread that writes. It takes the file's lock, then every command that is waiting, and
//! gives them one commit between them.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::writing::Writable;
use super::{LedgerFile, io_fault, meta_in};
use crate::ledger::Read;
use crate::store::batch::Batch;
use crate::store::clock::{self, Lead};
use crate::store::job::{Job, Writer};

const MAX_BATCH_COMMANDS: usize = 512;

pub struct Thread {
    queue: mpsc::Sender<Box<dyn Job>>,
    thread: JoinHandle<()>,
}

impl Thread {
    pub fn start(file: Arc<LedgerFile>) -> Read<Self> {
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

fn serve(file: &LedgerFile, queue: &mpsc::Receiver<Box<dyn Job>>) {
    while let Ok(first) = queue.recv() {
        let mut jobs = vec![first];
        let commit = file.write(|transaction| {
            jobs.extend(queue.try_iter().take(MAX_BATCH_COMMANDS - 1));
            meta_in(transaction)?.check_writable(&file.context.salt)?;
            jobs.retain_mut(|job| job.seize());
            let mut tables = Writable::of(transaction, &file.context)?;
            let (now, mut positions) = (clock::now(), tables.last_position()? + 1..);
            let mut batch = Batch::on(&tables);
            for job in &mut jobs {
                let draft = job.decide(&batch, now);
                batch.append(draft, now, &mut positions)?;
            }
            let writes = batch.writes;
            tables.keep(&writes).map(|()| !writes.events.is_empty())
        });
        for job in jobs {
            job.finish(commit.clone().map(|_| Lead::default()));
        }
    }
}
