//! The thread that keeps checking the ledger for as long as a process serves from it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::kept::check_kept;
use super::scrub::scrub;
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::Database;

const MIN_PAUSE: Duration = Duration::from_secs(5);
/// The pause after a round is this many times as long as the round, so checking takes at most 5% of
/// a core.
const PAUSE_FACTOR: u32 = 19;
/// A round spends as long on the log as it spent on the pages' checksums, and at least this long.
const MIN_SCRUB_TIME: Duration = Duration::from_millis(250);
const EVENTS_PER_SNAPSHOT: usize = 200;

/// The handle of the checking thread. Dropping it ends the thread.
pub struct BackgroundChecker {
    _stop: mpsc::Sender<()>,
}

impl BackgroundChecker {
    /// Starts the thread. The receiver gets the result of the first round.
    pub fn start(
        database: &Arc<Database>,
    ) -> StoreResult<(Self, oneshot::Receiver<StoreResult<()>>)> {
        let (stop, stopped) = mpsc::channel();
        let (report, first_round) = oneshot::channel();
        let database = Arc::downgrade(database);
        std::thread::Builder::new()
            .name("ledger check".into())
            .spawn(move || keep_checking(&database, &stopped, report))
            .map_err(StoreError::other)?;
        Ok((Self { _stop: stop }, first_round))
    }
}

fn keep_checking(
    database: &Weak<Database>,
    stopped: &mpsc::Receiver<()>,
    report: oneshot::Sender<StoreResult<()>>,
) {
    let mut report = Some(report);
    let mut cursor = None;
    while let Some(database) = database.upgrade() {
        let began = Instant::now();
        let checked = database.contain_panic(|| check_round(&database, &mut cursor));
        // Only damage matters here. Other errors are reported by the requests and tasks that meet
        // them.
        if let Err(error) = &checked {
            database.mark_if_damaged(error);
        }
        drop(database);
        if let Some(report) = report.take() {
            drop(report.send(checked));
        }
        mimalloc::collect(true);
        let pause = MIN_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// Checks every page, and then the log from `cursor`, which is `None` in the first round. At the end of
/// the log, it checks what was kept of the pruned events.
fn check_round(database: &Database, cursor: &mut Option<u64>) -> StoreResult<()> {
    let began = Instant::now();
    database.backend.check_pages()?;
    let deadline = Instant::now() + MIN_SCRUB_TIME.max(began.elapsed());
    if let Some(after) = cursor {
        *after = scrub_until(database, *after, deadline)?.unwrap_or(0);
        return if *after == 0 { check_kept(database) } else { Ok(()) };
    }
    // Retries ask for the newest keys, so those are checked first. Later rounds start at a random
    // place, so that processes which live for a short time still cover the log between them.
    let last = database.snapshot()?.last_position()?;
    scrub_until(database, last.saturating_sub(5 * EVENTS_PER_SNAPSHOT as u64), deadline)?;
    *cursor = Some(getrandom::u64().unwrap_or(0) % last.max(1));
    Ok(())
}

/// Checks the log until `deadline`. Returns the position to go on from, or `None` at the end of the
/// log.
fn scrub_until(database: &Database, mut after: u64, deadline: Instant) -> StoreResult<Option<u64>> {
    loop {
        match scrub(&*database.snapshot()?, after, EVENTS_PER_SNAPSHOT)? {
            Some(position) if Instant::now() < deadline => after = position,
            end => return Ok(end),
        }
    }
}
