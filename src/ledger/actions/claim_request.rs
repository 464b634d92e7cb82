//! What an agent says when it claims a key, and what it is told.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::ledger::runs::revalidation::Due;
use crate::model::action::{Grant, Pinning, Status};
use crate::model::ids::{ActionId, ActionType, Key, RunId, Tenant};
use crate::model::text::schema_of_names;
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::document::{Document, FieldError, Scalar};
use crate::protocol::body::field::FieldPath;

/// What an agent claims. Where `expect` or `pinning` is absent, the action keeps what it had.
#[derive(Debug)]
pub struct ClaimRequest {
    pub action_type: ActionType,
    pub key: Key,
    /// A run that exists. If none is named, the claim goes to the newest open run, or to `default`.
    pub run: Option<RunId>,
    pub stated_tenant: Option<Tenant>,
    /// The values that the request must later carry in these fields.
    pub expect: Option<Vec<(FieldPath, Scalar)>>,
    pub grant: Option<Grant>,
    pub pinning: Option<Pinning>,
    pub unrouted: UnroutedOptions,
}

/// What a claim can add for an action that the agent performs itself.
#[derive(Debug, Default)]
pub struct UnroutedOptions {
    pub is_run_scoped: bool,
    /// The keys that the same arguments give with their file paths spelled in other ways, such as
    /// `./a.txt` for `a.txt`.
    pub respellings: Vec<Key>,
    /// The arguments as the Python CONTINUUM hashed them, if they stand for a key.
    pub python_arguments: Option<String>,
    /// The text among the arguments, which may carry a consumed authority.
    pub texts: Vec<String>,
    /// The arguments, from which caps read their fields.
    pub arguments: Option<Document>,
}

impl ClaimRequest {
    /// Returns a field of the arguments or of `expect`. If it is in both, they must agree.
    pub(super) fn value(&self, source: &ValueSource) -> Result<Scalar, FieldError> {
        let ValueSource::Body(field) = source else { return Err(FieldError::Missing) };
        let expected = self.expect.iter().flatten().find(|(own, _)| own == field);
        let expected = expected.map(|(_, value)| value);
        let arguments = self.unrouted.arguments.as_ref();
        match arguments.map_or(Err(FieldError::Missing), |arguments| arguments.scalar(field)) {
            Err(FieldError::Missing) => expected.cloned().ok_or(FieldError::Missing),
            Ok(value)
                if expected
                    .is_some_and(|other| other.comparable_text() != value.comparable_text()) =>
            {
                Err(FieldError::Ambiguous)
            }
            argument => argument,
        }
    }

    /// Returns every value of the claim that could be the id of a consumed authority.
    pub(super) fn texts(&self) -> Vec<&str> {
        let expected = self.expect.iter().flatten().map(|(_, value)| value.as_str());
        expected
            .chain([self.key.as_str()])
            .chain(self.unrouted.texts.iter().map(String::as_str))
            .chain(self.grant.as_ref().map(|grant| grant.id.as_str()))
            .collect()
    }
}

/// Why a claim is refused, where the action's own status is not the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Denial>", description = "")]
pub enum Denial {
    BudgetExhausted,
    GrantDenied,
    AuthorityConsumed,
    TenantMismatch,
    RunClosed,
    Frozen,
    Revoked,
    CapExceeded,
    AmountUnavailable,
    DryRun,
    NotInPlan,
    StepNotReady,
    RunUnsafe,
}

/// The answer to a claim.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimReply {
    pub proceed: bool,
    /// The action's status, or `None` if the claim was denied before the key had an action.
    pub status: Option<Status>,
    pub action_id: Option<ActionId>,
    pub external_id: Option<String>,
    pub run_id: RunId,
    pub routed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A check that the claimer is to make, before it claims again.
    #[serde(skip)]
    pub revalidation: Option<Due>,
}
