//! The ledger on redb or PostgreSQL. It runs commands and keeps their events; it holds no rule.

mod backend;
mod batch;
pub mod clock;
mod copying;
mod file;
mod job;
mod meta;
mod postgres;
mod presence;
mod progress;
mod snapshot;
pub mod transfer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use backend::{Access, Ledger, Location, OpenError};
use job::{Finished, Reply, Ticket, Writer};
pub use postgres::Address;
pub use presence::{Lease, Presence};
pub use progress::Progress;
pub use snapshot::{Listing, Snapshot};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::ledger::dispatch::{Admission, Attempt, Dispatch};
use crate::ledger::journal::Record;
use crate::ledger::settle::Settle;
use crate::ledger::{Command, Fault, Read};
use crate::model::action::{Cause, Status};
use crate::model::time::Timestamp;
use crate::policy::limits::Limits;

const SETTLE_RETRY_PAUSE: Duration = Duration::from_millis(400);
/// After this many, a settlement goes without a response that is larger than [`MAX_INSISTED_BYTES`].
const MAX_FAILED_WRITES: usize = 3;
const MAX_INSISTED_BYTES: usize = 128 * 1024;
const MAX_SETTLE_TIME: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("too many commands are waiting for the store")]
    Overloaded,
    #[error(
        "the store did not answer within {0:?}; it may be out of reach, or another process may be paused while holding its lock"
    )]
    Busy(Duration),
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// Leave to send one request. Only a committed dispatch makes one, and sending uses it up.
#[derive(Debug)]
pub struct Permit {
    attempt: Attempt,
    deadline: Timestamp,
}

impl Permit {
    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    /// The attempt's deadline on this machine's clock.
    pub fn deadline(&self) -> Timestamp {
        self.deadline
    }
}

pub struct Store {
    ledger: Arc<Ledger>,
    writer: Option<Box<dyn Writer>>,
    queued: Arc<AtomicUsize>,
    retractions: Arc<Semaphore>,
    max_queued: usize,
    wait: Duration,
}

/// Why a command's sender has no answer, and the answer that is still to come if it may be committing.
type Unanswered<O> = (StoreError, Option<Reply<O>>);

impl Store {
    pub fn new(ledger: Ledger, limits: &Limits) -> Read<Self> {
        Ok(Self {
            writer: Some(ledger.backend.clone().writer(limits.store_wait)?),
            ledger: Arc::new(ledger),
            queued: Arc::default(),
            retractions: Arc::new(Semaphore::new(limits.store_queue)),
            max_queued: limits.store_queue,
            wait: limits.store_wait,
        })
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Returns once the command's events are durable. After an error they may or may not be.
    pub async fn run<C: Command>(&self, command: C) -> Result<C::Outcome, StoreError> {
        Ok(self.offer(command).await.map_err(|(error, _)| error)?.outcome()?.0)
    }

    /// Writes nothing, but needs the store's lock as a dispatch would.
    pub async fn check_lock(&self) -> Result<(), StoreError> {
        self.run(Record(Vec::new())).await
    }

    /// If it fails after deciding to send, the dispatch may be in the log with nothing sent. It is
    /// then settled as unsent as soon as the store allows, or it would end up unknown.
    pub async fn dispatch(
        self: &Arc<Self>,
        command: Dispatch,
    ) -> Result<Admission<Permit>, StoreError> {
        let finished = self.offer(command).await.map_err(|(error, late)| {
            if let Some(reply) = late {
                self.retract(async { reply.await.ok()?.decided });
            }
            error
        })?;
        if let (Err(fault), Some(Ok(Admission::Send(_)))) = (&finished.commit, &finished.decided) {
            let fault = fault.clone();
            self.retract(async { finished.decided });
            return Err(fault.into());
        }
        let (admission, lead) = finished.outcome()?;
        Ok(match admission {
            Admission::Send(attempt) => {
                Admission::Send(Permit { deadline: lead.locally(attempt.deadline), attempt })
            }
            Admission::Replay { subject, status, response } => {
                Admission::Replay { subject, status, response }
            }
            Admission::Wait(subject) => Admission::Wait(subject),
            Admission::Hold(refusal) => Admission::Hold(refusal),
            Admission::Refuse(refusal) => Admission::Refuse(refusal),
        })
    }

    fn retract(
        self: &Arc<Self>,
        decided: impl Future<Output = Option<Read<Admission<Attempt>>>> + Send + 'static,
    ) {
        let Ok(seat) = self.retractions.clone().try_acquire_owned() else { return };
        let store = self.clone();
        tokio::spawn(async move {
            if let Some(Ok(Admission::Send(attempt))) = decided.await {
                store.settle(Settle::unanswered(attempt, Cause::Unsent)).await;
            }
            drop(seat);
        });
    }

    /// Keeps trying for an hour, since nobody else knows the outcome. A settlement is never shed or
    /// withdrawn; there is at most one for each dispatch.
    pub async fn settle(&self, mut command: Settle) -> Option<Status> {
        let insist = async {
            let mut failed_writes = 0;
            loop {
                if let Ok(finished) = self.submit(command.clone(), Ticket::default()).await {
                    failed_writes += usize::from(finished.decided.is_some());
                    match finished.outcome() {
                        Ok((status, _)) => return status,
                        Err(error) if failed_writes == MAX_FAILED_WRITES => {
                            failed_writes += 1;
                            let action_id = command.attempt.subject.action_id;
                            tracing::error!(%action_id, %error, "an outcome cannot be written; still trying");
                            // The outcome matters more than a replay.
                            command.response.take_if(|it| it.bytes().len() > MAX_INSISTED_BYTES);
                        }
                        Err(_) => {}
                    }
                }
                tokio::time::sleep(SETTLE_RETRY_PAUSE).await;
            }
        };
        timeout(MAX_SETTLE_TIME, insist).await.ok()?
    }

    pub async fn read<R: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> Read<R> + Send + 'static,
    ) -> Result<R, StoreError> {
        self.consult(|ledger| read(&*ledger.snapshot()?)).await
    }

