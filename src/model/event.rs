//! Events: the only facts that the store keeps. Their JSON is the log format.

use super::action::{
    Cause, Expected, Flight, Grant, GrpcStatus, Keying, Pinning, Settlement, Signature, Status,
    ToolCall, UpstreamKey, Verdict,
};
use super::approval::{Asking, Rejection, Sanction, Vote};
use super::digest::Digest;
use super::halt::Order;
use super::ids::{
    ActionId, ActionType, AgentName, ApprovalId, AuthorityId, Identity, Key, Label, Name, Nonce,
    OperatorName, RunId,
};
use super::refusal::Code;
use super::report;
use super::run::{Caller, Checkpoint, Imported, Opening};
use super::time::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// Who vouches for an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    Deterministic,
    Human,
    ExternalAgent,
    Imported,
}

impl Origin {
    /// Whether what it says of a run stands without a person's review.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Deterministic | Self::Human)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub run_id: RunId,
    pub sequence: u64,
    pub prev_hash: Option<Digest>,
    pub timestamp: Timestamp,
    pub origin: Origin,
    #[serde(flatten)]
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "payload", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Fact {
    RunStarted(Opening),
    /// From here on the run is this agent's alone.
    RunAssigned(Caller),
    TypeDeclared {
        action_type: ActionType,
        #[serde(flatten)]
        keying: Keying,
    },
    ActionClaimed(Step<Claimed>),
    ActionDispatched(Step<Dispatched>),
    ActionSettled(Step<Settled>),
    ActionDoubted(Step<Doubted>),
    ActionResolved(Step<Resolved>),
    ActionGated(Step<Gated>),
    ActionReported(Step<Reported>),
    ActionWithdrawn(Step<Withdrawn>),
    ActionReplayed(Step<Replayed>),
    BudgetRaised(Step<Raised>),
    RequestHeld(Asking),
    RequestApproved {
        approval_id: ApprovalId,
        #[serde(flatten)]
        vote: Vote,
    },
    RequestRejected {
        approval_id: ApprovalId,
        #[serde(flatten)]
        rejection: Rejection,
    },
    ApprovalsExpired {
        approval_ids: Vec<ApprovalId>,
    },
    Frozen(Order),
    Thawed(Order),
    Revoked(Order),
    /// One process has the notice to itself, until then.
    NotificationStarted {
        #[serde(flatten)]
        notice: Notice,
        until: Timestamp,
    },
    NotificationSent(Notice),
    NotificationFailed {
        #[serde(flatten)]
        notice: Notice,
        why: String,
    },
    ResponsesExpired {
        action_ids: Vec<ActionId>,
    },
    GrantDenied(GrantDenied),
    AuthorityConsumed {
        authority_id: AuthorityId,
        consumer_run_id: RunId,
        consumed_at: Timestamp,
        via_action_id: Option<ActionId>,
    },
    AuthorityReconciled {
        authority_id: AuthorityId,
        valid: bool,
    },
    RequestRefused(Counted<Refused>),
    WriteAllowed(Counted<Traffic>),
    /// It met no rule, and passed because the gateway was learning.
    RequestLearned(Counted<Traffic>),

    ChildStarted {
        child_run_id: RunId,
    },
    RunForked {
        child_run_id: RunId,
        reason: String,
        divergence_sequence: u64,
    },
    RunCompleted {
        summary: Option<String>,
    },
    RunAborted {
        summary: Option<String>,
    },
    TaskUpdated(report::TaskUpdate),
    WorkAdded(report::Task),
    WorkCompleted(report::WorkDone),
    PlanUpsert {
        plan_id: Option<Name>,
        units: Vec<report::PlanStep>,
    },
    EvidenceAdded(report::Evidence),
    FindingAdded(report::Finding),
    DecisionCreated(report::Decision),
    DependencyDeclared(report::Dependency),
    ApprovalRecorded(report::Approval),
    ModelChanged(report::Model),
    ModelAssumptionRecorded(report::Assumption),
    ConstraintPinned(report::Constraint),
    FileObserved(report::ObservedFile),
    ReportRetracted(report::Retraction),
    RiskObserved(report::Signal),
    ReasoningSummary {
        summary: report::Summary,
        #[serde(default, skip_serializing_if = "Pinning::is_empty")]
        pinning: Pinning,
    },
    ToolCompleted(report::ToolUse),
    ToolFailed(report::ToolUse),
    Heartbeat {},
    /// A person vouches for what the run's events up to `through` said.
    ReviewConfirmed {
        scope: Vec<report::Review>,
        through: u64,
    },
    RecoveryStarted {
        mode: report::Mode,
        repairs: Vec<String>,
        contract_hash: Digest,
    },
    StateCheckpointed(Checkpoint),
    /// The state is again what it was at `source_sequence`.
    RunRestored {
        source_sequence: u64,
        reason: Option<String>,
    },
    EventLogAnchored {
        anchored_through: u64,
        chain_hash: Digest,
    },

    RunImported(Imported),
    /// The runs that the hashed keys of a type's imported actions may be scoped to.
    ScopesImported {
        action_type: ActionType,
        scopes: Vec<String>,
    },
    ActionImported(Step<Carried>),
}

impl Fact {
    pub fn of_tool(used: report::ToolUse) -> Self {
        if used.ok { Self::ToolCompleted(used) } else { Self::ToolFailed(used) }
    }

