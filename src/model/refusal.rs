//! Refusals: the answers that the gateway gives itself, in place of an upstream's response.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::ids::{ActionId, ApprovalId, Identity, RunId};

/// The kind of a refusal. Clients match on these names, which `docs/reference/refusals.md` lists.
///
/// Only after `UpstreamFailed` may the request have been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    /// The request is malformed, or names a run that does not exist.
    BadRequest,
    /// The gateway's API has no such operation, run or action.
    NotFound,
    /// The client did not identify itself as an agent.
    AuthRequired,
    /// The request exceeds a size in `[limits]`.
    TooLarge,
    /// The key was performed or claimed with other values than this request has.
    PayloadMismatch,
    /// No rule names the host, or a deny rule does.
    HostDenied,
    /// The host has rules, but this request is not permitted.
    RequestDenied,
    /// The host resolves to an address that the rule may not reach.
    AddressDenied,
    /// The request lacks a value that the key template needs.
    KeyUnavailable,
    /// The key has no open claim.
    ClaimRequired,
    /// The effect has been performed, and its response cannot be replayed.
    AlreadyCompleted,
    /// An earlier request may have performed the effect.
    OutcomeUnknown,
    /// The key has used all its attempts.
    BudgetExhausted,
    /// The effect or the model call would take a cap past its maximum.
    CapExceeded,
    /// The request has no plain amount in a field that a cap adds up.
    AmountUnavailable,
    /// This is a dry run, and there is no example to answer with.
    DryRun,
    /// The request carries a one-time credential that has been used.
    AuthorityConsumed,
    /// The run is completed or aborted.
    RunClosed,
    /// An agent may not report that outcome for the action.
    ReportRefused,
    /// The request is waiting for approval.
    ApprovalRequired,
    /// An approver rejected the request.
    ApprovalRejected,
    /// The request has a new key, and may be an earlier effect in other words.
    PossibleRepeat,
    /// A newer durable launch of the run has begun.
    LaunchSuperseded,
    /// No step of the run's certified plan has room for the effect.
    NotInPlan,
    /// The effect's step waits for another step, for evidence or for a person.
    StepNotReady,
    /// A file or a dependency of the run has changed since the run recorded it.
    RunUnsafe,
    /// The run lacks a capability that the rule requires.
    CapabilityRequired,
    /// An operator has paused the run or the agent.
    Frozen,
    /// An operator has stopped the run or the agent for good.
    Revoked,
    /// Another request with this key is being sent.
    InFlight,
    /// The rule's `rate` is exceeded.
    RateLimited,
    /// Resolving, connecting or TLS failed.
    UpstreamUnreachable,
    /// No answer came, or the outcome could not be recorded.
    UpstreamFailed,
    /// The ledger cannot be written, or is damaged.
    StoreUnavailable,
    /// A count in `[limits]` is exceeded, or the gateway is stopping.
    Overloaded,
}

impl Code {
    fn http_status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::HostDenied
            | Self::RequestDenied
            | Self::AddressDenied
            | Self::KeyUnavailable
            | Self::ClaimRequired
            | Self::AlreadyCompleted
            | Self::BudgetExhausted
            | Self::CapExceeded
            | Self::AmountUnavailable
            | Self::DryRun
            | Self::AuthorityConsumed
            | Self::RunClosed
            | Self::ReportRefused
            | Self::ApprovalRequired
            | Self::ApprovalRejected
            | Self::PossibleRepeat
            | Self::LaunchSuperseded
            | Self::NotInPlan
            | Self::StepNotReady
            | Self::RunUnsafe
            | Self::CapabilityRequired
            | Self::Frozen
            | Self::Revoked
            | Self::OutcomeUnknown => 403,
            Self::NotFound => 404,
            Self::AuthRequired => 407,
            Self::InFlight => 409,
            Self::TooLarge => 413,
            Self::PayloadMismatch => 422,
            Self::RateLimited => 429,
            Self::UpstreamUnreachable | Self::UpstreamFailed => 502,
            Self::StoreUnavailable | Self::Overloaded => 503,
        }
    }

    /// Whether retrying the same request would only get the same refusal.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::InFlight | Self::RateLimited) && self.http_status() < 500
    }
}

