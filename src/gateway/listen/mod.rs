//! Accepts connections, and finds out what they speak.

pub mod connect;
pub mod framing;
pub mod head_check;
pub mod listener;
pub mod serving;
pub mod shards;
pub mod socks;
pub mod transparent;
pub mod tunnel;
