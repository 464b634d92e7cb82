//! Plain values that every layer shares: ids, statuses, events and the hash chain.
//!
//! Start with [`event`], which is the log format, and [`action`], which is the row for one side
//! effect. Nothing here does I/O or reads a clock.

pub mod action;
pub mod advisory;
pub mod amount;
pub mod approval;
pub mod authority;
pub mod cap;
pub mod catalog;
pub mod chain;
pub mod digest;
pub mod event;
pub mod halt;
pub mod ids;
pub mod launch;
pub mod limits;
pub mod mistake;
pub mod plan;
pub mod pruning;
pub mod rate;
pub mod recording;
pub mod refusal;
pub mod repeat;
pub mod report;
pub mod response;
pub mod revalidation;
pub mod run;
pub mod share;
pub mod text;
pub mod time;
pub mod undo;
pub mod watch;
