//! Decides what became of a side effect, from a response or a probe, and how often it may be
//! attempted.

pub mod budget;
mod operations;
pub mod probe;
mod receipt;
pub mod settlement;
