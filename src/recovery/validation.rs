//! Holds a state against today's world. What has broken makes all that rests on it stale.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use strum::{Display, IntoStaticStr, VariantArray};

use super::item::Entry;
use super::state::State;
use crate::model::action::Pinning;
use crate::model::digest::Digest;
use crate::model::ids::Name;
use crate::model::report::{Approval, ApprovalStatus, Component, Dependency};
use crate::model::time::Timestamp;

/// How things stand now, as whoever resumes says.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// A version or a checksum for each dependency.
    pub env: BTreeMap<Name, String>,
    pub model: Option<Name>,
    pub pinning: Option<Pinning>,
    pub tolerates_unknown: bool,
}

/// A file as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    Has(Digest),
    Gone,
    Unreadable(String),
}

impl Sight {
    pub fn shows(&self, digest: Option<Digest>) -> bool {
        *self == digest.map_or(Self::Gone, Self::Has)
    }
}

pub type Sights = HashMap<Name, Sight>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Validity {
    Valid,
    Stale,
    Conflicted,
    Unknown,
    Invalid,
    RequiresReview,
    Expired,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub component: Component,
    pub component_id: Option<Name>,
    pub status: Validity,
    pub detail: String,
    /// Nothing is wrong with it but that nobody has confirmed it.
    #[serde(skip)]
    pub is_only_unreviewed: bool,
}

impl Check {
    pub fn name(&self) -> String {
        match &self.component_id {
            Some(id) => format!("{}:{id}", self.component),
            None => self.component.to_string(),
        }
    }

    pub fn blocks(&self, world: &World) -> bool {
        self.status != Validity::Valid
            && !(self.status == Validity::Unknown && world.tolerates_unknown)
    }
}

type Flaw = (Validity, String);

pub struct Today<'a> {
    pub world: &'a World,
    pub files: &'a Sights,
    pub now: Timestamp,
    /// False for a descendant, whose model need not be the one that resumes.
    pub checks_model: bool,
}

pub fn validate(state: &State, today: &Today<'_>) -> Vec<Check> {
    let (goal, progress) = (&state.goal, &state.progress);
    let excess = progress.excess().map(|why| (Validity::Conflicted, why));
    let mut checks = vec![
        check(
            (Component::Goal, None),
            None,
            goal.standing.unreviewed,
            format!("v{}", goal.version),
        ),
        check(
            (Component::Progress, None),
            excess,
            progress.standing.unreviewed,
            format!("{} completed", progress.completed),
        ),
    ];
    let entries: Vec<_> = state.entries().collect();
    for (entry, flaw) in entries.iter().zip(flaws(state, &entries, today)) {
        let Entry { component, what, standing } = *entry;
        if !standing.retracted || standing.unreviewed.is_some() {
            let words = if standing.retracted { "retracted".into() } else { String::new() };
            checks.push(check((component, Some(what.id())), flaw, standing.unreviewed, words));
        }
    }
    if let (None, Some(model), true) = (&state.model, &today.world.model, today.checks_model) {
        let flaw = (Validity::Unknown, "the run never recorded which model it used".into());
        checks.push(check((Component::Model, Some(model)), Some(flaw), None, String::new()));
    }
    checks
}

fn check(
    (component, id): (Component, Option<&Name>),
    flaw: Option<Flaw>,
    unreviewed: Option<u64>,
    words: String,
) -> Check {
    let is_only_unreviewed = flaw.is_none() && unreviewed.is_some();
    let review = |at| {
        let what = if words.is_empty() { words.clone() } else { format!("{words}, ") };
        (Validity::RequiresReview, format!("{what}reported at event {at} and not confirmed"))
    };
    let (status, detail) = flaw.or(unreviewed.map(review)).unwrap_or((Validity::Valid, words));
    Check { component, component_id: id.cloned(), status, detail, is_only_unreviewed }
}

