//! Reads the config formats that come from the Python CONTINUUM, so that its files work unchanged.

pub mod companions;
mod similarity;
pub mod upstreams;
pub mod webhooks;
