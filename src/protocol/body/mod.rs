//! Reads the body of a request or a response, so that its fields can be looked up.

pub mod coding;
pub mod document;
pub mod field;
pub mod json;
pub mod multipart;
pub mod parsing;
