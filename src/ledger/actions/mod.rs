//! The commands that take an action through its life.

pub mod claim;
pub mod dispatch;
pub mod doubt;
pub mod expiry;
pub mod gate;
pub mod lookup;
pub mod repeats;
pub mod report;
pub mod settle;
pub mod tenancy;
pub mod types;
pub mod withdraw;
