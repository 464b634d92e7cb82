//! The Python CONTINUUM's spellings of facts. An import reads them, and `record` accepts them too.

use super::input::FactInput;
use super::kinds::{FactKind, KINDS};
use crate::config::read::canonical_name;
use crate::config::tree::{self, Format, Node};
use crate::model::event::Fact;
use crate::model::mistake::Mistake;
use crate::model::report::ReportedApprovalStatus;

/// Event types that only the Python CONTINUUM has, each with the kind of fact that it becomes.
const PYTHON_EVENT_TYPES: [(&str, &str); 6] = [
    ("approval_requested", "approval"),
    ("approval_granted", "approval"),
    ("approval_revoked", "approval"),
    ("finding_invalidated", "retract"),
    ("decision_invalidated", "retract"),
    ("constraint_retracted", "retract"),
];

/// Reads an event of the Python CONTINUUM, ignoring any fields that are not ours. Returns `None` if
/// events of that type are not part of a run's state.
pub fn from_python(event_type: &str, payload: &str) -> Option<Result<Fact, Mistake>> {
    let kind = kind_of_event(&canonical_name(event_type))?;
    let fact =
        tree::parse(payload, Format::Json).and_then(|node| kind.read(event_type, &node, false));
    Some(fact.map_err(|problem| problem.mistake))
}

/// Returns the kind of fact for an event type in lower case, whether the type is ours or Python's.
pub(super) fn kind_of_event(event_type: &str) -> Option<&'static FactKind> {
    match PYTHON_EVENT_TYPES.iter().find(|(python_type, _)| *python_type == event_type) {
        Some((_, name)) => KINDS.iter().find(|kind| kind.name == *name),
        None => KINDS.iter().find(|kind| kind.event_type == Some(event_type)),
    }
}

/// Python has an event type for each status of an approval, where we have a `status` field.
pub(super) fn approval_status(event_type: &str) -> Option<ReportedApprovalStatus> {
    match event_type {
        "approval_requested" => Some(ReportedApprovalStatus::Pending),
        "approval_granted" => Some(ReportedApprovalStatus::Granted),
        "approval_revoked" => Some(ReportedApprovalStatus::Revoked),
        _ => None,
    }
}

/// Python names what is retracted with a field such as `finding_id`. Returns that component and id.
pub(super) fn retracted<'a>(input: &FactInput<'a>) -> Option<(&'static str, &'a Node)> {
    ["finding", "decision", "constraint"]
        .into_iter()
        .find_map(|component| Some((component, input.fields.get(&format!("{component}_id"))?)))
}
