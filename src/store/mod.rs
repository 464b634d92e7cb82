//! The ledger on redb or PostgreSQL. It runs commands and keeps their events; it holds no rule.

mod backend;
mod batch;
pub mod blocking;
pub mod clock;
mod copying;
mod file;
mod health;
mod integrity;
mod job;
mod meta;
mod postgres;
mod presence;
mod progress;
mod snapshot;
pub mod transfer;
mod undo;
mod writes;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use backend::{Access, Database, Location, OpenError};
use health::RecentFault;
use integrity::Checker;
pub use integrity::{catch_panic, repair};
use job::{Finished, Reply, Ticket, Writer};
pub use postgres::Address;
pub use presence::{Lease, Presence};
pub use progress::Progress;
pub use snapshot::{Listing, Snapshot};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::{Command, StoreError, StoreResult};
use crate::model::action::{Cause, Status};
use crate::model::ids::Nonce;
use crate::model::limits::Limits;
use crate::model::time::Timestamp;

const SETTLE_RETRY_PAUSE: Duration = Duration::from_millis(400);
/// After this many, a settlement goes without a response that is larger than [`MAX_INSISTED_BYTES`].
const MAX_FAILED_WRITES: usize = 3;
const MAX_INSISTED_BYTES: usize = 128 * 1024;
const MAX_SETTLE_TIME: Duration = Duration::from_secs(3600);
/// A server starts after this long, even if the first check of a large ledger is still running.
const MAX_FIRST_CHECK_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("too many commands are waiting for the store")]
    Overloaded,
    #[error(
        "the store did not answer within {0:?}; it may be out of reach, or another process may be paused while holding its lock"
    )]
    Busy(Duration),
    #[error(transparent)]
    Store(#[from] StoreError),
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
    ledger: Arc<Database>,
    writer: Option<Box<dyn Writer>>,
    queued: Arc<AtomicUsize>,
    /// How many commands are being undone. See `undo.rs`.
    undoing: watch::Sender<usize>,
    recent_fault: RecentFault,
    checker: OnceLock<Checker>,
    max_queued: usize,
    wait: Duration,
}

/// Why a command's sender has no answer, and the answer that is still to come if it may be committing.
type Unanswered<O> = (AccessError, Option<Reply<O>>);

impl Store {
    pub fn new(ledger: Database, limits: &Limits) -> StoreResult<Self> {
        Ok(Self {
            writer: Some(ledger.backend.clone().writer(limits.store_wait)?),
            ledger: Arc::new(ledger),
            queued: Arc::default(),
            undoing: watch::Sender::new(0),
            recent_fault: RecentFault::default(),
            checker: OnceLock::new(),
            max_queued: limits.store_queue,
            wait: limits.store_wait,
        })
    }

    pub fn ledger(&self) -> &Database {
        &self.ledger
    }

