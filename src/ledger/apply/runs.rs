//! How events change the row of their run.

use super::change::Change;
use crate::ledger::{StoreResult, View};
use crate::model::action::Pinning;
use crate::model::event::{Event, Origin};
use crate::model::run::{Run, RunOpening, RunStatus};

pub fn start(event: &Event, position: u64, opening: &RunOpening) -> Vec<Change> {
    vec![Change::Run(Box::new(Run {
        run_id: event.run_id.clone(),
        goal: opening.goal.clone(),
        tenant: opening.tenant.clone(),
        agent: None,
        status: RunStatus::Started,
        created_at: event.timestamp,
        position,
        parent_run_id: opening.parent_run_id.clone(),
        pinning: Pinning::new(),
        capabilities: opening.capabilities.clone(),
        checkpoint: None,
        checkpoint_version: None,
        fingerprint: None,
        archived_through: 0,
        imported: None,
    }))]
}

/// Edits the row of the event's run. There is no change if the edit alters nothing, or if the run
/// has no row, as `_system` does not.
pub fn edit(
    event: &Event,
    view: &dyn View,
    edit: impl FnOnce(&mut Run),
) -> StoreResult<Vec<Change>> {
    let Some(stored) = view.run(&event.run_id)? else { return Ok(Vec::new()) };
    let mut run = stored.clone();
    edit(&mut run);
    if run == stored {
        return Ok(Vec::new());
    }
    Ok(vec![Change::Run(Box::new(run))])
}

/// Records the versions that the agent says it is using as the run's current ones.
pub fn pin(event: &Event, pinning: &Pinning, view: &dyn View) -> StoreResult<Vec<Change>> {
    // A claim that the gateway makes by itself only repeats the versions that the action already
    // had.
    if pinning.is_empty() || event.origin == Origin::Deterministic {
        return Ok(Vec::new());
    }
    edit(event, view, |run| run.pinning = pinning.clone())
}

/// Archives the run's events up to the sequence `through`.
pub fn archive(event: &Event, through: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut after = 0;
    let mut changes = edit(event, view, |run| {
        after = run.archived_through;
        run.archived_through = through;
    })?;
    changes.push(Change::Archive { after, through });
    Ok(changes)
}
