//! An action: the ledger's row for one side effect.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use strum::{Display, IntoStaticStr, VariantArray};

use super::text::schema_of_names;
use schemars::JsonSchema;

use super::approval::Sanction;
use super::digest::Digest;
use super::ids::{ActionId, ActionType, GatewayId, Identity, Label, Name, Nonce, RunId, Tenant};
use super::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Status>", description = "")]
pub enum Status {
    Started,
    InFlight,
    Completed,
    Failed,
    Unknown,
    Compensated,
}

impl Status {
    /// Whether the effect may be happening, or may have happened, with nobody sure of it.
    pub fn holds_key(self) -> bool {
        matches!(self, Self::InFlight | Self::Unknown)
    }

    /// How surely it keeps a key from being sent, for choosing between two accounts of one action.
    pub fn weight(self) -> u8 {
        match self {
            Self::Started | Self::Failed => 0,
            Self::Compensated => 1,
            Self::InFlight | Self::Unknown => 2,
            Self::Completed => 3,
        }
    }

    /// Neither done nor in doubt: its key may be sent.
    pub fn is_dormant(self) -> bool {
        self != Self::Completed && !self.holds_key()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Global,
    Run,
}

/// What one attempt came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Settlement {
    Completed,
    Failed,
    Unknown,
    /// Not performed, and worth sending again on the same claim.
    Retry,
}

/// The evidence behind a settlement or a doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Response,
    /// A gRPC call ended with a status other than OK, or with none.
    GrpcError,
    Unsent,
    Timeout,
    ConnectionLost,
    BadResponse,
    Overdue,
    GatewayDied,
    ClaimedAgain,
    /// It was left open in the ledger that it was imported from.
    Imported,
    /// The agent that performs it says that it went wrong.
    Reported,
    /// The tool call that the gate let through ended in an error.
    ToolFailed,
    /// The claim's answer never reached the agent.
    Withdrawn,
}

/// In the order of their numbers, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum GrpcStatus {
    Ok,
    Cancelled,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Occurred,
    NotOccurred,
    Compensated,
}

/// Salted digests of the values that a claim pins, by body field.
pub type Expected = BTreeMap<String, Digest>;

/// What a dispatch sent, and how it was measured. A later request is measured the same way,
/// whatever the config says by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub fingerprint: Digest,
    /// The body fields that the fingerprint covers; all of them if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    /// The fingerprint over every field, where `fields` narrows it and a resend is possible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Digest>,
    pub account: Digest,
    pub account_headers: Vec<String>,
    /// The `match_headers` that the fingerprint covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// Absent from what format 1 recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

/// What a signature keeps of a request beside its fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// A digest of the headers that choose the operation, such as `X-Amz-Target`, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Digest>,
    /// Short digests of each field's name and value, so that a refusal can name those that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "hex")]
    pub fields: Vec<u8>,
}

/// The idempotency key that the upstream was given, and when it may forget it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamKey {
    pub header: String,
    pub value: Nonce,
    pub expires_at: Timestamp,
}

/// Leave to perform one action once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: Label,
    pub scope: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Pin>", description = "")]
pub enum Pin {
    PromptSha256,
    ToolSchemaSha256,
    ModelId,
    PolicyVersion,
}

/// The versions that an agent was running when it claimed.
pub type Pinning = BTreeMap<Pin, Label>;

/// A response that is stored beside the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub digest: Digest,
    pub since: Timestamp,
}

/// Who is sending the current attempt, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flight {
    /// `None` for a tool call that the gate let through.
    pub gateway: Option<GatewayId>,
    pub deadline: Timestamp,
}

