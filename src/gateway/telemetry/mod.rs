//! Logs and counts what became of each request.

pub mod access_log;
pub mod metrics;
pub mod tally;

pub mod monitor;
