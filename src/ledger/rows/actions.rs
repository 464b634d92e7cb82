//! The rows that a claim or a dispatch checks, apart from the action itself.

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::action::TypeRecord;
use crate::model::authority::ConsumedAuthority;
use crate::model::ids::{ActionId, ActionType, AuthorityId, Label};

/// What the ledger knows about an action type, such as how its keys are made.
pub struct ActionTypeRow;

impl Row for ActionTypeRow {
    const KIND: RowKind = RowKind::ActionType;
    type Key = ActionType;
    type Value = TypeRecord;
}

/// The action that took a single-use grant.
pub struct GrantRow;

impl Row for GrantRow {
    const KIND: RowKind = RowKind::Grant;
    type Key = Label;
    type Value = ActionId;
}

/// The use of a single-use authority. The row is deleted if the authority turns out to be still
/// valid.
pub struct AuthorityRow;

impl Row for AuthorityRow {
    const KIND: RowKind = RowKind::Authority;
    type Key = AuthorityId;
    type Value = ConsumedAuthority;
}

/// The run-scoped actions that agents have claimed under one key, found by the key's global id.
///
/// Each run has its own action for such a key. This row is how one run learns of the others'
/// actions.
pub struct RunClaimsRow;

impl Row for RunClaimsRow {
    const KIND: RowKind = RowKind::RunClaims;
    type Key = ActionId;
    type Value = RunClaims;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunClaims {
    /// The action that was claimed last. No run can claim the key while this action is open, so no
    /// other action can be open.
    pub latest: ActionId,
    /// The first few completed actions. One would not be enough, because it can be compensated.
    pub completed: Vec<ActionId>,
}

impl RunClaims {
    /// The most actions that `completed` holds.
    pub const MAX_COMPLETED: usize = 4;

    /// Returns each action once: the completed ones, and then the latest.
    pub fn into_ids(self) -> impl Iterator<Item = ActionId> {
        let Self { latest, completed } = self;
        completed.into_iter().filter(move |id| *id != latest).chain([latest])
    }
}
