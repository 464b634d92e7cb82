//! Deletes recordings while their run is open: by hand, by age, or because they may be what
//! crashes the agent.

use std::cmp::Reverse;
use std::time::Duration;

use super::effects::first_performed;
use crate::ledger::rows::{Launch, LaunchEffectRow, Launches, Recording, RecordingRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::recording::{DropReason, DroppedRecordings};
use crate::model::time::Timestamp;

/// Returns the run's recordings, oldest first.
pub fn list(run: &RunId, view: &dyn View) -> StoreResult<Vec<Recording>> {
    let mut recordings = view.list_group::<RecordingRow, _, _>(run)?;
    recordings.sort_by_key(|recording| recording.number);
    Ok(recordings)
}

/// Logs that these recordings are deleted, and returns how many they are. They must be neighbours
/// in the order that [`list`] gives.
pub fn log_drop(
    run: &RunId,
    recordings: &[Recording],
    reason: DropReason,
    draft: &mut Draft,
) -> u64 {
    if let Some((first, last)) = recordings.first().zip(recordings.last()) {
        let origin =
            if reason == DropReason::ByHand { Origin::Human } else { Origin::Deterministic };
        let dropped = DroppedRecordings { first: first.number, last: last.number, reason };
        draft.log(run, origin, Fact::RecordingsDropped(dropped));
    }
    recordings.len() as u64
}

fn newer_than(number: u64, recordings: &[Recording]) -> &[Recording] {
    &recordings[recordings.partition_point(|recording| recording.number <= number)..]
}

/// Drops the recordings that are newer than the run's last effect, if the `failed` launch was given
/// one of them and then got no new reply from a model and made no effect. Returns how many.
///
/// No effect came from those recordings, so a model that now answers otherwise repeats nothing.
pub(super) fn drop_if_stuck(
    run: &RunId,
    failed: &Launch,
    all: &Launches,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> StoreResult<u64> {
    if failed.model_replies > 0 || failed.replays == 0 {
        return Ok(0);
    }
    let mut effects = view.list_group::<LaunchEffectRow, _, _>(run)?;
    effects.sort_by_key(|effect| Reverse(effect.number));
    let last_effect = first_performed(&effects, |effect| effect.action_id, view, now)?;
    let last_effect = last_effect.map(|(effect, _)| effect);
    if last_effect.is_some_and(|effect| effect.launch == failed.number()) {
        return Ok(0);
    }

    let recordings = list(run, view)?;
    let is_needed = |recording: &&Recording| {
        last_effect.is_some_and(|effect| recording.recorded.effects_before < effect.number)
    };
    let newest_needed = recordings.iter().rfind(is_needed).map_or(0, |recording| recording.number);
    let kept_through = newest_needed.max(all.protected_through);
    // A launch that was killed before it reached these recordings says nothing against them.
    if failed.newest_hit <= kept_through {
        return Ok(0);
    }
    Ok(log_drop(run, newer_than(kept_through, &recordings), DropReason::NoProgress, draft))
}

/// Drops a run's recordings whose number is above `after`, and returns how many there were.
pub struct DropRecordings {
    pub run: RunId,
    pub after: u64,
}

impl Command for DropRecordings {
    type Outcome = u64;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<u64> {
        let recordings = list(&self.run, view)?;
        Ok(log_drop(&self.run, newer_than(self.after, &recordings), DropReason::ByHand, draft))
    }
}

/// Drops a run's recordings that are older than `retention`.
pub struct ExpireRecordings {
    pub run: RunId,
    pub retention: Duration,
}

impl Command for ExpireRecordings {
    type Outcome = ();

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let recordings = list(&self.run, view)?;
        let is_expired = |recording: &&Recording| recording.recorded_at < now.minus(self.retention);
        let count = recordings.iter().take_while(is_expired).count();
        log_drop(&self.run, &recordings[..count], DropReason::Expired, draft);
        Ok(())
    }
}
