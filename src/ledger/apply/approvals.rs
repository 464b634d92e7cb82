//! How holding, approving, rejecting and using a request change the rows of approvals.

use super::change::Change;
use crate::ledger::rows::{ActionApprovalRow, ActionApprovals, ApprovalCountRow, ApprovalRow};
use crate::ledger::{StoreResult, View};
use crate::model::approval::{Approval, ApprovalRequest, ApprovalStatus, Rejection, Vote};
use crate::model::event::Event;
use crate::model::ids::{ActionId, ApprovalId};

/// Opens an approval with no votes. It replaces any earlier approval of the same request, and, if
/// it says so, the pending one of any other request for the same action.
pub fn open(
    event: &Event,
    position: u64,
    request: &ApprovalRequest,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let approval = Approval {
        asked: request.clone(),
        run_id: event.run_id.clone(),
        agent: view.run(&event.run_id)?.and_then(|run| run.agent),
        requested_at: event.timestamp,
        position,
        votes: Vec::new(),
        rejection: None,
    };
    let replaced = view.get::<ApprovalRow>(&request.approval_id)?;
    let mut added = 1 - replaced.as_ref().map_or(0, share_of_limit);
    let mut changes = Vec::new();
    if request.replaces {
        if let Some(other) = view.approval_replaced_by(request)? {
            changes.push(Change::delete::<ApprovalRow>(&other));
            added -= 1;
        }
        let open = view.get::<ActionApprovalRow>(&request.action_id)?.unwrap_or_default();
        let open = ActionApprovals { newest: Some(request.approval_id), ..open };
        changes.push(Change::put::<ActionApprovalRow>(&request.action_id, open));
    }
    changes.push(Change::put::<ApprovalRow>(&request.approval_id, approval));
    changes.push(adjust_count(added, view)?);
    Ok(changes)
}

pub fn approve(id: ApprovalId, vote: &Vote, view: &dyn View) -> StoreResult<Vec<Change>> {
    let Some(mut approval) = view.approval(id)? else { return Ok(Vec::new()) };
    approval.votes.push(vote.clone());
    let mut changes = Vec::new();
    let ApprovalRequest { action_id, replaces, .. } = approval.asked;
    if replaces && approval.status() == ApprovalStatus::Approved {
        let open = view.get::<ActionApprovalRow>(&action_id)?.unwrap_or_default();
        if let Some(older_id) = open.granted.filter(|older| *older != id)
            && view.approval(older_id)?.is_some_and(|older| older.rejection.is_none())
        {
            changes.push(Change::delete::<ApprovalRow>(&older_id));
            changes.push(adjust_count(-1, view)?);
        }
        let open = ActionApprovals { granted: Some(id), ..open };
        changes.push(Change::put::<ActionApprovalRow>(&action_id, open));
    }
    changes.push(Change::put::<ApprovalRow>(&id, approval));
    Ok(changes)
}

/// Marks an approval as rejected. Its row stays until it expires, so that a retry is refused too.
pub fn reject(id: ApprovalId, rejection: &Rejection, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    let mut freed = 0;
    if let Some(mut approval) = view.approval(id)? {
        freed = share_of_limit(&approval);
        approval.rejection = Some(rejection.clone());
        changes.push(Change::put::<ApprovalRow>(&id, approval));
    }
    changes.push(adjust_count(-freed, view)?);
    Ok(changes)
}

/// Deletes approvals that were used or have expired.
pub fn close(ids: &[ApprovalId], view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    let mut freed = 0;
    for id in ids {
        if let Some(approval) = view.approval(*id)? {
            changes.push(Change::delete::<ApprovalRow>(id));
            freed += share_of_limit(&approval);
            if approval.asked.replaces {
                changes.push(forget_closed(approval.asked.action_id, ids, view)?);
            }
        }
    }
    if freed > 0 {
        changes.push(adjust_count(-freed, view)?);
    }
    Ok(changes)
}

/// Keeps in an action's row only the approvals that are still open once `closed` are gone.
fn forget_closed(
    action_id: ActionId,
    closed: &[ApprovalId],
    view: &dyn View,
) -> StoreResult<Change> {
    let still_open = |id: Option<ApprovalId>| match id {
        Some(id) if !closed.contains(&id) => Ok(view.approval(id)?.map(|_| id)),
        _ => StoreResult::Ok(None),
    };
    let open = view.get::<ActionApprovalRow>(&action_id)?.unwrap_or_default();
    Ok(match (still_open(open.newest)?, still_open(open.granted)?) {
        (None, None) => Change::delete::<ActionApprovalRow>(&action_id),
        (newest, granted) => {
            Change::put::<ActionApprovalRow>(&action_id, ActionApprovals { newest, granted })
        }
    })
}

/// Returns 1 if the approval counts towards `limits.approvals`, and 0 if it is rejected. Rejecting
/// must make room, or one agent could fill the limit and block all others until its requests
/// expire.
fn share_of_limit(approval: &Approval) -> isize {
    isize::from(approval.rejection.is_none())
}

fn adjust_count(by: isize, view: &dyn View) -> StoreResult<Change> {
    let count = view.get::<ApprovalCountRow>(&())?.unwrap_or(0);
    Ok(Change::put::<ApprovalCountRow>(&(), count.saturating_add_signed(by)))
}
