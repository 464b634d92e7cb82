//! The events of the log. Every row in the store, such as an action's status, is derived from
//! these.
//!
//! The JSON of these types is the log format, which `docs/reference/log.md` describes.
//! Stored events are never rewritten, so a name may not change, and a new field must be optional.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::action::{
    Cause, ExpectedValues, Flight, Grant, GrpcStatus, Keying, Pinning, Settlement, Signature,
    Status, ToolCall, UpstreamKey, Verdict,
};
use super::approval::{ApprovalRequest, Rejection, UsedApproval, Vote};
use super::digest::Digest;
use super::halt::HaltOrder;
use super::ids::{
    ActionId, ActionType, AgentName, ApprovalId, AuthorityId, Identity, Key, Label, Name, Nonce,
    OperatorName, RunId,
};
use super::refusal::Code;
use super::report;
use super::run::{Caller, ImportMark, RunOpening, StateCheckpoint};
use super::time::Timestamp;

/// Who says that an event is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    /// The gateway, a probe or other code observed or measured it.
    Deterministic,
    /// A person stated it.
    Human,
    /// An agent reported it, so a model may have made it up.
    ExternalAgent,
    /// The event was copied from a ledger of the Python CONTINUUM.
    Imported,
}

impl Origin {
    /// Whether a fact of this origin counts without a person having reviewed it.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Deterministic | Self::Human)
    }
}

/// One entry of the log. Each run has its own hash chain of events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The chain that the event is in: a run's, or `_system` for an event that belongs to no run.
    pub run_id: RunId,
    /// The event's number in its chain, starting at 1.
    pub sequence: u64,
    /// The hash of the chain's previous event, or `None` for the first.
    pub prev_hash: Option<Digest>,
    /// When the event was written.
    pub timestamp: Timestamp,
    /// Who says that the event is true.
    pub origin: Origin,
    /// What happened. In JSON this is the two fields `type` and `payload`.
    #[serde(flatten)]
    pub fact: Fact,
}