    /// The ledger's time, at some moment during the call.
    pub async fn now(&self) -> Result<Timestamp, StoreError> {
        self.read(|snapshot| Ok(snapshot.now())).await
    }

    /// Works off the async threads, since even a read can wait for another process.
    pub async fn consult<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> Read<R> + Send + 'static,
    ) -> Result<R, StoreError> {
        let ledger = self.ledger.clone();
        let task = tokio::task::spawn_blocking(move || work(&ledger));
        let joined = timeout(self.wait, task).await.map_err(|_| StoreError::Busy(self.wait))?;
        Ok(joined.map_err(|_| unreadable())??)
    }

    async fn offer<C: Command>(
        &self,
        command: C,
    ) -> Result<Finished<C::Outcome>, Unanswered<C::Outcome>> {
        if self.queued.load(Ordering::Relaxed) >= self.max_queued {
            return Err((StoreError::Overloaded, None));
        }
        let (ticket, busy) = (Ticket::default(), StoreError::Busy(self.wait));
        let mut reply = self.submit(command, ticket.clone());
        let answer = match timeout(self.wait, &mut reply).await {
            Err(_) if ticket.take() => return Err((busy, None)),
            // It is being committed, which gets a wait of its own.
            Err(_) => timeout(self.wait, &mut reply).await,
            answer => answer,
        };
        answer
            .map_err(|_| (busy, Some(reply)))?
            .map_err(|_| (Fault::Unavailable("the store's writer has stopped".into()).into(), None))
    }

    fn submit<C: Command>(&self, command: C, ticket: Ticket) -> Reply<C::Outcome> {
        let (job, reply) = job::job(command, ticket, &self.queued);
        if let Some(writer) = &self.writer {
            writer.submit(job);
        }
        reply
    }
}

impl Drop for Store {
    /// Lets the backend close cleanly, unless its writer is stuck behind another process.
    fn drop(&mut self) {
        if let (Some(writer), 0) = (self.writer.take(), self.queued.load(Ordering::Relaxed)) {
            writer.close();
        }
    }
}

fn unreadable() -> Fault {
    Fault::Damaged("its pages cannot be read".into())
}

/// redb trusts its pages, and may panic on one that was overwritten.
pub fn contain_panic<T, E: From<Fault>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(unreadable().into()))
}

#[cfg(test)]
mod tests;
