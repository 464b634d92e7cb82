//! Small rows that are found by name. Like every row, each is a fold of the log.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::apply::Change;
use super::{StoreError, StoreResult, View};

pub fn recall<T: DeserializeOwned>(name: &str, view: &dyn View) -> StoreResult<Option<T>> {
    view.memo(name)?.map(|value| read(name, value)).transpose()
}

pub fn read<T: DeserializeOwned>(name: &str, value: serde_json::Value) -> StoreResult<T> {
    serde_json::from_value(value)
        .map_err(|error| StoreError::Damaged(format!("the memo '{name}' cannot be read: {error}")))
}

pub(super) fn keep(name: String, value: &impl Serialize) -> Change {
    Change::Memo { name, value: Some(serde_json::json!(value)) }
}

pub(super) fn forget(name: String) -> Change {
    Change::Memo { name, value: None }
}
