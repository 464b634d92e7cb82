//! What the events about actions, notices and traffic carry. Like the events themselves, these
//! types are the log format.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::model::action::{
    Cause, ExpectedValues, Flight, Grant, GrpcStatus, Pinning, Settlement, Signature, Status,
    ToolCall, UpstreamKey, Verdict,
};
use crate::model::approval::UsedApproval;
use crate::model::cap::Charge;
use crate::model::digest::Digest;
use crate::model::ids::{
    ActionId, ActionType, AgentName, Identity, Key, Label, Name, Nonce, OperatorName,
};
use crate::model::launch::LaunchedEffect;
use crate::model::plan::Placed;
use crate::model::refusal::Code;
use crate::model::time::Timestamp;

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
    /// For an intended repeat of a key whose row has been pruned, the attempt that completed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruned_attempt: Option<u32>,
    /// Salted digests of the values that the request's body must have.
    #[serde(default, skip_serializing_if = "ExpectedValues::is_empty")]
    pub expect: ExpectedValues,
    /// The single-use grant that the claim uses up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The versions that the agent was running.
    #[serde(default, skip_serializing_if = "Pinning::is_empty")]
    pub pinning: Pinning,
    /// What an effect that the agent is to perform adds to the caps' totals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// The step of the run's plan in which an effect that the agent is to perform falls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<Box<Placed>>,
    /// True if the effect counts towards the run's next revalidation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revalidated: bool,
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
    /// The launch that asked for the effect, if there was one and the route does not send repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launched: Option<LaunchedEffect>,
    /// What the effect adds to the caps' totals. A resend adds nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// The digest of the attachment that holds the route's `show` fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Digest>,
    /// The step of the run's plan in which the effect falls. A resend keeps its first send's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned: Option<Box<Placed>>,
    /// True if the effect counts towards the run's next revalidation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revalidated: bool,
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
    /// The digest of the attachment that holds the request which would undo the effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Digest>,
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
    /// Short salted digests of the words in the call's input, if the tool has a `similarity`.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "hex")]
    pub words: Vec<u8>,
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
    /// The earlier action's status at the time.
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
    /// A watcher has raised an advisory.
    Advisory,
    /// A request is waiting for approval.
    ApprovalPending,
    /// One of a cap's totals has reached its `warn_at`.
    CapWarning,
    /// A request is held because it may repeat an earlier effect.
    PossibleRepeat,
    /// A run cannot resume without a person.
    RequestHuman,
    /// A run's agent has reported something that no person has confirmed.
    RequiresReview,
    /// A run's watcher has failed.
    WatchFault,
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

/// A time during which a webhook's endpoint gets no notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointPause {
    /// A salted digest of the endpoint's URL.
    pub endpoint_id: Digest,
    pub until: Timestamp,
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
    /// The MCP tool or the AWS operation, if the host has rules that name such.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_operation: Option<String>,
    /// For a write that matched no rule, the names of its fields, from which `suggest` proposes a
    /// key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// For a model call under `[watch]`, a salted digest of its body, by which a loop is recognised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_request: Option<Digest>,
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
