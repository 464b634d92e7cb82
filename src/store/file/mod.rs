//! A ledger in a redb file: opening it beside other processes, upgrading it, and reopening it.

mod header;
mod layout;
mod listing;
mod on_disk;
mod rebuild;
mod replacement;
mod rows;
mod tables;
mod tail;
mod verify;
mod writer;
mod writing;

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use header::{FORMAT_VERSION, META, read_format, write_meta};
use layout::Table;
use on_disk::OnDisk;
pub use rebuild::{Rebuilt, rebuild};
use redb::{ConcurrencyMode, DatabaseError, ReadableDatabase, StorageError};
use tables::{Context, Tables, fault};
use tail::Tail;
pub use verify::verify_copy;
use writing::Writable;

use super::backend::{Access, Backend, Database, OpenError};
use super::integrity::{LastSeen, blame_panic, catch_panic};
use super::job::Writer;
use super::meta::{Meta, MoveState};
use super::presence::Presence;
use super::progress::Progress;
use super::snapshot::Snapshot;
use super::transfer::sync_name;
use crate::ledger::{StoreError, StoreResult};
use crate::model::text::WireName;

/// A file up to this size has every page checked whenever it is opened for writing, which takes some
/// milliseconds. A larger one is checked in the background.
const MAX_BYTES_CHECKED_AT_OPEN: u64 = 32 * 1024 * 1024;
/// The system's own cache is behind it, and unlike this one gives its memory back.
const CACHE_BYTES: usize = 4 * 1024 * 1024;
const MAX_OPEN_WAIT: Duration = Duration::from_secs(30);
fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

type Opener = Box<dyn Fn(Access) -> Result<Handle, OpenError> + Send + Sync>;

enum Handle {
    Reading(redb::ReadOnlyDatabase),
    Writing(redb::Database),
}

impl Handle {
    fn open(path: &Path, access: Access) -> Result<Self, OpenError> {
        let builder = builder();
        let opened = match access {
            Access::Create => builder.create(path).map(Self::Writing),
            Access::Write => builder.open(path).map(Self::Writing),
            // After a crash, only a writer can mark the file as sound again.
            Access::Read => match builder.open_read_only(path) {
                Err(DatabaseError::RepairAborted) => builder.open(path).map(Self::Writing),
                other => other.map(Self::Reading),
            },
        };
        opened.map_err(|error| match error {
            DatabaseError::Storage(StorageError::Io(error))
                if error.kind() == ErrorKind::InvalidData =>
            {
                OpenError::Foreign
            }
            other => fault(other).into(),
        })
    }

    fn begin_read(&self) -> StoreResult<redb::ReadTransaction> {
        match self {
            Self::Reading(database) => database.begin_read().map_err(fault),
            Self::Writing(database) => database.begin_read().map_err(fault),
        }
    }

    fn writer(&self) -> StoreResult<&redb::Database> {
        match self {
            Self::Reading(_) => {
                Err(StoreError::Unavailable("the store is open for reading only".into()))
            }
            Self::Writing(database) => Ok(database),
        }
    }

    /// The file's format and its stored [`Meta`], or `None` if the file is blank.
    fn inspect(&self) -> Result<Option<(u32, Meta)>, OpenError> {
        let transaction = self.begin_read()?;
        if transaction.list_tables().map_err(fault)?.next().is_none() {
            return Ok(None);
        }
        let table = transaction.open_table(META).map_err(|_| OpenError::Foreign)?;
        let format = read_format(&table)?;
        Ok(Some((format, header::read_meta(&table).map_err(|_| OpenError::Foreign)?)))
    }

    /// Makes a blank file a ledger. False if another process got there first.
    fn initialise(&self) -> StoreResult<bool> {
        let transaction = self.writer()?.begin_write().map_err(fault)?;
        if transaction.list_tables().map_err(fault)?.next().is_some() {
            return Ok(false);
        }
        let meta = Meta::fresh()?;
        write_meta(&transaction, &meta)?;
        Writable::of(&transaction, &Context::detached(meta.salt), None)?.create_all()?;
        transaction.commit().map_err(fault)?;
        Ok(true)
    }
}

pub struct FileLedger {
    opener: Opener,
    access: Access,
    context: Context,
    /// Empty after a failure, until the next use opens the file again.
    handle: Mutex<Option<Arc<Handle>>>,
    last_seen: LastSeen,
}

