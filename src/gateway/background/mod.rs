//! The loops that run beside the requests. Each has a function `run`, which never returns.

pub mod housekeeping;
pub mod probes;
pub mod pruning;
pub mod watching;
pub mod webhooks;