/// What an event says. `ledger::apply` folds these into rows, and `recovery` into a run's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "payload", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Fact {
    /// The first event of a run, written when the run is started, forked, imported or first needed.
    RunStarted(RunOpening),
    /// Written when a run gets its owner. From then on, only that agent may use the run.
    RunAssigned(Caller),
    /// Written when an action type is first seen, or when the way its keys are made changes. The
    /// store keeps this to notice a config that would give old effects new keys.
    TypeDeclared {
        /// The type that is declared.
        action_type: ActionType,
        /// The type's scope and key templates from now on.
        #[serde(flatten)]
        keying: Keying,
    },
    /// Written when an agent claims a key, or when the gateway claims it for a request. The action
    /// becomes `started`.
    ActionClaimed(ActionStep<ClaimPayload>),
    /// Written before the gateway sends a guarded request. The action becomes `in_flight`.
    ActionDispatched(ActionStep<DispatchPayload>),
    /// Written when the gateway's attempt ends, with a response or without one.
    ActionSettled(ActionStep<SettlementPayload>),
    /// Written when nobody is left to settle an attempt, for example because its gateway died or
    /// its deadline passed. The action becomes `unknown`.
    ActionDoubted(ActionStep<DoubtPayload>),
    /// Written when a person or a probe says whether the effect occurred, or a person says that it
    /// was undone.
    ActionResolved(ActionStep<ResolutionPayload>),
    /// Written when the gate, a hook in a coding agent, lets a tool call go ahead on a claim.
    ActionGated(ActionStep<GatePayload>),
    /// Written when an agent or its hook reports the outcome of an action that the agent performed
    /// itself.
    ActionReported(ActionStep<ReportPayload>),
    /// Written when the answer to a claim, or to the gate, never reached the agent. That claim or
    /// pass through the gate is cancelled.
    ActionWithdrawn(ActionStep<WithdrawalPayload>),
    /// Written, in batches, when repeated requests are answered with the stored response.
    ActionReplayed(ActionStep<ReplayPayload>),
    /// Written when an operator gives one action more attempts.
    BudgetRaised(ActionStep<BudgetPayload>),
    /// Written when a request is not sent because it needs approval first.
    RequestHeld(ApprovalRequest),
    /// Written when an operator approves a held request. The request may need further approvers.
    RequestApproved {
        /// The approval that the vote is for.
        approval_id: ApprovalId,
        /// Who approved, and in which roles.
        #[serde(flatten)]
        vote: Vote,
    },
    /// Written when an operator rejects a held request. One rejection is final.
    RequestRejected {
        /// The approval that is refused.
        approval_id: ApprovalId,
        /// Who rejected the request, and why.
        #[serde(flatten)]
        rejection: Rejection,
    },
    /// Written when approvals reach their expiry time without having been used.
    ApprovalsExpired {
        /// The approvals that are removed.
        approval_ids: Vec<ApprovalId>,
    },
    /// Written when an operator pauses a run or an agent. Nothing new is sent for it until it is
    /// thawed.
    Frozen(HaltOrder),
    /// Written when an operator lifts a freeze.
    Thawed(HaltOrder),
    /// Written when an operator stops a run or an agent for good.
    Revoked(HaltOrder),
    /// Written before a webhook is called, so that only one process sends the notice.
    NotificationStarted {
        /// The notice that is being sent.
        #[serde(flatten)]
        notice: Notice,
        /// When another process may take over, if no outcome has been written by then.
        until: Timestamp,
    },
    /// Written when a webhook's endpoint has accepted a notice.
    NotificationSent(Notice),
    /// Written when a notice could not be delivered.
    NotificationFailed {
        /// The notice that was not delivered.
        #[serde(flatten)]
        notice: Notice,
        /// What went wrong, for a person to read.
        why: String,
    },
    /// Written when stored responses are removed after `limits.response_retention`. Their keys stay
    /// completed.
    ResponsesExpired {
        /// The actions whose responses can no longer be replayed.
        action_ids: Vec<ActionId>,
    },
    /// Written when a claim is denied because its grant, a single-use id, has been used already.
    GrantDenied(GrantDenied),
    /// Written when an authority, a one-time credential, is recorded as used. Requests and claims
    /// that carry it are refused from then on.
    AuthorityConsumed {
        /// The authority that was used.
        authority_id: AuthorityId,
        /// The run that used the authority.
        consumer_run_id: RunId,
        /// When the authority was used. For an import, this is earlier than the event.
        consumed_at: Timestamp,
        /// The action that used the authority, if one was named.
        via_action_id: Option<ActionId>,
    },
    /// Written when a probe has checked whether a consumed authority can still be used.
    AuthorityReconciled {
        /// The authority that was checked.
        authority_id: AuthorityId,
        /// If true, the authority is no longer counted as consumed.
        valid: bool,
    },
    /// Written, in batches, when the gateway refuses requests.
    RequestRefused(Counted<RefusedRequest>),
    /// Written, in batches, when an allow rule lets a write, a tunnel or a WebSocket pass. Allowed
    /// reads are not in the log.
    WriteAllowed(Counted<Traffic>),
    /// Written, in batches, when a request matches no rule and passes because of `--learn`.
    RequestLearned(Counted<Traffic>),

    /// Written in a parent's chain when a child run is started.
    ChildStarted {
        /// The new run.
        child_run_id: RunId,
    },
    /// Written in a run's chain when a new run is forked from it.
    RunForked {
        /// The new run.
        child_run_id: RunId,
        /// Why the run was forked, in the user's words.
        reason: String,
        /// The sequence of this run's newest event at the time of the fork.
        divergence_sequence: u64,
    },
    /// Written when a run is closed as finished. The gateway refuses new effects for a closed run.
    RunCompleted {
        /// A closing note, if one was given.
        summary: Option<String>,
    },
    /// Written when a run is closed as abandoned.
    RunAborted {
        /// A closing note, if one was given.
        summary: Option<String>,
    },
    /// Written when a `goal` or a `progress` is recorded. This and the next facts come from
    /// `continuum record`, or from the API call that does the same.
    TaskUpdated(report::TaskUpdate),
    /// Written when a `task` is recorded: a piece of work that remains to be done.
    WorkAdded(report::Task),
    /// Written when `work` is recorded. This adds to the run's counters, and may end a task.
    WorkCompleted(report::WorkDone),
    /// Written when a `step` or a `plan` is recorded.
    PlanUpsert {
        /// The plan's name, for people only. All of a run's steps share one set of ids.
        plan_id: Option<Name>,
        /// The steps. Each is added, or replaces the step with the same id.
        units: Vec<report::PlanStep>,
    },
    /// Written when `evidence` is recorded: something that was read from a source.
    EvidenceAdded(report::Evidence),
    /// Written when a `finding` is recorded: a conclusion that is drawn from evidence.
    FindingAdded(report::ReportedFinding),
    /// Written when a `decision` is recorded.
    DecisionCreated(report::Decision),
    /// Written when a `dependency` is recorded: an input of the run, with its version.
    DependencyDeclared(report::Dependency),
    /// Written when an `approval` is recorded. This is a note about a sign-off given elsewhere, and
    /// has nothing to do with held requests.
    ApprovalRecorded(report::ReportedApproval),
    /// Written when the `model` that does the run's work is recorded.
    ModelChanged(report::Model),
    /// Written when an `assumption` about the current model is recorded.
    ModelAssumptionRecorded(report::Assumption),
    /// Written when a `constraint` is recorded by its digest.
    ConstraintPinned(report::Constraint),
    /// Written when a `file` is recorded, or a hook sees a tool write one.
    FileObserved(report::ObservedFile),
    /// Written when an earlier fact is retracted. Whatever cites that fact becomes stale.
    ReportRetracted(report::Retraction),
    /// Written when a `risk` is recorded, such as an agent that is going in a loop.
    RiskObserved(report::RiskSignal),
    /// Written when an agent leaves notes for whoever resumes its work.
    ReasoningSummary {
        /// The notes, which replace any earlier ones.
        summary: report::Summary,
        /// The versions that the agent was running, if it gave any.
        #[serde(default, skip_serializing_if = "Pinning::is_empty")]
        pinning: Pinning,
    },
    /// Written when a hook or an OpenTelemetry span reports a tool call that succeeded.
    ToolCompleted(report::ToolUse),
    /// Written when a hook or an OpenTelemetry span reports a tool call that failed.
    ToolFailed(report::ToolUse),
    /// Written when a `heartbeat` is recorded, to show that a quiet run is still alive.
    Heartbeat {},
    /// Written when a person confirms that they have reviewed what the run's agent reported.
    ReviewConfirmed {
        /// The parts of the run's state that were reviewed.
        scope: Vec<report::ReviewScope>,
        /// The sequence of the last event that the review covers.
        through: u64,
    },
    /// Written by `resume --repair`, so that a later attempt knows which repairs were tried.
    RecoveryStarted {
        /// The mode that `resume` returned.
        mode: report::Mode,
        /// The repairs that were needed, each as `kind:target`.
        repairs: Vec<String>,
        /// The `integrity_hash` of the contract that listed those repairs.
        contract_hash: Digest,
    },
    /// Written when a checkpoint of the run's state is taken.
    StateCheckpointed(StateCheckpoint),
    /// Written by `continuum rewind`. The run's state goes back to an earlier one, but its actions
    /// do not.
    RunRestored {
        /// The state is again what it was just after the event with this sequence.
        source_sequence: u64,
        /// Why the run was rewound, in the user's words.
        reason: Option<String>,
    },
    /// Written by `continuum compact`, when it moves a run's older events to the archive.
    EventLogAnchored {
        /// The sequence of the last event that is archived.
        anchored_through: u64,
        /// The hash of that last archived event.
        chain_hash: Digest,
    },

    /// Written after part of a run is imported from the Python CONTINUUM, so that the next import
    /// knows where to go on.
    RunImported(ImportMark),
    /// Written by an import. The Python CONTINUUM kept only a hash of each key and its run, so a
    /// new key must be hashed with each possible run to see whether it was performed there.
    ScopesImported {
        /// The type whose actions were imported.
        action_type: ActionType,
        /// The runs to add to those that the type's imported keys may be scoped to.
        scopes: Vec<String>,
    },
    /// Written for each action that is imported from the Python CONTINUUM.
    ActionImported(ActionStep<ImportPayload>),
}

