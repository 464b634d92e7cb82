//! Turns the errors of redb and of the file system into a [`StoreError`].

use std::io::{self, ErrorKind};

use crate::ledger::StoreError;

/// Sorts a redb error into damage, a full disk, or a failure that may pass.
pub fn redb_error(error: impl Into<redb::Error>) -> StoreError {
    match error.into() {
        redb::Error::Corrupted(why) => StoreError::Damaged(why),
        redb::Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
            StoreError::Damaged("its file was cut short".into())
        }
        redb::Error::Io(error) if is_full(&error) => StoreError::Full(error.to_string()),
        redb::Error::Io(error) => {
            StoreError::caused_by(format!("the store failed: {error}"), error)
        }
        error @ (redb::Error::TableDoesNotExist(_) | redb::Error::TableTypeMismatch(_)) => {
            StoreError::Damaged(error.to_string())
        }
        error => StoreError::caused_by(format!("the store failed: {error}"), error),
    }
}

/// Sorts an error of the file system into a full disk, or a failure that may pass.
pub fn io_error(error: io::Error) -> StoreError {
    if is_full(&error) { StoreError::Full(error.to_string()) } else { StoreError::other(error) }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
    )
}
