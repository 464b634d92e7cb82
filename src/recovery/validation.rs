//! Compares a run's state with the world as it is now.
//!
//! A dependency, file, model or approval may no longer be as it was recorded. Whatever cites a
//! changed item is then stale, and so is whatever cites that, to any depth.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::item::{ItemRef, ItemStatus};
use super::state::RunState;
use crate::model::action::Pinning;
use crate::model::digest::Digest;
use crate::model::ids::Name;
use crate::model::report::{Component, Dependency, ReportedApproval, ReportedApprovalStatus};
use crate::model::time::Timestamp;

/// What the caller of `resume` says about the world as it is now.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The current version or checksum of each dependency, from `--env`.
    pub env: BTreeMap<Name, String>,
    /// The model that will resume the work, from `--model`.
    pub model: Option<Name>,
    /// The versions that the agent runs now, from `--pinning`.
    pub pinning: Option<Pinning>,
    /// From `--tolerate-unknown`. A check that could not be made then does not block the run, and
    /// an effect in doubt calls only for a wait.
    pub tolerates_unknown: bool,
}

/// What was found when a file was read from disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileOnDisk {
    /// The file exists, and its content has this digest.
    Has(Digest),
    Gone,
    /// The file could not be read, for this reason.
    Unreadable(String),
}

impl FileOnDisk {
    /// Whether the file has the content `digest`, where `None` means that it should not exist.
    pub fn shows(&self, digest: Option<Digest>) -> bool {
        *self == digest.map_or(Self::Gone, Self::Has)
    }
}

/// The files that were read from disk, by their recorded paths.
pub type FileStates = HashMap<Name, FileOnDisk>;

/// Whether something that a run recorded still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Validity {
    Valid,
    /// The item cites something that has changed, or the model has changed under its assumptions.
    Stale,
    /// The item differs from the world, or contradicts itself.
    Conflicted,
    /// The item could not be checked.
    Unknown,
    /// What the item describes is gone or revoked.
    Invalid,
    /// A person has yet to confirm the item.
    RequiresReview,
    /// The item is an approval whose time has run out.
    Expired,
}

/// The result of checking the goal, the progress or one item.
#[derive(Clone, Debug, Serialize)]
pub struct ValidityCheck {
    pub component: Component,
    /// The item's id, or `None` for the goal and the progress.
    pub component_id: Option<Name>,
    pub status: Validity,
    pub detail: String,
    /// True if the only thing wrong is that no person has confirmed the item.
    #[serde(skip)]
    pub is_only_unreviewed: bool,
}

impl ValidityCheck {
    /// Returns a name such as `finding:f1` or `goal`.
    pub fn name(&self) -> String {
        match &self.component_id {
            Some(id) => format!("{}:{id}", self.component),
            None => self.component.to_string(),
        }
    }

    /// Whether this result keeps the run from resuming.
    pub fn blocks(&self, world: &World) -> bool {
        self.status != Validity::Valid
            && !(self.status == Validity::Unknown && world.tolerates_unknown)
    }
}

/// What is wrong with one item.
#[derive(Clone)]
struct Invalidity {
    status: Validity,
    detail: String,
}

impl Invalidity {
    fn new(status: Validity, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }
}

/// Everything that a state is compared with.
pub struct ValidationContext<'a> {
    pub world: &'a World,
    pub files: &'a FileStates,
    pub now: Timestamp,
    /// False for a descendant of the run being resumed, which may use a different model.
    pub checks_model: bool,
}

/// Returns a check for the goal, the progress and each item. A retracted item is left out, unless
/// its retraction has yet to be reviewed.
pub fn validate(state: &RunState, context: &ValidationContext<'_>) -> Vec<ValidityCheck> {
    let RunState { goal, progress, .. } = state;
    let excess = progress.excess().map(|why| Invalidity::new(Validity::Conflicted, why));
    let completed = format!("{} completed", progress.completed);
    let mut checks = vec![
        check(Component::Goal, None, None, &goal.status, format!("v{}", goal.version)),
        check(Component::Progress, None, excess, &progress.status, completed),
    ];
    let items: Vec<_> = state.entries().collect();
    for (item, invalidity) in items.iter().zip(invalidities(state, &items, context)) {
        let status = item.status;
        if !status.retracted || status.unreviewed.is_some() {
            let note = if status.retracted { "retracted".into() } else { String::new() };
            checks.push(check(item.component, Some(item.content.id()), invalidity, status, note));
        }
    }
    if context.checks_model
        && state.model.is_none()
        && let Some(model) = &context.world.model
    {
        checks.push(ValidityCheck {
            component: Component::Model,
            component_id: Some(model.clone()),
            status: Validity::Unknown,
            detail: "the run never recorded which model it used".into(),
            is_only_unreviewed: false,
        });
    }
    checks
}

