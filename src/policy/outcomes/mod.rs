//! Decides what became of a side effect, from a response or a probe, how often it may be attempted,
//! and how it is undone.

pub mod budget;
pub mod example;
mod operations;
pub mod probe;
mod receipt;
pub mod settlement;
pub mod undo;
