//! What people and agents report about a run's work: its goal, inputs, findings, plan and so on.
//!
//! These types are the payloads of the events that make up a run's state, so their JSON is part of
//! the log format. `recovery` folds them, and checks whether they still hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::ids::Name;
use super::text::schema_of_names;
use super::time::Timestamp;

/// The longest free text that is recorded, such as a goal or a note.
pub const MAX_PROSE_BYTES: usize = 16 * 1024;

/// The kinds of thing in a run's state. Reports list them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Component {
    Goal,
    Progress,
    #[serde(rename = "external_dependency")]
    #[strum(serialize = "external_dependency")]
    Dependency,
    File,
    Evidence,
    Finding,
    Decision,
    Plan,
    PendingWork,
    Approval,
    Model,
    #[serde(rename = "model_assumption")]
    #[strum(serialize = "model_assumption")]
    Assumption,
    Constraint,
}

/// A change to a run's goal or progress. A field that is `None` keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskUpdate {
    /// What the run is to achieve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    /// The limits within which the goal must be achieved, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<Vec<String>>,
    /// How many units of work there are in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// How many units have succeeded so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<u64>,
    /// How many units have failed so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<u64>,
    /// How many units remain. If the run has a total, this is computed from that instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
}

/// Some units of work that have ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkDone {
    /// How many units ended.
    pub count: u64,
    /// Whether the units are added to `failed`, and not to `completed`.
    pub failed: bool,
    /// The pending task that this work ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Name>,
}

/// A piece of work that remains to be done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// The task's id. Recording the same id again replaces the task.
    pub task_id: Name,
    /// What is to be done.
    pub description: String,
    /// The ids of the tasks that come first. These are not checked.
    pub prerequisite: Vec<Name>,
}

/// How far a step of the plan has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum StepStatus {
    Pending,
    Working,
    Done,
    Blocked,
}

/// One step of a run's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanStep {
    /// The step's id. Recording the same id again replaces the step.
    pub id: Name,
    /// What the step is to do.
    pub title: String,
    /// How far the step has got.
    pub status: StepStatus,
    /// The ids of other steps that this step relies on.
    pub depends_on: Vec<Name>,
    /// The ids of the dependencies, files, evidence, findings and decisions that the step relies
    /// on.
    pub evidence: Vec<Name>,
}

/// Something that was read from a source. The evidence becomes stale when its source changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// The id by which other facts cite the evidence.
    pub evidence_id: Name,
    /// What the evidence says.
    pub summary: String,
    /// The name of a dependency or an observed file. Any other text is accepted, but never goes
    /// stale.
    pub source: Option<Name>,
    /// A digest of the content. If evidence is recorded again with the same checksum, what cites it
    /// stays valid.
    pub checksum: Option<String>,
}

/// A conclusion that is drawn from evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedFinding {
    /// The id by which other facts cite the finding.
    pub finding_id: Name,
    /// What was concluded.
    pub claim: String,
    /// The ids of the dependencies, files, evidence and findings that the finding relies on.
    pub evidence: Vec<Name>,
    /// How sure the author is, from 0 to 1.
    pub confidence: Option<Number>,
}

/// A choice that was made on the basis of other facts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// The id by which other facts cite the decision.
    pub decision_id: Name,
    /// What was decided.
    pub decision: String,
    /// Why it was decided.
    pub reason: String,
    /// The ids of the dependencies, files, evidence, findings and decisions that the decision
    /// relies on.
    pub evidence: Vec<Name>,
}

/// An outside input of a run, such as a data set, at the version that the run used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    /// The dependency's name, as `resume --env NAME=VERSION` gives it.
    pub resource: Name,
    /// What sort of input this is, for people only.
    pub kind: Option<String>,
    /// The version that the run used.
    pub version: Option<String>,
    /// A digest of the content that the run used.
    pub checksum: Option<String>,
    /// Set if the dependency is a file. `checksum` is then the file's SHA-256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
}

/// Whether a sign-off that was reported as a fact has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReportedApprovalStatus {
    Pending,
    Granted,
    Revoked,
}