/// Makes one check. An invalidity takes precedence over a missing review. `note` describes an item
/// that has no invalidity.
fn check(
    component: Component,
    id: Option<&Name>,
    invalidity: Option<Invalidity>,
    item_status: &ItemStatus,
    note: String,
) -> ValidityCheck {
    let is_only_unreviewed = invalidity.is_none() && item_status.unreviewed.is_some();
    let (status, detail) = match (invalidity, item_status.unreviewed) {
        (Some(Invalidity { status, detail }), _) => (status, detail),
        (None, Some(sequence)) => {
            let separator = if note.is_empty() { "" } else { ", " };
            let detail = format!("{note}{separator}reported at event {sequence} and not confirmed");
            (Validity::RequiresReview, detail)
        }
        (None, None) => (Validity::Valid, note),
    };
    ValidityCheck { component, component_id: id.cloned(), status, detail, is_only_unreviewed }
}

/// Returns what is wrong with each of `items`, if anything.
///
/// Items are visited in topological order (Kahn's algorithm), each after all that it cites. Staleness
/// therefore reaches any depth without recursion, and an item that is never reached is in a cycle or
/// relies on one.
fn invalidities(
    state: &RunState,
    items: &[ItemRef<'_>],
    context: &ValidationContext<'_>,
) -> Vec<Option<Invalidity>> {
    let index_of: HashMap<_, _> = items
        .iter()
        .enumerate()
        .map(|(index, item)| ((item.component, item.content.id()), index))
        .collect();
    let mut found: Vec<Option<Invalidity>> = vec![None; items.len()];
    let mut unvisited_inputs = vec![0_usize; items.len()];
    let mut dependants = vec![Vec::new(); items.len()];
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.status.retracted) {
        let cited = state.cited_by(*item);
        found[index] = against_world(state, item, context).or_else(|| {
            let detail = format!("it cites '{}', which was never recorded", cited.missing.first()?);
            Some(Invalidity::new(Validity::Unknown, detail))
        });
        for input in &cited.found {
            if let Some(&input_index) = index_of.get(&(input.component, input.content.id())) {
                dependants[input_index].push(index);
                unvisited_inputs[index] += 1;
            }
        }
    }

    let mut ready: Vec<_> =
        (0..items.len()).filter(|index| unvisited_inputs[*index] == 0).collect();
    while let Some(index) = ready.pop() {
        let validity = found[index].as_ref().map(|invalidity| invalidity.status);
        for &dependant in &dependants[index] {
            if let Some(stale) = staleness(&items[dependant], &items[index], validity) {
                found[dependant] = Some(stale);
            }
            unvisited_inputs[dependant] -= 1;
            if unvisited_inputs[dependant] == 0 {
                ready.push(dependant);
            }
        }
    }

    for index in (0..items.len()).filter(|index| unvisited_inputs[*index] > 0) {
        let detail = "it rests on citations that go round in a circle";
        found[index] = Some(Invalidity::new(Validity::Conflicted, detail));
    }
    found
}

/// Returns why `input`, which `dependant` cites, makes `dependant` stale, if it does.
fn staleness(
    dependant: &ItemRef<'_>,
    input: &ItemRef<'_>,
    input_validity: Option<Validity>,
) -> Option<Invalidity> {
    let why = match input_validity {
        _ if input.status.retracted => "was retracted".into(),
        Some(broken @ (Validity::Stale | Validity::Conflicted | Validity::Invalid)) => {
            format!("is {broken}")
        }
        _ if dependant.status.predates_change_of(input.status) => "has changed since".into(),
        _ => return None,
    };
    let detail = format!("it rests on {}:{}, which {why}", input.component, input.content.id());
    Some(Invalidity::new(Validity::Stale, detail))
}

