//! Putting a damaged ledger back into use: everything but the log is made again from the log.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::catch_panic;
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::{Access, Database, Location};
use crate::store::file::{Rebuilt, rebuild};
use crate::store::meta::{Meta, MoveState};
use crate::store::progress::Progress;
use crate::store::snapshot::Snapshot;
use crate::store::transfer::{Transfer, TransferError, draft_beside, open, refused, sync_name};

pub enum Repair {
    /// Nothing was wrong with the data. A mark of earlier damage, if there was one, is gone.
    Intact { events: u64 },
    Rebuilt {
        rebuilt: Rebuilt,
        /// Where the damaged file now is. A database is rebuilt in place.
        damaged_file: Option<PathBuf>,
    },
}

/// With `accept_loss`, a log whose newest events are gone is rebuilt from those that are left.
pub fn repair(location: &Location, accept_loss: bool, progress: &dyn Progress) -> Transfer<Repair> {
    let ledger = open(location, Access::Read)?;
    if let Some(moved) = ledger.meta.standing.objection().filter(|_| ledger.is_closed()) {
        return refused(moved.to_string());
    }
    let snapshot = ledger.contain_panic(|| ledger.snapshot())?;
    if snapshot.has_live_gateways()? {
        return refused(
            "nothing was changed, since a gateway is using the ledger; stop every gateway and `exec` first",
        );
    }
    match ledger.contain_panic(|| ledger.audit(&*snapshot, None, progress)) {
        Ok(audit) if audit.violation.is_none() => {
            drop((snapshot, ledger));
            reopen_for_writers(location, audit.checked)?;
            return Ok(Repair::Intact { events: audit.checked });
        }
        // The mark keeps other processes from adding events that the rebuilt ledger would lack.
        Ok(_) | Err(StoreError::Damaged(_)) => {
            ledger.backend.mark_damaged("a repair has not finished")
        }
        Err(fault) => return Err(fault.into()),
    }
    drop(snapshot);
    wait_for_commits(location)?;

    let scratch = std::env::temp_dir().join("continuum-repair");
    let draft = draft_beside(location.file().unwrap_or(&scratch))?;
    let rebuilt =
        ledger.contain_panic(|| rebuild_checked(&ledger, draft.path(), accept_loss, progress))?;
    drop(ledger);
    let damaged_file = match location {
        Location::File(path) => Some(replace_file(path, draft)?),
        Location::Postgres(_) => {
            refill_database(location, draft.path(), progress)?;
            None
        }
    };
    reopen_for_writers(location, rebuilt.events)?;
    Ok(Repair::Rebuilt { rebuilt, damaged_file })
}

/// Returns once a commit that began before the mark has ended, by taking the lock that it holds.
/// A file that is too damaged to open for writing has no such commit.
fn wait_for_commits(location: &Location) -> Transfer<()> {
    let lock = || {
        let ledger = Database::open_in_any_standing(location, Access::Write).ok()?;
        Some(ledger.backend.amend(&ledger.meta, u64::MAX, &ledger.meta))
    };
    match catch_panic(lock).flatten() {
        Some(Err(fault)) if fault.is_unavailable() => Err(fault.into()),
        _ => Ok(()),
    }
}

fn rebuild_checked(
    damaged: &Database,
    path: &Path,
    accept_loss: bool,
    progress: &dyn Progress,
) -> Transfer<Rebuilt> {
    let source = damaged.snapshot()?;
    let rebuilt =
        rebuild(&*source, &damaged.meta, path, progress).map_err(|fault| match fault {
            StoreError::Damaged(why) => TransferError::BrokenLog(why),
            other => other.into(),
        })?;
    let copy = open(&Location::File(path.into()), Access::Read)?;
    let copy = copy.snapshot()?;
    if !accept_loss && has_lost_events(&*source, &*copy)? {
        return Err(TransferError::LostEvents);
    }
    match copy.verify(None, progress)?.violation {
        Some(violation) if violation.kind.can_free_a_key() => {
            Err(TransferError::NotIntact(violation))
        }
        _ => Ok(rebuilt),
    }
}

/// A log that was cut off is a sound chain, so only the old indexes can tell. They are damaged
/// too, so a head counts only if both its sequence and its hash are past the end.
fn has_lost_events(damaged: &Snapshot, rebuilt: &Snapshot) -> StoreResult<bool> {
    let known: HashSet<_> =
        rebuilt.heads().map(|head| Ok(head?.1.hash)).collect::<StoreResult<_>>()?;
    let heads = catch_panic(|| Vec::from_iter(damaged.heads().map_while(Result::ok)));
    for (run, head) in heads.unwrap_or_default() {
        let length = rebuilt.head(&run)?.map_or(0, |head| head.sequence);
        if head.sequence > length && !known.contains(&head.hash) {
            return Ok(true);
        }
    }
    Ok(damaged.event_count().unwrap_or(0) > rebuilt.event_count()?)
}

/// The ledger's name never goes missing, or a gateway that started just then would make an empty one.
fn replace_file(path: &Path, draft: tempfile::NamedTempFile) -> Transfer<PathBuf> {
    let replace = || {
        let path = path.canonicalize()?;
        let mut kept = path.clone().into_os_string();
        kept.push(format!(".damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        fs::hard_link(&path, &kept)?;
        let old = path.metadata()?;
        draft.as_file().set_permissions(old.permissions())?;
        #[cfg(unix)]
        {
            // An operator who repairs as root must not lock the gateway's own user out.
            use std::os::unix::fs::{MetadataExt, fchown};
            drop(fchown(draft.as_file(), Some(old.uid()), Some(old.gid())));
        }
        draft.persist(&path)?;
        sync_name(&path)?;
        std::io::Result::Ok(PathBuf::from(kept))
    };
    replace().or_else(|error| refused(format!("{}: {error}", path.display())))
}

fn refill_database(location: &Location, rebuilt: &Path, progress: &dyn Progress) -> Transfer<()> {
    let database = open(location, Access::Write)?;
    let source = open(&Location::File(rebuilt.into()), Access::Read)?;
    let is_marked = matches!(database.meta.standing, MoveState::Damaged(_));
    if !is_marked || !database.backend.fill(&database.meta, &*source.snapshot()?, progress)? {
        return refused(format!("something else is writing to {location}"));
    }
    Ok(())
}

/// Takes the mark away, if the ledger has one and still has `events` events.
fn reopen_for_writers(location: &Location, events: u64) -> Transfer<()> {
    let ledger = open(location, Access::Write)?;
    let open = Meta { standing: MoveState::Open, ..ledger.meta.clone() };
    if matches!(ledger.meta.standing, MoveState::Damaged(_))
        && !ledger.backend.amend(&ledger.meta, events, &open)?
    {
        return refused("the ledger changed while it was being checked; run this again");
    }
    Ok(())
}
