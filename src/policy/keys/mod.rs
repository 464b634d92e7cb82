//! Derives the key and the fingerprint of a side effect.

pub mod arguments;
pub mod differences;
pub mod effect;
pub mod path_spellings;
pub mod template;
