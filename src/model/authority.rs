//! An authority is a credential that may be used only once, such as a payment token.

use serde::{Deserialize, Serialize};

use super::ids::{ActionId, AuthorityId, RunId};
use super::time::Timestamp;

/// The row for an authority that has been used. A request or a claim that carries it is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumedAuthority {
    pub authority_id: AuthorityId,
    pub consumer_run_id: RunId,
    /// The action that used the authority, if one was named.
    pub via_action_id: Option<ActionId>,
    pub consumed_at: Timestamp,
    /// The sequence of the `AUTHORITY_CONSUMED` event, in the chain of `consumer_run_id`.
    pub sequence: u64,
}
