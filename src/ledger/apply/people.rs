//! What approvals, halts and notices make of their memos.

use super::Change;
use crate::ledger::operator::approval::{self, COUNT_MEMO, memo_name};
use crate::ledger::operator::halt;
use crate::ledger::runs::notice;
use crate::ledger::{StoreResult, View, memo};
use crate::model::approval::Approval;
use crate::model::event::{Event, Fact};
use crate::model::halt::{Halt, HaltKind};
use crate::model::ids::ApprovalId;

pub fn rows(event: &Event, position: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let halted = |kind, order: &_| {
        let halt = Halt { kind, order: Clone::clone(order), since: event.timestamp };
        vec![
            memo::keep(halt::memo_name(&halt.order.target), &halt),
            memo::keep(halt::VERSION_MEMO.into(), &position),
        ]
    };
    match &event.fact {
        Fact::RequestHeld(asked) => {
            let name = memo_name(asked.approval_id);
            let approval = Approval {
                asked: asked.clone(),
                run_id: event.run_id.clone(),
                agent: view.run(&event.run_id)?.and_then(|run| run.agent),
                requested_at: event.timestamp,
                position,
                votes: Vec::new(),
                rejection: None,
            };
            let added = 1 - memo::recall(&name, view)?.as_ref().map_or(0, share);
            Ok(vec![memo::keep(name, &approval), recount(added, view)?])
        }
        Fact::RequestApproved { approval_id, vote } => {
            edit(*approval_id, view, |it| it.votes.push(vote.clone()))
        }
        Fact::RequestRejected { approval_id, rejection } => {
            let freed = approval::find(*approval_id, view)?.as_ref().map_or(0, share);
            let mut changes =
                edit(*approval_id, view, |it| it.rejection = Some(rejection.clone()))?;
            changes.push(recount(-freed, view)?);
            Ok(changes)
        }
        Fact::ApprovalsExpired { approval_ids } => close(approval_ids, view),
        Fact::Frozen(order) => Ok(halted(HaltKind::Frozen, order)),
        Fact::Revoked(order) => Ok(halted(HaltKind::Revoked, order)),
        Fact::Thawed(order) => Ok(vec![
            memo::forget(halt::memo_name(&order.target)),
            memo::keep(halt::VERSION_MEMO.into(), &position),
        ]),
        _ => notice::rows(event, view),
    }
}

fn edit(
    id: ApprovalId,
    view: &dyn View,
    edit: impl FnOnce(&mut Approval),
) -> StoreResult<Vec<Change>> {
    let Some(mut approval) = approval::find(id, view)? else { return Ok(Vec::new()) };
    edit(&mut approval);
    Ok(vec![memo::keep(memo_name(id), &approval)])
}

/// They were used, or have expired.
pub fn close(ids: &[ApprovalId], view: &dyn View) -> StoreResult<Vec<Change>> {
    let (mut changes, mut freed) = (Vec::new(), 0);
    for id in ids {
        if let Some(approval) = approval::find(*id, view)? {
            changes.push(memo::forget(memo_name(*id)));
            freed += share(&approval);
        }
    }
    if freed > 0 {
        changes.push(recount(-freed, view)?);
    }
    Ok(changes)
}

/// Of the limit. Rejecting must make room, or one agent could block all others until expiry.
fn share(approval: &Approval) -> isize {
    isize::from(approval.rejection.is_none())
}

fn recount(by: isize, view: &dyn View) -> StoreResult<Change> {
    let count = memo::recall::<usize>(COUNT_MEMO, view)?.unwrap_or(0);
    Ok(memo::keep(COUNT_MEMO.into(), &count.saturating_add_signed(by)))
}
