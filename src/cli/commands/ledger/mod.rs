//! The commands that read and change actions and runs.

pub mod actions;
pub mod authority;
pub mod budget;
pub mod caps;
pub mod claim;
pub mod events;
pub mod reconcile;
pub mod recordings;
pub mod report;
pub mod runs;
pub mod undo;
