//! Text formats that must match the Python CONTINUUM byte for byte.

pub mod canonical_json;
pub mod str_format;
