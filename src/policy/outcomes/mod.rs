//! Decides what became of a side effect, from a response or a probe.

pub mod budget;
pub mod probe;
mod receipt;
pub mod settlement;
