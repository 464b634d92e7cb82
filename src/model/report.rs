//! What people and agents say about a run's work. These are the payloads of its state events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::ids::Name;
use super::text::schema_of_names;
use super::time::Timestamp;

pub const MAX_PROSE_BYTES: usize = 16 * 1024;

/// A part of a run's state.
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

/// Only what it gives changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<u64>,
    /// It counts only while there is no total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkDone {
    pub count: u64,
    pub failed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub task_id: Name,
    pub description: String,
    pub prerequisite: Vec<Name>,
}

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanStep {
    pub id: Name,
    pub title: String,
    pub status: StepStatus,
    /// Other steps.
    pub depends_on: Vec<Name>,
    pub evidence: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub evidence_id: Name,
    pub summary: String,
    /// A dependency, an observed file, or any other words.
    pub source: Option<Name>,
    pub checksum: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub finding_id: Name,
    pub claim: String,
    pub evidence: Vec<Name>,
    pub confidence: Option<Number>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub decision_id: Name,
    pub decision: String,
    pub reason: String,
    pub evidence: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub resource: Name,
    pub kind: Option<String>,
    pub version: Option<String>,
    pub checksum: Option<String>,
    /// A file, whose SHA-256 is then the checksum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalStatus {
    Pending,
    Granted,
    Revoked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub approval_id: Name,
    pub status: ApprovalStatus,
    pub subject: Option<String>,
    pub granted_by: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub model: Name,
    pub provider: Option<String>,
    pub fingerprint: Option<String>,
}

/// Something that holds only for the model that was at work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assumption {
    pub item_id: Name,
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub constraint_id: Name,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObservedFile {
    /// Relative to the project, if it is inside.
    pub path: Name,
    /// `None` if the file was gone.
    pub sha256: Option<Digest>,
    pub tool: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retraction {
    pub component: Component,
    pub id: Name,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub trigger: Name,
    pub detail: Option<String>,
}

/// An agent's notes to whoever takes up its work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub plan_stack: Vec<String>,
    pub decisions: Vec<Choice>,
    pub open_questions: Vec<String>,
    pub working_set: Vec<String>,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub what: String,
    #[serde(default)]
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Via {
    Hook,
    Otel,
}

/// A tool call that has ended. Its input and output are never kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool: Name,
    pub via: Via,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    #[serde(flatten)]
    pub span: Option<SpanId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpanId {
    #[serde(with = "hex")]
    pub trace_id: [u8; 16],
    #[serde(with = "hex")]
    pub span_id: [u8; 8],
}

/// What a confirmation covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Review {
    Goal,
    Progress,
    /// Every other component.
    Facts,
    /// Risk signals and consumed authorities.
    Risks,
}

/// How a run may go on, from the least severe to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Mode>", description = "")]
pub enum Mode {
    Resume,
    RepairAndResume,
    Replan,
    Wait,
    RequestHuman,
    Rollback,
    Abort,
}
