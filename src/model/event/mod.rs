//! The events of the log. Every row in the store, such as an action's status, is derived from
//! these.
//!
//! The JSON of these types is the log format, which `docs/reference/log.md` describes.
//! Stored events are never rewritten, so a name may not change, and a new field must be optional.

mod payloads;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

pub use self::payloads::{
    ActionStep, BudgetPayload, ClaimPayload, Counted, DispatchPayload, DoubtPayload, EndpointPause,
    GatePayload, GrantDenied, ImportPayload, Notice, RefusedRequest, ReplayPayload, ReportPayload,
    ResolutionPayload, SettlementPayload, Topic, Traffic, WithdrawalPayload,
};
use super::action::{Keying, Pinning};
use super::advisory::Advisory;
use super::approval::{ApprovalRequest, Rejection, Vote};
use super::cap::Charge;
use super::catalog::ToolListing;
use super::digest::Digest;
use super::halt::HaltOrder;
use super::ids::{ActionId, ActionType, ApprovalId, AuthorityId, Name, PlainName, RunId};
use super::launch::{LaunchEnd, LaunchStart, WentLive};
use super::plan::{Certificate, Placed, Plan, StepVerdict};
use super::pruning::PruneMark;
use super::recording::{DroppedRecordings, RecordedReply, ReplySlot, Unrecorded};
use super::repeat::{PossibleRepeat, RepeatResolution};
use super::report;
use super::revalidation::Revalidation;
use super::run::{Caller, ImportMark, RunOpening, StateCheckpoint};
use super::time::Timestamp;
use super::watch::{WatchAdvance, WatchFault};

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
#[expect(
    clippy::large_enum_variant,
    reason = "a dispatch is the largest fact, and also the commonest"
)]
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
    /// Written when a model call is added to the totals of the caps that cover it.
    CallCharged {
        /// What the call cost under each of those caps.
        charges: Vec<Charge>,
    },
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
    /// Written when approvals reach their expiry time, or their run or agent is revoked, without
    /// their having been used.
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
        /// Present if the endpoint asked not to be sent anything for a while.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pause: Option<EndpointPause>,
    },
    /// Written when stored responses are removed after `limits.response_retention`. Their keys stay
    /// completed.
    ResponsesExpired {
        /// The actions whose responses can no longer be replayed.
        action_ids: Vec<ActionId>,
    },
    /// Written when `repair` finds that effects' `show` fields or undos are damaged.
    AttachmentsLost {
        /// The attachments that the store no longer has.
        digests: Vec<Digest>,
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

    /// Written when `exec` starts its command, or an agent begins a launch behind a standing gateway.
    LaunchStarted(LaunchStart),
    /// Written when a launch's command exits, or when a later launch supersedes it or finds it dead.
    LaunchEnded(LaunchEnd),
    /// Written at a durable launch's first request that nothing on record answers.
    LaunchWentLive(WentLive),
    /// Written when a whole, successful reply has been stored for a durable run.
    ReplyRecorded(RecordedReply),
    /// Written before a recording is given to a launch.
    ReplyReplayed {
        /// The launch that is given the recording.
        launch: u64,
        /// Which recording it is.
        #[serde(flatten)]
        slot: ReplySlot,
    },
    /// Written when a reply was relayed to a durable launch and could not be stored.
    ReplyNotRecorded {
        /// The launch that made the request.
        launch: u64,
        /// The rule that the request matched, as text.
        rule: String,
        /// What stood in the way.
        why: Unrecorded,
    },
    /// Written when recordings are deleted while their run is open.
    RecordingsDropped(DroppedRecordings),
    /// Written when a launch first asks for an earlier launch's effect, and is told that it is done.
    EffectRepeated {
        /// The launch that asked.
        launch: u64,
        /// The effect's action.
        action_id: ActionId,
    },
    /// Written when a request with a new key may be an earlier effect in other words.
    PossibleRepeat(PossibleRepeat),
    /// Written when a person says whether it is.
    RepeatResolved(RepeatResolution),

    /// Written when an agent proposes a plan, or an operator begins to certify one. It replaces the
    /// run's earlier proposal, and changes nothing that the run may do.
    PlanProposed {
        /// The plan's hash.
        digest: Digest,
        /// The whole plan.
        plan: Arc<Plan>,
    },
    /// Written when an operator fills one of the roles that the proposed plan calls for.
    PlanEndorsed {
        /// The plan's hash.
        digest: Digest,
        /// Who endorsed the plan, and in which roles.
        #[serde(flatten)]
        vote: Vote,
    },
    /// Written when the proposed plan has all its roles, and comes into force.
    PlanCertified(Box<Certificate>),
    /// Written when a command or a person has judged a step's work, or its observation.
    StepJudged(Box<StepVerdict>),
    /// Written when an effect that was made earlier is counted towards a step.
    ActionPlanned(ActionStep<Placed>),

    /// Written in the system's chain when a watcher has dealt with more of some runs' events.
    WatchAdvanced(WatchAdvance),
    /// Written when a run's watcher fails, and again if it then fails in another way.
    WatchFaulted(WatchFault),
    /// Written when a watcher finds that a run seems to be going wrong.
    AdvisoryRaised(Advisory),
    /// Written before an advisory is handed to the run's agent, so that it never is again.
    AdvisoryTaken {
        /// The sequence of the event that raised the advisory.
        advisory_id: u64,
    },
    /// Written when an MCP server first lists its tools in a run, and when the list has changed.
    ToolsListed(ToolListing),
    /// Written when a run first calls an MCP tool or uses a skill.
    ToolFirstUsed {
        /// The tool's name in the catalogue.
        tool: PlainName,
    },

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
    /// Written when a run's files and dependencies have been checked before an effect.
    RunRevalidated(Revalidation),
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

    /// Written by `continuum prune`, in the commit that removes what it has archived.
    LogPruned(PruneMark),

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

    /// Returns the attachment that holds an effect's `show` fields or its undo, if the event names one.
    pub fn kept_with_effect(&self) -> Option<Digest> {
        if let Self::ActionDispatched(step) = self {
            return step.change.shown;
        }
        if let Self::ActionSettled(step) = self { step.change.undo } else { None }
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
            | Self::CallCharged { .. }
            | Self::PlanProposed { .. }
            | Self::PlanEndorsed { .. }
            | Self::PlanCertified(_)
            | Self::StepJudged(_)
            | Self::ActionPlanned(_)
            | Self::AttachmentsLost { .. }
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
            | Self::LaunchStarted(_)
            | Self::LaunchEnded(_)
            | Self::LaunchWentLive(_)
            | Self::ReplyRecorded(_)
            | Self::ReplyReplayed { .. }
            | Self::ReplyNotRecorded { .. }
            | Self::RecordingsDropped(_)
            | Self::EffectRepeated { .. }
            | Self::PossibleRepeat(_)
            | Self::RepeatResolved(_)
            | Self::GrantDenied(_)
            | Self::RequestRefused(_)
            | Self::WriteAllowed(_)
            | Self::RequestLearned(_)
            | Self::ToolCompleted(_)
            | Self::ToolFailed(_)
            | Self::Heartbeat {}
            | Self::WatchAdvanced(_)
            | Self::WatchFaulted(_)
            | Self::AdvisoryRaised(_)
            | Self::AdvisoryTaken { .. }
            | Self::ToolsListed(_)
            | Self::ToolFirstUsed { .. }
            | Self::RunRevalidated(_)
            | Self::EventLogAnchored { .. }
            | Self::LogPruned(_)
            | Self::RunImported(_)
            | Self::ScopesImported { .. }
            | Self::ActionImported(_) => false,
        }
    }
}
