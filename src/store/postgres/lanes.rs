//! The PostgreSQL writer, which spreads commands over a few lanes. A lane is a task that commits
//! one batch at a time on one connection.
//!
//! Commands that wait together commit together. A run's chain is in only one lane at a time, so a
//! gateway never waits for a lock on a run that it holds itself.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::PostgresLedger;
use super::commit::Transaction;
use super::errors::{FailureKind, SqlResult};
use super::pool::SessionPool;
use super::rehearsal::Guesses;
use crate::ledger::StoreResult;
use crate::model::ids::RunId;
use crate::store::clock::ClockOffset;
use crate::store::pausing::LockingWork;
use crate::store::queue::{QueuedCommand, Writer};

const LANES: usize = 4;
const MAX_BATCH_COMMANDS: usize = 128;
/// A batch with commands of several runs waits only this long for a lock. It is then split by run,
/// so that one run's contention holds up no other run.
const MIXED_LOCK_WAIT: Duration = Duration::from_millis(100);
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
const SETTINGS: &str = "SET tcp_user_timeout = '5s'";

/// Which other commands a command may share its commit with. It narrows after a batch fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    Anyone,
    OwnChain,
    Nobody,
}

struct WaitingCommand {
    command: Box<dyn QueuedCommand>,
    chain: Option<RunId>,
    sharing: Sharing,
    /// A command is tried again after a closed connection, but only once.
    has_met_closed_connection: bool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<WaitingCommand>,
    busy_chains: HashSet<Option<RunId>>,
    running_lanes: usize,
}

impl Queue {
    /// Takes the next batch, and returns it with its chains, which are busy from now on. Commands
    /// that were withdrawn are dropped.
    fn take(&mut self) -> (Vec<WaitingCommand>, HashSet<Option<RunId>>) {
        let mut batch = Vec::<WaitingCommand>::new();
        for next in std::mem::take(&mut self.waiting) {
            if next.command.is_withdrawn() {
                continue;
            }
            let joins = batch.first().is_none_or(|first| match (first.sharing, next.sharing) {
                (Sharing::Anyone, Sharing::Anyone) => true,
                (Sharing::Nobody, _) | (_, Sharing::Nobody) => false,
                _ => first.sharing != Sharing::Anyone && first.chain == next.chain,
            });
            if joins && batch.len() < MAX_BATCH_COMMANDS && self.is_free(&next) {
                batch.push(next);
            } else {
                self.waiting.push_back(next);
            }
        }
        let chains: HashSet<_> = batch.iter().map(|waiting| waiting.chain.clone()).collect();
        self.busy_chains.extend(chains.iter().cloned());
        (batch, chains)
    }

    /// Whether no lane is working on the command's chain.
    fn is_free(&self, waiting: &WaitingCommand) -> bool {
        !self.busy_chains.contains(&waiting.chain)
    }
}

/// The queue of commands, and what the lanes that serve it share.
pub struct Lanes {
    database: Arc<PostgresLedger>,
    pool: SessionPool,
    guesses: Guesses,
    lock_wait: Duration,
    queue: Mutex<Queue>,
}

impl Writer for Arc<Lanes> {
    fn submit(&self, command: Box<dyn QueuedCommand>) {
        let chain = command.chain().cloned();
        let waiting = WaitingCommand {
            command,
            chain,
            sharing: Sharing::Anyone,
            has_met_closed_connection: false,
        };
        let mut queue = self.queue();
        let is_free = queue.is_free(&waiting);
        queue.waiting.push_back(waiting);
        if is_free {
            self.add_lane(&mut queue);
        }
    }
}

impl Lanes {
    pub fn new(database: Arc<PostgresLedger>, lock_wait: Duration) -> StoreResult<Arc<Self>> {
        let timeout = lock_wait.max(MIN_TIMEOUT).saturating_add(Duration::from_secs(1));
        let pool = database.pool(SETTINGS, LANES, timeout)?;
        Ok(Arc::new(Self {
            database,
            pool,
            guesses: Guesses::default(),
            lock_wait,
            queue: Mutex::default(),
        }))
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_lane(self: &Arc<Self>, queue: &mut Queue) {
        if queue.running_lanes < LANES {
            queue.running_lanes += 1;
            self.database.driver.spawn(self.clone().run_lane());
        }
    }

    /// Commits batches until no waiting command is free to run.
    async fn run_lane(self: Arc<Self>) {
        loop {
            let (batch, chains) = {
                let mut queue = self.queue();
                let (batch, chains) = queue.take();
                if batch.is_empty() {
                    queue.running_lanes -= 1;
                    return;
                }
                if queue.waiting.iter().any(|waiting| queue.is_free(waiting)) {
                    self.add_lane(&mut queue);
                }
                (batch, chains)
            };
            let unfinished = self.run_batch(batch, chains.len() > 1).await;
            let mut queue = self.queue();
            queue.busy_chains.retain(|chain| !chains.contains(chain));
            for waiting in unfinished.into_iter().rev() {
                queue.waiting.push_front(waiting);
            }
        }
    }

    /// Commits a batch and answers its callers. Returns the commands that must wait for another
    /// turn. `is_mixed` says that the batch has commands of more than one chain.
    async fn run_batch(
        &self,
        mut batch: Vec<WaitingCommand>,
        is_mixed: bool,
    ) -> Vec<WaitingCommand> {
        let lock_wait = if is_mixed { MIXED_LOCK_WAIT.min(self.lock_wait) } else { self.lock_wait };
        let mut tried = batch.len();
        let commit = self.commit(&mut batch, &mut tried, lock_wait).await;
        let mut unfinished = batch.split_off(tried);
        let kind = commit.as_ref().err().map(|failure| failure.kind);
        let commit = commit.map_err(Into::into);
        for mut waiting in batch {
            match kind {
                Some(FailureKind::Contended) if is_mixed => waiting.sharing = Sharing::OwnChain,
                // One command may have caused the refusal, so each is tried again alone.
                Some(FailureKind::Refused) if tried > 1 => waiting.sharing = Sharing::Nobody,
                Some(FailureKind::Closed) if !waiting.has_met_closed_connection => {
                    waiting.has_met_closed_connection = true
                }
                _ => {
                    waiting.command.finish(commit.clone());
                    continue;
                }
            }
            unfinished.push(waiting);
        }
        unfinished
    }

    /// Commits as many of the batch's first commands as fit, and sets `tried` to that number.
    async fn commit(
        &self,
        batch: &mut [WaitingCommand],
        tried: &mut usize,
        lock_wait: Duration,
    ) -> SqlResult<ClockOffset> {
        let _work = LockingWork::begin().await;
        let mut transaction = Transaction {
            database: &self.database,
            guesses: &self.guesses,
            session: self.pool.session().await?,
            responses: Default::default(),
            commands: batch
                .iter_mut()
                .map(|waiting| &mut *waiting.command as &mut dyn QueuedCommand)
                .collect(),
        };
        let plan = transaction.plan().await?;
        *tried = transaction.commands.len();
        transaction.commit(plan, lock_wait).await
    }
}
