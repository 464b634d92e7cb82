//! The operations that only an operator may call.
//!
//! The command line and the dashboard call them. A gateway also calls a few on its operator's
//! behalf: it runs the configured probes, expires approvals and recordings, and reads the halts. An
//! agent's surfaces reach only [`confirm`] and [`resolve`], and only with a person's confirm token.

// Settling actions.
pub mod budget;
pub mod halt_target;
pub mod prune;
pub mod reconcile;
pub mod repeats;
pub mod report;
pub mod resolve;
pub mod undo;

// Controlling agents and their requests.
pub mod approvals;
pub mod decisions;
pub mod halts;
pub mod plans;
pub mod tenants;

// Changing the course of a run.
pub mod close;
pub mod confirm;
pub mod fork;
pub mod note_repair;
pub mod recordings;
pub mod restarts;
pub mod rewind;

// Looking after the log.
pub mod attest;
pub mod compact;
pub mod export;
pub mod python;

mod unresolved;