impl Fact {
    /// Returns `ToolCompleted` or `ToolFailed`, according to how the call ended.
    pub fn of_tool(call: report::ToolUse) -> Self {
        if call.ok { Self::ToolCompleted(call) } else { Self::ToolFailed(call) }
    }

    /// Whether a run's state, or its list of checkpoints, depends on this event. The store indexes
    /// such events, so that recovery can load a run without reading its traffic.
    pub fn affects_run_state(&self) -> bool {
        match self {
            Self::RunStarted(_)
            | Self::AuthorityConsumed { .. }
            | Self::AuthorityReconciled { .. }
            | Self::ChildStarted { .. }
            | Self::RunForked { .. }
            | Self::RunCompleted { .. }
            | Self::RunAborted { .. }
            | Self::TaskUpdated(_)
            | Self::WorkAdded(_)
            | Self::WorkCompleted(_)
            | Self::PlanUpsert { .. }
            | Self::EvidenceAdded(_)
            | Self::FindingAdded(_)
            | Self::DecisionCreated(_)
            | Self::DependencyDeclared(_)
            | Self::ApprovalRecorded(_)
            | Self::ModelChanged(_)
            | Self::ModelAssumptionRecorded(_)
            | Self::ConstraintPinned(_)
            | Self::FileObserved(_)
            | Self::ReportRetracted(_)
            | Self::RiskObserved(_)
            | Self::ReasoningSummary { .. }
            | Self::ReviewConfirmed { .. }
            | Self::RecoveryStarted { .. }
            | Self::StateCheckpointed(_)
            | Self::RunRestored { .. } => true,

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
            | Self::ActionReplayed(_)
            | Self::BudgetRaised(_)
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
            | Self::ResponsesExpired { .. }
            | Self::GrantDenied(_)
            | Self::RequestRefused(_)
            | Self::WriteAllowed(_)
            | Self::RequestLearned(_)
            | Self::ToolCompleted(_)
            | Self::ToolFailed(_)
            | Self::Heartbeat {}
            | Self::EventLogAnchored { .. }
            | Self::RunImported(_)
            | Self::ScopesImported { .. }
            | Self::ActionImported(_) => false,
        }
    }
}

