//! An error in what a person wrote.

/// Something that a person wrote wrongly, and how to put it right.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Mistake {
    pub cause: String,
    pub fix: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}
