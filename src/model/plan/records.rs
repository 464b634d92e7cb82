//! What the log says about a plan: its certificate, the verdicts on its steps, and the step that each
//! effect belongs to.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::StepSet;
use crate::model::digest::Digest;
use crate::model::ids::{OperatorName, Role, RunId, StepId};
use crate::model::time::Timestamp;

/// Puts the run's proposed plan in force: the payload of `PLAN_CERTIFIED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// The plan's hash.
    pub digest: Digest,
    /// The plan's number among the run's certified plans, from 1.
    pub version: u32,
    /// The roles that the plan called for, each filled by a different person.
    pub roles: Vec<Role>,
    pub certified_by: Vec<OperatorName>,
    /// The steps whose risk was high or critical.
    pub high_risk: StepSet,
    /// How long a step keeps its scope after its last effect, unless a launch of the run is alive.
    pub lease_ms: u64,
    /// Where the plan's files are, if the home lies in no project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<PlanSignature>,
    /// The old plan's completed effects that no action stands for, since their keys were used again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<CarriedCount>,
}

/// A number of completed effects with which one of a step's counts starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CarriedCount {
    pub step: usize,
    pub effect: usize,
    pub completed: u32,
}

/// An Ed25519 signature over a run's name and its plan's hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanSignature {
    /// The signer's key, in PEM.
    pub public_key: String,
    #[serde(with = "hex")]
    pub value: Vec<u8>,
}

/// What a command or a person found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Finding {
    /// The step's acceptance passed.
    Passed,
    /// The step's acceptance failed, which uses one repair.
    Failed,
    /// A person has given a step that was out of repairs one more attempt.
    Retry,
    /// Two checks, or a person, confirmed the step's observation.
    Verified,
    /// The observation's only check confirmed it.
    Unverified,
    /// A check or a person did not confirm the observation.
    Contested,
}

impl Finding {
    /// Whether the finding is about the step's observation, and not about its work.
    pub fn is_on_observation(self) -> bool {
        matches!(self, Self::Verified | Self::Unverified | Self::Contested)
    }
}

/// How a finding was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    Command,
    /// A person made the review that the plan asks for.
    Review,
    /// A person decided in place of the plan's own check.
    Decision,
}

/// A verdict on one step: the payload of `STEP_JUDGED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepVerdict {
    /// The version of the plan.
    pub version: u32,
    pub step: StepId,
    /// The step's attempt, which is 1 more than its failures so far.
    pub attempt: u32,
    pub finding: Finding,
    pub evidence: StepEvidence,
}

/// What a verdict rests on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepEvidence {
    pub method: Method,
    /// Who decided, or started the command. This is `None` if the config has no operators.
    pub operator: Option<OperatorName>,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// The project's git commit at the time, if it has one.
    pub commit: Option<String>,
    /// The digest of the step's files, or of the observation.
    pub inputs: Digest,
    /// One entry for each command that was run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<CommandRun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// How one command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandRun {
    /// `None` if the command was killed for taking too long.
    pub exit_code: Option<u8>,
    /// The digest of what it wrote to stdout and stderr.
    pub output: Digest,
    pub isolated: bool,
}

/// One of the `effects` of one step, in one version of a run's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub run: RunId,
    pub version: u32,
    /// The step's index.
    pub step: usize,
    /// The index among the step's `effects`.
    pub effect: usize,
}

/// Says which slot an event's effect falls in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub slot: Slot,
    /// True for a write that only sets the same state again, and so is not counted twice.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restates: bool,
    /// The steps, each as a run and an index, whose lapsed leases this effect ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaces: Vec<(RunId, usize)>,
}

/// An action's place in a plan, which its row keeps so that the step's counts can follow its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub slot: Slot,
    /// True once an earlier effect of the key is counted for good. A later one that only sets the same
    /// state again then adds nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restates: bool,
    /// How the step's counts have the action now.
    pub tally: Tally,
}

/// What an action's status means to a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tally {
    /// The effect was not performed, and uses up nothing.
    Free,
    /// The effect is under way or in doubt.
    Open,
    Completed,
    /// The effect uses up its place, and does not help the step to pass, as after an undo.
    Spent,
}
