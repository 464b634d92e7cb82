//! The backend that keeps a ledger in a redb file, which several processes on one machine can
//! share.
//!
//! This file opens, upgrades and reopens the ledger. `layout.rs` lists the tables, `writer.rs`
//! makes the commits, and `tail.rs` explains why the newest index rows are kept in memory.

mod errors;
mod handle;
mod header;
mod layout;
mod listing;
mod lock_holder;
mod on_disk;
mod rebuild;
mod recent_tail;
mod replacement;
mod rows;
mod tables;
mod tail;
mod verify;
mod writer;
mod writing;

use std::fs::OpenOptions;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use errors::{io_error, redb_error};
use handle::Handle;
use header::{FORMAT_VERSION, META, write_meta};
use layout::Table;
use on_disk::OnDisk;
pub use rebuild::{Rebuilt, rebuild};
use recent_tail::RecentTail;
use tables::{FileContext, Tables};
use tail::IndexTail;
pub use verify::verify_copy;
use writing::WriteTables;

use super::backend::{Access, Backend, Database, OpenError};
use super::integrity::{LastSeen, catch_panic, panic_cause};
use super::meta::{Meta, WriteState};
use super::pausing::LockingWork;
use super::presence::Presence;
use super::progress::ProgressReporter;
use super::queue::Writer;
use super::snapshot::Snapshot;
use super::transfer::sync_name;
use crate::ledger::{StoreError, StoreResult};
use crate::model::text::WireName;

/// A file up to this size has every page checked whenever it is opened for writing, which takes
/// some milliseconds. A larger one is checked in the background.
const MAX_BYTES_CHECKED_AT_OPEN: u64 = 32 * 1024 * 1024;
const MAX_OPEN_WAIT: Duration = Duration::from_secs(30);

/// Opens the ledger's storage. Tests supply one that opens a simulated disk.
type FileOpener = Box<dyn Fn(Access) -> Result<Handle, OpenError> + Send + Sync>;

/// A ledger in a redb file.
pub struct FileLedger {
    opener: FileOpener,
    /// How to reopen the file. This is never `Create`, so a file that has vanished is not made
    /// again.
    access: Access,
    context: FileContext,
    /// This is `None` after a failure, until the next use opens the file again.
    handle: Mutex<Option<Arc<Handle>>>,
    last_seen: LastSeen,
    recent_tail: RecentTail,
}

