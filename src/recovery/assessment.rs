//! One run's verdict. Everything that is amiss asks for a repair and a mode; the most severe wins.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::repair::{self, Commands, Kind, Repair};
use super::state::{Risk, State};
use super::validation::{Check, Sights, Today, World, validate};
use crate::ledger::refusals::why_in_doubt;
use crate::model::action::{Action, Status};
use crate::model::halt::{Halt, HaltKind};
use crate::model::ids::Name;
use crate::model::report::Mode;
use crate::model::run::{Checkpoint, Run};
use crate::model::text::shell_word;
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// All that was read of one run.
pub struct Case {
    pub run: Run,
    pub state: State,
    /// The sequence of its newest event.
    pub sequence: u64,
    /// When it or a descendant last showed life.
    pub last_heard: Timestamp,
    /// Its actions that are started, in flight or unknown, as they stand now.
    pub open_actions: Vec<Action>,
    pub files: Sights,
    /// Oldest first. Needed only if it has risks.
    pub checkpoints: Vec<Checkpoint>,
    /// Its own or its agent's.
    pub halt: Option<Halt>,
}

/// What the runs of one family are judged by.
pub struct Setting<'a> {
    pub world: &'a World,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub program: &'a str,
    pub project: &'a Path,
}

#[derive(Clone, Debug, Serialize)]
pub struct Liveness {
    pub phase: &'static str,
    pub max_silence_seconds: u64,
    pub breached: bool,
    /// In seconds.
    pub last_append_age: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct LiveRisk {
    pub trigger: Name,
    /// `None` if it only annotates.
    pub mode: Option<Mode>,
    pub detail: Option<String>,
    pub count: u64,
}

pub struct Assessment {
    pub case: Case,
    pub checks: Vec<Check>,
    /// In the order in which they are to be done.
    pub repairs: Vec<Repair>,
    pub liveness: Liveness,
    pub risks: Vec<LiveRisk>,
}

impl Case {
    pub fn liveness(&self, policy: &Policy, now: Timestamp) -> Liveness {
        let limits = &policy.liveness;
        let (phase, limit) = match self.open_actions.iter().any(|it| it.status != Status::Unknown) {
            true => ("open_claim", limits.open_claim),
            false => ("otherwise", limits.otherwise),
        };
        let age = self.last_heard.until(now);
        Liveness {
            phase,
            max_silence_seconds: limit.as_secs(),
            breached: self.run.is_open() && age > limit,
            last_append_age: age.as_secs(),
        }
    }

    /// Those that no new plan or rewind has answered.
    pub fn risks(&self, policy: &Policy) -> Vec<LiveRisk> {
        let live = |(trigger, risk): (&Name, &Risk)| {
            let mode = policy.risks.mode_for(trigger);
            let is_answered = (mode == Some(Mode::Replan) && risk.replanned_at.is_some())
                || (mode == Some(Mode::Rollback) && risk.rewound);
            let (trigger, detail) = (trigger.clone(), risk.detail.clone());
            (!is_answered).then_some(LiveRisk { trigger, mode, detail, count: risk.count })
        };
        self.state.risks.iter().filter_map(live).collect()
    }

    pub fn in_doubt(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.is_in_doubt())
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.status == Status::InFlight)
    }

    /// Routed claims, which the gateway has not sent.
    pub fn unsent(&self) -> impl Iterator<Item = &Action> {
        self.open_actions.iter().filter(|action| action.status == Status::Started && action.routed)
    }
}

impl Assessment {
    /// `is_root` is whether this is the run that is to be resumed, and not one of its descendants.
    pub fn of(case: Case, setting: &Setting<'_>, is_root: bool) -> Self {
        let Setting { world, policy, now, .. } = *setting;
        let today = Today { world, files: &case.files, now, checks_model: is_root };
        let checks = if case.run.is_open() { validate(&case.state, &today) } else { Vec::new() };
        let (liveness, risks) = (case.liveness(policy, now), case.risks(policy));
        let mut assessment = Self { case, checks, repairs: Vec::new(), liveness, risks };
        assessment.repairs = assessment.needed(setting, is_root);
        assessment.put_in_order();
        assessment
    }

    pub fn mode(&self) -> Mode {
        self.repairs.iter().map(|repair| repair.mode).max().unwrap_or(Mode::Resume)
    }

    /// Whether all that holds it up is that no person has confirmed its agent's reports.
    pub fn lacks_only_review(&self) -> bool {
        !self.repairs.is_empty() && self.repairs.len() == self.case.state.unreviewed().len()
    }

    /// A child that may not go on holds up its parent: for a person, or for worse.
    pub fn heed_child(&mut self, child: &Self) {
        let (name, mode) = (&child.case.run.run_id, child.mode());
        if mode != Mode::Resume {
            let reason = format!("its child '{name}' is at {mode}");
            let target = format!("child:{name}");
            self.repairs.push(Repair::new(
                Kind::HumanReview,
                target,
                mode.max(Mode::RequestHuman),
                reason,
            ));
        }
    }

