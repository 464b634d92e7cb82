//! Counts the effects that a run has already made towards the steps of its new plan.

use std::collections::{BTreeMap, HashMap};

use super::CertifiedPlan;
use super::admission::placement_in;
use crate::model::action::{Action, Status};
use crate::model::ids::{ActionType, StepId};
use crate::model::plan::{CarriedCount, Placement, Plan, StepEffect, Tally, prefixes_of};

/// The index of a step, and of one of its effects.
pub type Place = (usize, usize);

#[derive(Default)]
pub struct Recount<'a> {
    pub adopted: Vec<Adopted<'a>>,
    pub carried: Vec<CarriedCount>,
}

pub struct Adopted<'a> {
    pub action: &'a Action,
    pub place: Place,
    /// Whether the action only repeats an effect that is among the carried ones.
    pub restates: bool,
}

/// Whether an action's effect stands, or may. One that was undone leaves room in a new plan.
pub fn takes_a_place(action: &Action) -> bool {
    action.status == Status::Completed || action.is_unresolved()
}

/// An effect stays with its step if the new plan still has that step's id, type and prefix. Any other
/// goes to the first step that has room for it, or else to the first whose scope it is in.
///
/// The error is a step of the old plan whose effect in doubt would be left with no step, and so with no
/// lease.
pub fn recount<'a>(
    plan: &Plan,
    old: Option<&CertifiedPlan>,
    actions: &'a [Action],
) -> Result<Recount<'a>, StepId> {
    let mut places = Places::of(plan, old);
    let mut recount = Recount::default();
    let old_placement = |action: &'a Action| placement_in(&old?.state, action);

    for (old_place, completed) in unlisted_counts(old, actions.iter().filter_map(old_placement)) {
        let Some(was) = places.old_effect(old_place) else { continue };
        if let Some((step, effect)) =
            places.take(Some(old_place), &was.action_type, &was.key_prefix, completed)
        {
            recount.carried.push(CarriedCount { step, effect, completed });
        }
    }
    let (planned, unplanned): (Vec<_>, Vec<_>) =
        actions.iter().partition(|action| old_placement(action).is_some());
    for action in planned.into_iter().chain(unplanned) {
        let placement = old_placement(action);
        let old_place = placement.map(place_of);
        let restates = placement.is_some_and(|placement| placement.restates);
        let identity = &action.identity;
        // All that is known of a concealed key is the prefix under which the old plan admitted it.
        let key = match identity.key.is_concealed() {
            true => {
                old_place.and_then(|at| places.old_effect(at)).map_or("", |was| &was.key_prefix)
            }
            false => identity.key.as_str(),
        };
        let place = places.take(old_place, &identity.action_type, key, u32::from(!restates));
        recount.adopted.extend(place.map(|place| Adopted { action, place, restates }));
    }

    for step in old.iter().flat_map(|old| &old.steps).filter(|step| step.progress.open > 0) {
        let kept = recount.adopted.iter().filter_map(|adopted| old_placement(adopted.action));
        let open = kept.filter(|kept| kept.slot.step == step.index() && kept.tally == Tally::Open);
        if open.count() < step.progress.open as usize {
            return Err(step.step().id.clone());
        }
    }
    Ok(recount)
}

fn place_of(placement: &Placement) -> Place {
    (placement.slot.step, placement.slot.effect)
}

/// Returns how many of the old plan's completed effects are not among `placements`.
fn unlisted_counts<'a>(
    old: Option<&CertifiedPlan>,
    placements: impl Iterator<Item = &'a Placement>,
) -> BTreeMap<Place, u32> {
    let mut counts = BTreeMap::new();
    for step in old.iter().flat_map(|old| &old.steps) {
        for (effect, (_, count)) in step.counts().enumerate() {
            counts.insert((step.index(), effect), count.completed);
        }
    }
    for placement in placements.filter(|own| own.tally == Tally::Completed && !own.restates) {
        counts.entry(place_of(placement)).and_modify(|count| *count = count.saturating_sub(1));
    }
    counts.retain(|_, count| *count > 0);
    counts
}

/// The places of the new plan, and the room that each has left.
struct Places<'a> {
    plan: &'a Plan,
    old: Option<&'a CertifiedPlan>,
    by_scope: HashMap<(&'a ActionType, &'a str), Vec<Place>>,
    room: HashMap<Place, u32>,
}

impl<'a> Places<'a> {
    fn of(plan: &'a Plan, old: Option<&'a CertifiedPlan>) -> Self {
        let mut places = Self { plan, old, by_scope: HashMap::new(), room: HashMap::new() };
        for (step, planned) in plan.steps.iter().enumerate() {
            for (effect, kind) in planned.effects.iter().enumerate() {
                let scope = (&kind.action_type, kind.key_prefix.as_str());
                places.by_scope.entry(scope).or_default().push((step, effect));
                places.room.insert((step, effect), kind.max);
            }
        }
        places
    }

    fn old_effect(&self, (step, effect): Place) -> Option<&'a StepEffect> {
        self.old?.steps.get(step)?.step().effects.get(effect)
    }

    fn successor(&self, old_place: Place) -> Option<Place> {
        let was = self.old_effect(old_place)?;
        let id = &self.old?.steps.get(old_place.0)?.step().id;
        let same_scope = self.by_scope.get(&(&was.action_type, was.key_prefix.as_str()))?;
        same_scope.iter().copied().find(|(step, _)| self.plan.steps[*step].id == *id)
    }

    /// Finds the place for `count` effects, and takes their room.
    fn take(
        &mut self,
        old_place: Option<Place>,
        action_type: &ActionType,
        key: &str,
        count: u32,
    ) -> Option<Place> {
        let place = old_place.and_then(|old_place| self.successor(old_place)).or_else(|| {
            let of_prefix = |prefix| self.by_scope.get(&(action_type, prefix));
            let fitting: Vec<_> =
                prefixes_of(key).filter_map(of_prefix).flatten().copied().collect();
            let with_room = fitting.iter().find(|place| self.room.get(place) > Some(&0));
            with_room.or(fitting.first()).copied()
        })?;
        self.room.entry(place).and_modify(|left| *left = left.saturating_sub(count));
        Some(place)
    }
}
