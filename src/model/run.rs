//! A run: one piece of an agent's work, with a chain of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use strum::{Display, IntoStaticStr, VariantArray};

use super::action::Pinning;
use super::chain::{Flaw, Head, Violation};
use super::digest::Digest;
use super::ids::{ActionId, AgentName, Capability, RunId, Tenant};
use super::text::schema_of_names;
use super::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RunStatus {
    Started,
    Completed,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub run_id: RunId,
    /// The one that it began with.
    pub goal: String,
    pub tenant: Option<Tenant>,
    pub agent: Option<AgentName>,
    pub status: RunStatus,
    pub created_at: Timestamp,
    /// Where its first event stands in the log.
    pub position: u64,
    pub parent_run_id: Option<RunId>,
    /// The latest that a claim gave.
    pub pinning: Pinning,
    pub capabilities: BTreeSet<Capability>,
    /// The sequence of its newest checkpoint's event.
    pub checkpoint: Option<u64>,
    pub checkpoint_version: Option<u64>,
    /// Of the state that is stored for that checkpoint.
    pub fingerprint: Option<Digest>,
    /// Its events up to this sequence are in the archive.
    pub archived_through: u64,
    pub imported: Option<Imported>,
}

impl Run {
    /// Whether it is no other tenant's.
    pub fn is_for(&self, tenant: Option<&Tenant>) -> bool {
        tenant.zip(self.tenant.as_ref()).is_none_or(|(own, its)| own == its)
    }

    pub fn is_open(&self) -> bool {
        self.status == RunStatus::Started
    }

    /// Checks that `stored` is the state that its newest checkpoint seals.
    pub fn check_state(&self, stored: Option<&[u8]>) -> Result<(), Violation> {
        if stored.map(Digest::of) == self.fingerprint {
            return Ok(());
        }
        let detail = "the stored state is not the one that it seals; `continuum checkpoint` rebuilds it from the log";
        Err(Violation::new(Flaw::TamperedCheckpoint, detail)
            .at(&self.run_id, self.checkpoint.unwrap_or(1)))
    }
}

/// How a run begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub goal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a2a_task_id: Option<String>,
    /// Its parent's actions that were in doubt when it was forked, and that hold it up too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<ActionId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<Capability>,
}

impl Opening {
    pub fn of(goal: impl Into<String>) -> Self {
        Self { goal: goal.into(), ..Self::default() }
    }
}

/// How much of a run of the Python CONTINUUM has been carried over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Imported {
    pub source_run_id: String,
    /// The last event of its chain that was read.
    pub through: Option<Head>,
}

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Trigger>", description = "")]
pub enum Trigger {
    Manual,
    Interval,
    ExternalSideEffect,
    Milestone,
    ImportantStateChange,
    ContextPressure,
    RunCompleted,
    Recovery,
}

/// Seals the state that a run's events up to `source_sequence` fold to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u64,
    pub trigger: Trigger,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub source_sequence: u64,
    pub fingerprint: Digest,
    pub completed: u64,
}

/// An agent that has shown who it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub agent: AgentName,
    pub tenant: Tenant,
}