    /// Whether a run's state, or the list of its checkpoints, is made from it. These are indexed,
    /// so that recovery reads none of the run's traffic.
    pub fn is_of_state(&self) -> bool {
        !matches!(
            self,
            Self::RunAssigned(_)
                | Self::TypeDeclared { .. }
                | Self::ActionClaimed(_)
                | Self::ActionDispatched(_)
                | Self::ActionSettled(_)
                | Self::ActionDoubted(_)
                | Self::ActionResolved(_)
                | Self::ActionGated(_)
                | Self::ActionReported(_)
                | Self::ActionWithdrawn(_)
                | Self::ToolCompleted(_)
                | Self::ToolFailed(_)
                | Self::ActionReplayed(_)
                | Self::ActionImported(_)
                | Self::BudgetRaised(_)
                | Self::ResponsesExpired { .. }
                | Self::RequestHeld(_)
                | Self::RequestApproved { .. }
                | Self::RequestRejected { .. }
                | Self::ApprovalsExpired { .. }
                | Self::Frozen(_)
                | Self::Thawed(_)
                | Self::Revoked(_)
                | Self::NotificationStarted { .. }
                | Self::NotificationSent(_)
                | Self::NotificationFailed { .. }
                | Self::GrantDenied(_)
                | Self::RequestRefused(_)
                | Self::WriteAllowed(_)
                | Self::RequestLearned(_)
                | Self::Heartbeat {}
                | Self::EventLogAnchored { .. }
                | Self::RunImported(_)
                | Self::ScopesImported { .. }
        )
    }
}

/// One step in an action's life. The version orders its steps across chains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step<T> {
    pub action_id: ActionId,
    pub version: u64,
    #[serde(flatten)]
    pub change: T,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimed {
    #[serde(flatten)]
    pub identity: Identity,
    pub routed: bool,
    /// The claimer's config had no route for the type, but the store knew one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub route_known: bool,
    /// Only a claim that the agent is to perform has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
    #[serde(default, skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispatched {
    pub attempt: u32,
    pub dispatch_id: Nonce,
    pub rule: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream_key: Option<UpstreamKey>,
    #[serde(flatten)]
    pub flight: Flight,
    pub quiet_at: Timestamp,
    pub request: Signature,
    /// The route has `on_duplicate = "send"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Sanction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    pub attempt: u32,
    pub outcome: Settlement,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<GrpcStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// Set when an earlier attempt succeeds late: its request is the one that was performed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubted {
    pub attempt: u32,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolved {
    pub attempt: u32,
    pub verdict: Verdict,
    /// The verdict came while the upstream could still act.
    pub forced: bool,
    /// Who gave it, if they were logged in by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The gate lets a tool call through on a claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gated {
    pub attempt: u32,
    #[serde(flatten)]
    pub call: ToolCall,
    /// `None` for a routed action, which is in flight only once a gateway sends it.
    pub deadline: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
}

/// The latest claim, or the latest pass through the gate, is taken back: the agent never heard of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withdrawn {
    pub attempt: u32,
}

/// What came of an action that the agent performs, by its own or its hook's account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    pub attempt: u32,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// Of the result, which is stored beside the chain as a response is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// An action as the Python CONTINUUM left it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carried {
    pub action_type: ActionType,
    pub key_hash: Digest,
    pub status: Status,
    /// Its id there, by which a person can look up its arguments.
    pub source_action_id: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replayed {
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Raised {
    pub max_attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantDenied {
    pub grant_id: Label,
    pub scope: Label,
    pub prior_action_id: ActionId,
    pub prior_status: Status,
    pub attempted_key: Key,
    pub attempted_action_type: ActionType,
}

/// What a webhook tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    ActionUnknown,
    ApprovalPending,
    RequestHuman,
    RequiresReview,
}

/// One piece of news for one endpoint, whose URL may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub notice_id: Digest,
    pub event: Topic,
    pub host: String,
    /// The id of the action, the approval or the run.
    pub about: String,
}

/// Something that happened `count` times since the last batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counted<T> {
    #[serde(flatten)]
    pub what: T,
    pub count: u64,
}

/// A request as the log may know it: `path` is a rule's pattern or a masked path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traffic {
    pub method: String,
    pub host: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cleartext: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub websocket: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    /// No rule said anything about it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmatched: bool,
    /// For a write that met no rule, the operation that its `X-Amz-Target` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// For a write that met no rule, the names of what a key could be made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refused {
    pub code: Code,
    #[serde(flatten)]
    pub traffic: Traffic,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_type: Option<ActionType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
}
