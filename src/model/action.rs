//! An action: the ledger's row for one side effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::approval::UsedApproval;
use super::cap::Charge;
use super::digest::Digest;
use super::ids::{ActionId, ActionType, GatewayId, Identity, Label, Name, Nonce, RunId, Tenant};
use super::plan::Placement;
use super::text::schema_of_names;
use super::time::Timestamp;

/// Where an action is in its life.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Status>", description = "")]
pub enum Status {
    /// The key is claimed, and no request or tool call is under way.
    Started,
    /// A gateway is sending the request, or a gated tool is running.
    InFlight,
    Completed,
    /// The effect certainly did not happen, so the key is free again.
    Failed,
    /// The effect may have happened. The key stays taken until a probe or a person settles it.
    Unknown,
    /// The effect happened and was then undone.
    Compensated,
}

/// How strongly a status speaks against performing a key, from the weakest to the strongest.
///
/// Wherever several actions may stand for one effect, the one with the highest rank counts. That
/// happens with two spellings of a key, two scopes, and two imported histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Failed,
    Compensated,
    /// An open claim outranks an effect that was undone, since the agent may be performing it.
    Claimed,
    InDoubt,
    Completed,
}

impl Status {
    /// Whether the effect may be happening, or may have happened, with nobody sure of it.
    pub fn holds_key(self) -> bool {
        matches!(self, Self::InFlight | Self::Unknown)
    }

    /// Returns the status's place in the one ranking of statuses.
    pub fn rank(self) -> Rank {
        match self {
            Self::Failed => Rank::Failed,
            Self::Compensated => Rank::Compensated,
            Self::Started => Rank::Claimed,
            Self::InFlight | Self::Unknown => Rank::InDoubt,
            Self::Completed => Rank::Completed,
        }
    }

    /// Whether the effect is neither done nor in doubt, so that the key may be sent.
    pub fn is_dormant(self) -> bool {
        self != Self::Completed && !self.holds_key()
    }
}

/// Whether a key names one effect across all runs, or one effect in each run.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Global,
    Run,
}

/// The outcome of one attempt to send a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Settlement {
    Completed,
    Failed,
    Unknown,
    /// The request was not performed, and is worth sending again on the same claim.
    Retry,
}

/// The evidence behind a settlement or a doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// The upstream answered.
    Response,
    /// A gRPC call ended with a status other than OK, or with none.
    GrpcError,
    /// The request never left the gateway.
    Unsent,
    /// The gateway stopped waiting for the answer.
    Timeout,
    ConnectionLost,
    /// The answer was not valid HTTP.
    BadResponse,
    /// The attempt's deadline passed with no settlement in the log.
    Overdue,
    GatewayDied,
    /// The agent claimed the key again without reporting on its first claim.
    ClaimedAgain,
    /// The action was left open in the ledger that it was imported from.
    Imported,
    /// The agent, which performs the effect itself, reported an error.
    Reported,
    /// The tool call that the gate let through ended in an error.
    ToolFailed,
    /// The claim's answer never reached the agent.
    Withdrawn,
}

/// The gRPC status codes, in the order of their numbers from 0.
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

/// What a person or a probe found on looking at the upstream.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Occurred,
    NotOccurred,
    Compensated,
}

/// Salted digests of the values that a claim expects, by body field.
pub type ExpectedValues = BTreeMap<String, Digest>;

/// What a dispatch sent, and how it was measured. A later request is measured the same way,
/// whatever the config says by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub fingerprint: Digest,
    /// The body fields that the fingerprint covers; all of them if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    /// The fingerprint over every field. It is kept only where `fields` narrows it and a resend is possible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Digest>,
    /// A salted digest of the credentials that the request carried in `account_headers`.
    pub account: Digest,
    pub account_headers: Vec<String>,
    /// The `match_headers` that the fingerprint covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// Signatures that were recorded in format 1 have no details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<SignatureDetails>,
}

