//! A ledger in a redb file: opening it beside other processes, its format version, and reopening it.

mod layout;
mod listing;
mod rows;
mod tables;
mod tail;
mod verify;
mod writer;
mod writing;

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use layout::{Raw, Table};
use redb::{
    ConcurrencyMode, DatabaseError, ReadableDatabase, ReadableTable, StorageError, TableDefinition,
};
use tables::{Context, Tables, fault};
pub use verify::verify_copy;
use writing::Writable;

use super::backend::{Access, Backend, Ledger, OpenError};
use super::batch::{decode, encode};
use super::job::Writer;
use super::meta::Meta;
use super::presence::Presence;
use super::progress::Progress;
use super::snapshot::Snapshot;
use crate::ledger::{Fault, Read};
use crate::model::text::Spelled;

const FORMAT_VERSION: u32 = 1;
/// The system's own cache is behind it, and unlike this one gives its memory back.
const CACHE_BYTES: usize = 4 * 1024 * 1024;
const MAX_OPEN_WAIT: Duration = Duration::from_secs(30);
/// `format`: 4 bytes, big-endian. `ledger`: the [`Meta`], as JSON.
const META: TableDefinition<&str, Raw> = TableDefinition::new("meta");

fn read_meta(table: &impl ReadableTable<&'static str, Raw>) -> Read<Meta> {
    let stored = table.get("ledger").map_err(fault)?;
    decode(stored.as_ref().map_or(&[], |stored| stored.value()))
}

fn meta_in(transaction: &redb::WriteTransaction) -> Read<Meta> {
    read_meta(&transaction.open_table(META).map_err(fault)?)
}

fn write_meta(transaction: &redb::WriteTransaction, meta: &Meta) -> Read<()> {
    let mut table = transaction.open_table(META).map_err(fault)?;
    table.insert("format", FORMAT_VERSION.to_be_bytes().as_slice()).map_err(fault)?;
    table.insert("ledger", encode(meta)?.as_bytes()).map(drop).map_err(fault)
}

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

    fn begin_read(&self) -> Read<redb::ReadTransaction> {
        match self {
            Self::Reading(database) => database.begin_read().map_err(fault),
            Self::Writing(database) => database.begin_read().map_err(fault),
        }
    }

    fn writer(&self) -> Read<&redb::Database> {
        match self {
            Self::Reading(_) => {
                Err(Fault::Unavailable("the store is open for reading only".into()))
            }
            Self::Writing(database) => Ok(database),
        }
    }

    /// `None` if the file is blank.
    fn inspect(&self) -> Result<Option<Meta>, OpenError> {
        let transaction = self.begin_read()?;
        if transaction.list_tables().map_err(fault)?.next().is_none() {
            return Ok(None);
        }
        let table = transaction.open_table(META).map_err(|_| OpenError::Foreign)?;
        let format = table.get("format").map_err(fault)?.ok_or(OpenError::Foreign)?;
        match format.value().try_into().map(u32::from_be_bytes) {
            Ok(FORMAT_VERSION) => read_meta(&table).map(Some).map_err(|_| OpenError::Foreign),
            Ok(found) if found > FORMAT_VERSION => {
                Err(OpenError::Newer { found, known: FORMAT_VERSION })
            }
            _ => Err(OpenError::Foreign),
        }
    }

    /// Makes a blank file a ledger. False if another process got there first.
    fn initialise(&self, presence: &Presence) -> Read<bool> {
        let transaction = self.writer()?.begin_write().map_err(fault)?;
        if transaction.list_tables().map_err(fault)?.next().is_some() {
            return Ok(false);
        }
        let meta = Meta::fresh()?;
        write_meta(&transaction, &meta)?;
        let context = Context { salt: meta.salt, presence: presence.clone() };
        Writable::of(&transaction, &context, None)?.create_all()?;
        transaction.commit().map_err(fault)?;
        Ok(true)
    }
}

pub struct LedgerFile {
    opener: Opener,
    access: Access,
    context: Context,
    /// Empty after a failure, until the next use opens the file again.
    handle: Mutex<Option<Arc<Handle>>>,
}

