//! The rows of requests that are held until people approve them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{KeyPart, Row, RowKind};
use crate::model::approval::Approval;
use crate::model::ids::{ActionId, AgentName, ApprovalId};

/// The latest approval that was asked for a request. It is deleted when it is used or expires.
///
/// The row is named after the part of the id that comes from the request, so all approvals of the
/// same request share one row. The row found for an id may therefore hold an approval with another
/// id.
pub struct ApprovalRow;

impl Row for ApprovalRow {
    const KIND: RowKind = RowKind::Approval;
    type Key = ApprovalId;
    type Value = Approval;
}

impl KeyPart for ApprovalId {
    fn part_text(&self) -> Cow<'_, str> {
        self.request_prefix().into()
    }
}

/// The approvals of an action that one for the same action in other words replaces.
pub struct ActionApprovalRow;

impl Row for ActionApprovalRow {
    const KIND: RowKind = RowKind::ActionApproval;
    type Key = ActionId;
    type Value = ActionApprovals;
}

/// A new request replaces only a pending approval, so that an agent cannot undo a person's decision.
/// A granted one is replaced when people grant a newer one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ActionApprovals {
    pub newest: Option<ApprovalId>,
    pub granted: Option<ApprovalId>,
}

/// How many [`ApprovalRow`]s there are that are not rejected. `limits.approvals` caps this number.
pub struct ApprovalCountRow;

impl Row for ApprovalCountRow {
    const KIND: RowKind = RowKind::ApprovalCount;
    type Key = ();
    type Value = usize;
}

/// How many of those count towards one agent's share. An agent with none has no row.
pub struct AgentApprovalCountRow;

impl Row for AgentApprovalCountRow {
    const KIND: RowKind = RowKind::AgentApprovalCount;
    type Key = AgentName;
    type Value = usize;
}

impl KeyPart for AgentName {
    fn part_text(&self) -> Cow<'_, str> {
        self.as_str().into()
    }
}
