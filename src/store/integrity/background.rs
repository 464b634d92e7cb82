//! The thread that keeps checking the ledger for as long as a process serves from it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::scrub::scrub;
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::Database;

const MIN_PAUSE: Duration = Duration::from_secs(5);
/// The pause after a round is this many times as long as the round, so checking takes at most 5% of a core.
const PAUSE_FACTOR: u32 = 19;
/// A round gives the log as much time as the checksums took, and at least this much.
const MIN_SCRUB_TIME: Duration = Duration::from_millis(250);
const EVENTS_PER_SNAPSHOT: usize = 200;

/// Dropping this ends the thread.
pub struct Checker {
    _stop: mpsc::Sender<()>,
}

impl Checker {
    /// Also returns where the result of the first round will arrive.
    pub fn start(
        ledger: &Arc<Database>,
    ) -> StoreResult<(Self, oneshot::Receiver<StoreResult<()>>)> {
        let (stop, stopped) = mpsc::channel();
        let (report, first_round) = oneshot::channel();
        let ledger = Arc::downgrade(ledger);
        std::thread::Builder::new()
            .name("ledger check".into())
            .spawn(move || keep_checking(&ledger, &stopped, report))
            .map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok((Self { _stop: stop }, first_round))
    }
}

fn keep_checking(
    ledger: &Weak<Database>,
    stopped: &mpsc::Receiver<()>,
    report: oneshot::Sender<StoreResult<()>>,
) {
    let mut report = Some(report);
    let mut cursor = None;
    while let Some(ledger) = ledger.upgrade() {
        let began = Instant::now();
        let checked = ledger.contain_panic(|| check_round(&ledger, &mut cursor));
        // Other faults are reported by the requests and the housekeeping that meet them.
        if let Err(fault) = &checked {
            ledger.note(fault);
        }
        drop(ledger);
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

/// Checks every page, and then the log from `cursor`, which is `None` in the first round.
fn check_round(ledger: &Database, cursor: &mut Option<u64>) -> StoreResult<()> {
    let began = Instant::now();
    ledger.backend.check_pages()?;
    let deadline = Instant::now() + MIN_SCRUB_TIME.max(began.elapsed());
    if let Some(after) = cursor {
        *after = scrub_until(ledger, *after, deadline)?.unwrap_or(0);
        return Ok(());
    }
    // Retries ask for the newest keys, so those are checked first. Later rounds start at a random
    // place, so that processes which live for a short time still cover the log between them.
    let last = ledger.snapshot()?.last_position()?;
    scrub_until(ledger, last.saturating_sub(5 * EVENTS_PER_SNAPSHOT as u64), deadline)?;
    *cursor = Some(getrandom::u64().unwrap_or(0) % last.max(1));
    Ok(())
}

/// Returns the position to go on from, or `None` at the end of the log.
fn scrub_until(ledger: &Database, mut after: u64, deadline: Instant) -> StoreResult<Option<u64>> {
    loop {
        match scrub(&*ledger.snapshot()?, after, EVENTS_PER_SNAPSHOT)? {
            Some(position) if Instant::now() < deadline => after = position,
            end => return Ok(end),
        }
    }
}
