//! Decides whether one run may resume. Each problem becomes a repair that calls for a mode, and the
//! most severe mode wins.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::commands::CommandWriter;
use super::repair::{self, Repair, RepairKind};
use super::state::{RiskState, RunState};
use super::validation::{FileStates, ValidationContext, ValidityCheck, World, validate};
use crate::ledger::plans::status::{PlanStatus, StepState};
use crate::ledger::refusals::why_in_doubt;
use crate::model::action::{Action, Status};
use crate::model::halt::{Halt, HaltKind};
use crate::model::ids::Name;
use crate::model::report::Mode;
use crate::model::run::{Run, StateCheckpoint};
use crate::model::text::shell_word;
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// Everything that was read from the store and the disk in order to assess one run.
pub struct AssessmentInput {
    pub run: Run,
    pub state: RunState,
    /// The sequence of the run's newest event.
    pub sequence: u64,
    /// When the run or one of its descendants was last active.
    pub last_heard: Timestamp,
    /// The run's actions that are now started, in flight or unknown.
    pub open_actions: Vec<Action>,
    /// The run's recorded files, as they are on disk now.
    pub files: FileStates,
    /// The run's checkpoints, oldest first. These are needed only if the run has risks, to suggest
    /// where to rewind to.
    pub checkpoints: Vec<StateCheckpoint>,
    /// The halt on the run or on its agent, if there is one.
    pub halt: Option<Halt>,
    /// The certified plan that the run is under. It is read only for the run that is to be resumed.
    pub plan: Option<PlanStatus>,
}

/// What is the same for the assessments of a run and of all its descendants.
pub struct AssessmentContext<'a> {
    pub world: &'a World,
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// How a suggested command starts: `continuum`, and any flags that point it at this ledger.
    pub program: &'a str,
    /// The directory that recorded paths are relative to.
    pub project: &'a Path,
}

/// Whether a run has been silent for longer than `liveness.json` allows.
#[derive(Clone, Debug, Serialize)]
pub struct LivenessReport {
    /// Which limit applies: `open_claim` while an action is started or in flight, or else
    /// `otherwise`.
    pub phase: &'static str,
    pub max_silence_seconds: u64,
    /// True if the run is open and has been silent for longer than the limit.
    pub breached: bool,
    /// How many seconds the run has been silent.
    pub last_append_age: u64,
}

/// A risk that has been signalled and not yet dealt with.
#[derive(Clone, Debug, Serialize)]
pub struct OpenRisk {
    pub trigger: Name,
    /// The mode that the risk calls for, or `None` if the policy only takes note of it.
    pub mode: Option<Mode>,
    pub detail: Option<String>,
    pub count: u64,
}

/// What was found out about one run.
pub struct Assessment {
    pub case: AssessmentInput,
    pub checks: Vec<ValidityCheck>,
    /// What must be done before the run resumes, in order.
    pub repairs: Vec<Repair>,
    pub liveness: LivenessReport,
    pub risks: Vec<OpenRisk>,
}

impl AssessmentInput {
    /// Whether the run needs nobody's attention: it has not been silent for too long, and has no
    /// action in doubt. A risk with no mode is only noted, and does not make the run unhealthy.
    pub fn is_healthy(&self, policy: &Policy, now: Timestamp) -> bool {
        !self.liveness(policy, now).breached
            && self.in_doubt().next().is_none()
            && self.risks(policy).iter().all(|risk| risk.mode.is_none())
    }

    pub fn liveness(&self, policy: &Policy, now: Timestamp) -> LivenessReport {
        let limits = &policy.liveness;
        let has_open_claim =
            self.open_actions.iter().any(|action| action.status != Status::Unknown);
        let (phase, limit) = if has_open_claim {
            ("open_claim", limits.open_claim)
        } else {
            ("otherwise", limits.otherwise)
        };
        let age = self.last_heard.until(now);
        LivenessReport {
            phase,
            max_silence_seconds: limit.as_secs(),
            breached: self.run.is_open() && age > limit,
            last_append_age: age.as_secs(),
        }
    }

