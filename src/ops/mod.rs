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

use crate::model::refusal::{Code, Refusal};
use crate::store::StoreError;

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let code = if matches!(error, StoreError::Overloaded) {
            Code::Overloaded
        } else {
            Code::StoreUnavailable
        };
        Self::new(code, error.to_string(), "Nothing was sent. Try again shortly.")
    }
}
