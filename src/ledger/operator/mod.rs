//! The rules for what operators control: approvals, halts, single-use authorities, attempt budgets,
//! and verdicts on actions whose outcome is unknown.

pub mod approval;
pub mod authority;
pub mod budget;
pub mod halt;
pub mod prune;
pub mod resolve;
pub mod undo;
