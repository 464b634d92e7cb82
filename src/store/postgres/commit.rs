//! Commits a batch of commands, usually in two round trips: the first locks and fetches the rows,
//! and the second writes and commits.

use std::collections::HashSet;
use std::time::Duration;

use super::PostgresLedger;
use super::errors::{FailureKind, SqlError, SqlResult};
use super::locks::Locks;
use super::lookup::{Fetched, Lookup, Query, fetch, first, found};
use super::pool::{SqlSession, Statement};
use super::rehearsal::{Guesses, Rehearsal, RehearsalInputs};
use super::schema::BEGIN;
use super::status::LedgerStatus;
use super::writing::statement;
use crate::ledger::rows::erased::row_name;
use crate::ledger::rows::{PruneMarkRow, RowTable};
use crate::ledger::{StoreError, StoreResult};
use crate::model::pruning::PruneMark;
use crate::model::time::Timestamp;
use crate::store::clock::{self, ClockOffset};
use crate::store::queue::QueuedCommand;
use crate::store::writes::Writes;

/// The most rounds of fetching and rehearsing. Each round can reveal another row that is needed.
const MAX_ROUNDS: usize = 16;
/// A gateway that is paused or cut off in a transaction loses its locks after this long.
const MAX_IDLE: Duration = Duration::from_secs(2);
/// A batch that would write more bytes than this is split.
const MAX_BATCH_BYTES: usize = 1024 * 1024;
/// About how much is sent for each row that pruning writes, with what it deletes.
const PRUNED_ROW_BYTES: usize = 256;
/// The slowest link that a large write is given time to cross.
const MIN_BYTES_PER_SECOND: usize = 128 * 1024;

/// One attempt to commit a batch. Call [`Self::plan`], and then [`Self::commit`].
pub struct Transaction<'a> {
    pub database: &'a PostgresLedger,
    pub guesses: &'a Guesses,
    pub session: SqlSession,
    pub commands: Vec<&'a mut dyn QueuedCommand>,
    /// The stored responses that the commands read. They are large, so they are fetched with no
    /// lock held: a server that is stuck sending one to a paused gateway does not count as idle, so
    /// [`MAX_IDLE`] would never release the locks.
    pub responses: Fetched,
}

/// The rows that were fetched, and the positions that were taken, while the locks were held.
#[derive(Default)]
struct LockedRows {
    rows: Fetched,
    positions: Vec<u64>,
}

fn size_in_bytes(writes: &Writes) -> usize {
    let events = writes.events.iter().map(|event| event.sealed.bytes.len());
    let responses = writes.responses.values().flatten().map(|response| response.bytes().len());
    let others = writes.states.values().chain(writes.attachments.values().flatten());
    let pruned_rows = writes.removals.iter().map(|removal| removal.rows.len() * PRUNED_ROW_BYTES);
    events.chain(responses).chain(others.map(|bytes| bytes.len())).chain(pruned_rows).sum()
}

fn idle_limit(span: Duration) -> String {
    format!("SET LOCAL idle_in_transaction_session_timeout = {}", span.as_millis())
}

fn too_many_rounds() -> SqlError {
    StoreError::Unavailable("the rows kept changing while they were being locked".into()).into()
}

