//! Rows with their types erased, which is how the store handles every kind with the same code.
//!
//! Only the store and the typed functions (`get`, `list`, `put` and `delete`) use this module.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;

use super::json::{decode, encode};
use super::key::GROUP_SEPARATOR;
use super::{KeyPart, Row, RowKey, RowKind, RowTable};
use crate::ledger::error::{StoreError, StoreResult};
use crate::model::action::TypeRecord;
use crate::model::authority::ConsumedAuthority;
use crate::model::ids::{ActionId, Label};

/// Returns the name that a row is stored under in its table, such as `halt/run/nightly`.
pub fn row_name<R: Row>(key: &R::Key) -> Cow<'_, str> {
    match R::KIND.location() {
        (_, "") => key.key_text(),
        (_, prefix) => [prefix, &key.key_text()].concat().into(),
    }
}

/// Returns the text that begins the name of every row in one group.
pub fn group_name(kind: RowKind, group: &impl KeyPart) -> String {
    let (_, prefix) = kind.location();
    format!("{prefix}{}{GROUP_SEPARATOR}", group.part_text())
}

/// Returns the name of the group that a row belongs to, if the row's key is a pair.
pub fn group_of(name: &str) -> Option<&str> {
    name.find(GROUP_SEPARATOR).map(|separator| &name[..=separator])
}

/// What a store needs in order to read one kind of row: its table, and how to decode its value.
#[derive(Clone, Copy)]
pub struct RowFormat {
    pub table: RowTable,
    decode: fn(&str, &[u8]) -> StoreResult<RowValue>,
}

impl RowFormat {
    pub fn of<R: Row>() -> Self {
        let (table, _) = R::KIND.location();
        Self { table, decode: |name, json| decode_row::<R>(name, json).map(RowValue::new) }
    }

    /// Decodes a stored value. `name` is used only in the error.
    pub fn decode(self, name: &str, json: &[u8]) -> StoreResult<RowValue> {
        (self.decode)(name, json)
    }
}

/// The value of a row of any kind. It stays decoded, so reading it again in one commit parses
/// nothing.
#[derive(Clone, Debug)]
pub struct RowValue(Arc<dyn AnyValue>);

trait AnyValue: Any + Debug + Send + Sync {
    fn to_json(&self) -> StoreResult<String>;
}

impl<T: Serialize + Any + Debug + Send + Sync> AnyValue for T {
    fn to_json(&self) -> StoreResult<String> {
        encode(self)
    }
}

impl RowValue {
    fn new(value: impl AnyValue) -> Self {
        Self(Arc::new(value))
    }

    pub fn to_json(&self) -> StoreResult<String> {
        self.0.to_json()
    }

    /// Recovers the typed value. This fails only if two [`Row`] types claim the same [`RowKind`].
    pub fn into_typed<R: Row>(self) -> StoreResult<R::Value> {
        let value: Arc<dyn Any + Send + Sync> = self.0;
        value.downcast().map(Arc::unwrap_or_clone).map_err(|_| StoreError::Internal)
    }
}

/// The new value of one row, or its deletion.
#[derive(Clone, Debug)]
pub struct RowWrite {
    pub table: RowTable,
    pub name: String,
    /// `None` deletes the row.
    pub value: Option<RowValue>,
}

impl RowWrite {
    pub fn new<R: Row>(key: &R::Key, value: Option<R::Value>) -> Self {
        let (table, _) = R::KIND.location();
        Self { table, name: row_name::<R>(key).into_owned(), value: value.map(RowValue::new) }
    }

    /// Returns the write that puts a stored row in another store.
    ///
    /// The value is decoded and not copied as text, because PostgreSQL keeps some tables as
    /// columns, and spells their JSON differently. A memo is copied whatever its kind.
    pub fn copy_of(table: RowTable, name: String, json: &[u8]) -> StoreResult<Self> {
        let (name, value) = match table {
            RowTable::ActionTypes => {
                let record: TypeRecord = decode(json)?;
                (record.action_type.to_string(), RowValue::new(record))
            }
            RowTable::Grants => {
                let id: Label =
                    name.parse().map_err(|_| StoreError::Damaged("a grant has no id".into()))?;
                (id.to_string(), RowValue::new(decode::<ActionId>(json)?))
            }
            RowTable::Authorities => {
                let consumed: ConsumedAuthority = decode(json)?;
                (consumed.authority_id.to_string(), RowValue::new(consumed))
            }
            RowTable::Memos => (name, RowValue::new(decode::<serde_json::Value>(json)?)),
        };
        Ok(Self { table, name, value: Some(value) })
    }
}

/// Decodes the value of a row of kind `R`. The error for a memo names it.
pub fn decode_row<R: Row>(name: &str, json: &[u8]) -> StoreResult<R::Value> {
    let (table, _) = R::KIND.location();
    if table != RowTable::Memos {
        return decode(json);
    }
    serde_json::from_slice(json)
        .map_err(|error| StoreError::Damaged(format!("the memo '{name}' cannot be read: {error}")))
}
