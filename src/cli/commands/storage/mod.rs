//! The commands that work on a ledger as a whole.
//!
//! - [`attest`] has `attest-keygen`, `attest` and `attest-verify`.
//! - [`audit`] has `export`, `verify` and `compact`.
//! - [`transfer`] has `backup` and `migrate`.
//! - [`import`] and [`repair`] have the commands of those names.

pub mod attest;
pub mod audit;
pub mod import;
pub mod prune;
pub mod repair;
pub mod transfer;