    /// Returns once the command's events are durable. After an error they may or may not be.
    pub async fn run<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        Ok(self.offer(command).await.map_err(|(error, _)| error)?.outcome()?.0)
    }

    /// Does the same as [`Self::run`], for callers on the blocking side of [`blocking`].
    pub fn run_blocking<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        blocking::wait(self.run(command))
    }

    /// Checks the ledger in the background for as long as the store is open. The future that it
    /// returns fails if the first round soon finds damage, and need not be awaited.
    pub fn keep_checking(&self) -> StoreResult<impl Future<Output = StoreResult<()>> + use<>> {
        let (checker, first_round) = Checker::start(&self.ledger)?;
        drop(self.checker.set(checker));
        Ok(async {
            match timeout(MAX_FIRST_CHECK_WAIT, first_round).await {
                Ok(Ok(Err(StoreError::Damaged(why)))) => Err(StoreError::Quarantined(why)),
                _ => Ok(()),
            }
        })
    }

    /// If it fails after deciding to send, the dispatch may be in the log with nothing sent. It is
    /// then settled as unsent as soon as the store allows, or it would end up unknown.
    pub async fn dispatch(
        self: &Arc<Self>,
        command: Dispatch,
    ) -> Result<DispatchOutcome<Permit>, AccessError> {
        let undo = |store: Arc<Self>, admission| async move {
            if let DispatchOutcome::Send(attempt) = admission {
                store.settle(Settle::unanswered(attempt, Cause::Unsent)).await;
            }
        };
        let (admission, lead) = self.run_or_undo(command, undo).await?;
        Ok(match admission {
            DispatchOutcome::Send(attempt) => {
                self.recent_fault.clear();
                DispatchOutcome::Send(Permit { deadline: lead.locally(attempt.deadline), attempt })
            }
            DispatchOutcome::Replay { subject, status, response } => {
                DispatchOutcome::Replay { subject, status, response }
            }
            DispatchOutcome::Wait(subject) => DispatchOutcome::Wait(subject),
            DispatchOutcome::Hold(refusal) => DispatchOutcome::Hold(refusal),
            DispatchOutcome::Refuse(refusal) => DispatchOutcome::Refuse(refusal),
        })
    }

    /// Keeps trying for an hour, since nobody else knows the outcome. A settlement is never shed or
    /// withdrawn; there is at most one for each dispatch.
    pub async fn settle(&self, mut command: Settle) -> Option<Status> {
        let insist = async {
            let mut failed_writes = 0;
            loop {
                if let Ok(finished) = self.submit(command.clone(), Ticket::default()).await {
                    failed_writes += usize::from(finished.decided.is_some());
                    let action_id = command.attempt.subject.action_id;
                    match finished.outcome().inspect_err(|fault| self.note(fault)) {
                        Ok((status, _)) => return status,
                        Err(error) if error.needs_operator() => {
                            let outcome = command.outcome.to_string();
                            tracing::error!(%action_id, outcome, %error, "an outcome cannot be written; resolve the action by hand once the ledger is back");
                            return None;
                        }
                        Err(error) if failed_writes == MAX_FAILED_WRITES => {
                            failed_writes += 1;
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
        read: impl FnOnce(&Snapshot) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        self.consult(|ledger| read(&*ledger.snapshot()?)).await
    }

    /// Does the same as [`Self::read`], for callers on the blocking side of [`blocking`]. Unlike a
    /// snapshot that the caller takes itself, it gives up after `limits.store_wait`.
    pub fn read_blocking<R: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        blocking::wait(self.read(read))
    }

    /// The ledger's time, at some moment during the call.
    pub async fn now(&self) -> Result<Timestamp, AccessError> {
        self.read(|snapshot| Ok(snapshot.now())).await
    }

    /// Works off the async threads, since even a read can wait for another process.
    pub async fn consult<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        let ledger = self.ledger.clone();
        let task = blocking::run(move || ledger.contain_panic(|| work(&ledger)));
        let joined = timeout(self.wait, task).await.map_err(|_| AccessError::Busy(self.wait))?;
        Ok(joined.flatten().inspect_err(|fault| self.note(fault))?)
    }

    /// Remembers a fault for the health checks, and marks the ledger if it is damage.
    pub fn note(&self, fault: &StoreError) {
        self.ledger.note(fault);
        self.recent_fault.note(fault);
    }

    async fn offer<C: Command>(
        &self,
        command: C,
    ) -> Result<Finished<C::Outcome>, Unanswered<C::Outcome>> {
        if self.queued.load(Ordering::Relaxed) >= self.max_queued {
            return Err((AccessError::Overloaded, None));
        }
        let (ticket, busy) = (Ticket::default(), AccessError::Busy(self.wait));
        let mut reply = self.submit(command, ticket.clone());
        let answer = match timeout(self.wait, &mut reply).await {
            Err(_) if ticket.take() => return Err((busy, None)),
            // It is being committed, which gets a wait of its own.
            Err(_) => timeout(self.wait, &mut reply).await,
            answer => answer,
        };
        let finished = answer.map_err(|_| (busy, Some(reply)))?.map_err(|_| {
            (StoreError::Unavailable("the store's writer has stopped".into()).into(), None)
        })?;
        if let (Err(fault), _) | (_, Some(Err(fault))) = (&finished.commit, &finished.decided) {
            self.note(fault);
        }
        Ok(finished)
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

/// A random id for a dispatch, a claim or a pass through the gate.
pub fn new_nonce() -> StoreResult<Nonce> {
    random_bytes().map(Nonce::from_random)
}

fn random_bytes<const N: usize>() -> StoreResult<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| StoreError::Unavailable(format!("no randomness: {error}")))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests;
