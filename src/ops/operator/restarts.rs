//! Finds what a run needs from a person before starting its agent again could help.

use super::{approvals, repeats};
use crate::ledger::StoreResult;
use crate::ledger::operator::halt;
use crate::ledger::rows::RevalidationRow;
use crate::model::action::{Action, Status};
use crate::model::approval::ApprovalStatus;
use crate::model::halt::HaltKind;
use crate::model::ids::{ActionId, ApprovalId, RunId};
use crate::model::run::RunStatus;
use crate::ops::actions::{self, ActionFilter};
use crate::policy::Policy;
use crate::store::Snapshot;

/// Why another launch would only meet the same refusal.
#[derive(Debug, thiserror::Error)]
pub enum RestartBlocker {
    #[error("the run is {0}")]
    Closed(RunStatus),
    #[error("a newer launch of the run has begun")]
    Superseded,
    #[error("the run or its agent is {0}")]
    Halted(HaltKind),
    #[error("{0} is held as a possible repeat; see `continuum repeats`")]
    Held(ActionId),
    #[error("{0} waits for approval; see `continuum approvals`")]
    Approval(ApprovalId),
    #[error("the outcome of {0} is unknown; see `continuum actions --status unknown`")]
    Unknown(ActionId),
}

/// Whether the run has an effect that is in doubt, or that a halt or an unused approval holds back.
pub fn has_open_work(snapshot: &Snapshot, run: &RunId) -> StoreResult<bool> {
    let is_halted =
        snapshot.run(run)?.map(|row| halt::on_run(&row, snapshot)).transpose()?.flatten().is_some();
    let approvals = approvals::open(snapshot, None)?;
    let revalidation = snapshot.get::<RevalidationRow>(run)?;
    Ok(is_halted
        || revalidation.is_some_and(|last| !last.found.problems.is_empty())
        || approvals.iter().any(|approval| approval.run_id == *run && approval.rejection.is_none())
        || !unknown_actions(snapshot, run)?.is_empty())
}

/// Returns the run's unknown actions, except for writes that may simply be sent again.
fn unknown_actions(snapshot: &Snapshot, run: &RunId) -> StoreResult<Vec<Action>> {
    let filter = ActionFilter {
        run: Some(run.clone()),
        status: Some(Status::Unknown),
        ..Default::default()
    };
    let mut unknown = actions::page(snapshot, &filter, usize::MAX)?;
    unknown.retain(|action| !action.blocks_nothing());
    Ok(unknown)
}

/// Returns the first blocker that the run has after `launch` has ended.
pub fn find_blocker(
    snapshot: &Snapshot,
    run: &RunId,
    launch: Option<u64>,
    policy: &Policy,
) -> StoreResult<Option<RestartBlocker>> {
    let Some(row) = snapshot.run(run)? else { return Ok(None) };
    if !row.is_open() {
        return Ok(Some(RestartBlocker::Closed(row.status)));
    }
    if let Some(halt) = halt::on_run(&row, snapshot)? {
        return Ok(Some(RestartBlocker::Halted(halt.kind)));
    }
    let mut holds = repeats::open(snapshot, None)?.into_iter();
    if let Some(held) = holds.find(|held| held.run_id == *run && held.repeat.launch == launch) {
        return Ok(Some(RestartBlocker::Held(held.repeat.action_id)));
    }
    let mut approvals = approvals::open(snapshot, None)?.into_iter();
    if let Some(pending) = approvals
        .find(|approval| approval.run_id == *run && approval.status() == ApprovalStatus::Pending)
    {
        return Ok(Some(RestartBlocker::Approval(pending.asked.approval_id)));
    }

    // A resend under the upstream's idempotency key, or a probe, may settle an action with no person.
    let may_settle_itself = |action: &Action| {
        let may_resend =
            action.upstream_key.as_ref().is_some_and(|key| snapshot.now() < key.expires_at);
        may_resend || policy.probe_for(action).is_some()
    };
    Ok(unknown_actions(snapshot, run)?
        .iter()
        .find(|action| !may_settle_itself(action))
        .map(|action| RestartBlocker::Unknown(action.id)))
}
