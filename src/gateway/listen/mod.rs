//! Accepts connections, finds out which protocol each speaks, and passes its requests to `request`.
//! Start reading at `listener`, and go on to `serving`.

pub(super) mod dns;
pub mod listener;
mod serving;
pub mod shards;
mod socks;
mod tls;
mod transparent;
