//! The operations that only an operator may call.

pub mod approvals;
pub mod attest;
pub mod budget;
pub mod compact;
pub mod decisions;
pub mod export;
pub mod halts;
pub mod probe_command;
pub mod python_import;
pub mod reconcile;
pub mod resolve;
pub mod rewind;
pub mod tenants;
