//! An open redb database, which is either read-only or writable.

use std::io::ErrorKind;
use std::path::Path;

use redb::{ConcurrencyMode, DatabaseError, ReadableDatabase, StorageError};

use super::errors::redb_error;
use super::header::{META, read_format, read_meta, write_meta};
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::{Access, OpenError};
use crate::store::meta::Meta;
use crate::store::pausing::LockingWork;

/// redb's cache is kept small. The operating system caches the file too, and unlike redb it gives
/// that memory back when it is needed.
const CACHE_BYTES: usize = 4 * 1024 * 1024;

/// Returns redb's settings for a ledger file, which let several processes write to it in turn.
pub fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

/// redb has a different type for a read-only database, and this enum hides the difference.
pub enum Handle {
    Reading(redb::ReadOnlyDatabase),
    Writing(redb::Database),
}

impl Handle {
    pub fn open(path: &Path, access: Access) -> Result<Self, OpenError> {
        let _work = LockingWork::begin_blocking();
        let builder = builder();
        let opened = match access {
            Access::Create => builder.create(path).map(Self::Writing),
            Access::Write => builder.open(path).map(Self::Writing),
            // After a crash the file needs recovery, which only a writer can do.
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
            other => redb_error(other).into(),
        })
    }

    pub fn begin_read(&self) -> StoreResult<redb::ReadTransaction> {
        let _work = LockingWork::begin_blocking();
        match self {
            Self::Reading(database) => database.begin_read().map_err(redb_error),
            Self::Writing(database) => database.begin_read().map_err(redb_error),
        }
    }

    pub fn writer(&self) -> StoreResult<&redb::Database> {
        match self {
            Self::Reading(_) => {
                Err(StoreError::Unavailable("the store is open for reading only".into()))
            }
            Self::Writing(database) => Ok(database),
        }
    }

    /// Returns the file's format and its stored [`Meta`], or `None` if the file is blank.
    pub fn inspect(&self) -> Result<Option<(u32, Meta)>, OpenError> {
        let transaction = self.begin_read()?;
        if transaction.list_tables().map_err(redb_error)?.next().is_none() {
            return Ok(None);
        }
        let table = transaction.open_table(META).map_err(|_| OpenError::Foreign)?;
        let format = read_format(&table)?;
        Ok(Some((format, read_meta(&table).map_err(|_| OpenError::Foreign)?)))
    }

    /// Makes a blank file a ledger. Returns false if another process got there first.
    pub fn initialise(
        &self,
        create_tables: impl FnOnce(&redb::WriteTransaction, &Meta) -> StoreResult<()>,
    ) -> StoreResult<bool> {
        let transaction = self.writer()?.begin_write().map_err(redb_error)?;
        if transaction.list_tables().map_err(redb_error)?.next().is_some() {
            return Ok(false);
        }
        let meta = Meta::fresh()?;
        write_meta(&transaction, &meta)?;
        create_tables(&transaction, &meta)?;
        transaction.commit().map_err(redb_error)?;
        Ok(true)
    }
}
