//! Approving or rejecting a request that is held for approval.
//!
//! The command line and the dashboard both decide through [`decide`].

use std::sync::Arc;

use crate::ledger::operator::approval::{CastVote, VoteError, describe_state};
use crate::model::approval::Approval;
use crate::model::ids::ApprovalId;
use crate::policy::Policy;
use crate::policy::access::agents::Token;
use crate::store::{AccessError, Store};

/// One operator's yes or no to a held request.
pub struct ApprovalDecision {
    pub approval_id: ApprovalId,
    /// The operator's token. The policy says whose token it is, and which roles that person has.
    pub token: Token,
    /// True to approve the request, and false to reject it.
    pub approves: bool,
    pub note: Option<String>,
}

/// Why a decision could not be recorded.
#[derive(Debug, thiserror::Error)]
pub enum DecisionError {
    /// The ledger turned the decision down, and nothing was changed.
    #[error(transparent)]
    Declined(#[from] VoteError),
    /// The store failed, so the decision may or may not have been recorded.
    #[error(transparent)]
    Store(#[from] AccessError),
}

/// Records an operator's decision, and returns the approval as it stands afterwards. This function
/// blocks until the decision is durable.
pub fn decide(
    store: &Store,
    policy: Arc<Policy>,
    decision: ApprovalDecision,
) -> Result<Approval, DecisionError> {
    let ApprovalDecision { approval_id, token, approves, note } = decision;
    let outcome = store.run_blocking(CastVote { approval_id, policy, token, approves, note })?;
    Ok(outcome?)
}

/// Tells an operator where an approval stands, in one sentence without its full stop. The sentence
/// names the action, and says that it is approved, that it is rejected, or which roles it still needs.
pub fn describe(approval: &Approval) -> String {
    format!("{} {}", approval.asked.identity, describe_state(approval))
}
