//! Our own side of MCP, for when `continuum` itself has something to ask of a server.

pub mod client;
pub mod process;
