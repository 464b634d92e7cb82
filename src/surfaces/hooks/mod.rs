//! The hooks of coding agents: what their clients send, and the settings that install ours.

pub mod clients;
pub mod forwarding;
pub mod payload;
pub mod settings;
pub mod variables;
