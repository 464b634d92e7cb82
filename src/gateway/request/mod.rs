//! Takes one request from its head to its response. Start reading at `pipeline`.

pub(super) mod access_log;
mod allowed;
mod attribution;
pub mod body;
mod catalog;
pub(super) mod client;
pub(super) mod connect;
pub(super) mod credentials;
mod exchange;
mod guarded;
pub mod halts;
pub mod headers;
pub mod identify;
mod incoming;
mod metered;
mod model_call;
mod operation;
pub(super) mod pipeline;
mod recorded;
pub mod refusal_format;
mod replay;
mod reply;
pub(super) mod server_name;
pub(super) mod spelling;
mod tools;
pub(super) mod tunnel;
mod unmatched;