/// What a signature keeps of a request beside its fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignatureDetails {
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

/// A single-use permission that a claim presents. The first action to claim with it uses it up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: Label,
    pub scope: Label,
}

/// A part of an agent's set-up whose version a claim can record.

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

/// Names a response that is stored beside the chain, and says since when it has been kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResponseRef {
    pub digest: Digest,
    pub since: Timestamp,
}

/// Who is sending the current attempt, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flight {
    /// The sender, or `None` for a tool call that the gate let through.
    pub gateway: Option<GatewayId>,
    pub deadline: Timestamp,
}

/// A coding agent's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: Name,
    /// The client's id for this call. Not every client gives one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<Name>,
}

/// All that the ledger knows of one side effect. `ledger::apply` makes it from the action's events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    pub identity: Identity,
    /// Where the action's first event stands in the log. Listings come in this order.
    pub position: u64,
    /// How many events the action has had.
    pub version: u64,
    /// The run that last claimed or sent the action. A resend does not change it.
    pub run_id: RunId,
    /// True if a gateway sends the effect, and false if the agent performs it itself.
    pub routed: bool,
    /// Whether a gateway may send on this claim. It may not if the claim was made before the type
    /// had a route, because the agent was then told to perform the effect itself.
    pub sendable: bool,
    pub status: Status,
    /// The number of the latest attempt. Numbers are never reused, even after an unsent attempt,
    /// so that a stale verdict cannot be taken for a current one.
    pub attempt: u32,
    /// How many attempts may have been performed. These count against the budget.
    pub attempts: u32,
    /// How many of those were resends under the current upstream key.
    pub resends: u32,
    /// Set when a completed key is claimed for a repeat that is meant. The attempts up to this
    /// number belong to the earlier effects, and can no longer change the row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_after: Option<u32>,
    /// The latest dispatch was of a write that sets a state, so sending it again is harmless.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
    /// Names the latest go-ahead that the agent was given, so that exactly that one can be withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
    /// The attempt budget, if an operator has raised it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// The id of the latest dispatch, by which a settlement is told from that of an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_id: Option<Nonce>,
    /// The route that sent the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_key: Option<UpstreamKey>,
    /// The effect was performed and undone before, so finding it upstream proves nothing.
    pub was_compensated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
    /// How many duplicates were answered with the stored response.
    pub replays: u64,
    #[serde(default, skip_serializing_if = "ExpectedValues::is_empty")]
    pub expect: ExpectedValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flight: Option<Flight>,
    /// The approval of the latest dispatch, which holds for as long as nothing is performed under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<UsedApproval>,
    /// The positions in the log of the action's first events and of its newest ones.
    pub trail: Vec<u64>,
    /// The call that the gate let through on the current claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call: Option<ToolCall>,
    /// The calls that were let through on earlier claims. A late success of one still counts.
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
    /// The attempt whose response completed the action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_by: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ResponseRef>,
    /// The receipt: the upstream's own id for the effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// The action's id in the ledger that it was imported from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_action_id: Option<Name>,
    /// What the latest effect costs under the caps, whether or not that has been given back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// The attachment with the `show` fields of the latest dispatch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Digest>,
    /// The attachment with the request that would undo the latest effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Digest>,
    /// The plans that count the action.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<Placement>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Action {
    /// Returns an action that has had no event yet.
    pub fn blank(identity: Identity, run: &RunId, position: u64, now: Timestamp) -> Self {
        Self {
            id: identity.id(),
            identity,
            position,
            version: 0,
            run_id: run.clone(),
            routed: false,
            sendable: false,
            status: Status::Started,
            attempt: 0,
            attempts: 0,
            resends: 0,
            repeated_after: None,
            repeatable: false,
            permit_id: None,
            max_attempts: None,
            dispatch_id: None,
            rule: None,
            upstream_key: None,
            was_compensated: false,
            grant: None,
            pinning: Pinning::new(),
            replays: 0,
            expect: ExpectedValues::new(),
            flight: None,
            tool_call: None,
            approval: None,
            trail: Vec::new(),
            earlier_calls: Vec::new(),
            quiet_at: None,
            signature: None,
            cause: None,
            http_status: None,
            completed_by: None,
            response: None,
            external_id: None,
            source_action_id: None,
            charges: Vec::new(),
            shown: None,
            undo: None,
            placements: Vec::new(),
            created_at: now,
            updated_at: now,
        }
    }

    /// Returns the key's id with no run in it, while this action is in flight or unknown. Stores
    /// index it, so that no other run performs the same key meanwhile.
    pub fn held_key(&self) -> Option<ActionId> {
        self.status.holds_key().then(|| self.identity.global_id())
    }

    /// Returns the key's id with no tenant and no run in it, if the action has either. Stores index
    /// it, so that an action can be found by its type and key alone.
    pub fn bare_key(&self) -> Option<ActionId> {
        let is_apart = self.identity.run.is_some() || self.identity.tenant != Tenant::default();
        is_apart.then(|| self.identity.bare_id())
    }

    /// Whether the effect may have happened, with no attempt under way that will tell. An open
    /// claim is in doubt if the agent performs the effect itself, since it may have done so.
    pub fn is_in_doubt(&self) -> bool {
        self.status == Status::Unknown || (self.status == Status::Started && !self.routed)
    }

    /// Whether the key's effect has happened or may have, even if it has been undone since. One that
    /// was opened for a repeat has happened, however the repeat ended.
    pub fn may_ever_have_happened(&self) -> bool {
        !self.status.is_dormant()
            || self.status == Status::Compensated
            || self.repeated_after.is_some()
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

    /// Whether the attempt that is under way is a tool call rather than a gateway's request.
    pub fn is_at_tool(&self) -> bool {
        self.status == Status::InFlight
            && self.flight.is_some_and(|flight| flight.gateway.is_none())
    }

    /// Whether the action is in doubt, or is being performed.
    pub fn is_unresolved(&self) -> bool {
        self.is_in_doubt() || self.status.holds_key()
    }

    /// Whether the budget forbids another attempt. A repeat of a completed key starts a new count.
    pub fn is_out_of_attempts(&self, configured: u32) -> bool {
        self.status != Status::Completed && self.attempts >= self.budget(configured)
    }

    /// Returns the attempt budget: the configured one, unless an operator has raised it.
    pub fn budget(&self, configured: u32) -> u32 {
        configured.max(self.max_attempts.unwrap_or(0))
    }
}

