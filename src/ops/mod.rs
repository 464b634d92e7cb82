//! Each operation on the ledger, written once for every surface.
//!
//! An agent may [`claim`], make [`calls`] and export [`spans`]. Only an operator may [`resolve`],
//! [`reconcile`], raise a [`budget`], decide [`approvals`], order [`halts`], or confirm, close or rewind a run: nothing that an agent can
//! reach calls those without a person's token.

pub mod actions;
pub mod agent;
pub mod files;
pub mod notify;
pub mod operator;
pub mod recovery;
pub mod summary;

use crate::ledger::StoreError;
use crate::model::refusal::{Code, Refusal};
use crate::store::AccessError;

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Self {
        let code = match error {
            AccessError::Overloaded => Code::Overloaded,
            // The details of damage can name another tenant's runs and keys.
            AccessError::Store(StoreError::Damaged(_) | StoreError::Quarantined(_)) => {
                let advice = "Nothing was sent, and nothing will be until an operator runs `continuum repair`.";
                return Self::new(Code::StoreUnavailable, "the ledger is damaged", advice);
            }
            AccessError::Store(StoreError::Replaced(_)) => {
                return Self::new(
                    Code::StoreUnavailable,
                    error.to_string(),
                    "Nothing was sent. Tell an operator.",
                );
            }
            AccessError::Store(_) | AccessError::Busy(_) => Code::StoreUnavailable,
        };
        Self::new(code, error.to_string(), "Nothing was sent. Try again shortly.")
    }
}
