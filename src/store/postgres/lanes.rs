//! Shares commands out among a few connections. Those that wait together commit together, and a
//! chain is in one lane at a time, so a gateway never waits for its own lock on a run.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::PostgresLedger;
use super::commit::Transaction;
use super::pool::Pool;
use super::rehearsal::Guesses;
use super::sql::{Tried, Trouble};
use crate::ledger::StoreResult;
use crate::model::ids::RunId;
use crate::store::clock::ClockOffset;
use crate::store::job::{Job, Writer};

const LANES: usize = 4;
const MAX_BATCH_COMMANDS: usize = 128;
/// Commands of several runs wait this long for a lock, and then part, so that one run holds up no other.
const MIXED_LOCK_WAIT: Duration = Duration::from_millis(100);
const MIN_PATIENCE: Duration = Duration::from_secs(5);
const SETTINGS: &str = "SET tcp_user_timeout = '5s'";

/// Whom a command may share its commit with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Company {
    Anyone,
    OwnChain,
    Nobody,
}

struct Waiting {
    job: Box<dyn Job>,
    chain: Option<RunId>,
    company: Company,
    has_met_closed_connection: bool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    busy_chains: HashSet<Option<RunId>>,
    running_lanes: usize,
}

impl Queue {
    /// The next batch, and its chains, which are busy from now on.
    fn take(&mut self) -> (Vec<Waiting>, HashSet<Option<RunId>>) {
        let mut batch = Vec::<Waiting>::new();
        for next in std::mem::take(&mut self.waiting) {
            let joins = batch.first().is_none_or(|first| match (first.company, next.company) {
                (Company::Anyone, Company::Anyone) => true,
                (Company::Nobody, _) | (_, Company::Nobody) => false,
                _ => first.company != Company::Anyone && first.chain == next.chain,
            });
            match joins && batch.len() < MAX_BATCH_COMMANDS && self.is_free(&next) {
                _ if next.job.is_withdrawn() => {}
                true => batch.push(next),
                false => self.waiting.push_back(next),
            }
        }
        let chains: HashSet<_> = batch.iter().map(|it| it.chain.clone()).collect();
        self.busy_chains.extend(chains.iter().cloned());
        (batch, chains)
    }

    fn is_free(&self, waiting: &Waiting) -> bool {
        !self.busy_chains.contains(&waiting.chain)
    }
}

pub struct Lanes {
    database: Arc<PostgresLedger>,
    pool: Pool,
    guesses: Guesses,
    lock_wait: Duration,
    queue: Mutex<Queue>,
}

impl Writer for Arc<Lanes> {
    fn submit(&self, job: Box<dyn Job>) {
        let (chain, company) = (job.chain().cloned(), Company::Anyone);
        let waiting = Waiting { job, chain, company, has_met_closed_connection: false };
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
        let patience = lock_wait.max(MIN_PATIENCE).saturating_add(Duration::from_secs(1));
        let pool = database.pool(SETTINGS, LANES, patience)?;
        let (guesses, queue) = Default::default();
        Ok(Arc::new(Self { database, pool, guesses, lock_wait, queue }))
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

    async fn run_lane(self: Arc<Self>) {
        loop {
            let (batch, chains) = {
                let mut queue = self.queue();
                let taken = queue.take();
                if taken.0.is_empty() {
                    queue.running_lanes -= 1;
                    return;
                }
                if queue.waiting.iter().any(|it| queue.is_free(it)) {
                    self.add_lane(&mut queue);
                }
                taken
            };
            let unfinished = self.run_batch(batch, chains.len() > 1).await;
            let mut queue = self.queue();
            queue.busy_chains.retain(|chain| !chains.contains(chain));
            unfinished.into_iter().rev().for_each(|it| queue.waiting.push_front(it));
        }
    }

    /// Gives back the commands that are to wait for another turn.
    async fn run_batch(&self, mut batch: Vec<Waiting>, is_mixed: bool) -> Vec<Waiting> {
        let lock_wait = if is_mixed { MIXED_LOCK_WAIT.min(self.lock_wait) } else { self.lock_wait };
        let mut tried = batch.len();
        let commit = self.commit(&mut batch, &mut tried, lock_wait).await;
        let mut unfinished = batch.split_off(tried);
        let trouble = commit.as_ref().err().map(|failed| failed.trouble);
        let commit = commit.map_err(Into::into);
        for mut waiting in batch {
            match trouble {
                Some(Trouble::Contended) if is_mixed => waiting.company = Company::OwnChain,
                // It may be one command's fault.
                Some(Trouble::Refused) if tried > 1 => waiting.company = Company::Nobody,
                Some(Trouble::Closed) if !waiting.has_met_closed_connection => {
                    waiting.has_met_closed_connection = true
                }
                _ => {
                    waiting.job.finish(commit.clone());
                    continue;
                }
            }
            unfinished.push(waiting);
        }
        unfinished
    }

    /// `tried` becomes how many of the batch's first commands the result is about.
    async fn commit(
        &self,
        batch: &mut [Waiting],
        tried: &mut usize,
        lock_wait: Duration,
    ) -> Tried<ClockOffset> {
        let mut transaction = Transaction {
            database: &self.database,
            guesses: &self.guesses,
            session: self.pool.session().await?,
            responses: Default::default(),
            jobs: batch.iter_mut().map(|it| &mut *it.job as &mut dyn Job).collect(),
        };
        let plan = transaction.plan().await?;
        *tried = transaction.jobs.len();
        transaction.commit(plan, lock_wait).await
    }
}
