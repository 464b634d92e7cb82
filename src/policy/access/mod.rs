//! Who may connect, call and approve, where requests may go, and what people are shown.

pub mod address;
pub mod agents;
pub mod approvals;
pub mod binding;
pub mod call_permissions;
pub mod masking;
pub mod preview;
pub mod webhooks;
