//! One transaction for a batch of commands: a round trip to lock and fetch, and one to write and commit.

use std::collections::HashSet;
use std::time::Duration;

use super::PostgresLedger;
use super::locks::Locks;
use super::lookup::{Found, Key, Kind, Status, fetch, first, found};
use super::pool::{Session, Step};
use super::rehearsal::{Guesses, Rehearsal, Stage};
use super::schema::BEGIN;
use super::sql::{Failed, Tried, Trouble};
use super::writing::statement;
use crate::ledger::{StoreError, StoreResult};
use crate::model::time::Timestamp;
use crate::store::clock::{self, ClockOffset};
use crate::store::job::Job;
use crate::store::writes::Writes;

/// Each round follows a row that the one before found to be needed.
const MAX_ROUNDS: usize = 16;
/// A gateway that is paused or cut off in a transaction loses its locks after this long.
const MAX_IDLE: Duration = Duration::from_secs(2);
/// A batch that would write more bytes than this is split.
const MAX_BATCH_BYTES: usize = 1024 * 1024;
/// The slowest link that a large write is given time to cross.
const MIN_BYTES_PER_SECOND: usize = 128 * 1024;

pub struct Transaction<'a> {
    pub database: &'a PostgresLedger,
    pub guesses: &'a Guesses,
    pub session: Session,
    pub jobs: Vec<&'a mut dyn Job>,
    /// These are fetched with no lock held: a server that waits to hand much to a paused gateway is
    /// not idle, and would keep its locks.
    pub responses: Found,
}

/// What is known under the locks.
#[derive(Default)]
struct Held {
    rows: Found,
    positions: Vec<u64>,
}

fn weight(writes: &Writes) -> usize {
    let events = writes.events.iter().map(|event| event.sealed.bytes.len());
    let responses = writes.responses.values().flatten().map(|response| response.bytes().len());
    events.chain(responses).chain(writes.states.values().map(|state| state.len())).sum()
}

fn idle_limit(span: Duration) -> String {
    format!("SET LOCAL idle_in_transaction_session_timeout = {}", span.as_millis())
}

fn unsettled() -> Failed {
    StoreError::Unavailable("the rows kept changing while they were being locked".into()).into()
}

