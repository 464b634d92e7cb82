//! Text formats that must match the Python CONTINUUM byte for byte. That is the earlier
//! implementation, whose ledgers can be imported and whose configs still work.

pub mod canonical_json;
pub mod str_format;
