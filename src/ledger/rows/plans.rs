//! The rows of a run's plan. A plan is spread over small rows, so that an effect reads the same few
//! whatever the plan's size.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{KeyPart, Row, RowKind};
use crate::model::approval::Vote;
use crate::model::digest::Digest;
use crate::model::event::Origin;
use crate::model::ids::{ActionType, Name, RunId, StepId, Tenant};
use crate::model::plan::{Certificate, Plan, Step, StepSet, StepVerdict};
use crate::model::report::Evidence;
use crate::model::time::Timestamp;

/// How the stored names begin of the rows that an effect under a plan may read.
pub const PLAN_ROWS_PREFIX: &str = "plan/";

rows! {
    /// The plan that waits to be certified for a run.
    ProposalRow: Proposal, RunId => Proposal;
    /// The goal and the certificate of the plan in force.
    CertificateRow: Certificate, RunId => SealedPlan;
    PlanStateRow: PlanState, RunId => PlanState;
    /// A step, by its index.
    StepRow: Step, (RunId, usize) => Arc<CertifiedStep>;
    StepProgressRow: StepProgress, (RunId, usize) => StepProgress;
    StepIndexRow: StepIndex, (RunId, StepId) => usize;
    /// The steps that have an effect with exactly this type and prefix. Each is given as its index,
    /// and that of the effect.
    PrefixRow: Prefix, (RunId, PrefixName) => Vec<(usize, usize)>;
    /// Evidence that steps rest on, by its id.
    ObservationRow: Observation, (RunId, Name) => Watched;
    /// The scopes of one action type that steps hold, in all runs.
    LeasesRow: Leases, ActionType => Vec<Lease>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub digest: Digest,
    pub plan: Arc<Plan>,
    /// Whether an agent or a person proposed the plan.
    pub origin: Origin,
    pub votes: Vec<Vote>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedPlan {
    pub goal: String,
    pub certificate: Certificate,
    pub certified_at: Timestamp,
}

/// How far the plan in force has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanState {
    pub run: RunId,
    pub version: u32,
    pub lease_ms: u64,
    /// The steps that lack nothing of their own. A step has passed if it and all its ancestors are here.
    pub done: StepSet,
    /// The steps that take no new effect, because a step that needs them has begun.
    pub closed: StepSet,
    /// The steps whose scopes are in [`LeasesRow`].
    pub holding: StepSet,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CertifiedStep {
    pub index: usize,
    pub step: Step,
    /// The steps that this one needs, directly or through others.
    pub ancestors: StepSet,
    pub is_high_risk: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepProgress {
    /// One count for each of the step's `effects`.
    pub counts: Vec<Count>,
    /// How many of the step's effects are under way or in doubt.
    pub open: u32,
    /// When one of them last began or ended, in milliseconds.
    pub active_at: i64,
    /// Rises at each change that a verdict which is being reached would not cover.
    pub revision: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failures: u32,
    /// How many more attempts people have allowed.
    #[serde(skip_serializing_if = "is_zero")]
    pub retries: u32,
    /// How many times the agent has reported the step done since its last acceptance was tried.
    #[serde(skip_serializing_if = "is_zero")]
    pub submissions: u32,
    /// The verdict that accepted the step, while it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Box<StepVerdict>>,
    /// The digest of the step's observation, once the agent has recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Digest>,
    /// The newest verdict on that very observation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<Box<StepVerdict>>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// The effects that were performed or may have been. These count towards `max`.
    pub spent: u32,
    /// The effects that are known to stand. These count towards `min`.
    pub completed: u32,
}

/// An action type and a key prefix, as one part of a row's name.
pub struct PrefixName(String);

impl PrefixName {
    pub fn new(action_type: &ActionType, prefix: &str) -> Self {
        Self(format!("{}:{action_type}{prefix}", action_type.as_str().len()))
    }
}

impl KeyPart for PrefixName {
    fn part_text(&self) -> Cow<'_, str> {
        self.0.as_str().into()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// The indexes of the steps that rest on the evidence.
    pub steps: Vec<usize>,
    pub evidence: Option<Evidence>,
}

/// One step's hold on the keys that begin with one prefix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub run: RunId,
    pub step: usize,
    pub tenant: Tenant,
    pub key_prefix: String,
}