/// Compares one item with the world, without regard to what it cites.
fn against_world(
    state: &RunState,
    item: &ItemRef<'_>,
    context: &ValidationContext<'_>,
) -> Option<Invalidity> {
    let id = item.content.id();
    match item.component {
        Component::Dependency => check_dependency(state.external_dependencies.get(id)?, context),
        Component::File => {
            let recorded = state.files.get(id)?.sha256.map(|digest| digest.to_string());
            check_file(id, recorded.as_deref(), context)
        }
        Component::Approval => check_approval(state.approvals.get(id)?, context.now),
        Component::Model if context.checks_model => check_model(id, state, context.world),
        _ => None,
    }
}

fn check_model(recorded: &Name, state: &RunState, world: &World) -> Option<Invalidity> {
    let has_assumptions = state.model_assumptions.current().next().is_some();
    match &world.model {
        Some(model) if model != recorded => Some(Invalidity::new(
            if has_assumptions { Validity::Stale } else { Validity::RequiresReview },
            format!("the work was done by '{recorded}', and '{model}' is to go on with it"),
        )),
        None if has_assumptions => Some(Invalidity::new(
            Validity::Unknown,
            "the run assumes this model; say which resumes it with --model",
        )),
        _ => None,
    }
}

/// `recorded` is the file's digest in hex, or `None` if the file did not exist.
fn check_file(
    path: &Name,
    recorded: Option<&str>,
    context: &ValidationContext<'_>,
) -> Option<Invalidity> {
    let (status, detail) = match (context.files.get(path), recorded) {
        (Some(FileOnDisk::Has(digest)), Some(recorded)) if digest.to_string() == recorded => {
            return None;
        }
        (Some(FileOnDisk::Gone), None) => return None,
        (Some(FileOnDisk::Has(_)), _) => (Validity::Conflicted, format!("{path} has changed")),
        (Some(FileOnDisk::Gone), Some(_)) => (Validity::Invalid, format!("{path} is gone")),
        (Some(FileOnDisk::Unreadable(why)), _) => {
            (Validity::Unknown, format!("{path} cannot be read: {why}"))
        }
        (None, _) => (Validity::Unknown, format!("{path} was not looked at")),
    };
    Some(Invalidity { status, detail })
}

/// Compares a dependency with its file if it has one, and otherwise with what `--env` gives for it.
fn check_dependency(declared: &Dependency, context: &ValidationContext<'_>) -> Option<Invalidity> {
    let Dependency { resource, version, checksum, path, .. } = declared;
    if let Some(path) = path {
        return check_file(path, checksum.as_deref(), context);
    }
    let env = &context.world.env;
    let recorded = version.as_ref().or(checksum.as_ref());
    let (status, detail) = match (env.get(resource), recorded) {
        (Some(now), _) if [version.as_ref(), checksum.as_ref()].contains(&Some(now)) => {
            return None;
        }
        (Some(now), Some(was)) => (Validity::Conflicted, format!("it was {was} and is now {now}")),
        (Some(_), None) => (Validity::Unknown, "it was declared with no version".into()),
        (None, _) if env.is_empty() => {
            (Validity::Unknown, format!("give its version today, with --env {resource}=VERSION"))
        }
        (None, _) => (Validity::Invalid, "it is not among the versions that --env gives".into()),
    };
    Some(Invalidity { status, detail })
}

fn check_approval(approval: &ReportedApproval, now: Timestamp) -> Option<Invalidity> {
    let (status, detail) = match (approval.status, approval.expires_at) {
        (ReportedApprovalStatus::Revoked, _) => (Validity::Invalid, "it was revoked".into()),
        (ReportedApprovalStatus::Pending, _) => {
            (Validity::RequiresReview, "it has not been granted".into())
        }
        (_, Some(end)) if end <= now => (Validity::Expired, format!("it ran out at {end}")),
        _ => return None,
    };
    Some(Invalidity { status, detail })
}

/// Describes how the versions that the agent runs now differ from the `recorded` ones. This is only
/// for information, and does not affect the mode.
pub fn pinning_drift(recorded: &Pinning, world: &World) -> Vec<String> {
    let Some(given) = world.pinning.as_ref().filter(|_| !recorded.is_empty()) else {
        return Vec::new();
    };
    let changed = given.iter().filter_map(|(pin, now)| match recorded.get(pin) {
        Some(was) => (was != now).then(|| format!("{pin} changed from {was} to {now}")),
        None => Some(format!("{pin} is newly pinned to {now}")),
    });
    let removed = recorded.keys().filter(|pin| !given.contains_key(pin));
    changed.chain(removed.map(|pin| format!("{pin} was removed"))).collect()
}