    pub fn put_in_order(&mut self) {
        self.repairs.sort_by(|a, b| (a.kind, &a.target).cmp(&(b.kind, &b.target)));
    }

    fn needed(&self, setting: &Setting<'_>, is_root: bool) -> Vec<Repair> {
        let Case { run, state, sequence, .. } = &self.case;
        let commands =
            Commands { program: setting.program, run: &run.run_id, world: setting.world };
        let review = |target: &dyn ToString, mode, reason: String| {
            Repair::new(Kind::HumanReview, target.to_string(), mode, reason)
        };
        let mut repairs = self.of_actions(setting, &commands);
        if !run.is_open() {
            let reason =
                format!("the run is {}, and the gateway refuses new effects for it", run.status);
            repairs.extend(is_root.then(|| review(&"closed", Mode::Abort, reason)));
            return repairs;
        }
        repairs.extend(self.case.halt.iter().map(|Halt { kind, order, .. }| {
            let (reason, target) = (format!("{} is {kind}", order.target), order.target.flag());
            match (kind, &order.with) {
                (HaltKind::Revoked, _) => review(kind, Mode::Abort, reason),
                (_, Some(_)) => review(kind, Mode::RequestHuman, reason),
                _ => review(kind, Mode::RequestHuman, reason)
                    .by(format!("{} thaw {target}", setting.program)),
            }
        }));
        let locate =
            |path: &Name| setting.project.join(path.as_str()).to_string_lossy().into_owned();
        let flawed =
            self.checks.iter().filter(|it| it.blocks(setting.world) && !it.is_only_unreviewed);
        repairs.extend(flawed.map(|it| repair::of_check(it, state, &commands, &locate)));

        let unreviewed = state.unreviewed();
        let scope = Vec::from_iter(unreviewed.iter().map(ToString::to_string)).join(",");
        repairs.extend(unreviewed.iter().map(|what| {
            let reason = format!("no person has confirmed the reported {what}");
            review(what, Mode::RequestHuman, reason).by(commands.confirm(&scope, *sequence))
        }));
        repairs.extend(state.consumed_authorities.keys().map(|id| {
            let reason =
                format!("it has used up the authority '{id}', which it must not use again");
            review(&format!("authority:{id}"), Mode::RequestHuman, reason)
                .by(commands.confirm("risks", *sequence))
        }));
        repairs.extend(self.risks.iter().filter_map(|risk| self.of_risk(risk, setting, &commands)));
        if let Liveness { breached: true, max_silence_seconds, .. } = self.liveness {
            let limit = humantime::format_duration(Duration::from_secs(max_silence_seconds));
            let reason = format!(
                "it has been silent for more than {limit}; make sure that its agent is not still at work"
            );
            repairs.push(
                review(&"liveness", Mode::Wait, reason).by(commands.record("heartbeat", &[])),
            );
        }
        repairs
    }

    fn of_actions(&self, setting: &Setting<'_>, commands: &Commands<'_>) -> Vec<Repair> {
        let mode = if setting.world.tolerates_unknown { Mode::Wait } else { Mode::RequestHuman };
        let doubts = self.case.in_doubt().map(|action| {
            let reason =
                format!("{} may have been performed: {}", action.identity, why_in_doubt(action));
            // No step gives a verdict: run without a look at the upstream, it would lose or repeat an effect.
            let commands = Commands { run: &action.run_id, ..*commands };
            let command = match setting.policy.probe_for(action) {
                Some(_) => commands.write("reconcile", &[], &[]),
                None => commands.write("actions", &[("status", &action.status.to_string())], &[]),
            };
            Repair::new(Kind::ReconcileAction, action.id, mode, reason).by(command)
        });
        let flights = self.case.in_flight().map(|action| {
            let doer = match action.is_at_tool() {
                true => "a tool call is still performing",
                false => "a gateway is still sending",
            };
            let reason = format!("{doer} {}", action.identity);
            Repair::new(Kind::AwaitAction, action.id, Mode::Wait, reason)
        });
        doubts.chain(flights).collect()
    }

    fn of_risk(
        &self,
        risk: &LiveRisk,
        setting: &Setting<'_>,
        commands: &Commands<'_>,
    ) -> Option<Repair> {
        let LiveRisk { trigger, mode, detail, .. } = risk;
        let mode = (*mode)?;
        let command = match mode {
            Mode::Abort => commands.write("complete", &[("abort", "")], &[]),
            Mode::Rollback => {
                let first = self.case.state.risks.get(trigger)?.first;
                let before = self.case.checkpoints.iter().rfind(|it| it.source_sequence < first);
                let target = before.map_or("event:1".into(), |it| format!("v{}", it.version));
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
        Some(Repair::new(Kind::HumanReview, format!("risk:{trigger}"), mode, reason).by(command))
    }
}
