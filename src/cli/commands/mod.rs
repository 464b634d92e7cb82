//! What each command does once its arguments are parsed.

pub mod exec;
pub mod gateway;
pub mod harness;
pub mod ledger;
pub mod people;
pub mod ping;
pub mod recovery;
pub mod setup;
pub mod storage;