    /// Returns the risks that are still open. A new plan deals with a risk that calls for `replan`,
    /// and a rewind with one that calls for `rollback`.
    pub fn risks(&self, policy: &Policy) -> Vec<OpenRisk> {
        let open = |(trigger, risk): (&Name, &RiskState)| {
            let mode = policy.risks.mode_for(trigger);
            let is_answered = (mode == Some(Mode::Replan) && risk.replanned_at.is_some())
                || (mode == Some(Mode::Rollback) && risk.rewound);
            (!is_answered).then(|| OpenRisk {
                trigger: trigger.clone(),
                mode,
                detail: risk.detail.clone(),
                count: risk.count,
            })
        };
        self.state.risks.iter().filter_map(open).collect()
    }

    pub fn in_doubt(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.is_in_doubt())
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.status == Status::InFlight)
    }

    /// Returns the routed claims that the gateway never sent. These are harmless.
    pub fn unsent(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.status == Status::Started && action.routed)
    }
}

impl Assessment {
    /// Assesses one run. `is_root` is true for the run that is to be resumed, and false for its
    /// descendants.
    pub fn of(case: AssessmentInput, setting: &AssessmentContext<'_>, is_root: bool) -> Self {
        let AssessmentContext { world, policy, now, .. } = *setting;
        let context = ValidationContext { world, files: &case.files, now, checks_model: is_root };
        let checks = if case.run.is_open() { validate(&case.state, &context) } else { Vec::new() };
        let liveness = case.liveness(policy, now);
        let risks = case.risks(policy);
        let mut assessment = Self { case, checks, repairs: Vec::new(), liveness, risks };
        assessment.repairs = assessment.needed_repairs(setting, is_root);
        assessment.put_in_order();
        assessment
    }

    pub fn mode(&self) -> Mode {
        repair::most_severe_mode(&self.repairs)
    }

    /// Whether the only thing that holds the run up is that no person has confirmed its agent's
    /// reports.
    pub fn lacks_only_review(&self) -> bool {
        !self.repairs.is_empty() && self.repairs.len() == self.case.state.unreviewed().len()
    }

    /// Adds a repair if `child` may not resume. The parent's mode is then at least `request_human`.
    pub fn add_child_repair(&mut self, child: &Self) {
        let name = &child.case.run.run_id;
        let mode = child.mode();
        if mode != Mode::Resume {
            let reason = format!("its child '{name}' is at {mode}");
            let target = format!("child:{name}");
            self.repairs.push(human_review(target, mode.max(Mode::RequestHuman), reason));
        }
    }

    /// Sorts the repairs into the order in which they are to be done.
    pub fn put_in_order(&mut self) {
        self.repairs.sort_by(|a, b| (a.kind, &a.target).cmp(&(b.kind, &b.target)));
    }

    /// Lists everything that keeps the run from resuming, apart from its children.
    fn needed_repairs(&self, setting: &AssessmentContext<'_>, is_root: bool) -> Vec<Repair> {
        let AssessmentInput { run, state, sequence, halt, .. } = &self.case;
        let commands =
            CommandWriter { program: setting.program, run: &run.run_id, world: setting.world };
        let mut repairs = self.action_repairs(setting, &commands);
        if !run.is_open() {
            // A closed child is simply finished, and holds up its parent only by its open actions.
            if is_root {
                let reason = format!(
                    "the run is {}, and the gateway refuses new effects for it",
                    run.status
                );
                repairs.push(human_review("closed", Mode::Abort, reason));
            }
            return repairs;
        }
        if let Some(halt) = halt {
            repairs.push(halt_repair(halt, setting.program));
        }

        let full_path =
            |path: &Name| setting.project.join(path.as_str()).to_string_lossy().into_owned();
        for check in &self.checks {
            if check.blocks(setting.world) && !check.is_only_unreviewed {
                repairs.push(repair::for_check(check, state, &commands, &full_path));
            }
        }

        repairs.extend(self.case.plan.iter().flat_map(plan_repairs));

        let unreviewed = state.unreviewed();
        let scope = unreviewed.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        for part in &unreviewed {
            let reason = format!("no person has confirmed the reported {part}");
            let command = commands.confirm(&scope, *sequence);
            repairs.push(human_review(part, Mode::RequestHuman, reason).with_command(command));
        }
        for id in state.consumed_authorities.keys() {
            let target = format!("authority:{id}");
            let reason =
                format!("it has used up the authority '{id}', which it must not use again");
            let command = commands.confirm("risks", *sequence);
            repairs.push(human_review(target, Mode::RequestHuman, reason).with_command(command));
        }
        for risk in &self.risks {
            repairs.extend(self.risk_repair(risk, setting, &commands));
        }
        if let LivenessReport { breached: true, max_silence_seconds, .. } = self.liveness {
            let limit = humantime::format_duration(Duration::from_secs(max_silence_seconds));
            let reason = format!(
                "it has been silent for more than {limit}; make sure that its agent is not still at work"
            );
            repairs.push(
                human_review("liveness", Mode::Wait, reason)
                    .with_command(commands.record("heartbeat", &[])),
            );
        }
        repairs
    }

