//! For each kind of part: its name, what it rests on, and when it has become something else.

use super::item::{Citation, Part};
use crate::model::ids::Name;
use crate::model::report::{
    Approval, Assumption, Component, Constraint, Decision, Dependency, Evidence, Finding, Model,
    ObservedFile, PlanStep, Task,
};

/// Each kind may cite those before it, and a finding or a decision its own kind too.
const GROUNDS: &[Component] = &[
    Component::Dependency,
    Component::File,
    Component::Evidence,
    Component::Finding,
    Component::Decision,
];

fn cite<'a>(names: &'a [Name], among: &'static [Component]) -> impl Iterator<Item = Citation<'a>> {
    names.iter().map(move |name| Citation { name, among, must_exist: true })
}

impl Part for Dependency {
    fn id(&self) -> &Name {
        &self.resource
    }

    fn words(&self) -> String {
        self.version.clone().or(self.checksum.clone()).unwrap_or_else(|| "no version".into())
    }

    fn stands_for(&self, old: &Self, _: bool) -> bool {
        match self.checksum.as_ref().zip(old.checksum.as_ref()) {
            Some((new, old)) => new == old,
            None => self.version.is_some() && self.version == old.version || self == old,
        }
    }
}

impl Part for ObservedFile {
    fn id(&self) -> &Name {
        &self.path
    }

    fn words(&self) -> String {
        self.sha256.map_or("gone".into(), |digest| digest.to_string())
    }

    fn stands_for(&self, old: &Self, _: bool) -> bool {
        self.sha256 == old.sha256
    }
}

impl Part for Evidence {
    fn id(&self) -> &Name {
        &self.evidence_id
    }

    fn words(&self) -> String {
        self.summary.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        let among = &GROUNDS[..2];
        self.source.iter().map(|name| Citation { name, among, must_exist: false }).collect()
    }

    fn stands_for(&self, old: &Self, is_rederived: bool) -> bool {
        match self.checksum.as_ref().zip(old.checksum.as_ref()) {
            Some((new, old)) => new == old,
            None => !is_rederived && self == old,
        }
    }
}

impl Part for Finding {
    fn id(&self) -> &Name {
        &self.finding_id
    }

    fn words(&self) -> String {
        self.claim.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, &GROUNDS[..4]).collect()
    }
}

impl Part for Decision {
    fn id(&self) -> &Name {
        &self.decision_id
    }

    fn words(&self) -> String {
        self.decision.clone()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, GROUNDS).collect()
    }
}

impl Part for PlanStep {
    fn id(&self) -> &Name {
        &self.id
    }

    fn words(&self) -> String {
        format!("{} ({})", self.title, self.status).trim_start().into()
    }

    fn citations(&self) -> Vec<Citation<'_>> {
        cite(&self.evidence, GROUNDS).chain(cite(&self.depends_on, &[Component::Plan])).collect()
    }

    /// Getting on with a step is no change to it.
    fn stands_for(&self, _: &Self, is_rederived: bool) -> bool {
        !is_rederived
    }
}

impl Part for Task {
    fn id(&self) -> &Name {
        &self.task_id
    }

    fn words(&self) -> String {
        self.description.clone()
    }
}

impl Part for Approval {
    fn id(&self) -> &Name {
        &self.approval_id
    }

    fn words(&self) -> String {
        format!("{} ({})", self.subject.as_deref().unwrap_or("an approval"), self.status)
    }
}

impl Part for Model {
    fn id(&self) -> &Name {
        &self.model
    }

    fn words(&self) -> String {
        self.provider
            .as_ref()
            .map_or(self.model.to_string(), |by| format!("{} of {by}", self.model))
    }

    fn stands_for(&self, old: &Self, _: bool) -> bool {
        let fingerprints = self.fingerprint.as_ref().zip(old.fingerprint.as_ref());
        self.model == old.model && fingerprints.is_none_or(|(new, old)| new == old)
    }
}

impl Part for Assumption {
    fn id(&self) -> &Name {
        &self.item_id
    }

    fn words(&self) -> String {
        self.description.clone()
    }
}

impl Part for Constraint {
    fn id(&self) -> &Name {
        &self.constraint_id
    }

    fn words(&self) -> String {
        self.sha256.clone()
    }
}
