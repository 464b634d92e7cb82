//! How events change the rows of a run's launches, and of the effects that those have sent.

use std::time::Duration;

use super::change::{Change, edit_launches};
use super::{recordings, repeats};
use crate::ledger::rows::{
    HeldRepeat, Launch, LaunchEffect, LaunchEffectRow, Launches, LaunchesRow,
};
use crate::ledger::{StoreResult, View};
use crate::model::action::Status;
use crate::model::event::{ActionStep, DispatchPayload, Event};
use crate::model::ids::{ActionId, RunId};
use crate::model::launch::{Ending, LaunchEnd, LaunchStart, WentLive};

pub fn start(event: &Event, start: &LaunchStart, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut all = view.get::<LaunchesRow>(&event.run_id)?.unwrap_or_default();

    all.started = start.launch;
    all.running.push(Launch::new(start.clone(), &all));
    let is_expired = |held: &HeldRepeat| held.repeat.expires_at < event.timestamp;
    let mut changes = repeats::delete_holds(&event.run_id, is_expired, view)?;
    changes.push(Change::put::<LaunchesRow>(&event.run_id, all));
    Ok(changes)
}

pub fn end(event: &Event, end: &LaunchEnd, view: &dyn View) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let mut all = view.get::<LaunchesRow>(run)?.unwrap_or_default();
    let Some(launch) = all.running(end.launch).cloned() else { return Ok(Vec::new()) };
    all.running.retain(|other| other.number() != end.launch);
    let mut changes = Vec::new();
    if end.ending == Ending::Succeeded && all.open_effects > 0 {
        changes = close_effects(run, &launch, &mut all, view)?;
    }
    if launch.start.kind.is_durable() {
        if end.ending == Ending::Succeeded {
            // The work is done, so nothing waits for the requests that earlier launches left held.
            let is_left_over = |held: &HeldRepeat| {
                held.repeat
                    .launch
                    .is_some_and(|holder| holder < end.launch && all.running(holder).is_none())
            };
            changes.extend(repeats::delete_holds(run, is_left_over, view)?);
        }
        all.last_durable = Some((launch, end.ending));
    }
    changes.push(Change::put::<LaunchesRow>(run, all));
    Ok(changes)
}

/// Closes the effects of a launch that has succeeded, and of the earlier launches of its command
/// that have ended.
fn close_effects(
    run: &RunId,
    succeeded: &Launch,
    all: &mut Launches,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    for effect in view.list_group::<LaunchEffectRow, _, _>(run)? {
        let is_finished = effect.command == succeeded.start.command
            && effect.launch <= succeeded.number()
            && all.running(effect.launch).is_none();
        if !effect.is_open || !is_finished {
            continue;
        }
        uncount(&effect, all);
        let key = (run.clone(), effect.action_id);
        changes.push(if effect.is_durable {
            Change::put::<LaunchEffectRow>(&key, LaunchEffect { is_open: false, ..effect })
        } else {
            Change::delete::<LaunchEffectRow>(&key)
        });
    }
    Ok(changes)
}

/// Takes an effect out of the counts of open effects, if it is in them.
fn uncount(effect: &LaunchEffect, all: &mut Launches) {
    if !effect.is_open {
        return;
    }
    all.open_effects = all.open_effects.saturating_sub(1);
    for launch in &mut all.running {
        if effect.asked_by.contains_key(&launch.number()) {
            launch.known_effects = launch.known_effects.saturating_sub(1);
        }
    }
}

