//! `continuum`: an egress gateway under which an agent's side effects happen at most once.
//!
//! The product is the binary. A module imports only from those listed before it; the first four
//! are pure, with no I/O and no clock.

#![deny(unsafe_code)]

mod model;

mod policy;

mod ledger;

mod recovery;

mod trust;

mod store;

mod upstream;

mod ops;

mod gateway;

mod sandbox;

mod otlp;

mod api;

mod mcp;

mod hooks;

mod dashboard;

mod cli;

pub use cli::main;
#[cfg(fuzzing)]
pub use policy::properties;
#[cfg(feature = "workloads")]
pub use policy::workloads;
