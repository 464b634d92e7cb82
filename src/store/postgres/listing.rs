//! A snapshot of the database: one read-only transaction, listed through cursors.

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio_postgres::Row;

use super::PostgresLedger;
use super::errors::SqlResult;
use super::lookup::{Lookup, Query, Values, fetch, found};
use super::pool::{SqlSession, Statement};
use super::row_tables::sql_of;
use super::sql::{Param, Sql, cell, number, param, signed};
use super::status::LedgerStatus;
use super::view::RowSource;
use super::writing::drifted;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreError, StoreResult};
use crate::model::action::{self, Action};
use crate::model::chain::{Audit, Head, SealedEvent, Violation, ViolationKind};
use crate::model::digest::{Digest, Salt};
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::backend::Backend;
use crate::store::file::verify_copy;
use crate::store::meta::Meta;
use crate::store::progress::ProgressReporter;
use crate::store::snapshot::{Listing, SnapshotReader};
use crate::store::writes::LogEntry;

const FIRST_PAGE_ROWS: usize = 16;
const MAX_PAGE_ROWS: usize = 1024;
const MAX_PAGE_RESPONSES: usize = 64;

/// A `REPEATABLE READ` transaction, which holds one connection until it is dropped.
pub struct DatabaseSnapshot {
    database: Arc<PostgresLedger>,
    session: SqlSession,
    status: LedgerStatus,
    /// No event or action past this position is listed. See `horizon.rs`.
    horizon: i64,
    /// The gateways that may be alive, which are fetched only once.
    gateways: OnceCell<Values>,
    /// The number in the name of the next cursor.
    cursors: Cell<u64>,
}

/// Parses a text column as an id.
fn id<T: std::str::FromStr<Err: ToString>>(row: &Row, place: usize) -> StoreResult<T> {
    cell::<&str>(row, place)?
        .parse()
        .map_err(|error: T::Err| StoreError::Damaged(error.to_string()))
}

/// Returns the lower and upper bounds of the names that begin with `prefix`.
fn beginning_with(prefix: &str) -> [Param<'_>; 2] {
    [param(prefix), param(format!("{prefix}{}", char::MAX))]
}

/// Parses the JSON in the row's last column.
fn parsed<T: DeserializeOwned>(row: &Row) -> StoreResult<T> {
    decode(cell::<&str>(row, row.len().saturating_sub(1))?.as_bytes())
}

/// Reads the hash and the event in the row's first two columns.
fn sealed(row: &Row) -> StoreResult<SealedEvent> {
    // A hash of the wrong length becomes zeros, so checking the event will fail.
    let hash = Digest(cell::<&[u8]>(row, 0)?.try_into().unwrap_or([0; 32]));
    Ok(SealedEvent { hash, bytes: cell::<&str>(row, 1)?.into() })
}

impl DatabaseSnapshot {
    pub async fn begin(
        database: Arc<PostgresLedger>,
        mut session: SqlSession,
        horizon: i64,
    ) -> SqlResult<Self> {
        // The transaction has no idle timeout, because its reader may have long work of its own, as
        // `verify` does.
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
            SET LOCAL idle_in_transaction_session_timeout = 0";
        let key = LedgerStatus::key();
        session.is_idle = false;
        let rows =
            session.run(&[Statement::Plain(begin), Statement::Query(&fetch([&key]))]).await?;
        let status = LedgerStatus::among(&found([key], &rows)?)?;
        status.meta.check_same(&database.salt)?;
        Ok(Self {
            database,
            session,
            status,
            horizon,
            gateways: OnceCell::new(),
            cursors: Cell::new(0),
        })
    }

    fn query(&self, sql: &Sql<'_>) -> StoreResult<Vec<Row>> {
        Ok(self.database.driver.wait(self.session.query(sql))?)
    }

    /// Runs a query whose result is small, and parses all of its rows at once.
    fn collect<T>(
        &self,
        sql: Sql<'_>,
        read: impl Fn(&Row) -> StoreResult<T>,
    ) -> StoreResult<Vec<T>> {
        self.query(&sql)?.iter().map(read).collect()
    }

    /// Runs a query through a cursor, and parses its rows as they are asked for.
    fn list<'a, T: 'a, const N: usize>(
        &'a self,
        select: &'static str,
        params: [Param<'_>; N],
        read: impl Fn(&Row) -> StoreResult<T> + 'a,
    ) -> Listing<'a, T> {
        Box::new(self.cursor(select, params, MAX_PAGE_ROWS).map(move |row| read(&row?)))
    }