/// Makes a dispatched action the newest effect of the run, if a launch asked for it. A write that sets
/// a state is no such effect, and only protects the decisions that it may have come from.
pub fn send(
    event: &Event,
    step: &ActionStep<DispatchPayload>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    if step.change.repeatable {
        return edit_launches(run, view, |all| {
            let decided = all.running_durable().map_or(0, |launch| launch.newest_decision);
            all.protected_through = all.protected_through.max(decided);
        });
    }
    let Some(launched) = &step.change.launched else { return Ok(Vec::new()) };
    let Some(mut all) = view.get::<LaunchesRow>(run)? else { return Ok(Vec::new()) };
    let Some(action) = view.action(step.action_id)? else { return Ok(Vec::new()) };
    let key = (run.clone(), step.action_id);
    let mut retrace_time = Duration::ZERO;
    if let Some(earlier) = view.get::<LaunchEffectRow>(&key)? {
        // A resend is the same effect, which still belongs to the launch that first sent it.
        if action.status == Status::Unknown && earlier.is_open {
            let resent = LaunchEffect { attempt: step.change.attempt, ..earlier };
            return Ok(vec![Change::put::<LaunchEffectRow>(&key, resent)]);
        }
        if let Some(asked_at) = earlier.asked_by.get(&launched.launch) {
            retrace_time = earlier.retrace_time + asked_at.until(event.timestamp);
        }
        uncount(&earlier, &mut all);
    }
    let Some(launch) = all.running_mut(launched.launch) else { return Ok(Vec::new()) };
    launch.known_effects += 1;
    launch.held.remove(&step.action_id);
    let LaunchStart { command, kind, .. } = launch.start;
    all.open_effects += 1;
    all.effects_sent += 1;
    let effect = LaunchEffect {
        action_id: step.action_id,
        action_type: action.identity.action_type,
        number: all.effects_sent,
        attempt: step.change.attempt,
        launch: launched.launch,
        command,
        sent_at: event.timestamp,
        retrace_time,
        likeness: launched.likeness.clone(),
        is_open: true,
        is_durable: kind.is_durable(),
        asked_by: [(launched.launch, event.timestamp)].into(),
    };
    let mut changes = repeats::delete_hold(run, step.action_id, view)?;
    changes.push(Change::put::<LaunchEffectRow>(&key, effect));
    changes.push(Change::put::<LaunchesRow>(run, all));
    Ok(changes)
}

/// Notes that a launch has asked for an earlier launch's effect, and been told that it is done.
pub fn repeat(
    event: &Event,
    number: u64,
    action_id: ActionId,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let key = (event.run_id.clone(), action_id);
    let Some(mut effect) = view.get::<LaunchEffectRow>(&key)? else { return Ok(Vec::new()) };
    let mut all = view.get::<LaunchesRow>(&event.run_id)?.unwrap_or_default();
    effect.asked_by.retain(|launch, _| all.running(*launch).is_some());
    let Some(launch) = all.running_mut(number) else { return Ok(Vec::new()) };
    let is_news = effect.asked_by.insert(number, event.timestamp).is_none();
    launch.known_effects += u64::from(is_news && effect.is_open);
    launch.held.retain(|held, same_as| *held != action_id && *same_as != Some(action_id));
    effect.is_durable |= launch.start.kind.is_durable();
    Ok(vec![
        Change::put::<LaunchEffectRow>(&key, effect),
        Change::put::<LaunchesRow>(&event.run_id, all),
    ])
}

pub fn go_live(event: &Event, live: &WentLive, view: &dyn View) -> StoreResult<Vec<Change>> {
    edit_launches(&event.run_id, view, |all| {
        all.newest_live = live.launch;
        if let Some(launch) = all.running_mut(live.launch) {
            launch.is_live = true;
            launch.went_live = Some(live.clone());
        }
    })
}

/// Deletes all that was kept for the launches of a run that has closed.
pub fn forget(run: &RunId, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = repeats::forget(run, view)?;
    if view.get::<LaunchesRow>(run)?.is_none() {
        return Ok(changes);
    }
    changes.extend(recordings::forget(run, view)?);
    for effect in view.list_group::<LaunchEffectRow, _, _>(run)? {
        changes.push(Change::delete::<LaunchEffectRow>(&(run.clone(), effect.action_id)));
    }
    changes.push(Change::delete::<LaunchesRow>(run));
    Ok(changes)
}