impl FileLedger {
    pub fn open(path: &Path, access: Access) -> Result<Database, OpenError> {
        // A process that is paused while it holds the file's lock would keep us here for ever.
        let (opened, opening) = mpsc::channel();
        let path = path.to_owned();
        std::thread::Builder::new()
            .spawn(move || opened.send(Self::open_blocking(&path, access)))
            .map_err(io_fault)?;
        opening.recv_timeout(MAX_OPEN_WAIT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => StoreError::Unavailable(
                "another process has kept the store locked for 30 s; resume or end it".into(),
            ),
            mpsc::RecvTimeoutError::Disconnected => StoreError::Internal,
        })?
    }

    fn open_blocking(path: &Path, access: Access) -> Result<Database, OpenError> {
        if access == Access::Create {
            create_private(path).map_err(io_fault)?;
        } else if !path.try_exists().map_err(io_fault)?
            || path.metadata().map_err(io_fault)?.len() == 0
        {
            return Err(OpenError::Missing);
        }
        // Every process must find the same list of live gateways, whatever links led it here.
        let path = path.canonicalize().map_err(io_fault)?;
        let disk = Arc::new(OnDisk::at(&path).map_err(io_fault)?);
        let opened = catch_panic(|| Self::open_checked(&disk, access));
        let opened = opened.unwrap_or_else(|| Err(blame_panic(disk.check_pages()).into()));
        match opened {
            Err(OpenError::Store(StoreError::Damaged(why))) => {
                disk.mark_damaged(&why);
                Err(StoreError::Quarantined(why).into())
            }
            Ok(ledger) if ledger.is_new => {
                Ok(sync_name(&path).map(|()| ledger).map_err(io_fault)?)
            }
            other => other,
        }
    }

    fn open_checked(disk: &Arc<OnDisk>, access: Access) -> Result<Database, OpenError> {
        let path = disk.path.clone();
        let size = path.metadata().map_err(io_fault)?.len();
        // The check comes first, since a writer would give a damaged page a fresh checksum. Any other
        // failure, as on a file that is still being created, is for the opening to explain.
        if access != Access::Read
            && (1..=MAX_BYTES_CHECKED_AT_OPEN).contains(&size)
            && let Err(damage @ StoreError::Damaged(_)) = disk.check_pages()
        {
            return Err(damage.into());
        }
        let presence = Presence::beside(&path);
        let opener = Box::new(move |access| Handle::open(&path, access));
        Self::with(opener, access, presence, Some(disk.clone()))
    }

    /// A ledger on a disk that a test controls.
    #[cfg(test)]
    pub(super) fn on(
        disk: impl redb::StorageBackend + Clone,
        beside: &Path,
    ) -> Result<Database, OpenError> {
        let opener = move |_| {
            Ok(Handle::Writing(builder().create_with_backend(disk.clone()).map_err(fault)?))
        };
        Self::with(Box::new(opener), Access::Create, Presence::beside(beside), None)
    }

    fn with(
        opener: Opener,
        access: Access,
        presence: Presence,
        disk: Option<Arc<OnDisk>>,
    ) -> Result<Database, OpenError> {
        let handle = opener(access)?;
        let is_new =
            access == Access::Create && handle.inspect()?.is_none() && handle.initialise()?;
        let (format, stored) = handle.inspect()?.ok_or(OpenError::Missing)?;
        let context = Context { salt: stored.salt, presence, disk };
        if is_new {
            context.check_disk(OnDisk::clear_mark)?;
        }
        let meta = context.meta(&handle.begin_read()?.open_table(META).map_err(fault)?)?;
        let file = Self {
            opener,
            access: if access == Access::Read { Access::Read } else { Access::Write },
            context,
            handle: Mutex::new(Some(Arc::new(handle))),
            last_seen: LastSeen::default(),
        };
        if format < FORMAT_VERSION && access != Access::Read && meta.standing == MoveState::Open {
            file.upgrade()?;
        }
        Ok(Database { backend: Arc::new(file), meta, is_new })
    }

    /// The pages are checked first, so that a damaged salt is not given a checksum that fits it.
    fn upgrade(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_pages)?;
        let upgrade = |transaction: &redb::WriteTransaction| {
            let meta = header::read_meta(&transaction.open_table(META).map_err(fault)?)?;
            write_meta(transaction, &meta).map(|()| true)
        };
        self.write(upgrade).map(drop)
    }

    fn meta_in(&self, transaction: &redb::WriteTransaction) -> StoreResult<Meta> {
        self.context.meta(&transaction.open_table(META).map_err(fault)?)
    }

    /// The tables for a commit of events, unless the ledger is closed, damaged or has lost events.
    fn writable<'txn>(
        &self,
        transaction: &'txn redb::WriteTransaction,
        known: Option<Tail>,
    ) -> StoreResult<Writable<'txn>> {
        self.meta_in(transaction)?.check_writable(&self.context.salt)?;
        let tables = Writable::of(transaction, &self.context, known)?;
        tables.check_landmark(self.last_seen.get(), &self.last_seen)?;
        self.context.check_disk(|disk| disk.replacement.check())?;
        Ok(tables)
    }

    /// Runs `work` under the write lock, and commits if it says that it wrote.
    fn write(
        &self,
        work: impl FnOnce(&redb::WriteTransaction) -> StoreResult<bool>,
    ) -> StoreResult<bool> {
        self.write_after(|database| database.begin_write().map(Some).map_err(fault), work)
    }

    /// The same, unless another process has the lock.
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
            let Some(transaction) = begin(handle.writer()?)? else { return Ok(false) };
            match work(&transaction)? {
                true => {
                    transaction.commit().map_err(fault)?;
                    // A commit counts only if the file still has the ledger's name afterwards.
                    self.context.check_disk(OnDisk::check_in_place).map(|()| true)
                }
                false => transaction.abort().map(|()| false).map_err(fault),
            }
        };
        let written = catch_panic(attempt).unwrap_or_else(|| Err(blame_panic(self.check_pages())));
        // After a failure redb serves nothing until the file is reopened, which also finds out
        // whether a failed commit landed. A file that was renamed stays open, in case it comes back.
        if written.as_ref().is_err_and(|fault| !matches!(fault, StoreError::Replaced(_))) {
            *self.handle.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        written
    }

    fn handle(&self) -> StoreResult<Arc<Handle>> {
        self.context.check_disk(OnDisk::check_in_place)?;
        let mut slot = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handle) = &*slot {
            return Ok(handle.clone());
        }
        let unavailable = |error| match error {
            OpenError::Store(fault) => fault,
            other => StoreError::Unavailable(other.to_string()),
        };
        let handle = (self.opener)(self.access).map_err(unavailable)?;
        let meta = handle.inspect().and_then(|meta| meta.ok_or(OpenError::Missing));
        meta.map_err(unavailable)?.1.check_same(&self.context.salt)?;
        Ok(slot.insert(Arc::new(handle)).clone())
    }
}

