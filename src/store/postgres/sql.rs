//! Builds a statement from parts, and reads the cells of its result.

use std::fmt::Write;

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql};

use crate::ledger::{StoreError, StoreResult};

pub type Param<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// A statement with its parameters. The text is made only of constants, and every value travels as
/// a parameter, so no value can inject SQL.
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

    /// Appends `text`. Each `?` in `text` stands for the next of `params`.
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

/// Returns an array parameter with one value from each row, for `unnest` to turn back into a
/// column.
pub fn column<'a, R, V: ToSql + Send + Sync + 'a>(
    rows: impl IntoIterator<Item = R>,
    value: impl FnMut(R) -> V,
) -> Param<'a> {
    Box::new(rows.into_iter().map(value).collect::<Vec<_>>())
}

/// Converts a position or a sequence to a `bigint`.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

/// Reads one column of a row. A value of the wrong type counts as damage.
pub fn cell<'r, T: FromSql<'r>>(row: &'r Row, place: usize) -> StoreResult<T> {
    row.try_get(place)
        .map_err(|error| StoreError::Damaged(format!("a row cannot be read: {error}")))
}

/// Reads a `bigint` column that holds a position, a sequence or a count.
pub fn number(row: &Row, place: usize) -> StoreResult<u64> {
    u64::try_from(cell::<i64>(row, place)?)
        .map_err(|_| StoreError::Damaged("a number is negative".into()))
}
