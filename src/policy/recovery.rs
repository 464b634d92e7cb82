//! How long a run may be silent, and what each risk signal asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ids::Name;
use crate::model::report::Mode;

#[derive(Debug)]
pub struct Liveness {
    /// While one of its actions is started or in flight.
    pub open_claim: Duration,
    pub otherwise: Duration,
}

impl Default for Liveness {
    fn default() -> Self {
        Self { open_claim: Duration::from_secs(600), otherwise: Duration::from_secs(3600) }
    }
}

/// `None` only annotates.
const BUILT_IN: [(&str, Option<Mode>); 8] = [
    ("latency_anomaly", None),
    ("silent_abort", Some(Mode::RepairAndResume)),
    ("loop", Some(Mode::Replan)),
    ("error_cascade", Some(Mode::Wait)),
    ("token_runaway", Some(Mode::Wait)),
    ("governance_decay", Some(Mode::RequestHuman)),
    ("meltdown", Some(Mode::Rollback)),
    ("side_effect_duplicate", Some(Mode::Abort)),
];

#[derive(Debug, Default)]
pub struct Risks(pub BTreeMap<Name, Option<Mode>>);

impl Risks {
    fn find(&self, trigger: &Name) -> Option<Option<Mode>> {
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == trigger.as_str());
        self.0.get(trigger).copied().or(built_in.map(|(_, mode)| *mode))
    }

    pub fn knows(&self, trigger: &Name) -> bool {
        self.find(trigger).is_some()
    }

    /// A trigger that nobody has heard of may be a misspelt one, so it goes to a person.
    pub fn mode_for(&self, trigger: &Name) -> Option<Mode> {
        self.find(trigger).unwrap_or(Some(Mode::RequestHuman))
    }
}
