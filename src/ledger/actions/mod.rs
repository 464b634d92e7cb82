//! The commands that take an action through its life.
//!
//! A gateway sends a request with [`dispatch`] and records the outcome with [`settle`]. An agent
//! that performs an effect itself uses [`claim`] and then [`report`], and a coding agent's tool
//! passes the [`gate`] in between. [`admission`] holds the checks that all three ways share.

pub mod admission;
pub mod claim;
mod claim_request;
pub mod dispatch;
mod dispatch_types;
pub mod doubt;
mod duplicates;
pub mod expiry;
pub mod gate;
pub mod lookup;
mod possible_repeat;
pub mod repeats;
pub mod report;
pub mod settle;
pub mod tenancy;
pub mod types;
pub mod withdraw;
