//! Why a Python ledger cannot be read.

use std::error::Error;
use std::io;

use rusqlite::ErrorCode;

use super::source::{MAX_EVENTS, SCHEMA_VERSION};
use crate::model::chain::ViolationKind;
use crate::model::ids::BadId;

/// Why a Python ledger cannot be read. Its two cases have different exit codes.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Unusable(#[from] UnusableSource),
    #[error("nothing was imported, since it is damaged: {0}")]
    Damaged(#[from] SourceDamage),
}

/// The file is not a Python ledger that this program can open and import.
#[derive(Debug, thiserror::Error)]
pub enum UnusableSource {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a file; name the continuum.db in it")]
    NotAFile,
    #[error("this is not an SQLite file; name the Python CONTINUUM's continuum.db")]
    NotSqlite(#[source] rusqlite::Error),
    #[error("{0}; copy it, with its -wal file, to a directory that you can write to")]
    CannotOpen(#[source] rusqlite::Error),
    #[error("{0}; stop what is using it")]
    Locked(#[source] rusqlite::Error),
    #[error("this is not a database of the Python CONTINUUM")]
    OtherDatabase(#[source] rusqlite::Error),
    #[error(
        "it has schema version {0}, and only {SCHEMA_VERSION} is read; continuum-agent 0.1.0 upgrades an older one when it opens it"
    )]
    OtherSchemaVersion(String),
    #[error("it has more than {MAX_EVENTS} events")]
    TooManyEvents,
    #[error("the run '{run}': {source}")]
    BadRunName { run: String, source: BadId },
}

/// The file is a Python ledger, but it is not intact.
#[derive(Debug, thiserror::Error)]
pub enum SourceDamage {
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error("one of its tables is missing")]
    MissingTable,
    /// SQLite's integrity check reported this.
    #[error("{0}")]
    FailedIntegrityCheck(String),
    #[error("{flaw} at event {sequence} of run '{run}': {detail}")]
    Event {
        flaw: ViolationKind,
        run: String,
        sequence: u64,
        #[source]
        detail: Box<dyn Error + Send + Sync>,
    },
}

impl SourceDamage {
    pub(super) fn in_event(
        flaw: ViolationKind,
        run: &str,
        sequence: u64,
        detail: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self::Event { flaw, run: run.to_owned(), sequence, detail: detail.into() }
    }
}

impl From<rusqlite::Error> for SourceError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => UnusableSource::NotSqlite(error).into(),
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                UnusableSource::CannotOpen(error).into()
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                UnusableSource::Locked(error).into()
            }
            _ => SourceDamage::Sqlite(error).into(),
        }
    }
}