impl FileLedger {
    pub fn open(path: &Path, access: Access) -> Result<Database, OpenError> {
        // The file is opened on a thread that can be abandoned, because a process that is paused
        // while it holds the file's lock would keep this one waiting for ever.
        let (opened, opening) = mpsc::channel();
        let owned_path = path.to_owned();
        std::thread::Builder::new()
            .spawn(move || opened.send(Self::open_blocking(&owned_path, access)))
            .map_err(io_error)?;
        opening.recv_timeout(MAX_OPEN_WAIT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => {
                let holder = path.canonicalize().ok().and_then(|path| lock_holder::describe(&path));
                let holder = holder.unwrap_or_else(|| "another process".into());
                StoreError::Unavailable(format!(
                    "{holder} has kept the store locked for 30 s; resume or end it"
                ))
            }
            mpsc::RecvTimeoutError::Disconnected => StoreError::Internal,
        })?
    }

    /// Opens the file, however long that takes, and marks it as damaged if opening finds damage.
    fn open_blocking(path: &Path, access: Access) -> Result<Database, OpenError> {
        if access == Access::Create {
            create_private(path).map_err(io_error)?;
        } else if !path.try_exists().map_err(io_error)?
            || path.metadata().map_err(io_error)?.len() == 0
        {
            return Err(OpenError::Missing);
        }
        // Every process must find the same list of live gateways, whatever links led it here.
        let path = path.canonicalize().map_err(io_error)?;
        let disk = Arc::new(OnDisk::at(&path).map_err(io_error)?);
        let opened = catch_panic(|| Self::open_checked(&disk, access));
        let opened = opened.unwrap_or_else(|| Err(panic_cause(disk.check_pages()).into()));
        match opened {
            Err(OpenError::Store(StoreError::Damaged(why))) => {
                disk.mark_damaged(&why);
                Err(StoreError::Quarantined(why).into())
            }
            Ok(database) if database.is_new => {
                sync_name(&path).map_err(io_error)?;
                Ok(database)
            }
            other => other,
        }
    }

    /// Opens the file, after checking the pages of a small one that is to be written.
    fn open_checked(disk: &Arc<OnDisk>, access: Access) -> Result<Database, OpenError> {
        let path = disk.path.clone();
        let size = path.metadata().map_err(io_error)?.len();
        // The check comes first, since a writer would give a damaged page a fresh checksum. Any
        // other failure, as on a file that is still being created, is for the opening to explain.
        if access != Access::Read
            && (1..=MAX_BYTES_CHECKED_AT_OPEN).contains(&size)
            && let Err(damage @ StoreError::Damaged(_)) = disk.check_pages()
        {
            return Err(damage.into());
        }
        let presence = Presence::beside(&path);
        let opener = Box::new(move |access| Handle::open(&path, access));
        Self::open_with(opener, access, presence, Some(disk.clone()))
    }

    /// Opens a ledger on a disk that a test controls.
    #[cfg(test)]
    pub(super) fn on(
        disk: impl redb::StorageBackend + Clone,
        beside: &Path,
    ) -> Result<Database, OpenError> {
        let opener = move |_| {
            Ok(Handle::Writing(
                handle::builder().create_with_backend(disk.clone()).map_err(redb_error)?,
            ))
        };
        Self::open_with(Box::new(opener), Access::Create, Presence::beside(beside), None)
    }

    fn open_with(
        opener: FileOpener,
        access: Access,
        presence: Presence,
        disk: Option<Arc<OnDisk>>,
    ) -> Result<Database, OpenError> {
        let handle = opener(access)?;
        let is_new = access == Access::Create
            && handle.inspect()?.is_none()
            && handle.initialise(create_tables)?;
        let (format, stored) = handle.inspect()?.ok_or(OpenError::Missing)?;
        let context = FileContext { salt: stored.salt, presence, disk };
        if is_new {
            context.check_disk(OnDisk::clear_mark)?;
        }
        let meta = context.meta(&handle.begin_read()?.open_table(META).map_err(redb_error)?)?;
        let file = Self {
            opener,
            access: if access == Access::Read { Access::Read } else { Access::Write },
            context,
            handle: Mutex::new(Some(Arc::new(handle))),
            last_seen: LastSeen::default(),
            recent_tail: RecentTail::default(),
        };
        if format < FORMAT_VERSION && access != Access::Read && meta.write_state == WriteState::Open
        {
            file.upgrade()?;
        }
        Ok(Database { backend: Arc::new(file), meta, is_new })
    }

    /// Upgrades the file to the current format, which adds a checksum of the salt. The pages are
    /// checked first, so that a damaged salt is not given a checksum that fits it.
    fn upgrade(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_pages)?;
        let upgrade = |transaction: &redb::WriteTransaction| {
            let meta = header::read_meta(&transaction.open_table(META).map_err(redb_error)?)?;
            write_meta(transaction, &meta).map(|()| true)
        };
        self.write(upgrade).map(drop)
    }

    fn meta_in(&self, transaction: &redb::WriteTransaction) -> StoreResult<Meta> {
        self.context.meta(&transaction.open_table(META).map_err(redb_error)?)
    }

    /// Opens the tables for a commit of events. Fails if the ledger is closed, damaged or replaced,
    /// or has lost events. `known` is the tail that this process's last commit left.
    fn writable<'txn>(
        &self,
        transaction: &'txn redb::WriteTransaction,
        known: Option<IndexTail>,
    ) -> StoreResult<WriteTables<'txn>> {
        self.meta_in(transaction)?.check_writable(&self.context.salt)?;
        let tables = WriteTables::of(transaction, &self.context, known)?;
        tables.check_seen_event(self.last_seen.get(), &self.last_seen)?;
        self.context.check_disk(|disk| disk.replacement.check())?;
        Ok(tables)
    }

    /// Runs `work` under the write lock, and commits if `work` returns true. Returns whether it
    /// committed.
    fn write(
        &self,
        work: impl FnOnce(&redb::WriteTransaction) -> StoreResult<bool>,
    ) -> StoreResult<bool> {
        self.write_after(|database| database.begin_write().map(Some).map_err(redb_error), work)
    }

    /// Does the same as [`Self::write`], but returns false at once if another process has the lock.
    fn write_if_free(
        &self,
        work: impl FnOnce(&redb::WriteTransaction) -> StoreResult<bool>,
    ) -> StoreResult<bool> {
        self.write_after(|database| Ok(database.try_begin_write().ok()), work)
    }

    fn write_after(
        &self,
        begin: fn(&redb::Database) -> StoreResult<Option<redb::WriteTransaction>>,
        work: impl FnOnce(&redb::WriteTransaction) -> StoreResult<bool>,
    ) -> StoreResult<bool> {
        let attempt = || {
            let handle = self.handle()?;
            let _work = LockingWork::begin_blocking();
            let Some(transaction) = begin(handle.writer()?)? else { return Ok(false) };
            if !work(&transaction)? {
                transaction.abort().map_err(redb_error)?;
                return Ok(false);
            }
            transaction.commit().map_err(redb_error)?;
            // A commit counts only if the file still has the ledger's name afterwards.
            self.context.check_disk(OnDisk::check_in_place)?;
            Ok(true)
        };
        let written = catch_panic(attempt).unwrap_or_else(|| Err(panic_cause(self.check_pages())));
        // After a failure redb serves nothing until the file is reopened, which also finds out
        // whether a failed commit landed. A file that was renamed stays open, in case it comes
        // back.
        if written.as_ref().is_err_and(|error| !matches!(error, StoreError::Replaced(_))) {
            *self.handle.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        written
    }

    /// Returns the open file. After a failure it reopens the file, and checks that it is the same
    /// ledger.
    fn handle(&self) -> StoreResult<Arc<Handle>> {
        self.context.check_disk(OnDisk::check_in_place)?;
        let mut slot = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handle) = &*slot {
            return Ok(handle.clone());
        }
        let unavailable = |error| match error {
            OpenError::Store(error) => error,
            other => StoreError::other(other),
        };
        let handle = (self.opener)(self.access).map_err(unavailable)?;
        let header = handle.inspect().and_then(|header| header.ok_or(OpenError::Missing));
        let (_, meta) = header.map_err(unavailable)?;
        meta.check_same(&self.context.salt)?;
        self.recent_tail.forget();
        Ok(slot.insert(Arc::new(handle)).clone())
    }
}

