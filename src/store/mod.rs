//! Keeps the ledger in a redb file or in PostgreSQL. The rules are in [`crate::ledger`], not here.
//!
//! - [`Database`] is an opened ledger. It gives [`Snapshot`]s for reading.
//! - [`Store`] adds a writer to a database. It queues commands, and commits those that wait
//!   together in one transaction. Only [`Store::dispatch`] can create a [`Permit`].
//! - `batch.rs` seals and applies events in the same way for both backends. A backend (`file/` or
//!   `postgres/`) only reads rows and stores the result, as `tests/contract.rs` specifies.
//! - `integrity/` finds and repairs damage, and [`transfer`] makes backups and moves a ledger.
//! - [`pruning`] works out what must stay when old events are removed.

mod backend;
mod batch;
pub mod blocking;
pub mod clock;
mod copying;
mod file;
mod health;
mod integrity;
mod meta;
mod pausing;
mod postgres;
mod presence;
mod progress;
pub mod pruning;
mod queue;
mod snapshot;
pub mod transfer;
mod undo;
mod writes;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, RwLock};
use std::time::Duration;

pub use backend::{Access, Database, Location, OpenError};
use health::{RecentError, RecentLockHolder};
use integrity::BackgroundChecker;
pub use integrity::{catch_panic, repair};
pub use pausing::between_commits;
pub use postgres::{Address, AddressError};
pub use presence::{Lease, Presence};
pub use progress::ProgressReporter;
use queue::{CommandResult, CommitTicket, ResultReceiver, Writer};
pub use snapshot::{Listing, Snapshot};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::ledger::actions::dispatch::{Attempt, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::{Command, StoreError, StoreResult};
use crate::model::action::{Cause, Status};
use crate::model::ids::Nonce;
use crate::model::limits::Limits;
use crate::model::time::Timestamp;

const SETTLE_RETRY_PAUSE: Duration = Duration::from_millis(400);
/// After this many failed commits, a settlement drops a response that is larger than
/// [`MAX_RETRIED_RESPONSE_BYTES`], in case its size is what keeps the outcome from being written.
const MAX_FAILED_WRITES: usize = 3;
const MAX_RETRIED_RESPONSE_BYTES: usize = 128 * 1024;
const MAX_SETTLE_TIME: Duration = Duration::from_secs(3600);
/// A server starts after this long, even if the first check of a large ledger is still running.
const MAX_FIRST_CHECK_WAIT: Duration = Duration::from_secs(2);

/// Why a command or a read got no answer: the store failed, or it was too busy to try.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("too many commands are waiting for the store")]
    Overloaded,
    #[error("the store did not answer within {wait:?}; {}", why_busy(.lock_holder.as_deref()))]
    Busy { wait: Duration, lock_holder: Option<String> },
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn why_busy(lock_holder: Option<&str>) -> String {
    match lock_holder {
        Some(holder) => format!("{holder} holds its lock"),
        None => {
            "it may be out of reach, or another process may be paused while holding its lock".into()
        }
    }
}

/// Permission to send one request. Only a committed dispatch creates one, so nothing is sent before
/// it is on disk. Sending consumes the permit, so the request cannot be sent twice.
#[derive(Debug)]
pub struct Permit {
    attempt: Attempt,
    deadline: Timestamp,
}

impl Permit {
    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    /// Returns the attempt's deadline, converted to this machine's clock.
    pub fn deadline(&self) -> Timestamp {
        self.deadline
    }
}

/// A [`Database`] with a writer, through which a process runs its commands.
pub struct Store {
    database: Arc<Database>,
    /// This is `None` only while the store is being dropped.
    writer: Option<Box<dyn Writer>>,
    /// How many commands are waiting or being committed.
    queued: Arc<AtomicUsize>,
    /// How many commands are being undone. See `undo.rs`.
    undoing: watch::Sender<usize>,
    recent_error: RecentError,
    recent_lock_holder: RecentLockHolder,
    checker: OnceLock<BackgroundChecker>,
    /// `limits.store_queue`: with this many commands queued, new ones are refused.
    max_queued: usize,
    /// `limits.store_wait`: how long a caller waits for the store.
    wait: Duration,
}

/// A command that got no answer in time.
struct Unanswered<O> {
    error: AccessError,
    /// If the command may still be committing, its result will arrive here.
    late_reply: Option<ResultReceiver<O>>,
}

impl<O> Unanswered<O> {
    fn without_reply(error: AccessError) -> Self {
        Self { error, late_reply: None }
    }
}

impl Store {
    pub fn new(database: Database, limits: &Limits) -> StoreResult<Self> {
        Ok(Self {
            writer: Some(database.backend.clone().writer(limits.store_wait)?),
            database: Arc::new(database),
            queued: Arc::default(),
            undoing: watch::Sender::new(0),
            recent_error: RecentError::default(),
            recent_lock_holder: RecentLockHolder::default(),
            checker: OnceLock::new(),
            max_queued: limits.store_queue,
            wait: limits.store_wait,
        })
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Runs a command, and returns its outcome once its events are durable. After an error, the
    /// events may or may not have been committed.
    pub async fn run<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        let result = self.submit_and_wait(command).await.map_err(|unanswered| unanswered.error)?;
        let (outcome, _) = result.outcome()?;
        Ok(outcome)
    }

    /// Does the same as [`Self::run`], for callers on the blocking side of [`blocking`].
    pub fn run_blocking<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        blocking::wait(self.run(command))
    }

    /// Starts checking the ledger in the background, for as long as the store is open.
    ///
    /// The returned future fails if the first round finds damage within [`MAX_FIRST_CHECK_WAIT`].
    /// The checks go on whether or not the future is awaited.
    pub fn keep_checking(&self) -> StoreResult<impl Future<Output = StoreResult<()>> + use<>> {
        let (checker, first_round) = BackgroundChecker::start(&self.database)?;
        drop(self.checker.set(checker));
        Ok(async {
            match timeout(MAX_FIRST_CHECK_WAIT, first_round).await {
                Ok(Ok(Err(StoreError::Damaged(why)))) => Err(StoreError::Quarantined(why)),
                _ => Ok(()),
            }
        })
    }

    /// Decides whether a request may be sent, and returns a [`Permit`] if it may.
    ///
    /// If the commit fails after the decision to send, the dispatch may be in the log although
    /// nothing was sent. It is then settled as unsent as soon as the store allows, so that it does
    /// not end up as unknown.
    pub async fn dispatch(
        self: &Arc<Self>,
        command: impl Command<Outcome = DispatchOutcome<Attempt>>,
    ) -> Result<DispatchOutcome<Permit>, AccessError> {
        let undo = |store: Arc<Self>, outcome| async move {
            if let DispatchOutcome::Send(attempt) = outcome {
                store.settle(Settle::unanswered(attempt, Cause::Unsent)).await;
            }
        };
        let (outcome, clock_offset) = self.run_or_undo(command, undo).await?;
        Ok(match outcome {
            DispatchOutcome::Send(attempt) => {
                self.recent_error.clear();
                DispatchOutcome::Send(Permit {
                    deadline: clock_offset.locally(attempt.deadline),
                    attempt,
                })
            }
            DispatchOutcome::Replay { subject, status, response } => {
                DispatchOutcome::Replay { subject, status, response }
            }
            DispatchOutcome::Recorded { subject, recording, key } => {
                DispatchOutcome::Recorded { subject, recording, key }
            }
            DispatchOutcome::Wait(subject) => DispatchOutcome::Wait(subject),
            DispatchOutcome::Measure(query) => DispatchOutcome::Measure(query),
            DispatchOutcome::Revalidate(due) => DispatchOutcome::Revalidate(due),
            DispatchOutcome::Hold(refusal) => DispatchOutcome::Hold(refusal),
            DispatchOutcome::Refuse(refusal) => DispatchOutcome::Refuse(refusal),
        })
    }

    /// Records the outcome of a send. Returns the action's status, or `None` if nothing was
    /// recorded.
    ///
    /// This keeps trying for an hour, because no other process knows the outcome. A settlement is
    /// never refused for overload, and never withdrawn. That cannot make the queue grow without
    /// limit, since there is at most one settlement for each dispatch.
    pub async fn settle(&self, command: Settle) -> Option<Status> {
        timeout(MAX_SETTLE_TIME, self.keep_settling(command)).await.ok()?
    }

    async fn keep_settling(&self, mut command: Settle) -> Option<Status> {
        let action_id = command.attempt.subject.action_id;
        let mut failed_writes = 0;
        loop {
            if let Ok(result) = self.submit(command.clone(), CommitTicket::default()).await {
                failed_writes += usize::from(result.decided.is_some());
                match result.outcome().inspect_err(|error| self.record_error(error)) {
                    Ok((status, _)) => return status,
                    Err(error) if error.needs_operator() => {
                        let outcome = command.outcome.to_string();
                        tracing::error!(%action_id, outcome, %error, "an outcome cannot be written; resolve the action by hand once the ledger is back");
                        return None;
                    }
                    Err(error) if failed_writes == MAX_FAILED_WRITES => {
                        failed_writes += 1;
                        tracing::error!(%action_id, %error, "an outcome cannot be written; still trying");
                        // Recording the outcome matters more than being able to replay the
                        // response.
                        command.response.take_if(|response| {
                            response.bytes().len() > MAX_RETRIED_RESPONSE_BYTES
                        });
                    }
                    Err(_) => {}
                }
            }
            tokio::time::sleep(SETTLE_RETRY_PAUSE).await;
        }
    }

    /// Runs `read` on a new snapshot, off the async threads. It gives up after `limits.store_wait`.
    pub async fn read<R: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        self.with_database(|database| read(&*database.snapshot()?)).await
    }

    /// Does the same as [`Self::read`], for callers on the blocking side of [`blocking`]. Unlike a
    /// snapshot that the caller takes itself, it gives up after `limits.store_wait`.
    pub fn read_blocking<R: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        blocking::wait(self.read(read))
    }

    /// Returns the ledger's time at some moment during the call.
    pub async fn now(&self) -> Result<Timestamp, AccessError> {
        self.read(|snapshot| Ok(snapshot.now())).await
    }

    /// Runs `work` on the database, and gives up after `limits.store_wait`. The work runs off the
    /// async threads, because even a read can have to wait for another process.
    pub async fn with_database<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> StoreResult<R> + Send + 'static,
    ) -> Result<R, AccessError> {
        let database = self.database.clone();
        let task = blocking::run(move || database.contain_panic(|| work(&database)));
        let Ok(joined) = timeout(self.wait, task).await else { return Err(self.busy().await) };
        Ok(joined.flatten().inspect_err(|error| self.record_error(error))?)
    }

    /// Remembers an error for the health checks, and marks the ledger as damaged if the error says
    /// so.
    pub fn record_error(&self, error: &StoreError) {
        self.database.mark_if_damaged(error);
        self.recent_error.note(error);
    }

    /// Queues a command and waits for its result. If the writer has not reached the command within
    /// the wait, the command is withdrawn and is certain never to be committed.
    async fn submit_and_wait<C: Command>(
        &self,
        command: C,
    ) -> Result<CommandResult<C::Outcome>, Unanswered<C::Outcome>> {
        if self.queued.load(Ordering::Relaxed) >= self.max_queued {
            return Err(Unanswered::without_reply(AccessError::Overloaded));
        }
        let ticket = CommitTicket::default();
        let mut reply = self.submit(command, ticket.clone());
        let answer = match timeout(self.wait, &mut reply).await {
            Err(_) if ticket.take() => return Err(Unanswered::without_reply(self.busy().await)),
            // The writer is already committing the command, and gets one more wait to finish.
            Err(_) => timeout(self.wait, &mut reply).await,
            answer => answer,
        };
        let Ok(answer) = answer else {
            return Err(Unanswered { error: self.busy().await, late_reply: Some(reply) });
        };
        let Ok(result) = answer else {
            let stopped = StoreError::Unavailable("the store's writer has stopped".into());
            return Err(Unanswered::without_reply(stopped.into()));
        };
        if let (Err(error), _) | (_, Some(Err(error))) = (&result.commit, &result.decided) {
            self.record_error(error);
        }
        Ok(result)
    }

    /// Hands a command to the writer, however long the queue is.
    fn submit<C: Command>(&self, command: C, ticket: CommitTicket) -> ResultReceiver<C::Outcome> {
        let (queued, reply) = queue::prepare(command, ticket, &self.queued);
        if let Some(writer) = &self.writer {
            writer.submit(queued);
        }
        reply
    }
}

/// Read-locked by each store while it closes.
static CLOSING: RwLock<()> = RwLock::new(());

/// Waits for the stores that other threads are closing, so that the process can end without
/// cutting a close short. A task that holds the last handle on a store closes it on a worker thread.
pub fn wait_for_closes() {
    drop(CLOSING.write());
}

impl Drop for Store {
    /// Lets the backend close cleanly. If commands are still queued, the writer may be stuck behind
    /// another process, so it is not waited for.
    fn drop(&mut self) {
        if let (Some(writer), 0) = (self.writer.take(), self.queued.load(Ordering::Relaxed)) {
            let _closing = CLOSING.read();
            writer.close();
        }
    }
}

/// Returns a random id for a dispatch, a claim or a pass through the gate.
pub fn new_nonce() -> StoreResult<Nonce> {
    random_bytes().map(Nonce::from_random)
}

pub fn random_bytes<const N: usize>() -> StoreResult<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| StoreError::caused_by(format!("no randomness: {error}"), error))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests;
