//! Each operation on the ledger, written once for every surface.
//!
//! An agent may [`claim`], make [`calls`] and export [`spans`]. Only an operator may [`resolve`],
//! [`reconcile`], raise a [`budget`], decide [`approvals`], order [`halts`], or confirm, close or rewind a run: nothing that an agent can
//! reach calls those without a person's token.

pub mod actions;
pub mod approvals;
pub mod attest;
pub mod budget;
pub mod calls;
pub mod claim;
mod command;
pub mod export;
pub mod files;
pub mod halts;
pub mod import;
pub mod notify;
pub mod reconcile;
pub mod recovery;
pub mod resolve;
pub mod runs;
pub mod spans;
pub mod summary;
pub mod tenants;

use crate::ledger::Fault;
use crate::model::refusal::{Code, Refusal};
use crate::store::StoreError;

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::Overloaded => Code::Overloaded,
            // The details of damage can name another tenant's runs and keys.
            StoreError::Fault(Fault::Damaged(_) | Fault::Quarantined(_)) => {
                let advice = "Nothing was sent, and nothing will be until an operator runs `continuum repair`.";
                return Self::new(Code::StoreUnavailable, "the ledger is damaged", advice);
            }
            StoreError::Fault(Fault::Replaced(_)) => {
                return Self::new(
                    Code::StoreUnavailable,
                    error.to_string(),
                    "Nothing was sent. Tell an operator.",
                );
            }
            StoreError::Fault(_) | StoreError::Busy(_) => Code::StoreUnavailable,
        };
        Self::new(code, error.to_string(), "Nothing was sent. Try again shortly.")
    }
}
