//! The calls that ask whether a run may go on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::params::Env;
use super::{Call, Context};
use crate::model::ids::{Name, RunId};
use crate::model::refusal::Refusal;
use crate::model::report::Mode;
use crate::ops::recovery::assess::{Depth, Question};
use crate::ops::recovery::course;
use crate::ops::recovery::resume_report::ResumeReport;
use crate::recovery::briefing::{ONLY_UNCONFIRMED, briefing};
use crate::recovery::contract::rationale;
use crate::recovery::repair::Repair;
use crate::recovery::state::Counters;
use crate::recovery::validation::World;

const MAX_TAIL_EVIDENCE: usize = 10;

fn ask(
    context: &Context,
    run: &RunId,
    (env, model): (Option<Env>, Option<Name>),
    depth: Depth,
) -> Result<ResumeReport, Refusal> {
    let Context { policy, workspace, program, .. } = context;
    let world = World { env: env.unwrap_or_default().0, model, ..World::default() };
    let question = Question { run, world: &world, policy, workspace, program, depth };
    Ok(ResumeReport::new(&*context.snapshot()?, &question, &())?)
}

/// What every verdict says.
#[derive(Serialize, JsonSchema)]
pub struct Gist {
    run_id: RunId,
    mode: Mode,
    /// True only in the mode `resume`.
    safe: bool,
    next_allowed_action: Option<String>,
    /// The mode and its reason, then whatever is not valid.
    report: String,
}

impl ResumeReport {
    fn gist(&self) -> Gist {
        let (mode, contract, _) = self.parts();
        let lines = [format!("{mode}: {}", contract.reason)]
            .into_iter()
            .chain(contract.invalidated.clone());
        Gist {
            run_id: contract.run_id.clone(),
            mode,
            safe: mode == Mode::Resume,
            next_allowed_action: contract.next_allowed_action.clone(),
            report: Vec::from_iter(lines).join("\n"),
        }
    }

    fn environment_changes(&self) -> Vec<String> {
        let declared =
            self.root().into_iter().flat_map(|it| it.case.state.external_dependencies.current());
        let changes = declared.map(|it| &it.what).filter_map(|it| {
            let (now, then) = (self.world.env.get(&it.resource)?, [&it.version, &it.checksum]);
            let was = then.into_iter().flatten().next()?;
            (!then.contains(&&Some(now.clone())))
                .then(|| format!("{}: {was} -> {now}", it.resource))
        });
        changes.collect()
    }

    fn briefing(&self) -> String {
        briefing(self.parts().0, self.parts().1, self.root())
    }
}

/// Check each part of a run's state against today's world. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Validate {
    run_id: RunId,
    /// The version that each dependency has now.
    env: Option<Env>,
    /// The model that is to go on with the work.
    expected_model: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
pub struct Validated {
    #[serde(flatten)]
    gist: Gist,
    checkpoint_version: Option<u64>,
    reason: String,
    /// Each has a `component`, a `component_id`, a `status` and a `detail`.
    components: Vec<Value>,
    environment_changes: Vec<String>,
    constraint_pins: Vec<Value>,
    liveness: Value,
}

impl Call for Validate {
    type Reply = Validated;

    fn answer(self, context: &Context) -> Result<Validated, Refusal> {
        context.check(&self.run_id)?;
        let asked =
            ask(context, &self.run_id, (self.env, self.expected_model), Depth::WholeIfSmall)?;
        let (root, contract) = (asked.root(), asked.parts().1);
        Ok(Validated {
            gist: asked.gist(),
            checkpoint_version: contract.checkpoint_version,
            reason: contract.reason.clone(),
            components: root.iter().flat_map(|it| &it.checks).map(|it| json!(it)).collect(),
            environment_changes: asked.environment_changes(),
            constraint_pins: root
                .iter()
                .flat_map(|it| it.case.state.pins.current())
                .map(|it| json!(it.what))
                .collect(),
            liveness: json!(root.map(|it| &it.liveness)),
        })
    }
}

/// Call this first in a new conversation, and after any interruption. It says what was done, what
/// may have happened, and whether it is safe to go on. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Resume {
    /// Without it, the newest open run.
    run_id: Option<RunId>,
    /// The version that each dependency has now.
    env: Option<Env>,
    /// The model that is to go on with the work.
    expected_model: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Resumed {
    Run(Box<Resumption>),
    NoRun { run_id: (), mode: &'static str, safe: bool, message: &'static str },
}

