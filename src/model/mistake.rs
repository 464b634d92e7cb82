//! An error in something that a person wrote, such as a config value or an argument.

use std::fmt::Display;

/// What is wrong with a person's input, and how to put it right.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Mistake {
    /// What is wrong, such as "`fast` is not a rate".
    pub cause: String,
    /// What to do about it, such as "write it like 10/s".
    pub fix: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, fix: impl Display) -> Self {
        Self { cause: cause.into(), fix: fix.to_string() }
    }
}
