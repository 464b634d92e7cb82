//! Access control: who may connect, call and approve, which addresses requests may reach, and what
//! people are shown of a request.

pub mod address;
pub mod agents;
pub mod approvals;
pub mod binding;
pub mod call_permissions;
pub mod masking;
pub mod preview;
pub mod webhooks;
