//! Repairs: what must be done before a run may resume, each with a command if a person can do it.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::commands::CommandWriter;
use super::state::RunState;
use super::validation::{Validity, ValidityCheck};
use crate::model::ids::Name;
use crate::model::report::{Component, Mode};

/// The kinds of repair, in the order in which they are to be done. The log and the effects come
/// first, and each kind of fact comes before the kinds that cite it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RepairKind {
    /// The log is damaged.
    RepairLog,
    /// An action is in doubt, and someone must find out whether it was performed.
    ReconcileAction,
    /// An action is still in flight.
    AwaitAction,
    HumanReview,
    RenewApproval,
    RevalidateDependency,
    RevalidateFile,
    RevalidateModelState,
    RederiveEvidence,
    RederiveFinding,
    ReviewDecision,
    RevisePlan,
}

/// One thing that must be done before a run may resume.
#[derive(Clone, Debug, Serialize)]
pub struct Repair {
    pub kind: RepairKind,
    /// What is to be repaired, such as an item's id or an action's.
    pub target: String,
    /// Why the repair is needed, for people.
    pub reason: String,
    /// The mode that this repair calls for. Another repair may call for a more severe one.
    pub mode: Mode,
    /// A POSIX shell command for a person to run. `None` if no command helps, as when the agent
    /// must redo some work.
    pub command: Option<String>,
}

impl Repair {
    pub fn new(
        kind: RepairKind,
        target: impl ToString,
        mode: Mode,
        reason: impl Into<String>,
    ) -> Self {
        Self { kind, target: target.to_string(), reason: reason.into(), mode, command: None }
    }

    /// Adds the command that makes this repair.
    pub fn with_command(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// Returns the repair's name in a contract, such as `rederive_finding:f1`.
    pub fn action(&self) -> String {
        format!("{}:{}", self.kind, self.target)
    }
}

/// Returns the mode that a list of repairs calls for. With no repairs, the run can resume.
pub(super) fn most_severe_mode(repairs: &[Repair]) -> Mode {
    repairs.iter().map(|repair| repair.mode).max().unwrap_or(Mode::Resume)
}

/// Returns the repair for a check that blocks the run for more than a missing review. `full_path`
/// turns a recorded path into one that works from any directory.
pub(super) fn for_check(
    check: &ValidityCheck,
    state: &RunState,
    commands: &CommandWriter<'_>,
    full_path: &dyn Fn(&Name) -> String,
) -> Repair {
    let repair = |kind, mode| {
        let target = check.component_id.as_ref().map_or(check.name(), Name::to_string);
        let reason = format!("{} ({}): {}", check.name(), check.status, check.detail);
        Repair::new(kind, target, mode, reason)
    };
    let for_agent = |kind| repair(kind, Mode::RepairAndResume);
    let Some(id) = &check.component_id else {
        // The only check with no id that can fail is the progress, by exceeding its total.
        let total = state.progress.finished().to_string();
        return repair(RepairKind::HumanReview, Mode::RequestHuman)
            .with_command(commands.record("progress", &[("total", Some(&total))]));
    };
    let is_unknown = check.status == Validity::Unknown;
    match check.component {
        Component::Approval => {
            let fields = [("id", Some(id.as_str())), ("status", Some("granted"))];
            repair(RepairKind::RenewApproval, Mode::RequestHuman)
                .with_command(commands.record("approval", &fields))
        }
        Component::Dependency => {
            let mode = if is_unknown { Mode::RequestHuman } else { Mode::RepairAndResume };
            let command = dependency_command(id, check.status, state, commands, full_path);
            repair(RepairKind::RevalidateDependency, mode).with_command(command)
        }
        Component::File if is_unknown => for_agent(RepairKind::RevalidateFile)
            .with_command(commands.retract(Component::File, id)),
        Component::File => for_agent(RepairKind::RevalidateFile)
            .with_command(commands.record("file", &[("path", Some(&full_path(id)))])),
        Component::Model => {
            for_agent(RepairKind::RevalidateModelState).with_command(match &commands.world.model {
                Some(model) => commands.record("model", &[("id", Some(model.as_str()))]),
                None => commands.resume_as_recorded(state),
            })
        }
        Component::Assumption => for_agent(RepairKind::RevalidateModelState),
        Component::Evidence => for_agent(RepairKind::RederiveEvidence),
        Component::Finding => for_agent(RepairKind::RederiveFinding),
        Component::Decision => for_agent(RepairKind::ReviewDecision),
        _ => for_agent(RepairKind::RevisePlan),
    }
}

/// Returns the command that brings a recorded dependency into line with the world.
fn dependency_command(
    id: &Name,
    validity: Validity,
    state: &RunState,
    commands: &CommandWriter<'_>,
    full_path: &dyn Fn(&Name) -> String,
) -> String {
    let Some(declared) = state.external_dependencies.get(id) else {
        return commands.retract(Component::Dependency, id);
    };
    let record_again = |name: &str, value: &str| {
        let kind = declared.kind.as_deref();
        let fields = [("id", Some(id.as_str())), ("kind", kind), (name, Some(value))];
        commands.record("dependency", &fields)
    };
    let has_version = declared.version.is_some() || declared.checksum.is_some();
    match (&declared.path, commands.world.env.get(id)) {
        (Some(path), _) if validity == Validity::Conflicted => {
            record_again("path", &full_path(path))
        }
        (None, Some(version)) => record_again("version", version),
        (None, None) if has_version => commands.resume_as_recorded(state),
        _ => commands.retract(Component::Dependency, id),
    }
}
