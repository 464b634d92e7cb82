//! Pure readers of what is on the wire: hosts, paths, bodies, GraphQL, gRPC and SOCKS. They import
//! only from `model`, and know nothing of rules or of the ledger.

pub mod body;
pub mod graphql;
pub mod grpc;
pub mod headers;
pub mod host;
pub mod model_reply;
pub mod path;
pub mod response;
pub mod socks;
