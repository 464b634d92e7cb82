//! Derives the key that names a side effect, and the fingerprint that tells a retry from a
//! different request. [`effect`] does this for an HTTP request, and [`arguments`] for a tool call.

pub mod arguments;
mod differences;
pub mod effect;
pub(super) mod path_spellings;
pub mod template;
pub mod words;