/// The payload of an event about one action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionStep<T> {
    /// The action that the event is about.
    pub action_id: ActionId,
    /// The event's number among the action's events, starting at 1. Several runs can touch one
    /// action, so this is what orders its events across their chains.
    pub version: u64,
    /// What happened to the action.
    #[serde(flatten)]
    pub change: T,
}

/// The payload of [`Fact::ActionClaimed`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimPayload {
    /// The tenant, type and key that were claimed.
    #[serde(flatten)]
    pub identity: Identity,
    /// True if the gateway is to send the effect, and false if the agent is to perform it.
    pub routed: bool,
    /// True if the claimer's config had no route for the type, but the store knew of one. A gateway
    /// may then still send the claim.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub route_known: bool,
    /// Names the go-ahead that the agent was given, so that exactly this one can be withdrawn. Only
    /// a claim that the agent is to perform has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
    /// Salted digests of the values that the request's body must have.
    #[serde(default, skip_serializing_if = "ExpectedValues::is_empty")]
    pub expect: ExpectedValues,
    /// The single-use grant that the claim uses up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The versions that the agent was running.
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
}

/// The payload of [`Fact::ActionDispatched`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DispatchPayload {
    /// The number of this attempt, starting at 1.
    pub attempt: u32,
    /// A random id, by which a settlement is matched to this dispatch.
    pub dispatch_id: Nonce,
    /// The route that matched the request, as text.
    pub rule: String,
    /// The idempotency key that is sent, if the route has `idempotency_header`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream_key: Option<UpstreamKey>,
    /// Which gateway is sending the request, and by when it must have an outcome.
    #[serde(flatten)]
    pub flight: Flight,
    /// When the upstream can no longer act on the request: the deadline plus the route's
    /// `settle_time`.
    pub quiet_at: Timestamp,
    /// Digests of the request, with which a later request for the same key is compared.
    pub request: Signature,
    /// True if the route has `on_duplicate = "send"`, so that sending the request again is
    /// harmless.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
    /// The approval that this dispatch used, if the request needed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<UsedApproval>,
}

/// The payload of [`Fact::ActionSettled`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettlementPayload {
    /// The attempt that ended.
    pub attempt: u32,
    /// Whether the effect was performed, as far as the gateway can tell.
    pub outcome: Settlement,
    /// The evidence for the outcome, such as a response or a timeout.
    pub cause: Cause,
    /// The response's status, if there was a response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// The status of a gRPC call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<GrpcStatus>,
    /// The digest of the response, if it was stored for replays. The response itself is kept
    /// outside the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<Digest>,
    /// The upstream's own id for the effect, read from the response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// Set only when an earlier attempt succeeds late. That attempt's request is the one that was
    /// performed, so repeats are compared with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Signature>,
}

/// The payload of [`Fact::ActionDoubted`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DoubtPayload {
    /// The attempt whose outcome is unknown.
    pub attempt: u32,
    /// Why nobody will settle the attempt.
    pub cause: Cause,
}

