//! Finds the horizon: how far the log can be paged without skipping a commit that is still under
//! way.
//!
//! Commits take their positions before they land, so position 8 can be visible while 7 is not yet.
//! A reader that went on from 8 would never see 7.

use std::time::{Duration, Instant};

use super::errors::SqlResult;
use super::pool::SqlSession;
use super::sql::{Sql, cell, param};
use crate::ledger::{StoreError, StoreResult};

const MAX_COMMIT_WAIT: Duration = Duration::from_secs(10);
const COMMIT_POLL: Duration = Duration::from_millis(2);

/// Returns a position up to which every event is either committed or never will be.
///
/// A transaction that has taken a position holds a lock on the sequence until it ends. So this
/// reads the last position that was taken, and then waits for the transactions that held the lock
/// at that time.
pub async fn find(session: &SqlSession) -> SqlResult<i64> {
    let last = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM continuum.positions";
    let last = session.query(&Sql::of(last, [])).await?;
    let began = Instant::now();
    // The transactions that are still awaited. The first query finds them.
    let mut takers: Option<Vec<String>> = None;
    while began.elapsed() < MAX_COMMIT_WAIT {
        let sql = Sql::of(
            "SELECT virtualtransaction FROM pg_locks
            WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND relation = 'continuum.positions'::regclass AND mode = 'RowExclusiveLock'
                AND coalesce(virtualtransaction = ANY(?), true)",
            [param(takers.take())],
        );
        let rows = session.query(&sql).await?;
        if rows.is_empty() {
            return Ok(last.first().map_or(Ok(0), |row| cell(row, 0))?);
        }
        takers = Some(rows.iter().map(|row| cell(row, 0)).collect::<StoreResult<_>>()?);
        tokio::time::sleep(COMMIT_POLL.max(began.elapsed() / 8)).await;
    }
    let why = "a commit has been under way for 10 s; look for it in pg_stat_activity";
    Err(StoreError::Unavailable(why.into()).into())
}
