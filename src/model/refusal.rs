//! Why the gateway answered a request itself.

use serde::{Deserialize, Serialize};
use std::time::Duration;
use strum::{Display, IntoStaticStr, VariantArray};

use super::ids::{ActionId, ApprovalId, Identity, RunId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    BadRequest,
    NotFound,
    AuthRequired,
    TooLarge,
    PayloadMismatch,
    HostDenied,
    RequestDenied,
    AddressDenied,
    KeyUnavailable,
    ClaimRequired,
    AlreadyCompleted,
    OutcomeUnknown,
    BudgetExhausted,
    AuthorityConsumed,
    RunClosed,
    ReportRefused,
    ApprovalRequired,
    ApprovalRejected,
    CapabilityRequired,
    Frozen,
    Revoked,
    InFlight,
    RateLimited,
    UpstreamUnreachable,
    UpstreamFailed,
    StoreUnavailable,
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
            | Self::AuthorityConsumed
            | Self::RunClosed
            | Self::ReportRefused
            | Self::ApprovalRequired
            | Self::ApprovalRejected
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

    /// Whether the same request would only be refused again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::InFlight | Self::RateLimited) && self.http_status() < 500
    }
}

/// Boxed, because it is the error of most functions on the request path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub code: Code,
    pub http_status: u16,
    /// The cause. It is logged, so it holds no header, query or body value but the key.
    pub reason: String,
    /// What to do about it. Only the client sees this.
    pub advice: String,
    pub subject: Option<Subject>,
    pub approval_id: Option<ApprovalId>,
    /// A shell command that moves things on.
    pub next: Option<String>,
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
    pub fn new(code: Code, reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self(Box::new(Details {
            code,
            http_status: code.http_status(),
            reason: reason.into(),
            advice: advice.into(),
            subject: None,
            approval_id: None,
            next: None,
            retry_after: matches!(code.http_status(), 409 | 503).then_some(Duration::from_secs(1)),
        }))
    }

    pub fn bad_request(reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, reason, advice)
    }

    /// Names the action, unless one is named already.
    pub fn about(mut self, subject: Subject) -> Self {
        self.0.subject.get_or_insert(subject);
        self
    }

    pub fn of_approval(mut self, id: ApprovalId) -> Self {
        self.0.approval_id = Some(id);
        self
    }

    pub fn then_run(mut self, command: String) -> Self {
        self.0.next = Some(command);
        self
    }

    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// The gateway has `what`, which is as much as the field `limit` allows.
    pub fn overloaded(what: impl std::fmt::Display, limit: &str) -> Self {
        Self::new(
            Code::Overloaded,
            format!("the gateway has its limit of {what}"),
            format!("Nothing was sent. Try again shortly, or raise limits.{limit}."),
        )
    }

    pub fn timed_out(mut self) -> Self {
        self.0.http_status = 504;
        self
    }

    pub fn message(&self) -> String {
        match self.advice.as_str() {
            "" => self.reason.clone(),
            advice => format!("{}. {advice}", self.reason),
        }
    }
}

impl std::ops::Deref for Refusal {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}
