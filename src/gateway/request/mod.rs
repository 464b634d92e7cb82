//! Takes one request from its head to its reply. Start at `pipeline`.

pub mod allowed;
pub mod body;
pub mod guarded;
pub mod halts;
pub mod headers;
pub mod identify;
pub mod pipeline;
pub mod reply;
pub mod throttle;
