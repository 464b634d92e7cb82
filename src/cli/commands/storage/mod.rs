//! The commands that work on a ledger as a whole.

pub mod attest;
pub mod audit;
pub mod import;
pub mod repair;
pub mod transfer;
