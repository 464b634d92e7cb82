//! What approvals, halts and notices make of their memos.

use super::Change;
use crate::ledger::approval::{self, COUNT_MEMO, memo_name};
use crate::ledger::{Read, View, halt, memo, notice};
use crate::model::approval::Approval;
use crate::model::event::{Event, Fact};
use crate::model::halt::{Halt, HaltKind};
use crate::model::ids::ApprovalId;

pub fn rows(event: &Event, position: u64, view: &dyn View) -> Read<Vec<Change>> {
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
            let added = if view.memo(&name)?.is_none() { 1 } else { 0 };
            Ok(vec![memo::keep(name, &approval), recount(added, view)?])
        }
        Fact::RequestApproved { approval_id, vote } => {
            edit(*approval_id, view, |it| it.votes.push(vote.clone()))
        }
        Fact::RequestRejected { approval_id, rejection } => {
            edit(*approval_id, view, |it| it.rejection = Some(rejection.clone()))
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

fn edit(id: ApprovalId, view: &dyn View, edit: impl FnOnce(&mut Approval)) -> Read<Vec<Change>> {
    let Some(mut approval) = approval::find(id, view)? else { return Ok(Vec::new()) };
    edit(&mut approval);
    Ok(vec![memo::keep(memo_name(id), &approval)])
}

/// They were used, or have expired.
pub fn close(ids: &[ApprovalId], view: &dyn View) -> Read<Vec<Change>> {
    let mut changes = Vec::new();
    for id in ids {
        changes.extend(approval::find(*id, view)?.map(|_| memo::forget(memo_name(*id))));
    }
    if !changes.is_empty() {
        changes.push(recount(-(changes.len() as isize), view)?);
    }
    Ok(changes)
}

fn recount(by: isize, view: &dyn View) -> Read<Change> {
    let count = memo::recall::<usize>(COUNT_MEMO, view)?.unwrap_or(0);
    Ok(memo::keep(COUNT_MEMO.into(), &count.saturating_add_signed(by)))
}
