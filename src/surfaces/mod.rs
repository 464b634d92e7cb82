//! The ways to reach `ops` other than the proxy and the command line.
//!
//! A surface translates its own protocol into an operation, and the result back. The rules about
//! what is allowed belong in `policy` and `ops`, so that they are the same on every surface.
//!
//! - [`api`]: the agent's calls over HTTP, and as lines of JSON.
//! - [`mcp`]: the agent's calls as MCP tools.
//! - [`hooks`]: the hooks of coding agents, such as Claude Code.
//! - [`otlp`]: a receiver of OpenTelemetry traces, which logs the agent's tool calls.
//! - [`dashboard`]: web pages for operators.
//! - [`admin`]: the gateway's port for metrics, health checks and the dashboard.

pub mod admin;
pub mod api;
pub mod dashboard;
pub mod hooks;
pub mod http_server;
pub mod mcp;
pub mod otlp;
