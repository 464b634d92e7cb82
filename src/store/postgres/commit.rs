//! One transaction for a batch of commands: a round trip to lock and fetch, and one to write and commit.

use std::collections::HashSet;
use std::time::Duration;

use super::Database;
use super::locks::Locks;
use super::lookup::{Found, Key, Kind, Status, fetch, first, found};
use super::pool::{Session, Step};
use super::rehearsal::{Guesses, Rehearsal, Stage};
use super::schema::BEGIN;
use super::sql::{Failed, Tried, Trouble};
use super::writing::statement;
use crate::ledger::{Fault, Read};
use crate::model::time::Timestamp;
use crate::store::clock::{self, Lead};
use crate::store::job::Job;

/// Each round follows a row that the one before found to be needed.
const MAX_ROUNDS: usize = 16;

pub struct Transaction<'a> {
    pub database: &'a Database,
    pub guesses: &'a Guesses,
    pub session: Session,
    pub jobs: Vec<&'a mut dyn Job>,
}

/// What is known under the locks.
#[derive(Default)]
struct Held {
    rows: Found,
    positions: Vec<u64>,
}

fn unsettled() -> Failed {
    Fault::Unavailable("the rows kept changing while they were being locked".into()).into()
}

impl Transaction<'_> {
    /// Guesses what the jobs need. It leaves out the last ones, if they make that too much to lock.
    pub async fn plan(&mut self) -> Tried<Rehearsal> {
        for round in 0..MAX_ROUNDS {
            let plan = self.rehearse(&Held::default(), clock::now())?;
            let doubtful = self.guesses.doubtful(&plan, round == 0);
            if !doubtful.is_empty() {
                let rows = self.session.query(&fetch(&doubtful)).await?;
                self.guesses.learn(&found(doubtful, &rows)?);
            } else if plan.locks.is_too_many() && self.jobs.len() > 1 {
                self.jobs.truncate(self.jobs.len() / 2);
            } else {
                return Ok(plan);
            }
        }
        Err(unsettled())
    }

    /// Unless it fails with [`Trouble::Other`], nothing was committed.
    pub async fn commit(&mut self, plan: Rehearsal, lock_wait: Duration) -> Tried<Lead> {
        let (mut locks, mut wanted) = (plan.locks, plan.keys);
        let (mut events, mut held) = (plan.writes.events.len(), None);
        for _ in 0..MAX_ROUNDS {
            let (mut rows, lead) = held.take().unwrap_or((Held::default(), None));
            let begin = lead.is_none().then_some((&locks, lock_wait));
            let sent_at = clock::now();
            let status = self.fetch(begin, &wanted, events, &mut rows).await?;
            let lead = lead.unwrap_or(Lead::between(sent_at, status.began));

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
                let sql = statement(&run.writes)?;
                let committed = self.session.end(vec![Step::Query(&sql)], "COMMIT").await;
                self.guesses.learn_written(&run.writes);
                return committed.map(|()| lead).map_err(|failed| match failed.trouble {
                    Trouble::Closed => Failed { trouble: Trouble::Other, ..failed },
                    _ => failed,
                });
            }
        }
        Err(unsettled())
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
        keys.extend(positions.clone().into_iter().chain([Status::key()]));

        // The fetch is a statement of its own, so it sees all that was committed while the locks were awaited.
        let sql = fetch(&keys);
        let rows = match begin {
            Some((locks, wait)) => {
                let undo = if std::mem::take(&mut self.session.is_idle) { "" } else { "ROLLBACK;" };
                let begin =
                    format!("{undo} {BEGIN}; SET LOCAL lock_timeout = {}", wait.as_millis().max(1));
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
        status.check_durable()?;
        if let Some(taken) = positions.and_then(|key| found.get(&key)) {
            held.positions.extend(first::<Vec<u64>>(taken)?.unwrap_or_default());
        }
        self.guesses.learn(&found);
        held.rows.extend(found);
        Ok(status)
    }

    fn rehearse(&mut self, held: &Held, now: Timestamp) -> Read<Rehearsal> {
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
