//! `continuum`: an egress gateway under which an agent's side effects happen at most once.
//!
//! The product is the binary. A module imports only from those listed before it, which
//! `tests/layout.rs` checks. Those up to `watch` are pure: they do no I/O and read no clock.

#![deny(unsafe_code)]

mod model;

mod protocol;

mod python;

mod policy;

mod config;

mod ledger;

mod recovery;

mod watch;

mod trust;

mod lines;

mod store;

mod upstream;

mod ops;

mod gateway;

mod sandbox;

mod surfaces;

mod app;

mod cli;

mod testing;

pub use cli::main;
#[cfg(feature = "workloads")]
pub use testing::workloads;
#[cfg(fuzzing)]
pub use testing::{openapi, properties, protocols};
