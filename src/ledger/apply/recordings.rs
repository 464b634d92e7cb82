//! How recording, replaying and dropping replies change the rows of a run's recordings.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::change::{Change, edit_launches};
use crate::ledger::rows::{
    Hit, LaunchesRow, RecordedRunRow, Recording, RecordingRow, Replay, RepliesGiven,
    RepliesGivenRow,
};
use crate::ledger::{StoreResult, View};
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::model::recording::{
    DroppedRecordings, RecordedReply, RecordingKind, ReplySlot, Unrecorded,
};

/// Adds a recording, in place of any that had its slot.
pub fn record(
    event: &Event,
    recorded: &RecordedReply,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let mut all = view.get::<LaunchesRow>(run)?.unwrap_or_default();
    let key = (run.clone(), recorded.slot);
    let mut changes = Vec::new();
    if all.recordings_kept == 0 {
        changes.push(Change::put::<RecordedRunRow>(run, (run.clone(), event.timestamp)));
    }
    match view.get::<RecordingRow>(&key)? {
        Some(replaced) => changes.push(Change::DeleteAttachment(replaced.recorded.reply)),
        None => all.recordings_kept += 1,
    }
    all.recordings_made += 1;
    all.has_parallel_branches |= recorded.parallel;
    let number = all.recordings_made;
    if recorded.kind == RecordingKind::Model
        && let Some(launch) = all.running_mut(recorded.launch)
    {
        launch.model_replies += 1;
        launch.newest_decision = number;
    }
    if recorded.given {
        changes.push(count_as_given(run, recorded.launch, recorded.slot));
    }
    let recording = Recording {
        number,
        recorded_at: event.timestamp,
        last_launch: recorded.launch,
        was_given: recorded.given,
        recorded: recorded.clone(),
    };
    changes.push(Change::put::<RecordingRow>(&key, recording));
    changes.push(Change::put::<LaunchesRow>(run, all));
    Ok(changes)
}

/// Notes that a recording was replayed to a launch.
pub fn replay(
    event: &Event,
    number: u64,
    slot: ReplySlot,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let key = (run.clone(), slot);
    let Some(recording) = view.get::<RecordingRow>(&key)? else { return Ok(Vec::new()) };
    let mut changes = edit_launches(run, view, |all| {
        let Some(launch) = all.running_mut(number) else { return };
        let RecordedReply { launch: maker, effects_before, tokens, .. } = recording.recorded;
        let hit = Hit { effects_before, recording: recording.number };
        let oldest = launch.oldest_hits.entry(maker).or_insert(hit);
        *oldest = hit.min(*oldest);
        launch.newest_hit = launch.newest_hit.max(recording.number);
        if recording.recorded.kind == RecordingKind::Model {
            launch.newest_decision = launch.newest_decision.max(recording.number);
        }
        let recorded_at = recording.recorded_at;
        launch.last_replay = Some(Replay { maker, recorded_at, replayed_at: event.timestamp });
        launch.replays += 1;
        launch.tokens_saved = launch.tokens_saved.saturating_add(tokens.unwrap_or(0));
    })?;
    changes.push(count_as_given(run, number, slot));
    changes.push(Change::put::<RecordingRow>(
        &key,
        Recording { last_launch: number, was_given: true, ..recording },
    ));
    Ok(changes)
}

fn count_as_given(run: &RunId, launch: u64, slot: ReplySlot) -> Change {
    let given = RepliesGiven { launch, count: slot.nth };
    Change::put::<RepliesGivenRow>(&(run.clone(), slot.request), given)
}

pub fn count_unrecorded(
    run: &RunId,
    number: u64,
    why: Unrecorded,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    edit_launches(run, view, |all| {
        if let Some(launch) = all.running_mut(number) {
            launch.unrecorded = Some((launch.unrecorded.map_or(0, |(count, _)| count) + 1, why));
        }
    })
}

pub fn drop_range(
    run: &RunId,
    dropped: &DroppedRecordings,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let (mut changes, kept) = delete(run, dropped.first..=dropped.last, view)?;
    changes.extend(edit_launches(run, view, |all| all.recordings_kept = kept)?);
    Ok(changes)
}

/// Deletes every recording of the run.
pub fn forget(run: &RunId, view: &dyn View) -> StoreResult<Vec<Change>> {
    let (changes, _) = delete(run, 0..=u64::MAX, view)?;
    Ok(changes)
}

/// Deletes the recordings that have these numbers. Also returns how many are left.
fn delete(
    run: &RunId,
    numbers: RangeInclusive<u64>,
    view: &dyn View,
) -> StoreResult<(Vec<Change>, u64)> {
    let recordings = view.list_group::<RecordingRow, _, _>(run)?.into_iter();
    let (deleted, kept): (Vec<_>, Vec<_>) =
        recordings.partition(|recording| numbers.contains(&recording.number));
    let kept_requests: HashSet<_> =
        kept.iter().map(|recording| recording.recorded.slot.request).collect();
    let mut changes = Vec::new();
    for Recording { recorded: RecordedReply { slot, reply, .. }, .. } in deleted {
        changes.push(Change::delete::<RecordingRow>(&(run.clone(), slot)));
        changes.push(Change::DeleteAttachment(reply));
        if !kept_requests.contains(&slot.request) {
            changes.push(Change::delete::<RepliesGivenRow>(&(run.clone(), slot.request)));
        }
    }
    changes.push(match kept.iter().map(|recording| recording.recorded_at).min() {
        Some(oldest) => Change::put::<RecordedRunRow>(run, (run.clone(), oldest)),
        None => Change::delete::<RecordedRunRow>(run),
    });
    Ok((changes, kept.len() as u64))
}
