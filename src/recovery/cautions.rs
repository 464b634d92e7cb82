//! What is allowed but is likely a slip, since it keeps staleness from reaching a fact.

use super::item::Part;
use super::state::State;
use super::validation::World;
use crate::model::event::Fact;
use crate::model::ids::Name;
use crate::model::report::{Component, Evidence};
use crate::model::text::closest;

const MAX_CAUTIONS: usize = 5;

fn meant<'a>(name: &Name, known: impl Iterator<Item = &'a Name>) -> Option<String> {
    closest(name.as_str(), known.map(Name::as_str))
        .map(|meant| format!("; did you mean '{meant}'?"))
}

/// A source may be any words, so one that is misspelt is no error.
fn untracked<'a>(evidence: &'a Evidence, state: &State) -> Option<&'a Name> {
    let is_tracked = |name: &Name| {
        state.external_dependencies.0.contains_key(name) || state.files.0.contains_key(name)
    };
    evidence.source.as_ref().filter(|source| !is_tracked(source))
}

fn of_source(evidence: &Evidence, state: &State) -> Option<(String, Option<String>)> {
    let source = untracked(evidence, state)?;
    let id = &evidence.evidence_id;
    let words = format!(
        "the source of evidence:{id}, '{source}', is no dependency or observed file, so nothing will make it stale"
    );
    Some((words, meant(source, state.external_dependencies.0.keys().chain(state.files.0.keys()))))
}

/// Of a fact that is about to be folded into `state`.
pub fn about(fact: &Fact, state: &State) -> Option<String> {
    let unmoored = |component: Component, new: &dyn Part| {
        let old = state.find(component, new.id()).filter(|old| !old.standing.retracted)?;
        (new.citations().is_empty() && !old.what.citations().is_empty()).then(|| {
            format!("this replaces all of {component}:{}, which no longer cites anything, so nothing will make it stale", new.id())
        })
    };
    match fact {
        Fact::EvidenceAdded(it) => (of_source(it, state)
            .map(|(words, meant)| words + &meant.unwrap_or_default()))
        .or_else(|| unmoored(Component::Evidence, it)),
        Fact::FindingAdded(it) => unmoored(Component::Finding, it),
        Fact::DecisionCreated(it) => unmoored(Component::Decision, it),
        Fact::PlanUpsert { units, .. } => units.iter().find_map(|it| unmoored(Component::Plan, it)),
        _ => None,
    }
}

/// Names that are nearly, and not quite, those of its dependencies and files.
pub fn near_misses(state: &State, world: &World) -> Vec<String> {
    const MAX_LOOKS: usize = 100;
    let declared =
        || state.external_dependencies.0.keys().filter(|name| !world.env.contains_key(*name));
    let given = world.env.keys().filter(|name| !state.external_dependencies.0.contains_key(*name));
    let given = given.filter_map(|name| {
        Some(format!("the run has no dependency '{name}'{}", meant(name, declared())?))
    });
    let sources =
        state.evidence.current().filter_map(|it| of_source(&it.what, state)).take(MAX_LOOKS);
    given
        .chain(sources.filter_map(|(words, meant)| Some(words + &meant?)))
        .take(MAX_CAUTIONS)
        .collect()
}