/// Why a request was not forwarded, or got no response. The details are boxed to keep `Result`
/// small, since this is the error type of most functions on the request path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(Box<RefusalDetails>);

/// The contents of a [`Refusal`], which dereferences to this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusalDetails {
    pub code: Code,
    pub http_status: u16,
    /// Why the request was refused. This is logged, so it must hold no header, query or body value
    /// other than the key.
    pub reason: String,
    /// What the client should do about the refusal. This is never logged.
    pub advice: String,
    pub subject: Option<Subject>,
    pub approval_id: Option<ApprovalId>,
    /// The action that the request may be repeating, and that action's receipt.
    pub earlier: Option<(ActionId, Option<String>)>,
    /// A shell command that a person can run to unblock the request.
    pub next: Option<String>,
    /// The value for the `Retry-After` header.
    pub retry_after: Option<Duration>,
}

/// The action that a refusal is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub identity: Identity,
    pub action_id: ActionId,
    pub run_id: RunId,
    pub external_id: Option<String>,
}

impl Refusal {
    /// Makes a refusal with the code's usual HTTP status. A 409 or a 503 asks for a retry in one
    /// second.
    pub fn new(code: Code, reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self(Box::new(RefusalDetails {
            code,
            http_status: code.http_status(),
            reason: reason.into(),
            advice: advice.into(),
            subject: None,
            approval_id: None,
            earlier: None,
            next: None,
            retry_after: matches!(code.http_status(), 409 | 503).then_some(Duration::from_secs(1)),
        }))
    }

    pub fn bad_request(reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, reason, advice)
    }

    /// Says which action the refusal is about, unless it already names one.
    pub fn about(mut self, subject: Subject) -> Self {
        self.0.subject.get_or_insert(subject);
        self
    }

    /// Says which approval the request is waiting for, or was rejected under.
    pub fn of_approval(mut self, id: ApprovalId) -> Self {
        self.0.approval_id = Some(id);
        self
    }

    /// Says which action the request may be repeating.
    pub fn repeating(mut self, earlier: ActionId, receipt: Option<String>) -> Self {
        self.0.earlier = Some((earlier, receipt));
        self
    }

    /// Adds a shell command that a person can run to unblock the request.
    pub fn with_next_command(mut self, command: String) -> Self {
        self.0.next = Some(command);
        self
    }

    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// Makes the refusal for a full gateway. `what` says what is full, as in "8192 connections",
    /// and `limit` is the field of `[limits]` that would raise it.
    pub fn overloaded(what: impl std::fmt::Display, limit: &str) -> Self {
        Self::new(
            Code::Overloaded,
            format!("the gateway has its limit of {what}"),
            format!("Nothing was sent. Try again shortly, or raise limits.{limit}."),
        )
    }

    /// Refuses an agent that has its [share](super::share) of a field of `[limits]`.
    pub fn over_share(limit: &str) -> Self {
        Self::new(
            Code::Overloaded,
            format!("the agent has its share of limits.{limit}"),
            "Nothing was sent. Try again once some of the agent's other requests have ended.",
        )
    }

    /// Changes the HTTP status to 504, and keeps the code.
    pub fn timed_out(mut self) -> Self {
        self.0.http_status = 504;
        self
    }

    /// Changes the HTTP status to 426, which tells a client to give up a WebSocket and use HTTP.
    pub fn needs_plain_http(mut self) -> Self {
        self.0.http_status = 426;
        self
    }

    /// Returns the reason and the advice as one text.
    pub fn message(&self) -> String {
        match self.advice.as_str() {
            "" => self.reason.clone(),
            advice => format!("{}. {advice}", self.reason),
        }
    }
}

impl std::ops::Deref for Refusal {
    type Target = RefusalDetails;

    fn deref(&self) -> &RefusalDetails {
        &self.0
    }
}