#[derive(Serialize, JsonSchema)]
pub struct Resumption {
    #[serde(flatten)]
    gist: Gist,
    goal: Option<String>,
    /// Commands for a person, never for the agent.
    human_steps: Vec<String>,
    rationale: Vec<String>,
    /// Each has an `action`, a `kind`, a `target`, a `reason` and `requires_human`.
    repairs: Vec<Value>,
    uncertain_actions: Vec<Value>,
    progress: Option<Counters>,
    /// The newest evidence.
    tail_evidence: Vec<Value>,
    /// What record_summary was last given.
    summary: Value,
    informed_retry: Value,
    contract: Value,
    /// The contract in words, in 4,096 characters at most.
    contract_text: String,
    checkpoint_version: Option<u64>,
    validation_reason: String,
    environment_changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_report_guidance: Option<&'static str>,
}

impl Call for Resume {
    type Reply = Resumed;

    fn answer(self, context: &Context) -> Result<Resumed, Refusal> {
        let Some(run) = context.run_or_newest(self.run_id)? else {
            let message =
                "No run is open. Start one with record_progress, giving a run_id and a goal.";
            return Ok(Resumed::NoRun { run_id: (), mode: "no_active_run", safe: false, message });
        };
        let asked = ask(context, &run, (self.env, self.expected_model), Depth::WholeIfSmall)?;
        let ((_, contract, repairs), state) =
            (asked.parts(), asked.root().map(|it| &it.case.state));
        let repair = |it: &Repair| {
            let requires_human = it.mode >= Mode::RequestHuman;
            json!({"action": it.action(), "kind": it.kind, "target": it.target, "reason": it.reason, "requires_human": requires_human})
        };
        let uncertain = contract.uncertain_actions.iter().map(|it| {
            let mut json = json!(it);
            json["action_key"] = json!(it.action_id);
            json
        });
        let evidence = Vec::from_iter(state.iter().flat_map(|it| it.evidence.current()));
        let newest = &evidence[evidence.len().saturating_sub(MAX_TAIL_EVIDENCE)..];
        Ok(Resumed::Run(Box::new(Resumption {
            gist: asked.gist(),
            goal: state.map(|it| it.goal.description.clone()),
            human_steps: contract.human_steps.clone(),
            rationale: rationale(repairs),
            repairs: repairs.iter().map(repair).collect(),
            uncertain_actions: uncertain.collect(),
            progress: state.map(|it| (&it.progress).into()),
            tail_evidence: newest.iter().map(|it| json!(it.what)).collect(),
            summary: json!(state.map(|it| &it.summary)),
            informed_retry: json!(contract.informed_retry),
            contract: json!(contract),
            contract_text: asked.briefing(),
            checkpoint_version: contract.checkpoint_version,
            validation_reason: contract.reason.clone(),
            environment_changes: asked.environment_changes(),
            self_report_guidance: asked
                .root()
                .filter(|it| it.lacks_only_review())
                .map(|_| ONLY_UNCONFIRMED),
        })))
    }
}

/// For a person only, with the confirm token: vouch for what the run's agent has reported so far.
#[derive(Deserialize, JsonSchema)]
pub struct Confirm {
    run_id: RunId,
    /// The sequence of the last event that you looked at. Without it, the newest.
    upto: Option<u64>,
    env: Option<Env>,
    expected_model: Option<Name>,
}

impl Call for Confirm {
    type Reply = Gist;

    fn answer(self, context: &Context) -> Result<Gist, Refusal> {
        context.check(&self.run_id)?;
        course::confirm(&context.store, &self.run_id, course::REPORTS.into(), self.upto)?;
        Ok(ask(context, &self.run_id, (self.env, self.expected_model), Depth::WholeIfSmall)?.gist())
    }
}

/// The contract in words, for the start of a conversation. It checks only the newest of the log.
#[derive(Deserialize, JsonSchema)]
pub struct Briefing {
    /// Without it, the newest open run.
    run_id: Option<RunId>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Briefed {
    active_run: Option<RunId>,
    mode: Option<Mode>,
    safe: bool,
    /// Empty if no run is open.
    context: String,
    human_steps: Vec<String>,
}

impl Call for Briefing {
    type Reply = Briefed;

    fn answer(self, context: &Context) -> Result<Briefed, Refusal> {
        let Some(run) = context.run_or_newest(self.run_id)? else { return Ok(Briefed::default()) };
        let asked = ask(context, &run, (None, None), Depth::Recent)?;
        let (mode, contract, _) = asked.parts();
        Ok(Briefed {
            active_run: Some(run),
            mode: Some(mode),
            safe: mode == Mode::Resume,
            context: asked.briefing(),
            human_steps: contract.human_steps.clone(),
        })
    }
}
