//! What the log keeps of the watchers themselves: how far they have read, and their own failures.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::ids::{GatewayId, RunId};
use super::time::Timestamp;

/// The process that watches a run. It counts as gone once its presence is, as a gateway does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchHolder {
    pub id: GatewayId,
    /// A gateway's hold also ends at this time, since a reload may have turned its watching off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// The payload of `WATCH_ADVANCED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchAdvance {
    /// Absent if the rules were run once in passing, as for a hook.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<WatchHolder>,
    pub stage: WatchStage,
    pub cursors: Vec<WatchCursor>,
}

/// The events of a run up to the sequence `through` have been dealt with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchCursor {
    pub run_id: RunId,
    pub through: u64,
}

/// The two parts of a watcher. Each has a cursor of its own, and fails on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WatchStage {
    Rules,
    Judge,
}

/// The payload of `WATCH_FAULTED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchFault {
    pub stage: WatchStage,
    /// What went wrong, for people. It never quotes a judge's output.
    pub why: String,
    /// The last of some events that were pruned before they were watched, if that is the fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_through: Option<u64>,
}

impl WatchFault {
    pub fn of(stage: WatchStage, why: &impl ToString) -> Self {
        Self { stage, why: why.to_string(), skipped_through: None }
    }

    pub fn skipping(events: RangeInclusive<u64>) -> Self {
        let why = format!(
            "events {} to {} were pruned before they were watched",
            events.start(),
            events.end()
        );
        Self { stage: WatchStage::Rules, why, skipped_through: Some(*events.end()) }
    }
}