    fn cursor<const N: usize>(
        &self,
        select: &'static str,
        params: [Param<'_>; N],
        max_rows: usize,
    ) -> Cursor<'_> {
        let name = format!("listing{}", self.cursors.replace(self.cursors.get() + 1));
        let mut sql = Sql::default();
        sql.add(&format!("DECLARE {name} NO SCROLL CURSOR FOR {select}"), params);
        // If the cursor cannot be declared, that error is its only item.
        let page: Vec<_> = self.query(&sql).err().map(Err).into_iter().collect();
        let next_rows = page.is_empty().then_some(FIRST_PAGE_ROWS);
        Cursor { snapshot: self, name, page: page.into_iter(), next_rows, max_rows }
    }

    /// Finds an action whose columns disagree with its `state`. A copy takes only `state`, so
    /// checking a copy cannot find this.
    fn column_drift(&self) -> StoreResult<Option<Violation>> {
        let mut actions = self.actions(None, 0);
        loop {
            let page = actions.by_ref().take(MAX_PAGE_ROWS).collect::<StoreResult<Vec<_>>>()?;
            if page.is_empty() {
                return Ok(None);
            }
            let page: Vec<_> = page.iter().collect();
            if let Some(row) = self.query(&drifted(&page)?)?.first() {
                let action: &str = cell(row, 0)?;
                let detail = format!("the columns of `actions` differ from the log at {action}");
                return Ok(Some(Violation::new(ViolationKind::IndexDrift, detail)));
            }
        }
    }
}

impl Drop for DatabaseSnapshot {
    fn drop(&mut self) {
        // If this fails the connection is closed, which ends the transaction too.
        let _ = self.database.driver.wait(self.session.end(Vec::new(), "ROLLBACK"));
    }
}

/// A server-side cursor. Its pages start small, since many readers want only a few rows, and then
/// grow.
struct Cursor<'a> {
    snapshot: &'a DatabaseSnapshot,
    name: String,
    page: std::vec::IntoIter<StoreResult<Row>>,
    /// The size of the next page, or `None` after the last one.
    next_rows: Option<usize>,
    max_rows: usize,
}

impl Cursor<'_> {
    fn ask(&self, text: &str) -> StoreResult<Vec<Row>> {
        Ok(self.snapshot.database.driver.wait(self.snapshot.session.query_once(text))?)
    }
}

impl Iterator for Cursor<'_> {
    type Item = StoreResult<Row>;

    fn next(&mut self) -> Option<StoreResult<Row>> {
        if self.page.len() == 0 {
            let count = self.next_rows.take()?;
            let rows = match self.ask(&format!("FETCH {count} FROM {}", self.name)) {
                Ok(rows) => rows,
                Err(error) => return Some(Err(error)),
            };
            self.next_rows = (rows.len() == count).then_some((count * 4).min(self.max_rows));
            self.page = rows.into_iter().map(Ok).collect::<Vec<_>>().into_iter();
        }
        self.page.next()
    }
}

impl Drop for Cursor<'_> {
    /// Closes the cursor and frees its name. Each name needs its own prepared statement, so using
    /// names again keeps those few.
    fn drop(&mut self) {
        let cursors = &self.snapshot.cursors;
        let is_newest = self.name == format!("listing{}", cursors.get().saturating_sub(1));
        if self.ask(&format!("CLOSE {}", self.name)).is_ok() && is_newest {
            cursors.set(cursors.get().saturating_sub(1));
        }
    }
}

impl RowSource for DatabaseSnapshot {
    fn ledger_salt(&self) -> &Salt {
        &self.database.salt
    }

    fn gateways_query(&self) -> Query {
        self.database.connectivity.gateways_query()
    }

    fn find(&self, key: Lookup) -> StoreResult<Values> {
        let is_of_gateways = matches!(key.query, Query::LiveGateways | Query::ListedGateways);
        if is_of_gateways && let Some(gateways) = self.gateways.get() {
            return Ok(gateways.clone());
        }
        let rows = self.query(&fetch([&key]))?;
        let values = found([key], &rows)?.into_values().next().unwrap_or_default();
        Ok(if is_of_gateways { self.gateways.get_or_init(|| values).clone() } else { values })
    }
}

impl SnapshotReader for DatabaseSnapshot {
    fn now(&self) -> Timestamp {
        self.status.now
    }

    fn meta(&self) -> StoreResult<Meta> {
        Ok(self.status.meta.clone())
    }

    fn event_count(&self) -> StoreResult<u64> {
        Ok(self.database.driver.wait(event_count(&self.session))?)
    }

    fn last_position(&self) -> StoreResult<u64> {
        let select = "SELECT coalesce(max(position), 0) FROM continuum.all_events";
        Ok(self.collect(Sql::of(select, []), |row| number(row, 0))?.pop().unwrap_or(0))
    }

