//! How holding and answering a possible repeat change the rows.

use super::change::{Change, edit_launches};
use crate::ledger::rows::{
    HeldRepeat, HeldRepeatRow, LaunchEffectRow, Launches, RepeatAnswer, RepeatAnswerRow,
    WordedCall, WordedCallsRow,
};
use crate::ledger::{StoreResult, View};
use crate::model::event::{ActionStep, Event, GatePayload};
use crate::model::ids::{ActionId, RunId};
use crate::model::repeat::{OnLookalike, PossibleRepeat, RepeatResolution, RepeatVerdict};

/// How many of a run's tool calls a new one is compared with.
const MAX_WORDED_CALLS: usize = 100;

/// Applies a possible repeat, by what its route said to do with it.
pub fn suspect(
    event: &Event,
    repeat: &PossibleRepeat,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let mut changes = delete_hold(run, repeat.action_id, view)?;
    match repeat.then {
        OnLookalike::Hold => {
            let held = HeldRepeat {
                run_id: run.clone(),
                held_at: event.timestamp,
                repeat: repeat.clone(),
            };
            changes.push(Change::put::<HeldRepeatRow>(&(run.clone(), repeat.action_id), held));
            changes.extend(edit_launches(run, view, |all| {
                all.protect_recordings();
                if let Some(launch) = repeat.launch.and_then(|number| all.running_mut(number)) {
                    launch.held.insert(repeat.action_id, None);
                }
            })?);
            return Ok(changes);
        }
        OnLookalike::Replay => changes.push(answer(event, repeat, Some(repeat.earlier))),
        OnLookalike::Warn => {}
    }
    changes.extend(edit_launches(run, view, |all| {
        if let Some(launch) = repeat.launch.and_then(|number| all.running_mut(number)) {
            launch.unheld_repeats += 1;
        }
    })?);
    Ok(changes)
}

/// Protects the recordings that led to a request which is now held for a person.
pub fn keep_recordings(run: &RunId, view: &dyn View) -> StoreResult<Vec<Change>> {
    edit_launches(run, view, Launches::protect_recordings)
}

/// Replaces a hold by its answer.
pub fn resolve(
    event: &Event,
    resolution: &RepeatResolution,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let Some(held) = view.get::<HeldRepeatRow>(&(run.clone(), resolution.action_id))? else {
        return Ok(Vec::new());
    };
    let same_as = match resolution.verdict {
        RepeatVerdict::SameAs(earlier) => Some(earlier),
        RepeatVerdict::Different | RepeatVerdict::AllDifferent => None,
    };
    let mut changes = deletion(&held);
    changes.push(answer(event, &held.repeat, same_as));
    let Some(number) = held.repeat.launch else { return Ok(changes) };
    // Telling a launch of an effect is logged only the first time, and only for the run's own.
    let earlier = same_as.map(|id| view.get::<LaunchEffectRow>(&(run.clone(), id))).transpose()?;
    let will_not_be_logged = earlier
        .is_some_and(|effect| effect.is_none_or(|effect| effect.asked_by.contains_key(&number)));
    changes.extend(edit_launches(run, view, |all| {
        let Some(launch) = all.running_mut(number) else { return };
        launch.is_all_different |= resolution.verdict == RepeatVerdict::AllDifferent;
        if will_not_be_logged {
            launch.held.remove(&resolution.action_id);
        } else {
            launch.held.insert(resolution.action_id, same_as);
        }
    })?);
    Ok(changes)
}

fn answer(event: &Event, repeat: &PossibleRepeat, same_as: Option<ActionId>) -> Change {
    let PossibleRepeat { action_id, request, .. } = *repeat;
    let answer = RepeatAnswer { action_id, request, same_as, answered_at: event.timestamp };
    Change::put::<RepeatAnswerRow>(&(event.run_id.clone(), action_id), answer)
}

/// Remembers the words of a tool call that the gate let through, if its tool has a `similarity`.
pub fn remember_words(
    run: &RunId,
    step: &ActionStep<GatePayload>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let words = &step.change.words;
    if words.is_empty() {
        return Ok(Vec::new());
    }
    let Some(action) = view.action(step.action_id)? else { return Ok(Vec::new()) };
    let mut calls = view.get::<WordedCallsRow>(run)?.unwrap_or_default();
    calls.retain(|call| call.action_id != action.id);
    let action_type = action.identity.action_type;
    calls.push(WordedCall { action_id: action.id, action_type, words: words.clone() });
    calls.drain(..calls.len().saturating_sub(MAX_WORDED_CALLS));
    let mut changes = delete_hold(run, action.id, view)?;
    changes.push(Change::put::<WordedCallsRow>(run, calls));
    Ok(changes)
}

pub fn delete_hold(run: &RunId, action_id: ActionId, view: &dyn View) -> StoreResult<Vec<Change>> {
    let held = view.get::<HeldRepeatRow>(&(run.clone(), action_id))?;
    Ok(held.iter().flat_map(deletion).collect())
}

/// Deletes those of the run's holds that `is_over` accepts.
pub fn delete_holds(
    run: &RunId,
    is_over: impl Fn(&HeldRepeat) -> bool,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let holds = view.list_group::<HeldRepeatRow, _, _>(run)?;
    Ok(holds.iter().filter(|held| is_over(held)).flat_map(deletion).collect())
}

/// Returns the changes that delete a hold and its preview.
fn deletion(held: &HeldRepeat) -> Vec<Change> {
    let row = Change::delete::<HeldRepeatRow>(&(held.run_id.clone(), held.repeat.action_id));
    held.repeat.preview.map(Change::DeleteAttachment).into_iter().chain([row]).collect()
}

/// Deletes the holds, the answers and the remembered words of a run that has closed.
pub fn forget(run: &RunId, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = delete_holds(run, |_| true, view)?;
    for answer in view.list_group::<RepeatAnswerRow, _, _>(run)? {
        changes.push(Change::delete::<RepeatAnswerRow>(&(run.clone(), answer.action_id)));
    }
    if view.get::<WordedCallsRow>(run)?.is_some() {
        changes.push(Change::delete::<WordedCallsRow>(run));
    }
    Ok(changes)
}
