//! Pure readers of what is on the wire: hosts, paths, bodies, GraphQL, gRPC, MCP, git, AWS and
//! SOCKS. They import only from `model`, and know nothing of rules or of the ledger.

pub mod aws;
pub mod body;
pub mod git;
pub mod graphql;
pub mod grpc;
pub mod headers;
pub mod host;
pub mod ini;
pub mod mcp;
pub mod model_reply;
pub mod operation;
pub mod otlp;
pub mod path;
pub mod response;
pub mod response_head;
pub mod socks;