/// The payload of [`Fact::ActionResolved`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolutionPayload {
    /// The attempt that the person or the probe looked at.
    pub attempt: u32,
    /// Whether the effect occurred, did not occur, or was undone.
    pub verdict: Verdict,
    /// True if a person forced the verdict while the upstream could still act on the request.
    pub forced: bool,
    /// The operator who gave the verdict, if they were logged in by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorName>,
    /// The upstream's own id for the effect, if it was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// What the person or the probe had to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The payload of [`Fact::ActionGated`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatePayload {
    /// The attempt that the tool call belongs to.
    pub attempt: u32,
    /// The tool call that was let through.
    #[serde(flatten)]
    pub call: ToolCall,
    /// When the action becomes `unknown`, if the tool's outcome has not been reported. `None` for a
    /// routed action, which is in flight only once a gateway sends it.
    pub deadline: Option<Timestamp>,
    /// Names this pass through the gate, so that exactly this one can be withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit_id: Option<Nonce>,
}

/// The payload of [`Fact::ActionWithdrawn`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WithdrawalPayload {
    /// The attempt that the agent never learned it could make.
    pub attempt: u32,
}

/// The payload of [`Fact::ActionReported`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportPayload {
    /// The attempt that is reported on.
    pub attempt: u32,
    /// The action's status from now on.
    pub status: Status,
    /// How the attempt went wrong, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The upstream's own id for the effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// The digest of the result that the agent gave. The result itself is kept outside the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Digest>,
    /// What the agent had to say, such as an error message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The payload of [`Fact::ActionImported`]: an action as the Python CONTINUUM left it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportPayload {
    /// The action's type.
    pub action_type: ActionType,
    /// The hash of the action's key and scope. The Python CONTINUUM did not keep the key itself.
    pub key_hash: Digest,
    /// The action's status from now on.
    pub status: Status,
    /// The action's id in the old ledger, by which a person can look up its arguments.
    pub source_action_id: Option<Name>,
    /// The upstream's own id for the effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// The single-use grants that the action's claims used up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The versions that the agent was running when it claimed.
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
}

/// The payload of [`Fact::ActionReplayed`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayPayload {
    /// How many requests got the stored response since the last batch.
    pub count: u64,
}

/// The payload of [`Fact::BudgetRaised`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetPayload {
    /// How many attempts the action may have in all.
    pub max_attempts: u32,
}

/// The payload of [`Fact::GrantDenied`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantDenied {
    /// The grant that the denied claim offered.
    pub grant_id: Label,
    /// The scope that the denied claim gave for the grant.
    pub scope: Label,
    /// The action that had already used the grant.
    pub prior_action_id: ActionId,
    /// That earlier action's status at the time.
    pub prior_status: Status,
    /// The key of the denied claim.
    pub attempted_key: Key,
    /// The action type of the denied claim.
    pub attempted_action_type: ActionType,
}

/// The kinds of news that a webhook can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    /// An action's outcome is unknown.
    ActionUnknown,
    /// A request is waiting for approval.
    ApprovalPending,
    /// A run cannot resume without a person.
    RequestHuman,
    /// A run's agent has reported something that no person has confirmed.
    RequiresReview,
}

/// One piece of news for one webhook endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A salted digest of the news and the endpoint's URL, by which a repeat is recognised.
    pub notice_id: Digest,
    /// The kind of news.
    pub event: Topic,
    /// The endpoint's host. The rest of its URL may be a secret, and is not logged.
    pub host: String,
    /// The id of the action, the approval or the run that the news is about.
    pub about: String,
}

/// The payload of an event that stands for several alike, so that heavy traffic cannot flood the
/// log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counted<T> {
    /// What happened.
    #[serde(flatten)]
    pub what: T,
    /// How many times it happened since the last batch.
    pub count: u64,
}

/// What the log keeps of a request. There are no header, query or body values, since any could be a
/// secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traffic {
    /// The request's method.
    pub method: String,
    /// The host that the request was for.
    pub host: String,
    /// The pattern of the rule that matched, or the request's path with anything like an id masked.
    pub path: String,
    /// True if the request was for HTTP without TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cleartext: bool,
    /// True if the request asked for a WebSocket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub websocket: bool,
    /// The agent that sent the request, if it was a named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    /// True if the request matched no rule at all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmatched: bool,
    /// For a write that matched no rule, the operation that its `X-Amz-Target` header names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// For a write that matched no rule, the names of its fields, from which `suggest` proposes a
    /// key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

/// What the log keeps of a refused request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RefusedRequest {
    /// Why the request was refused.
    pub code: Code,
    /// The request.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// The action's type, if the refusal is about an action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_type: Option<ActionType>,
    /// The action's key, if the refusal is about an action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
}
