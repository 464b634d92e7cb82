//! Small rows that are found by name. Like every row, each is a fold of the log.

use serde::Serialize;

use super::apply::Change;

pub(super) fn keep(name: String, value: &impl Serialize) -> Change {
    Change::Memo { name, value: Some(serde_json::json!(value)) }
}
