//! Backups, and moving a ledger to another store. Events keep their bytes, hashes and positions.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

use super::backend::{Access, Database, Location, OpenError};
use super::meta::{Meta, MoveState};
use super::progress::Progress;
use super::snapshot::Snapshot;
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::Violation;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{0}: {1}")]
    Open(String, OpenError),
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

const IF_LOST: &str = ". If that store is lost, `continuum backup --force` makes a usable copy of this one, as it was before the move";

pub(super) type Transfer<T> = Result<T, TransferError>;

pub(super) fn refused<T>(why: impl Into<String>) -> Transfer<T> {
    Err(TransferError::Refused(why.into()))
}

pub(super) fn open(location: &Location, access: Access) -> Transfer<Database> {
    Database::open_in_any_standing(location, access)
        .map_err(|error| TransferError::Open(location.to_string(), error))
}

/// A new, empty file in the directory of `path`. It is removed unless it is given a name.
pub(super) fn draft_beside(path: &Path) -> Transfer<NamedTempFile> {
    let create = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        directory.metadata()?;
        let mut prefix = path.file_name().unwrap_or_default().to_owned();
        prefix.push(".part-");
        tempfile::Builder::new().prefix(&prefix).tempfile_in(directory)
    };
    create().or_else(|error| refused(format!("{}: {error}", path.display())))
}

/// Makes a file's name survive a power cut, which could otherwise take it, and every key with it.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        let path = std::path::absolute(path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
    }
    Ok(())
}

/// Writes a checked copy to a new file, which has its name only once it is whole. Gives the number of events.
pub fn backup(source: &Database, path: &Path, progress: &dyn Progress) -> Transfer<u64> {
    let failed = |error: io::Error| TransferError::Refused(format!("{}: {error}", path.display()));
    if path.symlink_metadata().is_ok() {
        return refused(format!("{} exists; name a new file", path.display()));
    }
    let part = draft_beside(path)?;

    let (location, snapshot) = (Location::File(part.path().into()), source.snapshot()?);
    let (blank, name) = (open(&location, Access::Create)?, "a backup".to_owned());
    let (copy, events) = receive((blank, 0), &location, snapshot, name, progress)?;
    admit(&copy, events)?;
    drop(copy);
    part.persist_noclobber(path).map_err(|error| failed(error.error))?;
    sync_name(path).map_err(failed)?;
    Ok(events)
}

/// Gives the number of events. The source is closed to writers before the target is opened to them, so
/// wherever this stops, no two stores can each let the same key through. Running it again finishes it.
pub fn migrate(from: &Location, to: &Location, progress: &dyn Progress) -> Transfer<u64> {
    if name(from) == name(to) {
        return refused(format!("{to} is this ledger already; name the one to move with --db"));
    }
    let source = open(from, Access::Write)?;
    let (snapshot, moved) = (source.snapshot()?, MoveState::MovedTo(name(to)));
    let events = snapshot.event_count()?;
    if let Some(fault) = source.meta.standing.objection() {
        if !source.is_closed() {
            return Err(fault.into());
        }
        let why = fault.to_string();
        let arriving = MoveState::ArrivingFrom(name(from));
        return match open(to, Access::Write) {
            Ok(target) if source.meta.standing != moved || target.meta.salt != source.meta.salt => {
                refused(why + IF_LOST)
            }
            Ok(target) if target.meta.standing == arriving => {
                admit(&target, events).map(|()| events)
            }
            Ok(_) => refused(why),
            Err(_) => refused(why + IF_LOST),
        };
    }
    if snapshot.has_live_gateways()? {
        return refused(
            "nothing was moved, since a gateway is using the ledger; stop every gateway and `exec` first",
        );
    }
    let target = open(to, Access::Create)?;
    let held = check_replaceable(&target, &*snapshot, to)?;
    let (target, _) = receive((target, held), to, snapshot, name(from), progress)?;
    let closed = Meta { standing: moved, ..source.meta.clone() };
    if !source.backend.amend(&source.meta, events, &closed)? {
        return refused(
            "the ledger was written to during the move, and is still the one to use; stop whatever writes to it, and run this again",
        );
    }
    admit(&target, events).map(|()| events)
}

fn name(location: &Location) -> String {
    let absolute = location.file().and_then(|path| std::path::absolute(path).ok());
    absolute.map_or_else(|| location.to_string(), |path| path.display().to_string())
}

/// Fails if filling `target` would lose anything. Gives the number of events that it has.
fn check_replaceable(target: &Database, source: &Snapshot, to: &Location) -> Transfer<u64> {
    let held = target.snapshot()?;
    let (events, is_same) = (held.event_count()?, target.meta.salt == *source.salt());
    match &target.meta.standing {
        MoveState::ArrivingFrom(_) if events == 0 => Ok(0),
        MoveState::ArrivingFrom(_) | MoveState::MovedTo(_)
            if is_same && is_within(&*held, source)? =>
        {
            Ok(events)
        }
        MoveState::Open if is_same => refused(format!(
            "{to} is this ledger, or a copy of it that is open for use; name a new file or an empty database"
        )),
        MoveState::Open if events == 0 && !held.has_live_gateways()? => Ok(0),
        MoveState::Open if events == 0 => {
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
fn is_within(earlier: &Snapshot, later: &Snapshot) -> StoreResult<bool> {
    for head in earlier.heads() {
        let (run, head) = head?;
        let found = later.events(Some(&run), head.sequence.saturating_sub(1)).next().transpose()?;
        if found.is_none_or(|(_, event)| event.hash != head.hash) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Closes `target`, which has `held` events, fills it and checks it. Gives it with its number of events.
fn receive(
    (target, held): (Database, u64),
    at: &Location,
    source: Box<Snapshot>,
    source_name: String,
    progress: &dyn Progress,
) -> Transfer<(Database, u64)> {
    let standing = MoveState::ArrivingFrom(source_name);
    let arriving = Meta { salt: *source.salt(), standing, ..target.meta.clone() };
    if !target.backend.amend(&target.meta, held, &arriving)?
        || !target.backend.fill(&arriving, &*source, progress)?
    {
        return refused(format!("something else is writing to {at}"));
    }
    let events = source.event_count()?;
    drop((target, source));

    let target = open(at, Access::Write)?;
    let audit = target.snapshot()?.verify(None, progress)?;
    match audit.violation {
        Some(violation) => Err(TransferError::NotIntact(violation)),
        None if audit.checked == events => Ok((target, events)),
        None => {
            Err(StoreError::Damaged(format!("only {} of {events} events arrived", audit.checked))
                .into())
        }
    }
}

fn admit(target: &Database, events: u64) -> Transfer<()> {
    let open = Meta { standing: MoveState::Open, ..target.meta.clone() };
    match target.backend.amend(&target.meta, events, &open)? {
        true => Ok(()),
        false => refused("the copy has changed since it was checked"),
    }
}
