//! How agents share a limit: none may hold more of it than it leaves free.
//!
//! One agent alone can therefore take half, and each of two busy agents a third. There is always room
//! for one that holds little, and no share has to be configured or is left unused.

/// Whether an agent that holds `own` of the `used` part of `limit` may take `amount` more.
pub fn is_within_share(own: usize, amount: usize, used: usize, limit: usize) -> bool {
    own.saturating_add(amount) <= limit.saturating_sub(used)
}