impl Backend for FileLedger {
    fn snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        let handle = self.handle()?;
        let landmark = self.last_seen.get();
        let mut tables = Tables::of(handle.begin_read()?, &self.context, None)?;
        // A damaged log is for the reader to name, and `repair` must be able to begin.
        if let Err(replaced @ StoreError::Replaced(_)) =
            tables.check_landmark(landmark, &self.last_seen)
        {
            return Err(replaced);
        }
        tables.file = Some(handle);
        Ok(Box::new(tables))
    }

    fn writer(self: Arc<Self>, _: Duration) -> StoreResult<Box<dyn Writer>> {
        Ok(Box::new(writer::Thread::start(self)?))
    }

    fn amend(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool> {
        let is_amended = self.write(|transaction| {
            let is_unchanged = self.meta_in(transaction)? == *old
                && Writable::of(transaction, &self.context, None)?.event_count()? == events;
            is_unchanged.then(|| write_meta(transaction, new)).transpose().map(|_| is_unchanged)
        })?;
        if is_amended && new.standing == MoveState::Open {
            self.context.check_disk(OnDisk::clear_mark)?;
        }
        Ok(is_amended)
    }

    fn mark_damaged(&self, why: &str) {
        self.context.mark_damaged(why);
    }

    fn check_pages(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_pages)
    }

    fn set_replaced(&self, is_replaced: bool) {
        if let Some(disk) = &self.context.disk {
            disk.replacement.set(is_replaced);
        }
    }

    fn check_room(&self) -> StoreResult<()> {
        self.context.check_disk(OnDisk::check_room)
    }

    fn fill(&self, meta: &Meta, source: &Snapshot, progress: &dyn Progress) -> StoreResult<bool> {
        self.write(|transaction| {
            if self.meta_in(transaction)? != *meta {
                return Ok(false);
            }
            for table in Table::ALL {
                transaction.delete_table(table.definition()).map_err(fault)?;
            }
            let last = Writable::of(transaction, &self.context, None)?.fill(source, progress)?;
            let gaps_until = source.meta()?.gaps_until.or(Some(last));
            write_meta(transaction, &Meta { gaps_until, ..meta.clone() }).map(|()| true)
        })
    }
}

fn create_private(path: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path).map(drop)
}

fn io_fault(error: std::io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            StoreError::Full(error.to_string())
        }
        _ => StoreError::Unavailable(error.to_string()),
    }
}
