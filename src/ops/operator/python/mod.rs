//! The operator's operations that exist for compatibility with the Python CONTINUUM.

pub mod import;
pub mod probe_input;
