//! Compares two states of a run, for `continuum diff`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, IntoStaticStr, VariantArray};

use super::state::RunState;
use crate::model::report::Component;

/// How something differs between the two states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DifferenceKind {
    Added,
    Removed,
    Changed,
    /// The item was retracted.
    Invalidated,
}

/// One item, or one field of the goal or the progress, that differs between the two states.
#[derive(Serialize)]
pub struct Difference {
    pub kind: DifferenceKind,
    pub component: Component,
    pub component_id: String,
    pub detail: String,
    before: Value,
    after: Value,
}

/// An item or a field in a form that can be compared, whatever its type.
struct Comparable {
    value: Value,
    /// A description in one line.
    words: String,
    is_retracted: bool,
}

/// Flattens a state into its fields and items, each under its component and id.
fn comparables(state: &RunState) -> IndexMap<(Component, String), Comparable> {
    let RunState { goal, progress, .. } = state;
    let fields = [
        (Component::Goal, "description", json!(goal.description)),
        (Component::Goal, "constraints", json!(goal.constraints)),
        (Component::Progress, "total", json!(progress.total)),
        (Component::Progress, "completed", json!(progress.completed)),
        (Component::Progress, "pending", json!(progress.pending)),
        (Component::Progress, "failed", json!(progress.failed)),
    ];
    let fields = fields.map(|(component, name, value)| {
        (
            (component, name.into()),
            Comparable { words: value.to_string(), value, is_retracted: false },
        )
    });
    let items = state.entries().map(|item| {
        let comparable = Comparable {
            value: item.content.json(),
            words: item.content.words(),
            is_retracted: item.status.retracted,
        };
        ((item.component, item.content.id().to_string()), comparable)
    });
    fields.into_iter().chain(items).collect()
}

/// Describes a change as `1 -> 2`, or for an object as `version: "v1" -> "v2"` for each changed field.
fn describe_change(old: &Value, new: &Value) -> String {
    let Some(fields) = new.as_object() else { return format!("{old} -> {new}") };
    let changes: Vec<_> = fields
        .iter()
        .filter(|(name, value)| old[name] != **value)
        .map(|(name, value)| format!("{name}: {} -> {value}", old[name]))
        .collect();
    changes.join(", ")
}

/// Returns what differs between two states: first in the order of `to`, then what only `from` has.
pub fn diff(from: &RunState, to: &RunState) -> Vec<Difference> {
    let from = comparables(from);
    let to = comparables(to);
    let keys = to.keys().chain(from.keys().filter(|key| !to.contains_key(*key)));
    keys.filter_map(|key| difference(key, from.get(key), to.get(key))).collect()
}

fn difference(
    (component, id): &(Component, String),
    old: Option<&Comparable>,
    new: Option<&Comparable>,
) -> Option<Difference> {
    let before = old.filter(|old| !old.is_retracted);
    let after = new.filter(|new| !new.is_retracted);
    let (kind, detail) = match (before, after) {
        (None, None) => return None,
        (None, Some(after)) => (DifferenceKind::Added, after.words.clone()),
        (Some(before), Some(after)) if before.value == after.value => return None,
        (Some(before), Some(after)) => {
            (DifferenceKind::Changed, describe_change(&before.value, &after.value))
        }
        (Some(before), None) if new.is_some() => {
            (DifferenceKind::Invalidated, before.words.clone())
        }
        (Some(before), None) => (DifferenceKind::Removed, before.words.clone()),
    };
    Some(Difference {
        kind,
        component: *component,
        component_id: id.clone(),
        detail,
        before: before.map_or(Value::Null, |before| before.value.clone()),
        after: after.map_or(Value::Null, |after| after.value.clone()),
    })
}