impl Backend for FileLedger {
    fn snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        let handle = self.handle()?;
        let seen_event = self.last_seen.get();
        let known = self.recent_tail.get();
        let mut tables = Tables::of(handle.begin_read()?, &self.context, known)?;
        // Other errors are ignored here. The reader can describe a damaged log better, and `repair`
        // must be able to take a snapshot of one.
        if let Err(replaced @ StoreError::Replaced(_)) =
            tables.check_seen_event(seen_event, &self.last_seen)
        {
            return Err(replaced);
        }
        if let Ok(tail) = &tables.tail {
            self.recent_tail.offer(tail);
        }
        tables.file = Some(handle);
        Ok(Box::new(tables))
    }

    fn writer(self: Arc<Self>, _: Duration) -> StoreResult<Box<dyn Writer>> {
        Ok(Box::new(writer::WriterThread::start(self)?))
    }

    fn replace_meta(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool> {
        let is_replaced = self.write(|transaction| {
            let is_unchanged = self.meta_in(transaction)? == *old
                && WriteTables::of(transaction, &self.context, None)?.event_count()? == events;
            if is_unchanged {
                write_meta(transaction, new)?;
            }
            Ok(is_unchanged)
        })?;
        if is_replaced && new.write_state == WriteState::Open {
            self.context.check_disk(OnDisk::clear_mark)?;
        }
        Ok(is_replaced)
    }

    fn mark_damaged(&self, why: &str) {
        self.context.mark_damaged(why);
    }

    fn check_pages(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_pages)
    }

    fn lock_holder(&self) -> Option<String> {
        lock_holder::describe(&self.context.disk.as_ref()?.path)
    }

    fn set_replaced(&self, is_replaced: bool) {
        if let Some(disk) = &self.context.disk {
            disk.replacement.set(is_replaced);
        }
    }

    fn check_room(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_room)
    }

    fn fill(
        &self,
        meta: &Meta,
        source: &Snapshot,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<bool> {
        self.write(|transaction| {
            if self.meta_in(transaction)? != *meta {
                return Ok(false);
            }
            for table in Table::ALL {
                transaction.delete_table(table.definition()).map_err(redb_error)?;
            }
            let last = WriteTables::of(transaction, &self.context, None)?.fill(source, progress)?;
            // A log that comes from PostgreSQL may have gaps, but this file adds none after its
            // end.
            let gaps_until = source.meta()?.gaps_until.or(Some(last));
            write_meta(transaction, &Meta { gaps_until, ..meta.clone() }).map(|()| true)
        })
    }
}

fn create_tables(transaction: &redb::WriteTransaction, meta: &Meta) -> StoreResult<()> {
    WriteTables::of(transaction, &FileContext::detached(meta.salt), None)?.create_all()
}

/// Creates the file if it is missing, readable only by its owner.
fn create_private(path: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path).map(drop)
}