impl LedgerFile {
    pub fn open(path: &Path, access: Access) -> Result<Ledger, OpenError> {
        // A process that is paused while it holds the file's lock would keep us here for ever.
        let (opened, opening) = mpsc::channel();
        let path = path.to_owned();
        std::thread::Builder::new()
            .spawn(move || opened.send(Self::open_blocking(&path, access)))
            .map_err(io_fault)?;
        opening.recv_timeout(MAX_OPEN_WAIT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => Fault::Unavailable(
                "another process has kept the store locked for 30 s; resume or end it".into(),
            ),
            mpsc::RecvTimeoutError::Disconnected => {
                Fault::Damaged("its header cannot be read".into())
            }
        })?
    }

    fn open_blocking(path: &Path, access: Access) -> Result<Ledger, OpenError> {
        if access == Access::Create {
            create_private(path).map_err(io_fault)?;
        } else if !path.try_exists().map_err(io_fault)?
            || path.metadata().map_err(io_fault)?.len() == 0
        {
            return Err(OpenError::Missing);
        }
        // Every process must find the same list of live gateways, whatever links led it here.
        let path = path.canonicalize().map_err(io_fault)?;
        let (presence, directory) =
            (Presence::beside(&path), path.parent().unwrap_or(&path).to_owned());
        let file =
            Self::with(Box::new(move |access| Handle::open(&path, access)), access, presence)?;
        if file.is_new && cfg!(unix) {
            // Without this a power cut could take the file's name, and every key with it.
            File::open(directory).and_then(|directory| directory.sync_all()).map_err(io_fault)?;
        }
        Ok(file)
    }

    /// A ledger on a disk that a test controls.
    #[cfg(test)]
    pub(super) fn on(
        disk: impl redb::StorageBackend + Clone,
        beside: &Path,
    ) -> Result<Ledger, OpenError> {
        let opener = move |_| {
            Ok(Handle::Writing(builder().create_with_backend(disk.clone()).map_err(fault)?))
        };
        Self::with(Box::new(opener), Access::Create, Presence::beside(beside))
    }

    fn with(opener: Opener, access: Access, presence: Presence) -> Result<Ledger, OpenError> {
        let handle = opener(access)?;
        let is_new = access == Access::Create
            && handle.inspect()?.is_none()
            && handle.initialise(&presence)?;
        let meta = handle.inspect()?.ok_or(OpenError::Missing)?;
        let file = Self {
            opener,
            access: if access == Access::Read { Access::Read } else { Access::Write },
            context: Context { salt: meta.salt, presence },
            handle: Mutex::new(Some(Arc::new(handle))),
        };
        Ok(Ledger { backend: Arc::new(file), meta, is_new })
    }

    /// Runs `work` under the write lock, and commits if it says that it wrote.
    fn write(&self, work: impl FnOnce(&redb::WriteTransaction) -> Read<bool>) -> Read<bool> {
        self.write_after(|database| database.begin_write().map(Some).map_err(fault), work)
    }

    /// The same, unless another process has the lock.
    fn write_if_free(
        &self,
        work: impl FnOnce(&redb::WriteTransaction) -> Read<bool>,
    ) -> Read<bool> {
        self.write_after(|database| Ok(database.try_begin_write().ok()), work)
    }

    fn write_after(
        &self,
        begin: fn(&redb::Database) -> Read<Option<redb::WriteTransaction>>,
        work: impl FnOnce(&redb::WriteTransaction) -> Read<bool>,
    ) -> Read<bool> {
        let attempt = || {
            let handle = self.handle()?;
            let Some(transaction) = begin(handle.writer()?)? else { return Ok(false) };
            match work(&transaction)? {
                true => transaction.commit().map(|()| true).map_err(fault),
                false => transaction.abort().map(|()| false).map_err(fault),
            }
        };
        // After a failure redb serves nothing until the file is reopened, which also finds out
        // whether a failed commit landed.
        super::contain_panic(attempt)
            .inspect_err(|_| *self.handle.lock().unwrap_or_else(PoisonError::into_inner) = None)
    }

    fn handle(&self) -> Read<Arc<Handle>> {
        let mut slot = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handle) = &*slot {
            return Ok(handle.clone());
        }
        let unavailable = |error: OpenError| Fault::Unavailable(error.to_string());
        let handle = (self.opener)(self.access).map_err(unavailable)?;
        let meta = handle.inspect().and_then(|meta| meta.ok_or(OpenError::Missing));
        meta.map_err(unavailable)?.check_same(&self.context.salt)?;
        Ok(slot.insert(Arc::new(handle)).clone())
    }
}

impl Backend for LedgerFile {
    fn snapshot(self: Arc<Self>) -> Read<Box<Snapshot>> {
        let handle = self.handle()?;
        let mut tables = Tables::of(handle.begin_read()?, &self.context, None)?;
        tables.file = Some(handle);
        Ok(Box::new(tables))
    }

    fn writer(self: Arc<Self>, _: Duration) -> Read<Box<dyn Writer>> {
        Ok(Box::new(writer::Thread::start(self)?))
    }

    fn amend(&self, old: &Meta, events: u64, new: &Meta) -> Read<bool> {
        self.write(|transaction| {
            let is_unchanged = meta_in(transaction)? == *old
                && Writable::of(transaction, &self.context, None)?.event_count()? == events;
            is_unchanged.then(|| write_meta(transaction, new)).transpose().map(|_| is_unchanged)
        })
    }

    fn fill(&self, meta: &Meta, source: &Snapshot, progress: &dyn Progress) -> Read<bool> {
        self.write(|transaction| {
            if meta_in(transaction)? != *meta {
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

fn io_fault(error: std::io::Error) -> Fault {
    Fault::Unavailable(error.to_string())
}
