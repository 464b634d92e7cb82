//! A run's state: the fold of its events. A checkpoint seals this JSON, so a field that is added
//! later must be left out of it while it is empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::item::{Entry, Item, ItemStatus, Items, Shelf};
use crate::model::ids::{ActionId, AuthorityId, Name, RunId};
use crate::model::report::{
    Approval, Assumption, Component, Constraint, Decision, Dependency, Evidence, Finding, Mode,
    Model, ObservedFile, PlanStep, Review, Summary, Task,
};
use crate::model::text::WireName;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub goal: Goal,
    pub progress: Progress,
    pub external_dependencies: Items<Dependency>,
    pub files: Items<ObservedFile>,
    pub evidence: Items<Evidence>,
    pub findings: Items<Finding>,
    pub decisions: Items<Decision>,
    pub plan: Items<PlanStep>,
    pub pending_work: Items<Task>,
    pub model: Option<Item<Model>>,
    pub model_assumptions: Items<Assumption>,
    pub pins: Items<Constraint>,
    /// The latest. Nothing rests on it, so it needs no review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    // A rewind keeps the rest: it is of the world, and not of the work.
    pub approvals: Items<Approval>,
    pub risks: BTreeMap<Name, Risk>,
    /// Each with the sequence at which it was consumed.
    pub consumed_authorities: BTreeMap<AuthorityId, u64>,
    pub children: Vec<RunId>,
    pub carried_actions: Vec<ActionId>,
    pub recoveries: Recoveries,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    pub description: String,
    pub constraints: Vec<String>,
    pub version: u64,
    #[serde(flatten)]
    pub standing: ItemStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub total: Option<u64>,
    pub completed: u64,
    pub pending: u64,
    pub failed: u64,
    #[serde(flatten)]
    pub standing: ItemStatus,
}

/// The signals of one trigger that no person has confirmed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Risk {
    pub detail: Option<String>,
    pub count: u64,
    /// The sequences of the first since the last rewind, and of the latest.
    pub first: u64,
    pub latest: u64,
    /// The sequence at which the plan first changed after them.
    pub replanned_at: Option<u64>,
    /// The run was rewound to before them.
    pub rewound: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recoveries {
    pub attempts: u64,
    pub last_attempt_mode: Option<Mode>,
    pub last_attempt_steps: Vec<String>,
}

impl Progress {
    pub fn finished(&self) -> u64 {
        self.completed.saturating_add(self.failed)
    }

    /// Why the counters cannot be right.
    pub fn excess(&self) -> Option<String> {
        let total = self.total.filter(|total| self.finished() > *total)?;
        Some(format!(
            "{} completed and {} failed are more than the total of {total}",
            self.completed, self.failed
        ))
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} completed, {} pending, {} failed",
            self.completed, self.pending, self.failed
        )?;
        self.total.map_or(Ok(()), |total| write!(f, ", of {total}"))
    }
}

/// Progress as replies give it.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Counters {
    completed: u64,
    pending: u64,
    failed: u64,
    total: Option<u64>,
}

impl From<&Progress> for Counters {
    fn from(&Progress { total, completed, pending, failed, .. }: &Progress) -> Self {
        Self { completed, pending, failed, total }
    }
}

macro_rules! shelf {
    ($state:ident, $component:ident, $($borrow:tt)+) => {
        Some(match $component {
            Component::Dependency => $($borrow)+ $state.external_dependencies,
            Component::File => $($borrow)+ $state.files,
            Component::Evidence => $($borrow)+ $state.evidence,
            Component::Finding => $($borrow)+ $state.findings,
            Component::Decision => $($borrow)+ $state.decisions,
            Component::Plan => $($borrow)+ $state.plan,
            Component::PendingWork => $($borrow)+ $state.pending_work,
            Component::Approval => $($borrow)+ $state.approvals,
            Component::Assumption => $($borrow)+ $state.model_assumptions,
            Component::Constraint => $($borrow)+ $state.pins,
            Component::Goal | Component::Progress | Component::Model => return None,
        })
    };
}

impl State {
    fn shelf(&self, component: Component) -> Option<&dyn Shelf> {
        shelf!(self, component, &)
    }

    pub(super) fn shelf_mut(&mut self, component: Component) -> Option<&mut dyn Shelf> {
        shelf!(self, component, &mut)
    }

    fn model_entry(&self) -> Option<Entry<'_>> {
        let Item { what, standing } = self.model.as_ref()?;
        Some(Entry { component: Component::Model, what, standing })
    }

    /// Everything but the goal and the progress, retracted or not.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        Component::ALL.iter().flat_map(|&component| {
            let all = self.shelf(component).into_iter().flat_map(Shelf::all);
            let model = self.model_entry().filter(|_| component == Component::Model);
            all.map(move |(what, standing)| Entry { component, what, standing }).chain(model)
        })
    }

    pub fn find(&self, component: Component, id: &Name) -> Option<Entry<'_>> {
        let (what, standing) = self.shelf(component)?.find(id)?;
        Some(Entry { component, what, standing })
    }

    /// What an entry rests on, and the names that it cites in vain.
    pub fn grounds<'a>(&'a self, entry: Entry<'a>) -> (Vec<Entry<'a>>, Vec<&'a Name>) {
        let mut found =
            Vec::from_iter(self.model_entry().filter(|_| entry.component == Component::Assumption));
        let mut missing = Vec::new();
        for citation in entry.what.citations() {
            let is_other = |component: &&Component| {
                (**component, citation.name) != (entry.component, entry.what.id())
            };
            let (among, before) = (citation.among.iter().filter(is_other), found.len());
            found.extend(among.filter_map(|component| self.find(*component, citation.name)));
            missing.extend((citation.must_exist && found.len() == before).then_some(citation.name));
        }
        (found, missing)
    }

    /// What of it an agent has reported and no person has confirmed.
    pub fn unreviewed(&self) -> Vec<Review> {
        let facts = self.entries().find_map(|entry| entry.standing.unreviewed);
        [
            (Review::Goal, self.goal.standing.unreviewed),
            (Review::Progress, self.progress.standing.unreviewed),
            (Review::Facts, facts),
        ]
        .into_iter()
        .filter_map(|(review, since)| since.map(|_| review))
        .collect()
    }

    /// The files whose digests it holds.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        let dependencies =
            self.external_dependencies.current().filter_map(|it| it.what.path.as_ref());
        dependencies.chain(self.files.current().map(|file| &file.what.path))
    }
}
