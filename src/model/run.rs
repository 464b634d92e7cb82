//! A run is one piece of an agent's work, such as a nightly job. Each run has its own chain of
//! events.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::action::Pinning;
use super::chain::{Head, Violation, ViolationKind};
use super::digest::Digest;
use super::ids::{ActionId, AgentName, Capability, RunId, Tenant};
use super::text::schema_of_names;
use super::time::Timestamp;

/// Whether a run is still open, or how it was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RunStatus {
    Started,
    Completed,
    Aborted,
}

/// The row for one run, which is derived from its events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub run_id: RunId,
    /// The goal that the run began with. Later changes are only in the run's state.
    pub goal: String,
    pub tenant: Option<Tenant>,
    /// The agent that owns the run. No other agent may use it.
    pub agent: Option<AgentName>,
    pub status: RunStatus,
    pub created_at: Timestamp,
    /// The place of the run's first event among all events of the store.
    pub position: u64,
    pub parent_run_id: Option<RunId>,
    /// The versions that the agent most recently said it was running.
    pub pinning: Pinning,
    /// What the run was granted when it started.
    pub capabilities: BTreeSet<Capability>,
    /// The sequence of the event that recorded the newest checkpoint.
    pub checkpoint: Option<u64>,
    /// The version of the newest checkpoint.
    pub checkpoint_version: Option<u64>,
    /// The digest of the state that is stored for the newest checkpoint.
    pub fingerprint: Option<Digest>,
    /// The run's events up to this sequence are in the archive.
    pub archived_through: u64,
    /// Set if the run came from the Python CONTINUUM.
    pub imported: Option<ImportMark>,
}

impl Run {
    /// Whether `tenant` may use the run. This is false only if both have a tenant and the two
    /// differ.
    pub fn is_for(&self, tenant: Option<&Tenant>) -> bool {
        tenant.zip(self.tenant.as_ref()).is_none_or(|(wanted, own)| wanted == own)
    }

    pub fn is_open(&self) -> bool {
        self.status == RunStatus::Started
    }

    /// Checks that the `stored` state matches the digest in the run's newest checkpoint.
    pub fn check_state(&self, stored: Option<&[u8]>) -> Result<(), Violation> {
        if stored.map(Digest::of) == self.fingerprint {
            return Ok(());
        }
        let detail = "the stored state is not the one that it seals; `continuum checkpoint` rebuilds it from the log";
        Err(Violation::new(ViolationKind::TamperedCheckpoint, detail)
            .at(&self.run_id, self.checkpoint.unwrap_or(1)))
    }
}

/// What a run starts with: the payload of `RUN_STARTED`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunOpening {
    /// What the run is to achieve.
    pub goal: String,
    /// The tenant that the run belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// The run of which this is a child or a fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<RunId>,
    /// The id of the Agent2Agent task that the run works on, if the caller gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a2a_task_id: Option<String>,
    /// For a fork, the parent's actions that were in doubt at the time. They hold up this run too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<ActionId>,
    /// What the run is granted. A child can have only what its parent has.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<Capability>,
}

impl RunOpening {
    /// Returns an opening that has only a goal.
    pub fn of(goal: impl Into<String>) -> Self {
        Self { goal: goal.into(), ..Self::default() }
    }
}

/// How much of a run has been imported from the Python CONTINUUM: the payload of `RUN_IMPORTED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportMark {
    /// The run's id in the old ledger.
    pub source_run_id: String,
    /// The last event of the old chain that has been read.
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
    /// A person or an agent asked for the checkpoint.
    Manual,
    /// Many facts were recorded, or much time passed, since the last checkpoint.
    Interval,
    /// The caller says that a side effect prompted the checkpoint.
    ExternalSideEffect,
    /// A dependency, model or approval was recorded, or progress passed a multiple of 100.
    Milestone,
    /// A plan, decision or retraction was recorded.
    ImportantStateChange,
    /// The agent's conversation is about to be compacted.
    ContextPressure,
    /// The run was closed as finished.
    RunCompleted,
    /// The run was rewound, compacted or imported.
    Recovery,
}

/// A record of a run's state at one point, by its digest: the payload of `STATE_CHECKPOINTED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateCheckpoint {
    /// The checkpoint's number, which rises only if the state has changed.
    pub version: u64,
    /// Why the checkpoint was taken.
    pub trigger: Trigger,
    /// A note on the checkpoint, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The sequence of the last event that the state includes.
    pub source_sequence: u64,
    /// The digest of the state's JSON.
    pub fingerprint: Digest,
    /// The state's count of completed work, kept here so that it can be read without loading the
    /// state.
    pub completed: u64,
}

/// An agent whose credentials have been checked. This is also the payload of `RUN_ASSIGNED`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// The agent's name in the config.
    pub agent: AgentName,
    /// The tenant of the agent's requests.
    pub tenant: Tenant,
}