/// How a type's keys are made. Changing it would make old effects look new.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keying {
    pub scope: Scope,
    /// The templates of the type's routes, sorted. A type with no route has none.
    pub key_templates: Vec<String>,
    /// Whether the type's keys are logged as salted digests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub concealed: bool,
}

impl Keying {
    /// The keying of a type with no route, all of whose keys a route added later would find.
    pub const UNROUTED: Self =
        Self { scope: Scope::Global, key_templates: Vec::new(), concealed: false };
    /// The keying of a type with no route, once any of its actions is scoped to a run or has no
    /// key. A route added later could not find those actions, and so would repeat them.
    pub const HIDDEN: Self =
        Self { scope: Scope::Run, key_templates: Vec::new(), concealed: false };

    pub fn is_routed(&self) -> bool {
        !self.key_templates.is_empty()
    }
}

impl std::fmt::Display for Keying {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key_templates.as_slice() {
            [] => write!(f, "scope {}, no route", self.scope),
            templates => write!(f, "scope {}, key {}", self.scope, templates.join(" or ")),
        }?;
        f.write_str(if self.concealed { ", concealed" } else { "" })
    }
}

/// What the store remembers of an action type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeRecord {
    pub action_type: ActionType,
    pub keying: Keying,
    pub has_actions: bool,
    /// The runs that the type's imported keys may be scoped to. It is empty if there are none.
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
