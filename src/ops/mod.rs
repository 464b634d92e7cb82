//! The operations on the ledger. Each is written once, here, and the command line, the dashboard,
//! MCP and the other surfaces only parse their input and word the result.
//!
//! The folder of an operation says who may call it:
//!
//! - [`agent`] has what an agent may do: claim an effect, report its outcome, record progress.
//! - [`operator`] has what only an operator may do, or the gateway on an operator's behalf: settle
//!   an action that is in doubt, approve a request, freeze an agent, close or rewind a run.
//! - The other modules are shared by both, and give no authority of their own. [`recovery`] reads
//!   and records a run's state, [`actions`] and [`summary`] describe the ledger, [`notify`] sends
//!   webhooks, [`watch`] raises advisories, [`catalog`] lists an agent's tools, [`files`] hashes and
//!   replaces files, [`shell`] runs configured commands, and [`throttle`] and [`turns`] pace work.
//!
//! Only one file under `agent` imports from `operator`. It is `agent/calls/person.rs`, which has the
//! two calls that need a person's confirm token.

pub mod actions;
pub mod agent;
pub mod caps;
pub mod catalog;
pub mod files;
pub mod notify;
pub mod operator;
pub mod plans;
pub mod recovery;
pub mod shell;
pub mod summary;
pub mod throttle;
pub mod turns;
pub mod watch;

mod refusals;
