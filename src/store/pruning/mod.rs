//! Removes the oldest events from the store, and keeps enough to go on without them.
//!
//! Three things stay, and the newest `LOG_PRUNED` has their digest:
//!
//! - The *baseline*: every row as it was after the last pruned event. `baseline.rs` reads it.
//! - A small row for the key of each completed action, whose own row is removed.
//! - The events that runs' states are computed from.
//!
//! `step.rs` plans one commit that moves all this forward. `restoring.rs` starts a check or a repair.

mod baseline;
mod restoring;
mod step;

pub(super) use restoring::{kept_differs, restore_baseline};
pub use step::{PruneStep, plan_step};
