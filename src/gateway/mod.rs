//! The proxy: it accepts agents' connections, judges each request by the policy, and sends it on.
//!
//! # The path of a connection
//!
//! 1. `listen/listener.rs` accepts the connection and hands it to one of the runtimes.
//! 2. `listen/serving.rs` tells from the first bytes whether it is HTTP/1.1, HTTP/2, SOCKS or TLS.
//! 3. `framing/` checks each HTTP/1.1 request head before hyper parses it.
//! 4. `request/pipeline.rs` answers each request, as below.
//!
//! A client that wants HTTPS first asks for a tunnel, by CONNECT or SOCKS, and
//! `request/connect.rs` decides on it. If a `tunnel` rule matches, `request/tunnel.rs` copies the
//! bytes unread. Otherwise the tunnel is *intercepted*: it goes back to step 2, where
//! `listen/tls.rs` answers the handshake with a certificate from `ca/`. That loop is the only
//! recursion here, and it lies within `listen/serving.rs`.
//!
//! # The path of a request
//!
//! 1. `request/identify.rs` finds where the request is going.
//! 2. `request/credentials.rs` reads who the client says it is, and `request/attribution.rs` checks
//!    that and finds the run.
//! 3. `request/operation.rs` reads its MCP message, git refs or AWS operation, if a rule needs that.
//! 4. The policy picks a rule. A request on a route is *guarded*: `request/guarded/` sends it at
//!    most once. An *allowed* request is streamed by `request/allowed.rs`, or by
//!    `request/recorded/` if its rule records and its launch is durable. A request for the
//!    gateway itself goes to the [`Api`]. `request/refusal_format.rs` answers a refused request.
//! 5. `request/access_log.rs` logs and counts the result.
//!
//! # Imports
//!
//! A module imports only from those declared before it below.

pub mod ca;

mod framing;

pub mod telemetry;

mod setup;

mod api;

mod state;

mod admin;

mod background;

pub mod request;

pub mod listen;

mod lifecycle;

pub use admin::{AdminServer, Monitor};
pub use api::{API_HOST, Api, ApiAttribution, ApiReply};
pub use lifecycle::{Wiring, run};
pub use setup::Setup;
