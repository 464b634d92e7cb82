//! The work that a gateway does between requests.

pub mod housekeeping;
pub mod journal;
pub mod probes;
pub mod webhooks;