impl Transaction<'_> {
    /// Guesses what the jobs need. It leaves out the last ones, if they make that too much.
    pub async fn plan(&mut self) -> Tried<Rehearsal> {
        for round in 0..MAX_ROUNDS {
            let plan = self.rehearse(&Held::default(), clock::now())?;
            let doubtful = self.guesses.doubtful(&plan, round == 0);
            let is_too_much = plan.locks.is_too_many() || weight(&plan.writes) > MAX_BATCH_BYTES;
            if !doubtful.is_empty() {
                let rows = self.session.query(&fetch(&doubtful)).await?;
                self.guesses.learn(&found(doubtful, &rows)?);
            } else if is_too_much && self.jobs.len() > 1 {
                self.jobs.truncate(self.jobs.len() / 2);
            } else {
                return Ok(plan);
            }
        }
        Err(unsettled())
    }

    /// Unless it fails with [`Trouble::Other`], nothing was committed.
    pub async fn commit(&mut self, plan: Rehearsal, lock_wait: Duration) -> Tried<ClockOffset> {
        let (mut locks, mut wanted) = (plan.locks, plan.keys);
        let (mut events, mut held) = (plan.writes.events.len(), None);
        for _ in 0..MAX_ROUNDS {
            if self.fetch_responses(&wanted).await? {
                held = None;
            }
            let fresh = || Held { rows: self.responses.clone(), positions: Vec::new() };
            let (mut rows, lead) = held.take().unwrap_or_else(|| (fresh(), None));
            let begin = lead.is_none().then_some((&locks, lock_wait));
            let sent_at = clock::now();
            let status = self.fetch(begin, &wanted, events, &mut rows).await?;
            let lead = lead.unwrap_or(ClockOffset::between(sent_at, status.began));

            let run = self.rehearse(&rows, status.now)?;
            let has_guessed = run.keys.iter().any(|key| !rows.rows.contains_key(key));
            (wanted, events) = (run.keys, run.writes.events.len());
            if !locks.covers(&run.locks) {
                // Taking them now, out of order, could deadlock.
                locks.widen(run.locks);
            } else if has_guessed || events > rows.positions.len() || !self.seize() {
                held = Some((rows, Some(lead)));
            } else if events == 0 {
                return self.session.end(Vec::new(), "ROLLBACK").await.map(|()| lead);
            } else {
                return self.write(&run.writes).await.map(|()| lead);
            }
        }
        Err(unsettled())
    }

    async fn write(&mut self, writes: &Writes) -> Tried<()> {
        // The server counts the time that a statement takes to arrive as idle.
        let crossing = Duration::from_secs((weight(writes) / MIN_BYTES_PER_SECOND) as u64);
        let (sql, longer) = (statement(writes)?, idle_limit(MAX_IDLE + crossing));
        let steps = (!crossing.is_zero()).then_some(Step::Plain(&longer));
        self.session.allowance = crossing;
        let committed = self
            .session
            .end(steps.into_iter().chain([Step::Query(&sql)]).collect(), "COMMIT")
            .await;
        self.guesses.learn_written(writes);
        if let (Ok(()), Some(newest)) = (&committed, writes.events.last()) {
            self.database.last_seen.advance(newest.position, newest.sealed.hash);
        }
        committed.map_err(|failed| match failed.trouble {
            Trouble::Closed => Failed { trouble: Trouble::Other, ..failed },
            _ => failed,
        })
    }

    /// True if there were any to fetch, which ends the transaction.
    async fn fetch_responses(&mut self, keys: &HashSet<Key>) -> Tried<bool> {
        let is_lacking =
            |key: &&Key| key.kind == Kind::Response && !self.responses.contains_key(key);
        let lacking: Vec<_> = keys.iter().filter(is_lacking).cloned().collect();
        if lacking.is_empty() {
            return Ok(false);
        }
        let undo = (!self.session.is_idle).then_some(Step::Plain("ROLLBACK"));
        let sql = fetch(&lacking);
        let rows =
            self.session.run(&Vec::from_iter(undo.into_iter().chain([Step::Query(&sql)]))).await?;
        self.session.is_idle = true;
        drop(sql);
        self.responses.extend(found(lacking, &rows)?);
        Ok(true)
    }

    /// Adds what `held` lacks of `keys` and of `events` positions, in a new transaction if `begin` says so.
    async fn fetch(
        &mut self,
        begin: Option<(&Locks, Duration)>,
        keys: &HashSet<Key>,
        events: usize,
        held: &mut Held,
    ) -> Tried<Status> {
        let lacking = events.saturating_sub(held.positions.len());
        let positions = (lacking > 0).then(|| Kind::Positions.named(lacking));
        let mut keys: Vec<_> =
            keys.iter().filter(|key| !held.rows.contains_key(key)).cloned().collect();
        let landmark = self.database.last_seen.get();
        let landmark_key = landmark.map(|landmark| Kind::EventHash.named(landmark.position));
        keys.extend(landmark_key.clone());
        keys.extend(positions.clone().into_iter().chain([Status::key()]));

        // The fetch is a statement of its own, so it sees all that was committed while the locks were awaited.
        let sql = fetch(&keys);
        let rows = match begin {
            Some((locks, wait)) => {
                let undo = if std::mem::take(&mut self.session.is_idle) { "" } else { "ROLLBACK;" };
                let begin = format!(
                    "{undo} {BEGIN}; {}; SET LOCAL lock_timeout = {}",
                    idle_limit(MAX_IDLE),
                    wait.as_millis().clamp(1, i32::MAX as u128)
                );
                let lock = locks.sql();
                self.session
                    .run(&[Step::Plain(&begin), Step::Query(&lock), Step::Query(&sql)])
                    .await
            }
            None => self.session.query(&sql).await,
        }?;
        drop(sql);
        let found = found(keys, &rows)?;
        let status = Status::among(&found)?;
        status.meta.check_writable(&self.database.salt)?;
        status.check_settings()?;
        if let Some((landmark, hash)) = landmark.zip(landmark_key.and_then(|key| found.get(&key))) {
            landmark.check(first(hash)?)?;
        }
        if let Some(taken) = positions.and_then(|key| found.get(&key)) {
            held.positions.extend(first::<Vec<u64>>(taken)?.unwrap_or_default());
        }
        self.guesses.learn(&found);
        held.rows.extend(found);
        Ok(status)
    }

    fn rehearse(&mut self, held: &Held, now: Timestamp) -> StoreResult<Rehearsal> {
        let stage = Stage {
            salt: &self.database.salt,
            living: self.database.link.living(),
            guesses: self.guesses,
            fetched: &held.rows,
            positions: &held.positions,
            now,
        };
        stage.rehearse(self.jobs.iter_mut().map(|job| &mut **job as &mut dyn Job))
    }

    /// False if a job was withdrawn, so that the rest must be decided again without it.
    fn seize(&mut self) -> bool {
        let count = self.jobs.len();
        self.jobs.retain_mut(|job| job.seize());
        self.jobs.len() == count
    }
}
