//! How a statement fails, and whether what it sent can have been committed.

use std::error::Error;

use tokio_postgres::error::{DbError, Severity, SqlState};

use super::settings::tls;
use crate::ledger::StoreError;
use crate::store::backend::OpenError;

/// What a failure says about its transaction, which decides whether the commands can be tried
/// again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The server gave up waiting for a lock, and undid the transaction.
    Contended,
    /// The server refused a statement, and undid the transaction.
    Refused,
    /// The connection ended.
    Closed,
    /// Anything else. What was sent may have taken effect.
    Other,
}

/// A failed statement: the error for the caller, and what the failure means for the transaction.
#[derive(Debug)]
pub struct SqlError {
    pub kind: FailureKind,
    pub error: StoreError,
}

pub type SqlResult<T> = Result<T, SqlError>;

impl From<StoreError> for SqlError {
    fn from(error: StoreError) -> Self {
        Self { kind: FailureKind::Other, error }
    }
}

impl From<SqlError> for StoreError {
    fn from(failure: SqlError) -> Self {
        failure.error
    }
}

impl From<SqlError> for OpenError {
    fn from(failure: SqlError) -> Self {
        failure.error.into()
    }
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(from_server) = error.as_db_error() else {
            let message = describe_connection_error(&error);
            return Self {
                kind: FailureKind::Closed,
                error: StoreError::caused_by(message, error),
            };
        };
        let is_lock_timeout = *from_server.code() == SqlState::LOCK_NOT_AVAILABLE;
        let kind = match from_server.parsed_severity() {
            Some(Severity::Error) if is_lock_timeout => FailureKind::Contended,
            Some(Severity::Error) => FailureKind::Refused,
            _ => FailureKind::Closed,
        };
        Self { kind, error: server_error(from_server) }
    }
}

fn describe_connection_error(error: &tokio_postgres::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
    let why = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    if why.ends_with("password missing") {
        return "the database asks for a password; put it in the URL, in PGPASSWORD, or in a ~/.pgpass that has mode 0600".into();
    }
    format!("the database is out of reach: {why}{}", tls::advice(&why))
}

/// Sorts an error that the server sent into damage, a full disk, or a failure with advice for the
/// user.
fn server_error(error: &DbError) -> StoreError {
    let message = error.message();
    let message = match *error.code() {
        SqlState::UNDEFINED_TABLE
        | SqlState::UNDEFINED_COLUMN
        | SqlState::DATA_CORRUPTED
        | SqlState::INDEX_CORRUPTED => return StoreError::Damaged(message.into()),
        SqlState::DISK_FULL => return StoreError::Full(message.into()),
        SqlState::LOCK_NOT_AVAILABLE => {
            "another session has kept the rows locked; look for it in pg_stat_activity".into()
        }
        SqlState::INVALID_CATALOG_NAME => {
            format!("{message}; check the URL, or make it with `createdb`")
        }
        SqlState::INSUFFICIENT_PRIVILEGE => {
            format!("{message}; log in as the owner of the database or of its `continuum` schema")
        }
        _ => format!("the database said: {message}"),
    };
    StoreError::caused_by(message, error.clone())
}
