//! Putting a damaged ledger back into use: everything but the log is made again from the log.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::catch_panic;
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::{Access, Database, Location};
use crate::store::file::{Rebuilt, rebuild};
use crate::store::meta::{Meta, WriteState};
use crate::store::progress::ProgressReporter;
use crate::store::snapshot::Snapshot;
use crate::store::transfer::{
    TransferError, TransferResult, open, refused, sync_name, temporary_file_beside,
};

/// What a repair found, and what it did.
pub enum RepairOutcome {
    /// Nothing was wrong with the data. A mark of earlier damage, if there was one, is gone.
    Intact { events: u64 },
    Rebuilt {
        rebuilt: Rebuilt,
        /// Where the damaged file was kept. This is `None` for PostgreSQL, which is rebuilt in
        /// place.
        damaged_file: Option<PathBuf>,
    },
}

/// Checks the ledger, rebuilds it from its log if it is damaged, and opens it to writers again.
///
/// A log that has lost its newest events is refused, because their keys could be sent again. With
/// `accept_loss`, it is rebuilt from the events that are left.
pub fn repair(
    location: &Location,
    accept_loss: bool,
    progress: &dyn ProgressReporter,
) -> TransferResult<RepairOutcome> {
    let database = open(location, Access::Read)?;
    // A ledger that was moved, or is still arriving, is not repaired.
    if let Some(moved) = database.meta.write_state.write_error().filter(|_| database.is_closed()) {
        return refused(moved.to_string());
    }
    let snapshot = database.contain_panic(|| database.snapshot())?;
    if snapshot.has_live_gateways()? {
        return refused(
            "nothing was changed, since a gateway is using the ledger; stop every gateway and `exec` first",
        );
    }
    // A file has a spare copy of its salt.
    if location.file().is_none()
        && database.meta.has_damaged_salt()
        && snapshot.types().any(|record| record.is_ok_and(|record| record.keying.concealed))
    {
        return refused(
            "nothing was changed, since with another salt no concealed key would be found; put `salt` in continuum.ledger back from a backup",
        );
    }
    match database.contain_panic(|| database.audit(&*snapshot, None, progress)) {
        Ok(audit) if audit.violation.is_none() => {
            drop((snapshot, database));
            reopen_for_writers(location, audit.checked)?;
            return Ok(RepairOutcome::Intact { events: audit.checked });
        }
        // The mark keeps other processes from adding events that the rebuilt ledger would lack.
        Ok(_) | Err(StoreError::Damaged(_)) => {
            database.backend.mark_damaged("a repair has not finished")
        }
        Err(error) => return Err(error.into()),
    }
    drop(snapshot);
    wait_for_commits(location)?;

    let scratch = std::env::temp_dir().join("continuum-repair");
    let draft = temporary_file_beside(location.file().unwrap_or(&scratch))?;
    let rebuilt = database
        .contain_panic(|| rebuild_checked(&database, draft.path(), accept_loss, progress))?;
    drop(database);
    let damaged_file = match location {
        Location::File(path) => Some(replace_file(path, draft)?),
        Location::Postgres(_) => {
            refill_database(location, draft.path(), progress)?;
            None
        }
    };
    reopen_for_writers(location, rebuilt.events)?;
    Ok(RepairOutcome::Rebuilt { rebuilt, damaged_file })
}

/// Waits for any commit that began before the ledger was marked as damaged, by taking the write
/// lock. A file that is too damaged to open for writing cannot have such a commit.
fn wait_for_commits(location: &Location) -> TransferResult<()> {
    let lock = || {
        let database = Database::open_in_any_state(location, Access::Write).ok()?;
        // No ledger has `u64::MAX` events, so this takes the lock and changes nothing.
        Some(database.backend.replace_meta(&database.meta, u64::MAX, &database.meta))
    };
    match catch_panic(lock).flatten() {
        Some(Err(error)) if error.is_unavailable() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Rebuilds the ledger into the file at `path`, and verifies the result.
fn rebuild_checked(
    damaged: &Database,
    path: &Path,
    accept_loss: bool,
    progress: &dyn ProgressReporter,
) -> TransferResult<Rebuilt> {
    let source = damaged.snapshot()?;
    let rebuilt =
        rebuild(&*source, &damaged.meta, path, progress).map_err(|error| match error {
            StoreError::Damaged(why) => TransferError::BrokenLog(why),
            other => other.into(),
        })?;
    let copy = open(&Location::File(path.into()), Access::Read)?;
    let copy = copy.snapshot()?;
    if !accept_loss && has_lost_events(&*source, &*copy)? {
        return Err(TransferError::LostEvents);
    }
    // A damaged response or checkpoint frees no key, so it does not fail the repair.
    match copy.verify(None, progress)?.violation {
        Some(violation) if violation.kind.can_free_a_key() => {
            Err(TransferError::NotIntact(violation))
        }
        _ => Ok(rebuilt),
    }
}

/// Whether the end of the log was cut off. What is left is still a valid chain, so only the old
/// indexes can tell. They may be damaged too, so an old head counts as proof only if its sequence
/// is past the end of its chain and its hash is not that of any rebuilt head.
fn has_lost_events(damaged: &Snapshot, rebuilt: &Snapshot) -> StoreResult<bool> {
    let known: HashSet<_> =
        rebuilt.heads().map(|head| Ok(head?.1.hash)).collect::<StoreResult<_>>()?;
    let heads = catch_panic(|| damaged.heads().map_while(Result::ok).collect::<Vec<_>>());
    for (run, head) in heads.unwrap_or_default() {
        let length = rebuilt.head(&run)?.map_or(0, |head| head.sequence);
        if head.sequence > length && !known.contains(&head.hash) {
            return Ok(true);
        }
    }
    Ok(damaged.event_count().unwrap_or(0) > rebuilt.event_count()?)
}

/// Puts the rebuilt file in the ledger's place, and returns the new name of the damaged file.
///
/// The damaged file is hard-linked and not renamed, so that the ledger's path never goes missing. A
/// gateway that started at that moment would otherwise create an empty ledger.
fn replace_file(path: &Path, draft: tempfile::NamedTempFile) -> TransferResult<PathBuf> {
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
    replace().map_err(|error| TransferError::file(path, error))
}

/// Replaces the contents of a PostgreSQL ledger by those of the rebuilt file.
fn refill_database(
    location: &Location,
    rebuilt: &Path,
    progress: &dyn ProgressReporter,
) -> TransferResult<()> {
    let database = open(location, Access::Write)?;
    let source = open(&Location::File(rebuilt.into()), Access::Read)?;
    let is_marked = matches!(database.meta.write_state, WriteState::Damaged(_));
    if !is_marked || !database.backend.fill(&database.meta, &*source.snapshot()?, progress)? {
        return refused(format!("something else is writing to {location}"));
    }
    Ok(())
}

/// Removes the mark of damage, if the ledger has one and still has `events` events.
fn reopen_for_writers(location: &Location, events: u64) -> TransferResult<()> {
    let database = open(location, Access::Write)?;
    let unmarked = Meta { write_state: WriteState::Open, ..database.meta.clone() };
    if matches!(database.meta.write_state, WriteState::Damaged(_))
        && !database.backend.replace_meta(&database.meta, events, &unmarked)?
    {
        return refused("the ledger changed while it was being checked; run this again");
    }
    Ok(())
}
