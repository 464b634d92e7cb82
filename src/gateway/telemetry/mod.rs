//! Counts what became of each request: for Prometheus, for the summary of `exec`, and for the ledger.

pub(super) mod handling;
pub(super) mod journal;
pub mod metrics;
pub mod tally;
