//! The ledger's rules, as pure functions. Nothing here does I/O or reads a clock.
//!
//! The ledger is an append-only log of events, with one hash chain for each run. Everything else
//! is a row that is computed from the log. A store makes each write in four steps, in this order:
//!
//! 1. **Decide.** [`Command::decide`] reads rows through a [`View`] and adds events to a [`Draft`].
//! 2. **Seal.** The store gives each event its place in its run's chain, and hashes it.
//! 3. **Apply.** [`apply::apply`] turns each event into changes to rows. The next command in the
//!    same commit sees those changes.
//! 4. **Commit.** The store makes the events durable. Only then may anyone act on the outcome.
//!
//! `continuum verify` and `continuum repair` run step 3 again over the stored log.
//!
//! The commands are in [`actions`], [`runs`], [`launches`], [`operator`] and [`python`]. The
//! commands and [`apply`] both import the definitions in [`rows`], and neither imports the other.

pub mod actions;
pub mod apply;
pub mod caps;
mod command;
mod draft;
mod error;
pub mod launches;
pub mod operator;
pub mod plans;
pub mod python;
pub mod refusals;
pub mod rows;
pub mod runs;
#[cfg(test)]
mod tests;
mod view;

pub use command::{Command, MAX_ACTIONS_PER_COMMAND};
pub use draft::{Draft, Steps};
pub use error::{StoreError, StoreResult};
pub use view::View;
