//! Backups, and moving a ledger to another store. Events keep their bytes, hashes and positions.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

use super::backend::{Access, Database, Location, OpenError};
use super::meta::{Meta, WriteState};
use super::progress::ProgressReporter;
use super::snapshot::Snapshot;
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::Violation;

/// Why `backup`, `migrate` or `repair` failed.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// The named store could not be opened.
    #[error("{0}: {1}")]
    Open(String, #[source] OpenError),
    /// Going on would be unsafe. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),

    #[error("the copy is not intact, so nothing was changed; run `continuum verify`: {0}")]
    NotIntact(Violation),
    #[error("the log itself is broken, so nothing was changed; restore a backup: {0}")]
    BrokenLog(String),
    #[error(
        "the indexes name events that the log no longer has, so nothing was changed. Restore a backup, or add --force to keep the events that are left; the keys of the others can then be sent again"
    )]
    LostEvents,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl TransferError {
    /// Reports a failure to create or rename the file at `path`.
    pub(super) fn file(path: &Path, error: io::Error) -> Self {
        Self::Refused(format!("{}: {error}", path.display()))
    }
}

/// Advice for when a ledger says that it was moved, but is not found where it went.
const IF_LOST: &str = ". If that store is lost, `continuum backup --force` makes a usable copy of this one, as it was before the move";

pub(super) type TransferResult<T> = Result<T, TransferError>;

pub(super) fn refused<T>(why: impl Into<String>) -> TransferResult<T> {
    Err(TransferError::Refused(why.into()))
}

pub(super) fn open(location: &Location, access: Access) -> TransferResult<Database> {
    Database::open_in_any_state(location, access)
        .map_err(|error| TransferError::Open(location.to_string(), error))
}

/// Creates an empty file in the directory of `path`. It is removed when dropped, unless it is
/// persisted.
pub(super) fn temporary_file_beside(path: &Path) -> TransferResult<NamedTempFile> {
    let create = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        directory.metadata()?;
        let mut prefix = path.file_name().unwrap_or_default().to_owned();
        prefix.push(".part-");
        tempfile::Builder::new().prefix(&prefix).tempfile_in(directory)
    };
    create().map_err(|error| TransferError::file(path, error))
}

/// Syncs the file's directory. Without that, a power cut could lose the file's name, and every key
/// too.
pub fn sync_name(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        let path = std::path::absolute(path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
    }
    Ok(())
}

/// Writes a verified copy of the ledger to a new file, and returns the number of events. The file
/// gets its name only once it is complete.
pub fn backup(
    source: &Database,
    path: &Path,
    progress: &dyn ProgressReporter,
) -> TransferResult<u64> {
    if path.symlink_metadata().is_ok() {
        return refused(format!("{} exists; name a new file", path.display()));
    }
    let temporary = temporary_file_beside(path)?;
    let location = Location::File(temporary.path().into());
    let snapshot = source.snapshot()?;
    let target =
        CopyTarget { database: open(&location, Access::Create)?, location: &location, events: 0 };
    let (copy, events) = copy_and_verify(target, snapshot, "a backup".into(), progress)?;
    open_for_writing(&copy, events)?;
    drop(copy);
    temporary.persist_noclobber(path).map_err(|error| TransferError::file(path, error.error))?;
    sync_name(path).map_err(|error| TransferError::file(path, error))?;
    Ok(events)
}

/// Moves a ledger to another store, and returns the number of events.
///
/// The source is closed to writers before the target is opened to them. So wherever the move stops,
/// there are never two stores that could each let the same key through. Running it again finishes
/// it.
pub fn migrate(
    from: &Location,
    to: &Location,
    progress: &dyn ProgressReporter,
) -> TransferResult<u64> {
    if store_name(from) == store_name(to) {
        return refused(format!("{to} is this ledger already; name the one to move with --db"));
    }
    let source = open(from, Access::Write)?;
    let snapshot = source.snapshot()?;
    let events = snapshot.event_count()?;
    if let Some(error) = source.meta.write_state.write_error() {
        if !source.is_closed() {
            return Err(error.into());
        }
        finish_stopped_move(&source, from, to, events, error.to_string())?;
        return Ok(events);
    }
    if snapshot.has_live_gateways()? {
        return refused(
            "nothing was moved, since a gateway is using the ledger; stop every gateway and `exec` first",
        );
    }
    let mark = snapshot.prune_mark()?;
    let database = open(to, Access::Create)?;
    let held = check_replaceable(&database, &*snapshot, to)?;
    let target = CopyTarget { database, location: to, events: held };
    let (copy, _) = copy_and_verify(target, snapshot, store_name(from), progress)?;
    let closed = Meta { write_state: WriteState::MovedTo(store_name(to)), ..source.meta.clone() };
    let mut is_closed = source.backend.replace_meta(&source.meta, events, &closed)?;
    // Pruning lowers the count of events, so an equal count proves nothing if the mark has moved.
    if is_closed && source.snapshot()?.prune_mark()? != mark {
        source.backend.replace_meta(&closed, events, &source.meta)?;
        is_closed = false;
    }
    if !is_closed {
        return refused(
            "the ledger was written to during the move, and is still the one to use; stop whatever writes to it, and run this again",
        );
    }
    open_for_writing(&copy, events)?;
    Ok(events)
}