impl Transaction<'_> {
    /// Guesses which rows the commands need, without taking a lock. If they need too many locks or
    /// would write too much, the later commands are dropped from the transaction.
    pub async fn plan(&mut self) -> SqlResult<Rehearsal> {
        for round in 0..MAX_ROUNDS {
            let plan = self.rehearse(&LockedRows::default(), clock::now())?;
            let worth_fetching = self.guesses.worth_fetching(&plan, round == 0);
            let is_too_much =
                plan.locks.is_too_many() || size_in_bytes(&plan.writes) > MAX_BATCH_BYTES;
            if !worth_fetching.is_empty() {
                let rows = self.session.query(&fetch(&worth_fetching)).await?;
                self.guesses.learn(&found(worth_fetching, &rows)?);
            } else if is_too_much && self.commands.len() > 1 {
                self.commands.truncate(self.commands.len() / 2);
            } else {
                return Ok(plan);
            }
        }
        Err(too_many_rounds())
    }

    /// Takes the plan's locks, fetches its rows, and rehearses again, until a rehearsal has guessed
    /// nothing and needs no more locks. That rehearsal is then committed.
    ///
    /// If this fails, nothing was committed, unless the failure is [`FailureKind::Other`].
    pub async fn commit(&mut self, plan: Rehearsal, lock_wait: Duration) -> SqlResult<ClockOffset> {
        let mut locks = plan.locks;
        let mut wanted = plan.keys;
        let mut events = plan.writes.events.len();
        // What the open transaction has so far. With `None`, the next round begins a new
        // transaction.
        let mut open = None;
        for _ in 0..MAX_ROUNDS {
            if self.fetch_responses(&wanted).await? {
                open = None;
            }
            let fresh = || LockedRows { rows: self.responses.clone(), positions: Vec::new() };
            let (mut held, clock_offset) = open.take().unwrap_or_else(|| (fresh(), None));
            let begin = clock_offset.is_none().then_some((&locks, lock_wait));
            let sent_at = clock::now();
            let status = self.fetch(begin, &wanted, events, &mut held).await?;
            let clock_offset = clock_offset.unwrap_or(ClockOffset::between(sent_at, status.began));

            let rehearsal = self.rehearse(&held, status.now)?;
            let has_guessed = rehearsal.keys.iter().any(|key| !held.rows.contains_key(key));
            wanted = rehearsal.keys;
            events = rehearsal.writes.events.len();
            if !locks.covers(&rehearsal.locks) {
                // Taking more locks now, out of order, could deadlock. So the transaction starts
                // again.
                locks.widen(rehearsal.locks);
                continue;
            }
            if has_guessed || events > held.positions.len() || !self.reserve() {
                open = Some((held, Some(clock_offset)));
                continue;
            }
            if events == 0 {
                self.session.end(Vec::new(), "ROLLBACK").await?;
            } else {
                self.write(&rehearsal.writes).await?;
            }
            return Ok(clock_offset);
        }
        Err(too_many_rounds())
    }

    /// Sends the writes and `COMMIT` in one round trip.
    async fn write(&mut self, writes: &Writes) -> SqlResult<()> {
        // The server counts the time that a statement takes to arrive as idle.
        let transfer_time =
            Duration::from_secs((size_in_bytes(writes) / MIN_BYTES_PER_SECOND) as u64);
        let sql = statement(writes)?;
        let longer = idle_limit(MAX_IDLE + transfer_time);
        let steps = (!transfer_time.is_zero()).then_some(Statement::Plain(&longer));
        self.session.extra_time = transfer_time;
        let committed = self
            .session
            .end(steps.into_iter().chain([Statement::Query(&sql)]).collect(), "COMMIT")
            .await;
        self.guesses.learn_written(writes);
        if let (Ok(()), Some(newest)) = (&committed, writes.events.last()) {
            self.database.last_seen.advance(newest.position, newest.sealed.hash);
        }
        // If the connection ended, the commit may still have landed, so it must not be retried.
        committed.map_err(|failure| match failure.kind {
            FailureKind::Closed => SqlError { kind: FailureKind::Other, ..failure },
            _ => failure,
        })
    }

    /// Fetches the responses among `keys` that are not here yet. Returns true if there were any, in
    /// which case the open transaction was rolled back to release its locks.
    async fn fetch_responses(&mut self, keys: &HashSet<Lookup>) -> SqlResult<bool> {
        let is_lacking =
            |key: &&Lookup| key.query == Query::Response && !self.responses.contains_key(key);
        let lacking: Vec<_> = keys.iter().filter(is_lacking).cloned().collect();
        if lacking.is_empty() {
            return Ok(false);
        }
        let undo = (!self.session.is_idle).then_some(Statement::Plain("ROLLBACK"));
        let sql = fetch(&lacking);
        let statements: Vec<_> = undo.into_iter().chain([Statement::Query(&sql)]).collect();
        let rows = self.session.run(&statements).await?;
        self.session.is_idle = true;
        drop(sql);
        self.responses.extend(found(lacking, &rows)?);
        Ok(true)
    }

    /// Adds to `held` the `keys` that it lacks, and enough positions for `events` events. It also
    /// checks that the ledger can be written. With `begin`, it first starts a new transaction and
    /// takes those locks, waiting for each no longer than the given time.
    async fn fetch(
        &mut self,
        begin: Option<(&Locks, Duration)>,
        keys: &HashSet<Lookup>,
        events: usize,
        held: &mut LockedRows,
    ) -> SqlResult<LedgerStatus> {
        let lacking = events.saturating_sub(held.positions.len());
        let positions = (lacking > 0).then(|| Query::Positions.named(lacking));
        let mut keys: Vec<_> =
            keys.iter().filter(|key| !held.rows.contains_key(key)).cloned().collect();
        let seen_event = self.database.last_seen.get();
        let seen_event_key =
            seen_event.map(|seen_event| Query::EventHash.named(seen_event.position));
        keys.extend(seen_event_key.clone());
        keys.extend(positions.clone().into_iter().chain([LedgerStatus::key()]));

        // The fetch is a statement of its own, so it sees all that was committed while the locks
        // were awaited.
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
                    .run(&[
                        Statement::Plain(&begin),
                        Statement::Query(&lock),
                        Statement::Query(&sql),
                    ])
                    .await
            }
            None => self.session.query(&sql).await,
        }?;
        drop(sql);
        let found = found(keys, &rows)?;
        let status = LedgerStatus::among(&found)?;
        status.meta.check_writable(&self.database.salt)?;
        status.check_settings()?;
        if let Some((seen_event, hash)) =
            seen_event.zip(seen_event_key.and_then(|key| found.get(&key)))
        {
            let found = first(hash)?;
            if found.is_some() || !seen_event.is_pruned(self.prune_mark().await?) {
                seen_event.check(found)?;
            }
        }
        if let Some(taken) = positions.and_then(|key| found.get(&key)) {
            held.positions.extend(first::<Vec<u64>>(taken)?.unwrap_or_default());
        }
        self.guesses.learn(&found);
        held.rows.extend(found);
        Ok(status)
    }

    async fn prune_mark(&mut self) -> SqlResult<Option<PruneMark>> {
        let key = Query::Row(RowTable::Memos).named(row_name::<PruneMarkRow>(&()));
        let rows = self.session.query(&fetch([&key])).await?;
        Ok(first(&found([key], &rows)?.into_values().next().unwrap_or_default())?)
    }

    fn rehearse(&mut self, held: &LockedRows, now: Timestamp) -> StoreResult<Rehearsal> {
        let inputs = RehearsalInputs {
            salt: &self.database.salt,
            gateways_query: self.database.connectivity.gateways_query(),
            guesses: self.guesses,
            fetched: &held.rows,
            positions: &held.positions,
            now,
        };
        inputs.rehearse(
            self.commands.iter_mut().map(|command| &mut **command as &mut dyn QueuedCommand),
        )
    }

    /// Reserves the commands. Returns false if one was withdrawn, in which case the rest must be
    /// decided again without it.
    fn reserve(&mut self) -> bool {
        let count = self.commands.len();
        self.commands.retain_mut(|command| command.reserve());
        self.commands.len() == count
    }
}
