//! How an action's life changes the counts of the step that it belongs to.

use super::edit::PlanEdit;
use crate::ledger::apply::Change;
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::event::{Event, Fact};
use crate::model::ids::Tenant;
use crate::model::plan::{Placed, Placement, Slot, Tally};
use crate::model::time::Timestamp;

/// How many runs' plans follow one action. The oldest keeps its count, and stops following.
const MAX_PLACEMENTS: usize = 16;

fn tally_of(action: &Action) -> Tally {
    match action.status {
        Status::Completed => Tally::Completed,
        Status::Compensated => Tally::Spent,
        Status::InFlight | Status::Unknown => Tally::Open,
        Status::Started if !action.routed => Tally::Open,
        Status::Started | Status::Failed => Tally::Free,
    }
}

/// Keeps the plans' counts in step with an action that `event` has just changed.
pub fn follow(event: &Event, action: &mut Action, view: &dyn View) -> StoreResult<Vec<Change>> {
    let placed = match &event.fact {
        Fact::ActionDispatched(step) => step.change.planned.as_deref(),
        Fact::ActionClaimed(step) => step.change.planned.as_deref(),
        Fact::ActionPlanned(step) => Some(&step.change),
        _ => None,
    };
    if placed.is_none() && action.placements.is_empty() {
        return Ok(Vec::new());
    }
    let mut counter = Counter {
        edit: PlanEdit::new(view),
        tenant: action.identity.tenant.clone(),
        now: event.timestamp,
    };
    if matches!(event.fact, Fact::ActionClaimed(_)) {
        keep_earlier_effect(&mut action.placements);
    }
    if let Some(placed) = placed {
        let is_new_effect = !matches!(event.fact, Fact::ActionPlanned(_));
        counter.place(&mut action.placements, placed, is_new_effect)?;
    }
    let tally = tally_of(action);
    for placement in &mut action.placements {
        counter.recount(placement, tally)?;
    }
    Ok(counter.edit.into_changes())
}

/// A key is being opened for a repeat. Its earlier effect stays counted, whatever becomes of that.
fn keep_earlier_effect(placements: &mut Vec<Placement>) {
    placements.retain(|placement| placement.tally != Tally::Spent);
    for placement in placements.iter_mut().filter(|placement| placement.tally == Tally::Completed) {
        placement.restates = true;
        placement.tally = Tally::Free;
    }
}

struct Counter<'a> {
    edit: PlanEdit<'a>,
    tenant: Tenant,
    now: Timestamp,
}

impl Counter<'_> {
    fn place(
        &mut self,
        placements: &mut Vec<Placement>,
        placed: &Placed,
        is_new_effect: bool,
    ) -> StoreResult<()> {
        let Placed { slot, restates, displaces } = placed;
        for mut earlier in placements.extract_if(.., |earlier| earlier.slot.run == slot.run) {
            // A write in doubt that is followed by a different one may still have been performed.
            if earlier.tally == Tally::Open {
                self.recount(&mut earlier, Tally::Spent)?;
            }
        }
        placements.retain(|other| !is_new_effect || other.tally == Tally::Open);
        if placements.len() >= MAX_PLACEMENTS
            && let Some(oldest) = placements.iter().position(|other| other.tally != Tally::Open)
        {
            placements.remove(oldest);
        }
        placements.push(Placement { slot: slot.clone(), restates: *restates, tally: Tally::Free });
        for (run, step) in displaces {
            self.edit.release(run, *step)?;
        }
        if is_new_effect && !restates {
            self.begin_effect(slot)?;
        }
        Ok(())
    }

    /// A new effect is work that no acceptance has covered, and it closes the steps before its own.
    fn begin_effect(&mut self, Slot { run, step, .. }: &Slot) -> StoreResult<()> {
        let Some(tracked) = self.edit.step(run, *step)? else { return Ok(()) };
        tracked.progress.revision += 1;
        tracked.progress.accepted = None;
        let certified = tracked.certified.clone();
        let Some(state) = self.edit.state(run)? else { return Ok(()) };
        if certified.ancestors.first_outside(&state.closed).is_none() {
            return Ok(());
        }
        state.closed.add_all(&certified.ancestors);
        let holding: Vec<_> =
            state.holding.iter().filter(|index| certified.ancestors.contains(*index)).collect();
        holding.into_iter().try_for_each(|index| self.edit.refresh(run, index))
    }

    /// Moves an action from the tally that its step has it under to `new`.
    fn recount(&mut self, placement: &mut Placement, new: Tally) -> StoreResult<()> {
        let old = std::mem::replace(&mut placement.tally, new);
        let Slot { ref run, version, step, effect } = placement.slot;
        if old == new || self.edit.state(run)?.is_none_or(|state| state.version != version) {
            return Ok(());
        }
        let Some(tracked) = self.edit.step(run, step)? else { return Ok(()) };
        let adjust = |count: &mut u32, is_counted: fn(Tally) -> bool| {
            *count = (*count + u32::from(is_counted(new))).saturating_sub(is_counted(old).into());
        };
        let progress = &mut tracked.progress;
        progress.active_at = self.now.0;
        adjust(&mut progress.open, |tally| tally == Tally::Open);
        match progress.counts.get_mut(effect) {
            Some(count) if !placement.restates => {
                adjust(&mut count.spent, |tally| tally != Tally::Free);
                adjust(&mut count.completed, |tally| tally == Tally::Completed);
            }
            // Undoing a write that restates an effect undoes that effect.
            Some(count) if (old, new) == (Tally::Completed, Tally::Spent) => {
                count.completed = count.completed.saturating_sub(1);
            }
            _ => {}
        }
        if new == Tally::Open {
            self.edit.hold(run, step, &self.tenant)?;
        }
        self.edit.refresh(run, step)
    }
}