/// Opens the target, if an earlier run of this same move stopped after closing the source. In any
/// other case the move is refused with `why_closed`.
fn finish_stopped_move(
    source: &Database,
    from: &Location,
    to: &Location,
    events: u64,
    why_closed: String,
) -> TransferResult<()> {
    let Ok(target) = open(to, Access::Write) else { return refused(why_closed + IF_LOST) };
    let was_moved_there = source.meta.write_state == WriteState::MovedTo(store_name(to));
    if !was_moved_there || target.meta.salt != source.meta.salt {
        return refused(why_closed + IF_LOST);
    }
    if target.meta.write_state != WriteState::ArrivingFrom(store_name(from)) {
        return refused(why_closed);
    }
    open_for_writing(&target, events)
}

/// Returns the name under which a move records a store: an absolute path, or a URL without its
/// login.
fn store_name(location: &Location) -> String {
    let absolute = location.file().and_then(|path| std::path::absolute(path).ok());
    absolute.map_or_else(|| location.to_string(), |path| path.display().to_string())
}

/// Fails if overwriting `target` would lose anything. Returns the number of events that it has.
fn check_replaceable(target: &Database, source: &Snapshot, to: &Location) -> TransferResult<u64> {
    let held = target.snapshot()?;
    let events = held.event_count()?;
    let is_same = target.meta.salt == *source.salt();
    match &target.meta.write_state {
        WriteState::ArrivingFrom(_) if events == 0 => Ok(0),
        WriteState::ArrivingFrom(_) | WriteState::MovedTo(_)
            if is_same && is_prefix_of(&*held, source)? =>
        {
            Ok(events)
        }
        WriteState::Open if is_same => refused(format!(
            "{to} is this ledger, or a copy of it that is open for use; name a new file or an empty database"
        )),
        WriteState::Open if events == 0 && !held.has_live_gateways()? => Ok(0),
        WriteState::Open if events == 0 => {
            refused(format!("a gateway is using {to}; stop it first"))
        }
        _ => refused(format!(
            "{to} has a ledger with other events. Name a new store or, if `continuum events` shows nothing there that matters, {}",
            if to.file().is_some() {
                "delete that file"
            } else {
                "run DROP SCHEMA continuum CASCADE in it"
            }
        )),
    }
}

/// Whether every chain of `earlier` is the start of one in `later`.
fn is_prefix_of(earlier: &Snapshot, later: &Snapshot) -> StoreResult<bool> {
    for head in earlier.heads() {
        let (run, head) = head?;
        let found = later.events(Some(&run), head.sequence.saturating_sub(1)).next().transpose()?;
        if found.is_none_or(|(_, event)| event.hash != head.hash) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A store that is about to be overwritten with a copy.
struct CopyTarget<'a> {
    database: Database,
    location: &'a Location,
    /// How many events the store had when it was found safe to overwrite.
    events: u64,
}

/// Closes the target to writers, copies `source` into it, and verifies the copy. Returns the copy,
/// which is still closed, and its number of events.
fn copy_and_verify(
    target: CopyTarget<'_>,
    source: Box<Snapshot>,
    source_name: String,
    progress: &dyn ProgressReporter,
) -> TransferResult<(Database, u64)> {
    let CopyTarget { database, location, events: held } = target;
    let write_state = WriteState::ArrivingFrom(source_name);
    let arriving = Meta { salt: *source.salt(), write_state, ..database.meta.clone() };
    if !database.backend.replace_meta(&database.meta, held, &arriving)?
        || !database.backend.fill(&arriving, &*source, progress)?
    {
        return refused(format!("something else is writing to {location}"));
    }
    let events = source.event_count()?;
    drop((database, source));

    // The target now has the source's salt, so it has to be opened again.
    let copy = open(location, Access::Write)?;
    let audit = copy.snapshot()?.verify(None, progress)?;
    if let Some(violation) = audit.violation {
        return Err(TransferError::NotIntact(violation));
    }
    if audit.checked != events {
        let why = format!("only {} of {events} events arrived", audit.checked);
        return Err(StoreError::Damaged(why).into());
    }
    Ok((copy, events))
}

/// Opens a verified copy to writers, provided that it still has exactly `events` events.
fn open_for_writing(copy: &Database, events: u64) -> TransferResult<()> {
    let open = Meta { write_state: WriteState::Open, ..copy.meta.clone() };
    if !copy.backend.replace_meta(&copy.meta, events, &open)? {
        return refused("the copy has changed since it was checked");
    }
    Ok(())
}
