//! Checks how a plan's steps fit together, and puts each after those that it needs.

use std::collections::{BTreeSet, HashMap};

use super::Faults;
use super::step::ReadStep;
use crate::config::Problem;
use crate::model::ids::StepId;
use crate::model::plan::Plan;
use crate::model::text::closest;
use crate::policy::Policy;

/// An effect is tried against each step that has its very prefix, so this bounds that search.
const MAX_STEPS_PER_PREFIX: usize = 100;
/// Looking for the id that was meant reads every id, so it is done only for the first faults.
const MAX_SUGGESTIONS: usize = 20;

/// Returns the steps in the file's order, as far as their needs allow. Steps that are on a circle, or
/// need one that is, are left out.
pub fn sort(steps: Vec<ReadStep>, faults: &mut Faults) -> Vec<ReadStep> {
    check_shared_prefixes(&steps, faults);
    let needs = resolve_needs(&steps, faults);
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut dependants = vec![Vec::new(); steps.len()];
    for (index, own) in needs.iter().enumerate() {
        own.iter().for_each(|need| dependants[*need].push(index));
    }

    let mut ready: BTreeSet<usize> = (0..steps.len()).filter(|index| unmet[*index] == 0).collect();
    let mut order = Vec::new();
    while let Some(index) = ready.pop_first() {
        order.push(index);
        for &dependant in &dependants[index] {
            unmet[dependant] -= 1;
            if unmet[dependant] == 0 {
                ready.insert(dependant);
            }
        }
    }
    report_circles(&steps, &needs, &unmet, faults);
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| steps[index].take()).collect()
}

/// Returns the indexes that each step needs, and notes repeated and unknown ids.
fn resolve_needs(steps: &[ReadStep], faults: &mut Faults) -> Vec<Vec<usize>> {
    let mut indexes: HashMap<&StepId, usize> = HashMap::new();
    for (index, ReadStep { step, at, .. }) in steps.iter().enumerate() {
        if *indexes.entry(&step.id).or_insert(index) != index {
            faults.add_in(
                &step.id,
                Problem::new(*at, "an earlier step has this id", "choose another"),
            );
        }
    }
    let mut resolve = |read: &ReadStep, need: &StepId| {
        let found = indexes.get(need).copied();
        if found.is_none() {
            let ids = steps.iter().map(|other| other.step.id.as_str());
            let meant = (faults.0.len() < MAX_SUGGESTIONS).then(|| closest(need.as_str(), ids));
            let fix = match meant.flatten() {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "add that step, or remove it from `needs`".into(),
            };
            let cause = format!("`needs` has '{need}', which is no step's id");
            faults.add_in(&read.step.id, Problem::new(read.needs_at, cause, fix));
        }
        found
    };
    steps
        .iter()
        .map(|read| read.step.needs.iter().filter_map(|need| resolve(read, need)).collect())
        .collect()
}

/// Each step that could not be sorted needs another such step, so following those leads to a circle.
fn report_circles(steps: &[ReadStep], needs: &[Vec<usize>], unmet: &[usize], faults: &mut Faults) {
    let mut is_visited = vec![false; steps.len()];
    for start in (0..steps.len()).filter(|index| unmet[*index] > 0) {
        let mut path = Vec::new();
        let mut next = Some(start);
        while let Some(index) = next.filter(|index| !is_visited[*index]) {
            is_visited[index] = true;
            path.push(index);
            next = needs[index].iter().copied().find(|need| unmet[*need] > 0);
        }
        let Some(first) = path.iter().position(|index| Some(*index) == next) else { continue };
        let circle = path[first..].iter().chain(&path[first..=first]);
        let ids: Vec<_> = circle.map(|index| steps[*index].step.id.as_str()).collect();
        let cause = format!("the needs go round in a circle: {}", ids.join(" needs "));
        let ReadStep { step, needs_at, .. } = &steps[path[first]];
        faults.add_in(&step.id, Problem::new(*needs_at, cause, "remove one of them"));
    }
}

fn check_shared_prefixes(steps: &[ReadStep], faults: &mut Faults) {
    let mut counts = HashMap::new();
    for ReadStep { step, at, .. } in steps {
        for effect in &step.effects {
            let count = counts.entry((&effect.action_type, &effect.key_prefix)).or_insert(0);
            *count += 1;
            if *count == MAX_STEPS_PER_PREFIX + 1 {
                let cause =
                    format!("more than {MAX_STEPS_PER_PREFIX} steps have the effect {effect}");
                faults.add_in(
                    &step.id,
                    Problem::new(*at, cause, "give each a `key_prefix` of its own"),
                );
            }
        }
    }
}

/// Warns of each step that publishes with no acceptance before it. `places` has each step's offset.
pub fn unchecked_publishing(plan: &Plan, places: &[usize], policy: &Policy) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for ((step, ancestors), at) in plan.steps.iter().zip(plan.ancestors()).zip(places) {
        if step.effects.iter().any(|effect| policy.plans.publishes(&effect.action_type))
            && ancestors.iter().all(|index| plan.steps[index].accept.is_none())
        {
            let cause = format!("the step '{}' publishes, and waits for no acceptance", step.id);
            warnings.push(Problem::new(*at, cause, "have it need a step that has `accept`"));
        }
    }
    warnings
}