    /// Returns a repair for each action that is in doubt or in flight.
    fn action_repairs(
        &self,
        setting: &AssessmentContext<'_>,
        commands: &CommandWriter<'_>,
    ) -> Vec<Repair> {
        let mode = if setting.world.tolerates_unknown { Mode::Wait } else { Mode::RequestHuman };
        let doubts = self.case.in_doubt().map(|action| {
            let reason =
                format!("{} may have been performed: {}", action.identity, why_in_doubt(action));
            // The command probes or lists, and never gives a verdict. A verdict that someone pasted
            // without checking the upstream could lose an effect, or repeat one.
            let commands = CommandWriter { run: &action.run_id, ..*commands };
            let command = match setting.policy.probe_for(action) {
                Some(_) => commands.write("reconcile", &[], &[]),
                None => commands.write("actions", &[("status", &action.status.to_string())], &[]),
            };
            Repair::new(RepairKind::ReconcileAction, action.id, mode, reason).with_command(command)
        });
        let flights = self.case.in_flight().map(|action| {
            let activity = if action.is_at_tool() {
                "a tool call is still performing"
            } else {
                "a gateway is still sending"
            };
            let reason = format!("{activity} {}", action.identity);
            Repair::new(RepairKind::AwaitAction, action.id, Mode::Wait, reason)
        });
        doubts.chain(flights).collect()
    }

    /// Returns the repair for a risk, or `None` if the policy only takes note of it.
    fn risk_repair(
        &self,
        risk: &OpenRisk,
        setting: &AssessmentContext<'_>,
        commands: &CommandWriter<'_>,
    ) -> Option<Repair> {
        let OpenRisk { trigger, mode, detail, .. } = risk;
        let mode = (*mode)?;
        let command = match mode {
            Mode::Abort => commands.write("complete", &[("abort", "")], &[]),
            Mode::Rollback => {
                let first = self.case.state.risks.get(trigger)?.first;
                let checkpoints = &self.case.checkpoints;
                let target = match checkpoints.iter().rfind(|taken| taken.source_sequence < first) {
                    Some(before_risk) => format!("v{}", before_risk.version),
                    None => "event:1".into(),
                };
                commands.write("rewind", &[("to", &target)], &[])
            }
            _ => commands.confirm("risks", self.case.sequence),
        };
        let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let unmapped = if setting.policy.risks.knows(trigger) {
            ""
        } else {
            ", which risk-policy.json does not name,"
        };
        let reason =
            format!("the risk {}{unmapped} was signalled{detail}", shell_word(trigger.as_str()));
        Some(human_review(format!("risk:{trigger}"), mode, reason).with_command(command))
    }
}

/// Returns a repair for each step that waits for a person's decision, or whose evidence is stale.
fn plan_repairs(plan: &PlanStatus) -> impl Iterator<Item = Repair> {
    plan.steps.iter().filter_map(|step| {
        let (kind, mode) = match step.state {
            StepState::NeedsPerson => (RepairKind::HumanReview, Mode::RequestHuman),
            StepState::Stale => (RepairKind::RederiveEvidence, Mode::RepairAndResume),
            _ => return None,
        };
        let repair = Repair::new(kind, format!("step:{}", step.id), mode, step.sentence());
        Some(Repair { command: step.next.clone(), ..repair })
    })
}

fn human_review(target: impl ToString, mode: Mode, reason: String) -> Repair {
    Repair::new(RepairKind::HumanReview, target, mode, reason)
}

fn halt_repair(Halt { kind, order, .. }: &Halt, program: &str) -> Repair {
    let reason = format!("{} is {kind}", order.target);
    match kind {
        HaltKind::Revoked => human_review(kind, Mode::Abort, reason),
        // The run was frozen along with an ancestor, and that ancestor is the one to thaw.
        HaltKind::Frozen if order.with.is_some() => human_review(kind, Mode::RequestHuman, reason),
        HaltKind::Frozen => human_review(kind, Mode::RequestHuman, reason)
            .with_command(format!("{program} thaw {}", order.target.flag())),
    }
}
