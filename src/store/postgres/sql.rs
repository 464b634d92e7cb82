//! A statement put together from the parts that a batch needs, and how statements fail.

use std::error::Error;
use std::fmt::Write;

use tokio_postgres::Row;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{FromSql, ToSql};

use crate::ledger::{StoreError, StoreResult};

pub type Param<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// Its text is made of constants alone. Values travel as parameters.
#[derive(Default)]
pub struct Sql<'a> {
    pub text: String,
    params: Vec<Param<'a>>,
}

impl<'a> Sql<'a> {
    pub fn of(text: &'static str, params: impl IntoIterator<Item = Param<'a>>) -> Self {
        let mut sql = Self::default();
        sql.add(text, params);
        sql
    }

    /// Each `?` in `text` stands for the next of `params`.
    pub fn add(&mut self, text: &str, params: impl IntoIterator<Item = Param<'a>>) {
        let mut pieces = text.split('?');
        self.text.extend(pieces.next());
        for (piece, param) in pieces.zip(params) {
            self.params.push(param);
            // Writing to a String cannot fail.
            let _ = write!(self.text, "${}{piece}", self.params.len());
        }
    }

    pub fn params(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.params.iter().map(|param| &**param as _).collect()
    }
}

pub fn param<'a>(value: impl ToSql + Send + Sync + 'a) -> Param<'a> {
    Box::new(value)
}

/// An array of one value from each row.
pub fn column<'a, R, V: ToSql + Send + Sync + 'a>(
    rows: impl IntoIterator<Item = R>,
    value: impl FnMut(R) -> V,
) -> Param<'a> {
    Box::new(rows.into_iter().map(value).collect::<Vec<_>>())
}

/// A position or a sequence as a `bigint`.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The server gave up waiting for a lock, and undid the transaction.
    Contended,
    /// The server refused a statement, and undid the transaction.
    Refused,
    /// The connection ended.
    Closed,
    /// Anything else. What was sent may have taken effect.
    Other,
}

#[derive(Debug)]
pub struct Failed {
    pub trouble: Trouble,
    pub fault: StoreError,
}

pub type Tried<T> = Result<T, Failed>;

impl From<StoreError> for Failed {
    fn from(fault: StoreError) -> Self {
        Self { trouble: Trouble::Other, fault }
    }
}

impl From<Failed> for StoreError {
    fn from(failed: Failed) -> Self {
        failed.fault
    }
}

impl From<tokio_postgres::Error> for Failed {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(said) = error.as_db_error() else {
            let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            let why = match causes.join(": ") {
                why if why.ends_with("password missing") => {
                    "the database asks for a password; put it in the URL or in PGPASSWORD".into()
                }
                why => format!("the database is out of reach: {why}{}", super::tls::advice(&why)),
            };
            return Self { trouble: Trouble::Closed, fault: StoreError::Unavailable(why) };
        };
        let (code, message) = (said.code(), said.message());
        let trouble = match said.parsed_severity() {
            Some(Severity::Error) if *code == SqlState::LOCK_NOT_AVAILABLE => Trouble::Contended,
            Some(Severity::Error) => Trouble::Refused,
            _ => Trouble::Closed,
        };
        let fault = match *code {
            SqlState::LOCK_NOT_AVAILABLE => StoreError::Unavailable(
                "another session has kept the rows locked; look for it in pg_stat_activity".into(),
            ),
            SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN => {
                StoreError::Damaged(message.into())
            }
            SqlState::DISK_FULL => StoreError::Full(message.into()),
            SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => {
                StoreError::Damaged(message.into())
            }
            SqlState::INVALID_CATALOG_NAME => StoreError::Unavailable(format!(
                "{message}; check the URL, or make it with `createdb`"
            )),
            SqlState::INSUFFICIENT_PRIVILEGE => StoreError::Unavailable(format!(
                "{message}; log in as the owner of the database or of its `continuum` schema"
            )),
            _ => StoreError::Unavailable(format!("the database said: {message}")),
        };
        Self { trouble, fault }
    }
}

pub fn cell<'r, T: FromSql<'r>>(row: &'r Row, place: usize) -> StoreResult<T> {
    row.try_get(place)
        .map_err(|error| StoreError::Damaged(format!("a row cannot be read: {error}")))
}

pub fn number(row: &Row, place: usize) -> StoreResult<u64> {
    u64::try_from(cell::<i64>(row, place)?)
        .map_err(|_| StoreError::Damaged("a number is negative".into()))
}
