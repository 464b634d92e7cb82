//! Reads the config formats that come from the Python CONTINUUM, so that its files work unchanged.

pub mod companions;
pub mod upstreams;
pub mod webhooks;
