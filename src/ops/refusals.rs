//! How a client of the gateway is told that the store failed.

use crate::ledger::StoreError;
use crate::model::refusal::{Code, Refusal};
use crate::store::AccessError;

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Self {
        let code = match error {
            AccessError::Overloaded => Code::Overloaded,
            // The details of the damage are withheld, since they can name another tenant's runs and keys.
            AccessError::Store(StoreError::Damaged(_) | StoreError::Quarantined(_)) => {
                let advice = "Nothing was sent, and nothing will be until an operator runs `continuum repair`.";
                return Self::new(Code::StoreUnavailable, "the ledger is damaged", advice);
            }
            AccessError::Store(StoreError::Replaced(_)) => {
                let advice = "Nothing was sent. Tell an operator.";
                return Self::new(Code::StoreUnavailable, error.to_string(), advice);
            }
            AccessError::Store(_) | AccessError::Busy { .. } => Code::StoreUnavailable,
        };
        Self::new(code, error.to_string(), "Nothing was sent. Try again shortly.")
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        AccessError::from(error).into()
    }
}