/// A coding agent's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: Name,
    /// Not every client gives one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    pub identity: Identity,
    /// Where its first event stands in the log; listings come in this order.
    pub position: u64,
    /// How many events it has had.
    pub version: u64,
    /// The run that last claimed or sent it, resends aside.
    pub run_id: RunId,
    pub routed: bool,
    /// Whether a gateway may send the claim. One made before its type had a route was the agent's to perform.
    pub sendable: bool,
    pub status: Status,
    /// The number of the latest attempt. Numbers are never reused, even after an unsent attempt,
    /// so that a stale verdict cannot be taken for a current one.
    pub attempt: u32,
    /// Attempts that may have been performed.
    pub attempts: u32,
    /// How many of those were resends under the current upstream key.
    pub resends: u32,
    /// The attempts up to this number belong to earlier times that the key was meant to be performed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_after: Option<u32>,
    /// The latest dispatch was of a write that sets a state, so sending it again is harmless.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
    /// Names the latest go-ahead that the agent was given, so that exactly that one can be withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
    /// The budget that an operator gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// Names the latest dispatch to its settlement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_id: Option<Nonce>,
    /// The route that sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_key: Option<UpstreamKey>,
    /// It was performed and undone before, so finding it upstream proves nothing.
    pub was_compensated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
    pub replays: u64,
    #[serde(default, skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flight: Option<Flight>,
    /// The approval of the latest dispatch, which holds for as long as nothing is performed under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Sanction>,
    /// The positions of its first events and of its newest.
    pub trail: Vec<u64>,
    /// The call that the gate let through on the current claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call: Option<ToolCall>,
    /// Those of earlier claims, whose success still counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_calls: Vec<ToolCall>,
    /// When the upstream can no longer act on any attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// The attempt whose response completed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_by: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Kept>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// Its id in the ledger that it was imported from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_action_id: Option<Name>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Action {
    /// Its key's global id, for as long as it keeps every other run from that key.
    pub fn held_key(&self) -> Option<ActionId> {
        self.status.holds_key().then(|| self.identity.global_id())
    }

    /// Its key's bare id, if it is a tenant's or a run's action.
    pub fn bare_key(&self) -> Option<ActionId> {
        let is_apart = self.identity.run.is_some() || self.identity.tenant != Tenant::default();
        is_apart.then(|| self.identity.bare_id())
    }

    /// Whether nobody can say if it was performed, and nobody is about to.
    pub fn is_in_doubt(&self) -> bool {
        self.status == Status::Unknown || (self.status == Status::Started && !self.routed)
    }

    /// Whether the action is in doubt but needs nobody, since its next success settles it.
    pub fn blocks_nothing(&self) -> bool {
        self.status == Status::Unknown && self.repeatable
    }

    /// Returns a time no earlier than a completed action's completion. Replays move `updated_at`.
    pub fn completed_at(&self) -> Timestamp {
        self.response.map_or(self.updated_at, |kept| kept.since)
    }

    /// Whether the attempt was made before the key was last opened for a repeat.
    pub fn has_outlived(&self, attempt: u32) -> bool {
        self.repeated_after.is_some_and(|last| attempt <= last)
    }

    /// Whether it is a tool call, and no request of a gateway's, that is under way.
    pub fn is_at_tool(&self) -> bool {
        self.status == Status::InFlight && self.flight.is_some_and(|it| it.gateway.is_none())
    }

    /// Whether it is in doubt, or is being performed.
    pub fn is_unresolved(&self) -> bool {
        self.is_in_doubt() || self.status.holds_key()
    }

    pub fn is_out_of_attempts(&self, configured: u32) -> bool {
        self.attempts >= self.budget(configured)
    }

    /// `configured`, unless an operator has raised it.
    pub fn budget(&self, configured: u32) -> u32 {
        configured.max(self.max_attempts.unwrap_or(0))
    }
}

/// How a type's keys are made. Changing it would make old effects look new.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keying {
    pub scope: Scope,
    /// Sorted; empty for a type that no route has.
    pub key_templates: Vec<String>,
}

impl Keying {
    pub const UNROUTED: Self = Self { scope: Scope::Global, key_templates: Vec::new() };
    /// Of a type with no route, once any of its actions is scoped to a run or has no key.
    pub const HIDDEN: Self = Self { scope: Scope::Run, key_templates: Vec::new() };

    pub fn is_routed(&self) -> bool {
        !self.key_templates.is_empty()
    }
}

impl std::fmt::Display for Keying {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key_templates.as_slice() {
            [] => write!(f, "scope {}, no route", self.scope),
            templates => write!(f, "scope {}, key {}", self.scope, templates.join(" or ")),
        }
    }
}

/// What the store remembers of an action type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeRecord {
    pub action_type: ActionType,
    pub keying: Keying,
    pub has_actions: bool,
    /// The runs that its imported keys may be scoped to. Empty if it has no such keys.
    pub imported_scopes: Arc<[String]>,
}

impl TypeRecord {
    pub fn blank(action_type: &ActionType) -> Self {
        Self {
            action_type: action_type.clone(),
            keying: Keying::UNROUTED,
            has_actions: false,
            imported_scopes: Arc::default(),
        }
    }
}
