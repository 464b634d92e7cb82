//! The deny, route and allow rules, and the search for the one that a request matches. Start at
//! [`rule`] for the types and at [`matching`] for the search.

pub mod by_host;
mod by_path;
pub mod condition;
pub mod credentials;
pub mod gates;
pub mod lookalike;
pub mod matching;
pub mod names;
pub mod operations;
pub mod parent_proxy;
pub mod request_fields;
pub mod rule;
pub mod secret;
pub mod transparent;
pub mod when;
