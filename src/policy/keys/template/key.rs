//! Turns a template and its values into a checked key. Requests and tool calls share this step, so
//! that the same values give the same key on both paths.

use super::{Template, ValueSource};
use crate::model::ids::{BadId, Key};
use crate::protocol::body::document::{FieldError, Scalar};
use crate::protocol::body::field::FieldPath;

/// Why a request or a tool call has no key.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the key template '{template}' cannot be filled: {cause}")]
    Unfilled { template: String, cause: FillError },
    /// Colons separate the parts of a memory key, so a value with one could pose as another tenant.
    #[error("malformed memory key: {0} holds a colon")]
    ColonInMemoryKey(ValueSource),
}

/// What is wrong with the values for a key template.
#[derive(Debug, thiserror::Error)]
pub enum FillError {
    #[error("{0} {1}")]
    UnusableValue(ValueSource, FieldError),
    #[error("`{0}` {1}")]
    UnusableArgument(FieldPath, FieldError),
    /// The template reads a header, the URL or the fingerprint, and a tool call has none of them.
    #[error("only a request has {0}")]
    NeedsRequest(ValueSource),
    #[error("{0} does not fit its format")]
    WrongFormat(ValueSource),
    #[error(transparent)]
    InvalidKey(BadId),
}

impl KeyError {
    pub fn unfilled(template: &Template, cause: FillError) -> Self {
        Self::Unfilled { template: template.to_string(), cause }
    }
}

impl Template {
    /// Makes a key from one value for each of [`Self::sources`].
    pub fn to_key(&self, values: &[Scalar]) -> Result<Key, KeyError> {
        if self.is_memory() {
            self.check_memory_values(values)?;
        }
        let text = self
            .fill(values)
            .map_err(|source| KeyError::unfilled(self, FillError::WrongFormat(source.clone())))?;
        text.parse().map_err(|error| KeyError::unfilled(self, FillError::InvalidKey(error)))
    }

    /// Checks that only the last value holds a colon. An earlier one would shift the parts after it.
    fn check_memory_values(&self, values: &[Scalar]) -> Result<(), KeyError> {
        let all_but_last = values.len().saturating_sub(1);
        for (source, value) in self.sources().zip(values).take(all_but_last) {
            if value.as_str().contains(':') {
                return Err(KeyError::ColonInMemoryKey(source.clone()));
            }
        }
        Ok(())
    }
}