/// A sign-off that was given outside the gateway and is reported as a fact. `resume` checks that it
/// still holds. Held requests use [`super::approval`] instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedApproval {
    /// The sign-off's id. Recording the same id again updates it.
    pub approval_id: Name,
    /// Whether the sign-off has been given.
    pub status: ReportedApprovalStatus,
    /// What is signed off. If `None`, the earlier subject is kept.
    pub subject: Option<String>,
    /// Who gave the sign-off. This is not verified.
    pub granted_by: Option<String>,
    /// When the sign-off stops holding.
    pub expires_at: Option<Timestamp>,
    /// Why the sign-off was given or revoked.
    pub reason: Option<String>,
}

/// The language model that is doing a run's work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// The model's name, which `resume --model` is compared with.
    pub model: Name,
    /// Who serves the model.
    pub provider: Option<String>,
    /// Identifies one build of the model. A new fingerprint counts as a change of model.
    pub fingerprint: Option<String>,
}

/// Something that holds only for the current model, and so becomes stale if the model changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assumption {
    /// The assumption's id.
    pub item_id: Name,
    /// What is assumed.
    pub description: String,
}

/// A rule that the run must keep to, recorded by its digest so that a change to its text can be
/// noticed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    /// The constraint's id.
    pub constraint_id: Name,
    /// The digest of the constraint's text, as the caller gave it.
    pub sha256: String,
}

/// A file's content at the time when the run wrote or recorded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObservedFile {
    /// The file's path, relative to the project's root if the file is inside the project.
    pub path: Name,
    /// The digest of the file's content, or `None` if the file did not exist.
    pub sha256: Option<Digest>,
    /// The tool that wrote the file.
    pub tool: Option<String>,
}

/// A statement that an earlier fact no longer holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retraction {
    /// The kind of fact that is retracted.
    pub component: Component,
    /// The id of the fact that is retracted.
    pub id: Name,
    /// Why the fact is retracted.
    pub reason: Option<String>,
}

/// A sign that a run is going wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RiskSignal {
    /// The kind of risk, such as `loop`. `risk-policy.json` maps each trigger to a recovery mode.
    pub trigger: Name,
    /// What was seen.
    pub detail: Option<String>,
}

/// An agent's notes for whoever resumes its work. Nothing checks them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// What the agent is in the middle of doing.
    pub plan_stack: Vec<String>,
    /// What the agent has decided.
    pub decisions: Vec<Choice>,
    /// What the agent has yet to find out.
    pub open_questions: Vec<String>,
    /// The files and other things that the agent is working on.
    pub working_set: Vec<String>,
    /// Anything else.
    pub note: String,
}

/// Something that the agent decided, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub what: String,
    #[serde(default)]
    pub why: String,
}

/// How the gateway learned of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ToolUseSource {
    /// A hook in a coding agent reported the call.
    Hook,
    /// An OpenTelemetry span reported the call.
    Otel,
}

/// A tool call that has ended. Its input and output are never kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolUse {
    /// The tool's name.
    pub tool: Name,
    /// How the call was reported.
    pub via: ToolUseSource,
    /// Whether the call succeeded.
    pub ok: bool,
    /// The file that the call worked on, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
    /// The size of that file after the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The digest of that file after the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// The span that reported the call, kept so that a span which is sent twice is recorded once.
    #[serde(flatten)]
    pub span: Option<SpanId>,
}

/// Identifies one OpenTelemetry span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpanId {
    #[serde(with = "hex")]
    pub trace_id: [u8; 16],
    #[serde(with = "hex")]
    pub span_id: [u8; 8],
}

/// A part of a run's state that a person can confirm having reviewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReviewScope {
    Goal,
    Progress,
    /// Every component other than the goal and the progress.
    Facts,
    /// Risk signals and consumed authorities.
    Risks,
}

/// The answer to "may this run go on?". The variants are ordered from least to most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Mode>", description = "")]
pub enum Mode {
    /// Nothing is stale or in doubt.
    Resume,
    /// The agent can go on once it has redone what is stale.
    RepairAndResume,
    /// The agent must make a new plan first.
    Replan,
    /// Something is still under way, or has to clear first.
    Wait,
    /// A person must look at the run first.
    RequestHuman,
    /// The run must be rewound to an earlier state.
    Rollback,
    /// The run must not go on.
    Abort,
}
