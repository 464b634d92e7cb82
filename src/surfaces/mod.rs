//! The ways to reach `ops` other than the proxy and the command line. They hold no rules.

pub mod admin;
pub mod api;
pub mod dashboard;
pub mod hooks;
pub mod http_server;
pub mod mcp;
pub mod otlp;
