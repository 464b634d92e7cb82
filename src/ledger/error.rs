//! The ways in which reading or writing the ledger can fail.

use std::error::Error;
use std::sync::Arc;

use crate::model::chain::Violation;

/// A failure to read or write the ledger. It is `Clone` because one failed commit is reported to
/// every command that shared it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The store cannot be used at the moment. A later attempt may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// The store cannot be used at the moment because of another error, such as a failed system
    /// call. Treat it like [`Self::Unavailable`]. `message` already includes the text of `source`.
    #[error("{message}")]
    Failed { message: String, source: Arc<dyn Error + Send + Sync> },
    #[error("the store is full: {0}; free some space")]
    Full(String),
    /// Damage was found that could free a key, and so let an effect happen twice. The process that
    /// finds it marks the ledger as damaged, which stops every process from sending.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The ledger has already been marked as damaged.
    #[error("the store is damaged: {0}. Nothing is sent until `continuum repair` has run")]
    Quarantined(String),
    /// A stored checkpoint or response is damaged. That frees no key, so sending continues.
    #[error("the store is damaged: {0}")]
    DamagedAttachment(String),
    /// The store is no longer the ledger that this process opened, for example because a backup was
    /// restored over it.
    #[error("{0}; put the ledger back, or restart this process to use what is there now")]
    Replaced(String),
    /// The code panicked, and no damage to the ledger explains the panic.
    #[error(
        "an internal error occurred, which is a bug in continuum and not a sign of a damaged ledger; please report it"
    )]
    Internal,
}

impl StoreError {
    /// Returns a [`Self::Failed`] that is shown as `message`, and keeps `source` as its cause.
    pub fn caused_by(message: String, source: impl Error + Send + Sync + 'static) -> Self {
        Self::Failed { message, source: Arc::new(source) }
    }

    /// Returns a [`Self::Failed`] that is shown as `source` is.
    pub fn other(source: impl Error + Send + Sync + 'static) -> Self {
        Self::caused_by(source.to_string(), source)
    }

    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Failed { .. })
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Quarantined(_) | Self::DamagedAttachment(_))
    }

    /// Whether trying again is useless until a person has dealt with the ledger.
    pub fn needs_operator(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Quarantined(_) | Self::Replaced(_))
    }
}

impl From<Violation> for StoreError {
    fn from(violation: Violation) -> Self {
        if violation.kind.can_free_a_key() {
            Self::Damaged(violation.to_string())
        } else {
            Self::DamagedAttachment(violation.to_string())
        }
    }
}

pub type StoreResult<T> = Result<T, StoreError>;
