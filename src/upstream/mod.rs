//! Sends requests to *upstreams*, which are the servers that agents talk to.
//!
//! [`Upstreams`] is the entry point, and `send` has its two ways to send a request. Both take a
//! connection from `pool`, or have `opening` make one. `carrier` may give a request that is not guarded
//! a stream from `multiplexing` instead. From the top down, a connection is layered so:
//!
//! | Layer | File |
//! |---|---|
//! | HTTP/1.1 or HTTP/2 | `connection` |
//! | The mending of an HTTP/1 status line | `heads` |
//! | TLS, for HTTPS | `tls` |
//! | A tunnel, if there is a parent proxy | `parent` |
//! | The idle timeout | `idle` |
//! | The deadline of a guarded request | `wire` |
//! | TCP, to an address that the policy allows | `dial` |
//!
//! A stdio server is reached over a stream from `lent` in place of TCP.
//!
//! The gateway uses `body`, `gauge`, `idle`, `stream` and `tasks` for its clients' connections too.

mod aws_signing;
mod body;
mod carrier;
mod connection;
pub mod dial;
pub mod gauge;
mod heads;
pub mod idle;
pub mod lent;
pub mod mcp;
mod multiplexing;
mod opening;
pub mod owner;
mod parent;
mod pool;
mod send;
pub mod stream;
pub mod tasks;
mod tls;
mod upstreams;
mod versions;
mod wire;

pub use body::{Body, BufferedBody, RequestBody, StreamedBody, full_body};
pub use dial::Unreachable;
pub use heads::WireHead;
pub use pool::ResponseBody;
pub use send::SendError;
pub use tls::TlsCause;
pub use upstreams::{TlsSettings, Upstreams};
