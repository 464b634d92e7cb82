//! Implements [`ItemContent`] for each kind of fact: its id, what it cites, and which changes to it
//! matter.

use super::item::{Citation, ItemContent};
use crate::model::ids::Name;
use crate::model::report::{
    Assumption, Component, Constraint, Decision, Dependency, Evidence, Model, ObservedFile,
    PlanStep, ReportedApproval, ReportedFinding, Task,
};

/// What a decision or a step of the plan can cite.
const CITABLE: &[Component] = &[
    Component::Dependency,
    Component::File,
    Component::Evidence,
    Component::Finding,
    Component::Decision,
];

/// Evidence can come from a dependency or a file.
const CITABLE_BY_EVIDENCE: &[Component] = &[Component::Dependency, Component::File];

const CITABLE_BY_FINDING: &[Component] =
    &[Component::Dependency, Component::File, Component::Evidence, Component::Finding];

/// Returns a citation for each of `names`, every one of which must exist.
fn cite<'a>(names: &'a [Name], among: &'static [Component]) -> impl Iterator<Item = Citation<'a>> {
    names.iter().map(move |name| Citation { name, among, must_exist: true })
}

impl ItemContent for Dependency {
    fn id(&self) -> &Name {
        &self.resource
    }

    fn words(&self) -> String {
        self.version.clone().or(self.checksum.clone()).unwrap_or_else(|| "no version".into())
    }

    fn is_equivalent_to(&self, old: &Self, _: bool) -> bool {
        match self.checksum.as_ref().zip(old.checksum.as_ref()) {
            Some((new, old)) => new == old,
            None => (self.version.is_some() && self.version == old.version) || self == old,
        }
    }
}

impl ItemContent for ObservedFile {
    fn id(&self) -> &Name {
        &self.path
    }

    fn words(&self) -> String {
        self.sha256.map_or("gone".into(), |digest| digest.to_string())
    }

    fn is_equivalent_to(&self, old: &Self, _: bool) -> bool {
        self.sha256 == old.sha256
    }
}

impl ItemContent for Evidence {
    fn id(&self) -> &Name {
        &self.evidence_id
    }

    fn words(&self) -> String {
        self.summary.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        let among = CITABLE_BY_EVIDENCE;
        self.source.iter().map(|name| Citation { name, among, must_exist: false }).collect()
    }

    fn is_equivalent_to(&self, old: &Self, inputs_changed: bool) -> bool {
        match self.checksum.as_ref().zip(old.checksum.as_ref()) {
            Some((new, old)) => new == old,
            None => !inputs_changed && self == old,
        }
    }
}

impl ItemContent for ReportedFinding {
    fn id(&self) -> &Name {
        &self.finding_id
    }

    fn words(&self) -> String {
        self.claim.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, CITABLE_BY_FINDING).collect()
    }
}

impl ItemContent for Decision {
    fn id(&self) -> &Name {
        &self.decision_id
    }

    fn words(&self) -> String {
        self.decision.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, CITABLE).collect()
    }
}

impl ItemContent for PlanStep {
    fn id(&self) -> &Name {
        &self.id
    }

    fn words(&self) -> String {
        format!("{} ({})", self.title, self.status).trim_start().into()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, CITABLE).chain(cite(&self.depends_on, &[Component::Plan])).collect()
    }

    /// Editing a step, or moving it to `done`, does not make the steps that depend on it stale.
    fn is_equivalent_to(&self, _: &Self, inputs_changed: bool) -> bool {
        !inputs_changed
    }
}

impl ItemContent for Task {
    fn id(&self) -> &Name {
        &self.task_id
    }

    fn words(&self) -> String {
        self.description.clone()
    }
}

impl ItemContent for ReportedApproval {
    fn id(&self) -> &Name {
        &self.approval_id
    }

    fn words(&self) -> String {
        format!("{} ({})", self.subject.as_deref().unwrap_or("an approval"), self.status)
    }
}

impl ItemContent for Model {
    fn id(&self) -> &Name {
        &self.model
    }

    fn words(&self) -> String {
        match &self.provider {
            Some(provider) => format!("{} of {provider}", self.model),
            None => self.model.to_string(),
        }
    }

    fn is_equivalent_to(&self, old: &Self, _: bool) -> bool {
        let fingerprints = self.fingerprint.as_ref().zip(old.fingerprint.as_ref());
        self.model == old.model && fingerprints.is_none_or(|(new, old)| new == old)
    }
}

impl ItemContent for Assumption {
    fn id(&self) -> &Name {
        &self.item_id
    }

    fn words(&self) -> String {
        self.description.clone()
    }
}

impl ItemContent for Constraint {
    fn id(&self) -> &Name {
        &self.constraint_id
    }

    fn words(&self) -> String {
        self.sha256.clone()
    }
}
