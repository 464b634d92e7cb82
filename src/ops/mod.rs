//! Each operation on the ledger, written once for every surface.
//!
//! An agent may [`claim`], list [`actions`] and report to [`recovery::record`]. Only an operator may
//! [`resolve`], [`reconcile`], raise a [`budget`], or confirm, close or rewind a run: nothing that an
//! agent can reach calls those.

pub mod actions;
pub mod attest;
pub mod budget;
pub mod claim;
mod command;
pub mod export;
pub mod import;
pub mod reconcile;
pub mod recovery;
pub mod resolve;
pub mod runs;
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
