//! A run's state: everything that has been recorded about its work. `fold.rs` builds it from
//! events.
//!
//! A checkpoint records the digest of this JSON. A field that is added later must therefore be left
//! out of the JSON while it is empty, or old checkpoints would no longer match.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::item::{AnyItems, Item, ItemRef, ItemStatus, Items};
use crate::model::ids::{ActionId, AuthorityId, Name, RunId};
use crate::model::report::{
    Assumption, Component, Constraint, Decision, Dependency, Evidence, Mode, Model, ObservedFile,
    PlanStep, ReportedApproval, ReportedFinding, ReviewScope, Summary, Task,
};
use crate::model::text::WireName;

/// Everything that has been recorded about one run's work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunState {
    pub goal: Goal,
    pub progress: Progress,
    pub external_dependencies: Items<Dependency>,
    pub files: Items<ObservedFile>,
    pub evidence: Items<Evidence>,
    pub findings: Items<ReportedFinding>,
    pub decisions: Items<Decision>,
    pub plan: Items<PlanStep>,
    pub pending_work: Items<Task>,
    pub model: Option<Item<Model>>,
    pub model_assumptions: Items<Assumption>,
    /// The constraints that were recorded by their digests.
    pub pins: Items<Constraint>,
    /// The agent's latest notes. Nothing can cite them, so they need no review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    // A rewind keeps the fields below. They describe the outside world, which a rewind cannot undo.
    pub approvals: Items<ReportedApproval>,
    /// The risks that no person has confirmed, by trigger.
    pub risks: BTreeMap<Name, RiskState>,
    /// The authorities that the run has used and no person has confirmed, each with its event's
    /// sequence.
    pub consumed_authorities: BTreeMap<AuthorityId, u64>,
    /// The runs that were started under this run, or forked from it.
    pub children: Vec<RunId>,
    /// For a fork, the parent's actions that were in doubt when it was made.
    pub carried_actions: Vec<ActionId>,
    pub recoveries: Recoveries,
}

/// What a run is to achieve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    pub description: String,
    pub constraints: Vec<String>,
    /// Starts at 1, and rises whenever the description or the constraints change.
    pub version: u64,
    #[serde(flatten)]
    pub status: ItemStatus,
}

/// Counts of a run's units of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub total: Option<u64>,
    pub completed: u64,
    /// How many units remain. If there is a total, this is the total less the finished units.
    pub pending: u64,
    pub failed: u64,
    #[serde(flatten)]
    pub status: ItemStatus,
}

/// A summary of the signals for one risk trigger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RiskState {
    /// The detail of the latest signal.
    pub detail: Option<String>,
    pub count: u64,
    /// The sequence of the first signal since the run was last rewound past this risk.
    pub first: u64,
    /// The sequence of the latest signal.
    pub latest: u64,
    /// The sequence of the first change of plan after the latest signal.
    pub replanned_at: Option<u64>,
    /// True if the run has been rewound to before the first signal.
    pub rewound: bool,
}

/// The times that `resume --repair` has been run, and what the last of them found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recoveries {
    pub attempts: u64,
    pub last_attempt_mode: Option<Mode>,
    pub last_attempt_steps: Vec<String>,
}

impl Progress {
    /// Returns how many units have completed or failed.
    pub fn finished(&self) -> u64 {
        self.completed.saturating_add(self.failed)
    }

    /// Returns a message if more units have finished than the total allows.
    pub fn excess(&self) -> Option<String> {
        let total = self.total.filter(|total| self.finished() > *total)?;
        Some(format!(
            "{} completed and {} failed are more than the total of {total}",
            self.completed, self.failed
        ))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} completed, {} pending, {} failed",
            self.completed, self.pending, self.failed
        )?;
        self.total.map_or(Ok(()), |total| write!(f, ", of {total}"))
    }
}

/// A run's progress, in units of work.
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

/// The result of looking up an item's citations.
pub(super) struct CitedItems<'a> {
    pub found: Vec<ItemRef<'a>>,
    /// The names that should exist and were never recorded.
    pub missing: Vec<&'a Name>,
}

/// Borrows the field of the state that holds a component's items, with `&` or with `&mut`. Returns
/// from the calling function with `None` for a component that is not a list.
macro_rules! items_of {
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

impl RunState {
    fn items(&self, component: Component) -> Option<&dyn AnyItems> {
        items_of!(self, component, &)
    }

    pub(super) fn items_mut(&mut self, component: Component) -> Option<&mut dyn AnyItems> {
        items_of!(self, component, &mut)
    }

    fn model_ref(&self) -> Option<ItemRef<'_>> {
        let model = self.model.as_ref()?;
        Some(ItemRef {
            component: Component::Model,
            content: &model.content,
            status: &model.status,
        })
    }

    /// Returns every item, including the retracted ones. The goal and the progress are not items.
    pub fn entries(&self) -> impl Iterator<Item = ItemRef<'_>> {
        Component::ALL.iter().flat_map(|&component| {
            let all = self.items(component).into_iter().flat_map(AnyItems::all);
            let model = self.model_ref().filter(|_| component == Component::Model);
            all.map(move |(part, status)| ItemRef { component, content: part, status }).chain(model)
        })
    }

    /// Returns an item even if it is retracted. The model is not found this way.
    pub fn find(&self, component: Component, id: &Name) -> Option<ItemRef<'_>> {
        let (part, status) = self.items(component)?.find(id)?;
        Some(ItemRef { component, content: part, status })
    }

    /// Looks up everything that `item` cites. An assumption always relies on the model.
    pub(super) fn cited_by<'a>(&'a self, item: ItemRef<'a>) -> CitedItems<'a> {
        let mut cited = CitedItems { found: Vec::new(), missing: Vec::new() };
        if item.component == Component::Assumption {
            cited.found.extend(self.model_ref());
        }
        for citation in item.content.citations() {
            let found_before = cited.found.len();
            for &component in citation.among {
                // The finding `x` may cite the evidence `x`, and that is not a citation of itself.
                let is_itself = component == item.component && citation.name == item.content.id();
                if !is_itself {
                    cited.found.extend(self.find(component, citation.name));
                }
            }
            if citation.must_exist && cited.found.len() == found_before {
                cited.missing.push(citation.name);
            }
        }
        cited
    }

    /// Returns the parts of the state in which an agent has reported something that no person has
    /// confirmed.
    pub fn unreviewed(&self) -> Vec<ReviewScope> {
        let facts = self.entries().find_map(|item| item.status.unreviewed);
        [
            (ReviewScope::Goal, self.goal.status.unreviewed),
            (ReviewScope::Progress, self.progress.status.unreviewed),
            (ReviewScope::Facts, facts),
        ]
        .into_iter()
        .filter_map(|(review, since)| since.map(|_| review))
        .collect()
    }

    /// Returns the path of each file whose digest is recorded, as a dependency or as an observed
    /// file.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        let dependencies =
            self.external_dependencies.current().filter_map(|item| item.content.path.as_ref());
        dependencies.chain(self.files.current().map(|file| &file.content.path))
    }
}
