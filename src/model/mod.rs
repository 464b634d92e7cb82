//! Plain values shared by every layer: ids, statuses, events and the hash chain.

pub mod action;
pub mod approval;
pub mod authority;
pub mod chain;
pub mod digest;
pub mod event;
pub mod halt;
pub mod ids;
pub mod limits;
pub mod mistake;
pub mod rate;
pub mod refusal;
pub mod report;
pub mod response;
pub mod run;
pub mod text;
pub mod time;
