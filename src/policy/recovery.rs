//! The settings that recovery uses to judge a run: how long it may be silent, and how to respond to
//! each risk that a monitor reports about it. A risk is named by its *trigger*, such as `loop`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ids::Name;
use crate::model::report::Mode;

/// How long a run may go without a new event before it counts as silent.
#[derive(Debug)]
pub struct SilenceLimits {
    /// The limit while one of the run's actions is started or in flight.
    pub open_claim: Duration,
    /// The limit at all other times.
    pub otherwise: Duration,
}

impl Default for SilenceLimits {
    fn default() -> Self {
        Self { open_claim: Duration::from_secs(600), otherwise: Duration::from_secs(3600) }
    }
}

/// The recovery mode that each well-known trigger calls for. A trigger with `None` is only noted.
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

/// The recovery mode that the config gives to each risk trigger. These override the built-in ones.
#[derive(Debug, Default)]
pub struct TriggerModes(pub BTreeMap<Name, Option<Mode>>);

impl TriggerModes {
    /// Returns `None` for an unknown trigger, and `Some(None)` for a known one that calls for no
    /// mode.
    fn find(&self, trigger: &Name) -> Option<Option<Mode>> {
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == trigger.as_str());
        self.0.get(trigger).copied().or(built_in.map(|(_, mode)| *mode))
    }

    /// Whether the trigger is configured or built in.
    pub fn knows(&self, trigger: &Name) -> bool {
        self.find(trigger).is_some()
    }

    /// Returns the mode that a trigger calls for, if any. An unknown trigger may be a serious one
    /// that was misspelt, so it calls for a person.
    pub fn mode_for(&self, trigger: &Name) -> Option<Mode> {
        self.find(trigger).unwrap_or(Some(Mode::RequestHuman))
    }
}
