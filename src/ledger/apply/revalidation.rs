//! Keeps [`RevalidationRow`] in step with a run's checks and effects.

use super::change::Change;
use crate::ledger::rows::{LastRevalidation, RevalidationRow};
use crate::ledger::{StoreResult, View};
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::model::revalidation::Revalidation;

pub fn record(event: &Event, found: &Revalidation) -> Vec<Change> {
    let last = LastRevalidation {
        sequence: event.sequence,
        checked_at: event.timestamp,
        effects_since: 0,
        found: found.clone(),
    };
    vec![Change::put::<RevalidationRow>(&event.run_id, last)]
}

pub fn count_effect(run: &RunId, view: &dyn View) -> StoreResult<Option<Change>> {
    Ok(view.get::<RevalidationRow>(run)?.map(|mut last| {
        last.effects_since += 1;
        Change::put::<RevalidationRow>(run, last)
    }))
}

pub fn forget(run: &RunId, view: &dyn View) -> StoreResult<Option<Change>> {
    Ok(view.get::<RevalidationRow>(run)?.map(|_| Change::delete::<RevalidationRow>(run)))
}
