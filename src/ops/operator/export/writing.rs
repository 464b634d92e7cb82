//! Writes an export of a ledger that may be in use.

use std::io::{self, Write};
use std::path::Path;

use super::archive::{self, ArchiveError};
use super::{ChainHead, EventTally, ExportLine, write_end, write_event, write_line};
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{Head, SealedEvent};
use crate::model::ids::RunId;
use crate::model::pruning::PruneMark;
use crate::store::{Database, ProgressReporter, Snapshot};

const EVENTS_PER_PAGE: usize = 4096;

/// How the log ended when the export began. Events never change, so those before this can be read
/// from later snapshots.
struct LogEnding {
    event_count: u64,
    mark: PruneMark,
    /// The number of the last event that is only in the archive.
    pruned: u64,
    /// The number up to which no more events can appear: a run's sequence, or else a position.
    settled: u64,
    /// The events after `settled`, between which a commit that is under way may yet land.
    newest: Vec<SealedEvent>,
    /// An error is kept for the end, so that the events of a damaged store are still exported.
    heads: StoreResult<Vec<(RunId, Head)>>,
    /// Kept if nothing says which events are settled, as for a PostgreSQL user who may read only tables.
    only_snapshot: Option<Box<Snapshot>>,
}

impl LogEnding {
    fn of_run(database: &Database, run: &RunId) -> StoreResult<Self> {
        let snapshot = database.snapshot()?;
        let head = snapshot.head(run)?;
        let settled = head.map_or(0, |head| head.sequence);
        let newest = snapshot.events(Some(run), settled).map(|event| Ok(event?.1));
        Ok(Self {
            event_count: settled,
            mark: snapshot.prune_mark()?,
            pruned: pruned_through(&*snapshot, Some(run))?,
            settled,
            newest: newest.collect::<StoreResult<_>>()?,
            heads: Ok(head.map(|head| (run.clone(), head)).into_iter().collect()),
            only_snapshot: None,
        })
    }

    fn of_ledger(database: &Database) -> StoreResult<Self> {
        let horizon = database.ordered_snapshot().ok().map(|snapshot| snapshot.horizon());
        let snapshot = database.snapshot()?;
        let mark = snapshot.prune_mark().unwrap_or(PruneMark::NONE);
        let settled = snapshot
            .last_position()
            .unwrap_or(u64::MAX)
            .min(horizon.unwrap_or(u64::MAX))
            .max(mark.through);
        let newest = snapshot.events(None, settled).map(|event| Ok(event?.1));
        let newest = newest.collect::<StoreResult<_>>()?;
        let heads = snapshot.heads().collect();
        Ok(Self {
            event_count: snapshot.event_count()? + mark.removed,
            mark,
            pruned: mark.through,
            settled,
            newest,
            heads,
            only_snapshot: horizon.is_none().then_some(snapshot),
        })
    }
}

/// Exports one run, or the whole log, as it stands now. Events and heads are written exactly as they
/// are stored, so the export of a damaged store fails [`verify`](super::verify) too.
///
/// Pruned events are read from the directory `archive`. With `None`, they are left out.
///
/// `out` is flushed after each page, when no snapshot is open.
pub fn export<E: From<StoreError> + From<io::Error> + From<ArchiveError>>(
    database: &Database,
    run: Option<&RunId>,
    archive: Option<&Path>,
    out: &mut impl Write,
    progress: &dyn ProgressReporter,
) -> Result<(), E> {
    let ending = match run {
        Some(run) => LogEnding::of_run(database, run)?,
        None => LogEnding::of_ledger(database)?,
    };
    progress.begin("exporting events", Some(ending.event_count));
    let mut tally = EventTally::default();
    if let Some(directory) = archive.filter(|_| ending.pruned > 0) {
        archive::read(directory, ending.mark, &mut |events| {
            for (_, sealed) in events.iter().filter(|(own, _)| run.is_none_or(|run| run == own)) {
                write_event(out, sealed, &mut tally)?;
                progress.advance(1);
            }
            Ok::<_, E>(out.flush()?)
        })?;
    }
    let mut after = ending.pruned;
    while after < ending.settled {
        let written = tally.events;
        let mut write_page = |snapshot: &Snapshot| {
            if pruned_through(snapshot, run)? > after {
                let why = "the ledger was pruned during the export; run it again";
                return Err(StoreError::Unavailable(why.into()).into());
            }
            for event in snapshot.events(run, after).take(EVENTS_PER_PAGE) {
                let (number, sealed) = event?;
                after = number;
                if number <= ending.settled {
                    write_event(out, &sealed, &mut tally)?;
                }
            }
            Ok::<_, E>(())
        };
        match &ending.only_snapshot {
            Some(snapshot) => write_page(&**snapshot)?,
            None => write_page(&*database.snapshot()?)?,
        }
        out.flush()?;
        if tally.events == written {
            break;
        }
        progress.advance(tally.events - written);
    }
    for sealed in &ending.newest {
        write_event(out, sealed, &mut tally)?;
    }
    for (run_id, head) in ending.heads? {
        let head = Some(ChainHead { run_id, head });
        write_line(out, &ExportLine { head, ..ExportLine::default() })?;
    }
    Ok(write_end(out, &tally)?)
}

/// Returns the number up to which a run's chain, or else the whole log, has been pruned.
fn pruned_through(snapshot: &Snapshot, run: Option<&RunId>) -> StoreResult<u64> {
    match run {
        Some(run) => Ok(snapshot.pruned_head(run)?.map_or(0, |head| head.sequence)),
        // The rows of a damaged store may be unreadable, and its events are still exported.
        None => Ok(snapshot.prune_mark().map_or(0, |mark| mark.through)),
    }
}