    fn horizon(&self) -> u64 {
        self.horizon.unsigned_abs()
    }

    fn unchecked_attachment(&self, digest: Digest) -> StoreResult<Option<Bytes>> {
        let sql = Sql::of(
            "SELECT content FROM continuum.attachments WHERE digest = ?",
            [param(&digest.0[..])],
        );
        Ok(self.collect(sql, |row| cell::<Vec<u8>>(row, 0))?.pop().map(Into::into))
    }

    fn previews(&self, prefix: &str) -> Listing<'_, (String, Bytes)> {
        let select = "SELECT approval_id, preview FROM continuum.previews
            WHERE approval_id >= ? AND approval_id < ? ORDER BY approval_id";
        let rows = self.cursor(select, beginning_with(prefix), MAX_PAGE_RESPONSES);
        Box::new(
            rows.map(|row| {
                row.and_then(|row| Ok((cell(&row, 0)?, cell::<Vec<u8>>(&row, 1)?.into())))
            }),
        )
    }

    fn has_live_gateways(&self) -> StoreResult<bool> {
        Ok(!self.each::<GatewayId>(Query::LiveGateways, "")?.is_empty())
    }

    fn runs(&self) -> Listing<'_, Run> {
        self.list(
            "SELECT to_json(it)::text FROM continuum.runs it ORDER BY position DESC",
            [],
            parsed,
        )
    }

    fn heads(&self) -> Listing<'_, (RunId, Head)> {
        let select = "SELECT run_id, to_json(it)::text FROM continuum.heads it ORDER BY run_id";
        self.list(select, [], |row| Ok((id(row, 0)?, parsed(row)?)))
    }

    fn erased_rows(&self, table: RowTable, prefix: &str) -> Listing<'_, (String, Vec<u8>)> {
        let rows = self.list(sql_of(table).list_from, [param(prefix)], |row| {
            Ok((cell::<String>(row, 0)?, cell::<&str>(row, 1)?.into()))
        });
        // The cursor is read a page at a time, so stopping here leaves the rest of the table
        // unread.
        let prefix = prefix.to_owned();
        Box::new(rows.take_while(move |row| match row {
            Ok((name, _)) => name.starts_with(&prefix),
            Err(_) => true,
        }))
    }

    fn events(&self, run: Option<&RunId>, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        let (select, bound) = match run {
            Some(run) => (
                "SELECT hash, event::text, sequence FROM continuum.all_events
                WHERE sequence > ? AND run_id = ? ORDER BY sequence",
                param(run.as_str()),
            ),
            None => (
                "SELECT hash, event::text, position FROM continuum.all_events
                WHERE position > ? AND position <= ? ORDER BY position",
                param(self.horizon),
            ),
        };
        self.list(select, [param(signed(after)), bound], |row| Ok((number(row, 2)?, sealed(row)?)))
    }

    fn state_events_of(&self, run: &RunId, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        let select = "SELECT hash, event::text, sequence FROM continuum.facts it LEFT JOIN LATERAL
                (SELECT hash, event FROM continuum.all_events
                WHERE run_id = it.run_id AND sequence = it.sequence LIMIT 1) found ON true
            WHERE sequence > ? AND run_id = ? ORDER BY sequence";
        let owner = run.clone();
        self.list(select, [param(signed(after)), param(run.as_str())], move |row| {
            let sequence = number(row, 2)?;
            cell::<Option<&[u8]>>(row, 0)?.ok_or_else(|| Violation::missing(&owner, sequence))?;
            Ok((sequence, sealed(row)?))
        })
    }

    fn state(&self, run: &RunId) -> StoreResult<Option<Bytes>> {
        let sql =
            Sql::of("SELECT state FROM continuum.states WHERE run_id = ?", [param(run.as_str())]);
        Ok(self.collect(sql, |row| cell::<Vec<u8>>(row, 0))?.pop().map(Into::into))
    }

    fn actions(&self, run: Option<&RunId>, after: u64) -> Listing<'_, Action> {
        let (after, horizon) = (param(signed(after)), param(self.horizon));
        match run {
            Some(run) => self.list(
                "SELECT (SELECT state::text FROM continuum.actions WHERE position = it.position)
                FROM continuum.run_actions it
                WHERE position > ? AND position <= ? AND run_id = ? ORDER BY position",
                [after, horizon, param(run.as_str())],
                parsed,
            ),
            None => self.list(
                "SELECT state::text FROM continuum.actions
                WHERE position > ? AND position <= ? ORDER BY position",
                [after, horizon],
                parsed,
            ),
        }
    }

    fn dormant_actions(&self, status: action::Status, after: u64) -> Listing<'_, Action> {
        self.list(
            "SELECT state::text FROM continuum.actions WHERE held_key IS NULL AND status <> 'completed'
                AND status = ? AND position > ? AND position <= ? ORDER BY status, position",
            [param(status.wire_name()), param(signed(after)), param(self.horizon)],
            parsed,
        )
    }

    fn unsettled(&self) -> StoreResult<Vec<Action>> {
        let select = "SELECT state::text FROM continuum.actions WHERE held_key IS NOT NULL";
        let mut actions: Vec<Action> = self.collect(Sql::of(select, []), parsed)?;
        actions.retain(|action| signed(action.position) <= self.horizon);
        Ok(actions)
    }

    fn claimed_or_sent(&self, run: &RunId, actions: &[Action]) -> StoreResult<HashSet<u64>> {
        if actions.is_empty() {
            return Ok(HashSet::new());
        }
        let positions: Vec<_> = actions.iter().map(|action| signed(action.position)).collect();
        let select =
            "SELECT position FROM continuum.run_actions WHERE run_id = ? AND position = ANY(?)";
        let sql = Sql::of(select, [param(run.as_str()), param(positions)]);
        self.query(&sql)?.iter().map(|row| number(row, 0)).collect()
    }

    fn in_flight(&self) -> StoreResult<Vec<Action>> {
        let select = "SELECT state::text FROM continuum.actions
            WHERE held_key IS NOT NULL AND status = 'in_flight'";
        self.collect(Sql::of(select, []), parsed)
    }

    fn unknown(&self) -> StoreResult<Vec<ActionId>> {
        let select = "SELECT action_id FROM continuum.actions WHERE held_key IS NOT NULL AND status = 'unknown'";
        self.collect(Sql::of(select, []), |row| id(row, 0))
    }

    fn responses_before(&self, time: Timestamp, limit: usize) -> StoreResult<Vec<ActionId>> {
        let sql = Sql::of(
            "SELECT action_id FROM continuum.actions WHERE response_since < ? ORDER BY response_since LIMIT ?",
            [
                param(jiff::Timestamp::from_millisecond(time.0.max(0)).ok()),
                param(signed(limit as u64)),
            ],
        );
        self.collect(sql, |row| id(row, 0))
    }

    fn verify(&self, run: Option<&RunId>, progress: &dyn ProgressReporter) -> StoreResult<Audit> {
        match verify_copy(self, run, progress)? {
            Audit { checked, violation: None } => {
                Ok(Audit { checked, violation: self.column_drift()? })
            }
            audit => Ok(audit),
        }
    }

    fn mark_damaged(&self, why: &str) {
        self.database.mark_damaged(why);
    }

    fn log(&self) -> Listing<'_, LogEntry> {
        let select = "SELECT hash, event::text, position, run_id, sequence FROM continuum.all_events ORDER BY position";
        self.list(select, [], |row| {
            let (position, run, sequence) = (number(row, 2)?, id(row, 3)?, number(row, 4)?);
            Ok(LogEntry { position, run, sequence, sealed: sealed(row)? })
        })
    }

    fn run_actions(&self) -> Listing<'_, (RunId, u64)> {
        let select = "SELECT run_id, position FROM continuum.run_actions ORDER BY run_id, position";
        self.list(select, [], |row| Ok((id(row, 0)?, number(row, 1)?)))
    }

    fn state_events(&self) -> Listing<'_, (RunId, u64)> {
        let select = "SELECT run_id, sequence FROM continuum.facts ORDER BY run_id, sequence";
        self.list(select, [], |row| Ok((id(row, 0)?, number(row, 1)?)))
    }

    fn responses(&self) -> Listing<'_, (u64, StoredResponse)> {
        let select = "SELECT position, response FROM continuum.responses ORDER BY position";
        Box::new(self.cursor(select, [], MAX_PAGE_RESPONSES).map(|row| {
            let row = row?;
            Ok((number(&row, 0)?, StoredResponse::from_bytes(cell::<Vec<u8>>(&row, 1)?.into())))
        }))
    }
}

/// Counts the events by adding up the lengths of the chains, less what was pruned. That is quicker
/// than counting rows.
pub async fn event_count(session: &SqlSession) -> SqlResult<u64> {
    let sum = "SELECT greatest(0, coalesce(sum(sequence), 0)::bigint
            - coalesce((SELECT (value ->> 'removed')::bigint FROM continuum.memos WHERE name = 'pruned'), 0))
        FROM continuum.heads";
    Ok(session.query(&Sql::of(sum, [])).await?.first().map_or(Ok(0), |row| number(row, 0))?)
}
