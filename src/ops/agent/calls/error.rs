//! Why a call fails, and the refusal that its caller is given for each reason.

use std::fmt::Display;

use super::params::MalformedParams;
use crate::ledger::StoreError;
use crate::ledger::actions::report::no_such_action;
use crate::ledger::operator::resolve::VerdictError;
use crate::model::ids::{ActionType, BadId, RunId};
use crate::model::mistake::Mistake;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::clipped;
use crate::ops::actions::MAX_PAGE;
use crate::ops::agent::claim::InvalidClaim;
use crate::ops::recovery::RunError;
use crate::policy::keys::template::KeyError;
use crate::protocol::body::json::JsonError;
use crate::recovery::facts::MAX_FACTS;
use crate::store::AccessError;

const MAX_QUOTED_CHARS: usize = 300;

/// Why a call could not be answered. It becomes a [`Refusal`] only when the reply is sent.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error(transparent)]
    Malformed(#[from] MalformedParams),
    #[error(transparent)]
    Invalid(#[from] InvalidParam),
    /// The ledger's rules, or the rules on who may use a run, refused the call.
    #[error("{}", .0.message())]
    Refused(Refusal),
    #[error("there is no such action")]
    NoSuchAction,
    /// The claim's key has used all its attempts. The text is the ledger's explanation.
    #[error("{0}")]
    BudgetExhausted(String),
    #[error(transparent)]
    VerdictRejected(#[from] VerdictError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Store(#[from] AccessError),
    /// The reply could not be written as JSON.
    #[error(transparent)]
    Encoding(serde_json::Error),
}

/// A parameter that has the right type, but a value that the call cannot use.
#[derive(Debug, thiserror::Error)]
pub enum InvalidParam {
    #[error("The name '{0}' is reserved")]
    ReservedRunName(RunId),
    #[error(transparent)]
    Fact(#[from] Mistake),
    #[error("fact {number}: {source}")]
    FactInList { number: usize, source: Mistake },
    #[error("At most {MAX_FACTS} facts are recorded at once")]
    TooManyFacts,
    /// More work is reported than the total. The text says by how much.
    #[error("{0}")]
    ExceedsTotal(String),
    #[error("The summary has {chars} characters as JSON, and can have {limit}; shorten it")]
    SummaryTooLong { chars: usize, limit: usize },
    #[error("`arguments`: {0}")]
    Arguments(#[source] JsonError),
    #[error(transparent)]
    Key(BadId),
    #[error("`key_template`: {0}")]
    KeyTemplate(#[source] Mistake),
    #[error("`key_template`: {0}")]
    UnfilledKey(KeyError),
    #[error("Give a `key`")]
    NoKey,
    #[error("Give the `key` of this {action_type}: {reason}")]
    UnfilledTemplate { action_type: ActionType, reason: KeyError },
    #[error(
        "Give the `key` of this {0}: its key has a template that is not known here, or more than one"
    )]
    UnknownTemplate(ActionType),
    #[error(transparent)]
    Expect(#[from] InvalidClaim),
    #[error("`external_id`: {0}")]
    ExternalId(#[source] BadId),
    #[error("`limit` is from 1 to {MAX_PAGE}")]
    Limit,
}

impl From<StoreError> for AnswerError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}

impl From<AnswerError> for Refusal {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::Malformed(cause) => invalid_params(cause),
            AnswerError::Invalid(cause) => invalid_params(cause),
            AnswerError::Refused(refusal) => refusal,
            AnswerError::NoSuchAction => no_such_action(),
            AnswerError::BudgetExhausted(reason) => Self::new(Code::BudgetExhausted, reason, ""),
            AnswerError::VerdictRejected(cause) => {
                Self::new(Code::ReportRefused, cause.to_string(), "")
            }
            AnswerError::Run(cause) => cause.into(),
            AnswerError::Store(cause) => cause.into(),
            AnswerError::Encoding(cause) => {
                Self::new(Code::StoreUnavailable, cause.to_string(), "")
            }
        }
    }
}

impl From<RunError> for Refusal {
    fn from(error: RunError) -> Self {
        match error {
            RunError::NoSuchRun(run) => no_such_run(&run),
            RunError::BadInput(cause) => invalid_params(cause),
            RunError::Refused(_) | RunError::InDoubt(_) => {
                Self::new(Code::ReportRefused, error.to_string(), "")
            }
            RunError::InFlight(_) => Self::new(Code::InFlight, error.to_string(), ""),
            RunError::Store(cause) => cause.into(),
        }
    }
}

/// Refuses a call for its parameters. The cause may quote what the caller wrote, so it goes in the
/// advice, which is not logged.
pub(super) fn invalid_params(cause: impl Display) -> Refusal {
    let advice = format!("{}.", clipped(&cause.to_string(), MAX_QUOTED_CHARS));
    Refusal::bad_request("the parameters are not valid", advice)
}

/// Refuses a call whose `run_id` names no run.
pub fn no_such_run(run: &RunId) -> Refusal {
    Refusal::new(
        Code::NotFound,
        format!("no such run: '{run}'"),
        "record_progress with a `goal` starts one, as does `continuum start`; resume with no run_id finds the newest.",
    )
}
