//! The operations that an agent may call.
//!
//! - [`calls`] has the JSON calls of MCP, the sidecar, the hooks and the gateway's port.
//! - [`claim`] claims an effect before it is performed.
//! - [`launches`] begins a durable launch behind a standing gateway.
//! - [`recordings`] finds the recording that answers a request.
//! - [`runs`] decides which run a request belongs to, and whether its caller may use that run.
//! - [`spans`] logs the tool calls that OpenTelemetry reports.
//! - [`visible_actions`] decides which actions an agent may list.

pub mod calls;
pub mod claim;
pub mod launches;
pub mod recordings;
pub mod runs;
pub mod spans;
pub mod visible_actions;