/// Visits each entry after all that it rests on, so staleness reaches any depth with no recursion.
fn flaws(state: &State, entries: &[Entry<'_>], today: &Today<'_>) -> Vec<Option<Flaw>> {
    let places: HashMap<_, _> = entries
        .iter()
        .enumerate()
        .map(|(place, it)| ((it.component, it.what.id()), place))
        .collect();
    let (mut flaws, mut waits_for) = (vec![None; entries.len()], vec![0_usize; entries.len()]);
    let mut dependants = vec![Vec::new(); entries.len()];
    for (place, entry) in entries.iter().enumerate().filter(|(_, it)| !it.standing.retracted) {
        let (grounds, missing) = state.grounds(*entry);
        let uncited = missing.first().map(|name| {
            (Validity::Unknown, format!("it cites '{name}', which was never recorded"))
        });
        flaws[place] = own_flaw(state, entry, today).or(uncited);
        for ground in grounds.iter().filter_map(|it| places.get(&(it.component, it.what.id()))) {
            dependants[*ground].push(place);
            waits_for[place] += 1;
        }
    }
    let mut ready: Vec<_> = (0..entries.len()).filter(|place| waits_for[*place] == 0).collect();
    while let Some(place) = ready.pop() {
        let (ground, status) = (entries[place], flaws[place].as_ref().map(|flaw: &Flaw| flaw.0));
        for &dependant in &dependants[place] {
            let why = match status {
                _ if ground.standing.retracted => Some("was retracted".into()),
                Some(broken @ (Validity::Stale | Validity::Conflicted | Validity::Invalid)) => {
                    Some(format!("is {broken}"))
                }
                _ => (entries[dependant].standing.predates_change_of(ground.standing))
                    .then(|| "has changed since".to_owned()),
            };
            if let Some(why) = why {
                let detail =
                    format!("it rests on {}:{}, which {why}", ground.component, ground.what.id());
                flaws[dependant] = Some((Validity::Stale, detail));
            }
            waits_for[dependant] -= 1;
            ready.extend((waits_for[dependant] == 0).then_some(dependant));
        }
    }
    for (flaw, _) in flaws.iter_mut().zip(waits_for).filter(|(_, waits_for)| *waits_for > 0) {
        *flaw =
            Some((Validity::Conflicted, "it rests on citations that go round in a circle".into()));
    }
    flaws
}

fn own_flaw(state: &State, entry: &Entry<'_>, today: &Today<'_>) -> Option<Flaw> {
    let id = entry.what.id();
    match entry.component {
        Component::Dependency => dependency(state.external_dependencies.get(id)?, today),
        Component::File => {
            let recorded = state.files.get(id)?.sha256.map(|digest| digest.to_string());
            file(id, recorded.as_deref(), today)
        }
        Component::Approval => approval(state.approvals.get(id)?, today.now),
        Component::Model if today.checks_model => {
            let has_assumptions = state.model_assumptions.current().next().is_some();
            match &today.world.model {
                Some(model) if model != id => Some((
                    if has_assumptions { Validity::Stale } else { Validity::RequiresReview },
                    format!("the work was done by '{id}', and '{model}' is to go on with it"),
                )),
                None if has_assumptions => Some((
                    Validity::Unknown,
                    "the run assumes this model; say which resumes it with --model".into(),
                )),
                _ => None,
            }
        }
        _ => None,
    }
}

fn file(path: &Name, recorded: Option<&str>, today: &Today<'_>) -> Option<Flaw> {
    match (today.files.get(path), recorded) {
        (Some(Sight::Has(digest)), Some(recorded)) if digest.to_string() == recorded => None,
        (Some(Sight::Gone), None) => None,
        (Some(Sight::Has(_)), _) => Some((Validity::Conflicted, format!("{path} has changed"))),
        (Some(Sight::Gone), Some(_)) => Some((Validity::Invalid, format!("{path} is gone"))),
        (Some(Sight::Unreadable(why)), _) => {
            Some((Validity::Unknown, format!("{path} cannot be read: {why}")))
        }
        (None, _) => Some((Validity::Unknown, format!("{path} was not looked at"))),
    }
}

fn dependency(declared: &Dependency, today: &Today<'_>) -> Option<Flaw> {
    let Dependency { resource, version, checksum, path, .. } = declared;
    if let Some(path) = path {
        return file(path, checksum.as_deref(), today);
    }
    let recorded = version.as_ref().or(checksum.as_ref());
    match (today.world.env.get(resource), recorded) {
        (Some(now), _) if [version, checksum].iter().any(|it| it.as_ref() == Some(now)) => None,
        (Some(now), Some(was)) => {
            Some((Validity::Conflicted, format!("it was {was} and is now {now}")))
        }
        (Some(_), None) => Some((Validity::Unknown, "it was declared with no version".into())),
        (None, _) if today.world.env.is_empty() => Some((
            Validity::Unknown,
            format!("give its version today, with --env {resource}=VERSION"),
        )),
        (None, _) => {
            Some((Validity::Invalid, "it is not among the versions that --env gives".into()))
        }
    }
}

fn approval(approval: &Approval, now: Timestamp) -> Option<Flaw> {
    match (approval.status, approval.expires_at) {
        (ApprovalStatus::Revoked, _) => Some((Validity::Invalid, "it was revoked".into())),
        (ApprovalStatus::Pending, _) => {
            Some((Validity::RequiresReview, "it has not been granted".into()))
        }
        (_, Some(end)) if end <= now => Some((Validity::Expired, format!("it ran out at {end}"))),
        _ => None,
    }
}

/// It informs, and changes no mode.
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
