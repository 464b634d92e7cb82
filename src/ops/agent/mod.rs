//! The operations that an agent may call.

pub mod calls;
pub mod claim;
pub mod runs;
pub mod spans;
