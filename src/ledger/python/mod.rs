//! The rules for ledgers that were imported from the Python CONTINUUM.

pub mod import;
pub mod imported_keys;
