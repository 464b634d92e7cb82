//! Encoding and decoding the JSON that rows are stored as.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ledger::error::{StoreError, StoreResult};

/// Returns the JSON that a record is stored as.
pub fn encode(record: &impl Serialize) -> StoreResult<String> {
    let mut bytes = Vec::with_capacity(1024);
    serde_json::to_writer(&mut bytes, record).map_err(encoding_error)?;
    String::from_utf8(bytes).map_err(encoding_error)
}

/// Parses a stored record. JSON that cannot be parsed counts as damage.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> StoreResult<T> {
    serde_json::from_slice(json)
        .map_err(|error| StoreError::Damaged(format!("a row cannot be read: {error}")))
}

pub fn encoding_error(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::caused_by(format!("a record could not be encoded: {error}"), error)
}
