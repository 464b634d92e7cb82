//! Derives the key and the fingerprint of a side effect.

pub mod arguments;
mod differences;
pub mod effect;
pub(super) mod path_spellings;
pub mod template;
