//! What differs between two states of a run.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, IntoStaticStr, VariantArray};

use super::state::State;
use crate::model::report::Component;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Added,
    Removed,
    Changed,
    Invalidated,
}

#[derive(Serialize)]
pub struct Difference {
    pub kind: Kind,
    pub component: Component,
    pub component_id: String,
    pub detail: String,
    before: Value,
    after: Value,
}

#[derive(Default)]
struct Side {
    value: Value,
    words: String,
    is_retracted: bool,
}

fn sides(state: &State) -> IndexMap<(Component, String), Side> {
    let (goal, progress) = (&state.goal, &state.progress);
    let fields = [
        (Component::Goal, "description", json!(goal.description)),
        (Component::Goal, "constraints", json!(goal.constraints)),
        (Component::Progress, "total", json!(progress.total)),
        (Component::Progress, "completed", json!(progress.completed)),
        (Component::Progress, "pending", json!(progress.pending)),
        (Component::Progress, "failed", json!(progress.failed)),
    ];
    let fields = fields.map(|(component, name, value)| {
        ((component, name.into()), Side { words: value.to_string(), value, is_retracted: false })
    });
    let entries = state.entries().map(|entry| {
        let (value, words) = (entry.what.json(), entry.what.words());
        (
            (entry.component, entry.what.id().to_string()),
            Side { value, words, is_retracted: entry.standing.retracted },
        )
    });
    fields.into_iter().chain(entries).collect()
}

fn changes(old: &Value, new: &Value) -> String {
    let Some(fields) = new.as_object() else { return format!("{old} -> {new}") };
    let changed = fields.iter().filter(|(name, value)| old[name] != **value);
    Vec::from_iter(changed.map(|(name, value)| format!("{name}: {} -> {value}", old[name])))
        .join(", ")
}

pub fn diff(from: &State, to: &State) -> Vec<Difference> {
    let (from, to, none) = (sides(from), sides(to), Side::default());
    let names = to.keys().chain(from.keys().filter(|name| !to.contains_key(*name)));
    let difference = |name: &(Component, String)| {
        let (old, new) = (from.get(name), to.get(name));
        let (kind, detail) = match (old.filter(|it| !it.is_retracted), new) {
            (Some(old), Some(new)) if new.is_retracted => (Kind::Invalidated, old.words.clone()),
            (Some(old), Some(new)) => (old.value != new.value)
                .then(|| (Kind::Changed, changes(&old.value, &new.value)))?,
            (Some(old), None) => (Kind::Removed, old.words.clone()),
            (None, new) => (Kind::Added, new.filter(|it| !it.is_retracted)?.words.clone()),
        };
        let [before, after] = [old, new]
            .map(|side| side.filter(|it| !it.is_retracted).unwrap_or(&none).value.clone());
        Some(Difference {
            kind,
            component: name.0,
            component_id: name.1.clone(),
            detail,
            before,
            after,
        })
    };
    names.filter_map(difference).collect()
}
