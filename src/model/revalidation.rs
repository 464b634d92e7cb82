//! What the log keeps of a check of a run's files and dependencies that came before an effect.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::ids::Name;

/// Why a run was checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RevalidationTrigger {
    /// The run has not been checked since it began, or since its newest launch did.
    FirstEffect,
    /// The run has made `revalidate.every` effects since its last check.
    Effects,
    /// The last check is older than `revalidate.interval`.
    Interval,
    /// The last check found the run unsafe.
    WasUnsafe,
}

/// The payload of `RUN_REVALIDATED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revalidation {
    pub trigger: RevalidationTrigger,
    /// The first few things that no longer hold, in words. The run is safe if there are none.
    pub problems: Vec<String>,
    /// The first few dependencies that have no file, and whose present version nothing gives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<Name>,
}
