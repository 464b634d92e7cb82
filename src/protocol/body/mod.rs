//! Reads the body of a request or a response, so that its fields can be looked up and it can be
//! compared with another. Start at [`document::Document`].

pub mod coding;
pub mod document;
pub mod field;
pub mod json;
mod multipart;
mod parsing;
pub mod xml;
