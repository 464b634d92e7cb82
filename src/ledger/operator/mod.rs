//! The rules of approvals, halts, authorities, budgets and verdicts, which operators control.

pub mod approval;
pub mod authority;
pub mod budget;
pub mod halt;
pub mod resolve;
