//! How holding, approving, rejecting and using a request change the rows of approvals.

use std::collections::BTreeMap;

use super::change::Change;
use crate::ledger::rows::{
    ActionApprovalRow, ActionApprovals, AgentApprovalCountRow, ApprovalCountRow, ApprovalRow,
};
use crate::ledger::{StoreResult, View};
use crate::model::approval::{Approval, ApprovalRequest, ApprovalStatus, Rejection, Vote};
use crate::model::event::Event;
use crate::model::ids::{ActionId, AgentName, ApprovalId};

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
    let mut counts = CountChanges::default();
    counts.add(&approval, 1);
    if let Some(replaced) = view.get::<ApprovalRow>(&request.approval_id)? {
        counts.add(&replaced, -1);
    }
    let mut changes = Vec::new();
    if request.replaces {
        if let Some(other_id) = view.approval_replaced_by(request)?
            && let Some(other) = view.approval(other_id)?
        {
            changes.push(Change::delete::<ApprovalRow>(&other_id));
            counts.add(&other, -1);
        }
        let open = view.get::<ActionApprovalRow>(&request.action_id)?.unwrap_or_default();
        let open = ActionApprovals { newest: Some(request.approval_id), ..open };
        changes.push(Change::put::<ActionApprovalRow>(&request.action_id, open));
    }
    changes.push(Change::put::<ApprovalRow>(&request.approval_id, approval));
    changes.extend(counts.into_changes(view)?);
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
            && let Some(older) = view.approval(older_id)?.filter(|older| older.rejection.is_none())
        {
            changes.push(Change::delete::<ApprovalRow>(&older_id));
            let mut counts = CountChanges::default();
            counts.add(&older, -1);
            changes.extend(counts.into_changes(view)?);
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
    let mut counts = CountChanges::default();
    if let Some(mut approval) = view.approval(id)? {
        counts.add(&approval, -1);
        approval.rejection = Some(rejection.clone());
        changes.push(Change::put::<ApprovalRow>(&id, approval));
    }
    changes.extend(counts.into_changes(view)?);
    Ok(changes)
}

/// Deletes approvals that were used or have expired.
pub fn close(ids: &[ApprovalId], view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    let mut counts = CountChanges::default();
    for id in ids {
        if let Some(approval) = view.approval(*id)? {
            changes.push(Change::delete::<ApprovalRow>(id));
            counts.add(&approval, -1);
            if approval.asked.replaces {
                changes.push(forget_closed(approval.asked.action_id, ids, view)?);
            }
        }
    }
    if counts.total != 0 {
        changes.extend(counts.into_changes(view)?);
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

/// What one event adds to the counts that `limits.approvals` caps.
#[derive(Default)]
struct CountChanges {
    total: isize,
    by_agent: BTreeMap<AgentName, isize>,
}

impl CountChanges {
    /// Counts an approval that is opened (1) or gone (-1). A rejected one does not count, so that
    /// rejecting makes room.
    fn add(&mut self, approval: &Approval, by: isize) {
        if approval.rejection.is_some() {
            return;
        }
        self.total += by;
        if let Some(agent) = &approval.asked.counted_for {
            *self.by_agent.entry(agent.clone()).or_default() += by;
        }
    }

    fn into_changes(self, view: &dyn View) -> StoreResult<Vec<Change>> {
        let total = view.get::<ApprovalCountRow>(&())?.unwrap_or(0);
        let mut changes =
            vec![Change::put::<ApprovalCountRow>(&(), total.saturating_add_signed(self.total))];
        for (agent, by) in self.by_agent {
            let count = view.get::<AgentApprovalCountRow>(&agent)?.unwrap_or(0);
            changes.push(match count.saturating_add_signed(by) {
                0 => Change::delete::<AgentApprovalCountRow>(&agent),
                count => Change::put::<AgentApprovalCountRow>(&agent, count),
            });
        }
        Ok(changes)
    }
}
