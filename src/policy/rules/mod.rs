//! The rules, and finding the one that a request meets.

pub mod by_host;
pub mod condition;
pub mod gates;
pub mod matching;
pub mod parent_proxy;
pub mod readings;
pub mod rule;
pub mod secret;
pub mod transparent;
pub mod when;
