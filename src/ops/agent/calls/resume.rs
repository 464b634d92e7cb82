//! The calls that ask whether a run may resume: `validate`, `resume` and `briefing`. None of them
//! changes anything.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::param_types::DependencyVersions;
use super::{AnswerError, Call, CallContext};
use crate::model::ids::{Name, RunId};
use crate::model::report::{Dependency, Mode};
use crate::ops::recovery::assess::{AssessmentRequest, VerificationDepth};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::recovery::briefing::{ONLY_UNCONFIRMED, briefing};
use crate::recovery::contract::rationale;
use crate::recovery::repair::Repair;
use crate::recovery::state::{Counters, RunState};
use crate::recovery::validation::World;

const MAX_TAIL_EVIDENCE: usize = 10;

/// Assesses a run against the dependency versions and the model that the caller has now.
pub fn assess(
    context: &CallContext,
    run: &RunId,
    versions: Option<DependencyVersions>,
    model: Option<Name>,
) -> Result<ResumeReport, AnswerError> {
    let world = World { env: versions.unwrap_or_default().0, model, ..World::default() };
    assess_to_depth(context, run, &world, VerificationDepth::WholeIfSmall)
}

fn assess_to_depth(
    context: &CallContext,
    run: &RunId,
    world: &World,
    depth: VerificationDepth,
) -> Result<ResumeReport, AnswerError> {
    let CallContext { policy, workspace, program, .. } = context;
    let request = AssessmentRequest { run, world, policy, workspace, program, depth };
    Ok(ResumeReport::new(&*context.snapshot()?, &request, &())?)
}

/// The fields that every assessment of a run has.
#[derive(Serialize, JsonSchema)]
pub struct AssessmentSummary {
    run_id: RunId,
    mode: Mode,
    /// True only in the mode `resume`.
    safe: bool,
    next_allowed_action: Option<String>,
    /// A line with the mode and its reason, and then a line for each part of the state that is not valid.
    report: String,
}

impl AssessmentSummary {
    pub fn of(report: &ResumeReport) -> Self {
        let (mode, contract, _) = report.parts();
        let mut lines = vec![format!("{mode}: {}", contract.reason)];
        lines.extend(contract.invalidated.iter().cloned());
        Self {
            run_id: contract.run_id.clone(),
            mode,
            safe: mode == Mode::Resume,
            next_allowed_action: contract.next_allowed_action.clone(),
            report: lines.join("\n"),
        }
    }
}

/// Describes each dependency whose version has changed, as in `dataset: v3 -> v4`.
fn environment_changes(report: &ResumeReport) -> Vec<String> {
    let Some(state) = report.state() else { return Vec::new() };
    let dependencies = state.external_dependencies.current();
    dependencies
        .filter_map(|dependency| version_change(&dependency.content, &report.world))
        .collect()
}

/// A dependency has changed if the caller gives it a version that is neither its recorded version nor
/// its recorded checksum.
fn version_change(dependency: &Dependency, world: &World) -> Option<String> {
    let Dependency { resource, version, checksum, .. } = dependency;
    let current = world.env.get(resource)?;
    let recorded = version.as_ref().or(checksum.as_ref())?;
    let is_same = version.as_ref() == Some(current) || checksum.as_ref() == Some(current);
    (!is_same).then(|| format!("{resource}: {recorded} -> {current}"))
}

/// Returns the run's contract in words, for a model to read.
fn contract_text(report: &ResumeReport) -> String {
    let (mode, contract, _) = report.parts();
    briefing(mode, contract, report.root())
}

/// Check each part of a run's state against the files and versions as they are now. This changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct ValidateRun {
    run_id: RunId,
    /// The version that each dependency has now.
    env: Option<DependencyVersions>,
    /// The model that is to go on with the work.
    expected_model: Option<Name>,
}

/// The run's mode, with the check of each part of its state.
#[derive(Serialize, JsonSchema)]
pub struct ValidateReply {
    #[serde(flatten)]
    summary: AssessmentSummary,
    checkpoint_version: Option<u64>,
    reason: String,
    /// The checks. Each has a `component`, a `component_id`, a `status` and a `detail`.
    components: Vec<Value>,
    environment_changes: Vec<String>,
    constraint_pins: Vec<Value>,
    liveness: Value,
}

impl Call for ValidateRun {
    type Reply = ValidateReply;

    fn answer(self, context: &CallContext) -> Result<ValidateReply, AnswerError> {
        context.check_run(&self.run_id)?;
        let report = assess(context, &self.run_id, self.env, self.expected_model)?;
        let (_, contract, _) = report.parts();
        let checks = report.root().into_iter().flat_map(|root| &root.checks);
        let pins = report.state().into_iter().flat_map(|state| state.pins.current());
        Ok(ValidateReply {
            summary: AssessmentSummary::of(&report),
            checkpoint_version: contract.checkpoint_version,
            reason: contract.reason.clone(),
            components: checks.map(|check| json!(check)).collect(),
            environment_changes: environment_changes(&report),
            constraint_pins: pins.map(|pin| json!(pin.content)).collect(),
            liveness: json!(report.root().map(|root| &root.liveness)),
        })
    }
}

/// Call this first in a new conversation, and after any interruption. It says what was done, what
/// may have happened, and whether it is safe to go on. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct ResumeRun {
    /// The default is the newest open run.
    run_id: Option<RunId>,
    /// The version that each dependency has now.
    env: Option<DependencyVersions>,
    /// The model that is to go on with the work.
    expected_model: Option<Name>,
}

/// The assessment of the run, or a message that no run is open.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ResumeReply {
    Run(Box<ResumeDetails>),
    NoRun { run_id: (), mode: &'static str, safe: bool, message: &'static str },
}

/// What a new conversation needs in order to take up a run.
#[derive(Serialize, JsonSchema)]
pub struct ResumeDetails {
    #[serde(flatten)]
    assessment: AssessmentSummary,
    goal: Option<String>,
    /// Commands for a person to run, never for the agent.
    human_steps: Vec<String>,
    rationale: Vec<String>,
    /// What must be repaired. Each has an `action`, a `kind`, a `target`, a `reason` and `requires_human`.
    repairs: Vec<Value>,
    uncertain_actions: Vec<Value>,
    progress: Option<Counters>,
    /// The newest evidence.
    tail_evidence: Vec<Value>,
    /// The notes from the last call to record_summary.
    summary: Value,
    informed_retry: Value,
    /// The certified plan, as `plan_status` gives it, or null.
    plan: Value,
    contract: Value,
    /// The contract in words, in 4,096 characters at most.
    contract_text: String,
    checkpoint_version: Option<u64>,
    validation_reason: String,
    environment_changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_report_guidance: Option<&'static str>,
}

impl Call for ResumeRun {
    type Reply = ResumeReply;

    fn answer(self, context: &CallContext) -> Result<ResumeReply, AnswerError> {
        let Some(run) = context.run_or_newest(self.run_id)? else {
            return Ok(ResumeReply::NoRun {
                run_id: (),
                mode: "no_active_run",
                safe: false,
                message: "No run is open. Start one with record_progress, giving a run_id and a goal.",
            });
        };
        let report = assess(context, &run, self.env, self.expected_model)?;
        Ok(ResumeReply::Run(Box::new(ResumeDetails::of(&report))))
    }
}

impl ResumeDetails {
    fn of(report: &ResumeReport) -> Self {
        let (_, contract, repairs) = report.parts();
        let state = report.state();
        // The calls that settle an action take its id under the name `action_key`.
        let uncertain_actions = contract.uncertain_actions.iter().map(|action| {
            let mut json = json!(action);
            json["action_key"] = json!(action.action_id);
            json
        });
        let lacks_only_review = report.root().is_some_and(|root| root.lacks_only_review());
        Self {
            assessment: AssessmentSummary::of(report),
            goal: state.map(|state| state.goal.description.clone()),
            human_steps: contract.human_steps.clone(),
            rationale: rationale(repairs),
            repairs: repairs.iter().map(repair_json).collect(),
            uncertain_actions: uncertain_actions.collect(),
            progress: state.map(|state| Counters::from(&state.progress)),
            tail_evidence: state.map(newest_evidence).unwrap_or_default(),
            summary: json!(state.map(|state| &state.summary)),
            informed_retry: json!(contract.informed_retry),
            plan: json!(report.plan()),
            contract: json!(contract),
            contract_text: contract_text(report),
            checkpoint_version: contract.checkpoint_version,
            validation_reason: contract.reason.clone(),
            environment_changes: environment_changes(report),
            self_report_guidance: lacks_only_review.then_some(ONLY_UNCONFIRMED),
        }
    }
}

fn repair_json(repair: &Repair) -> Value {
    json!({
        "action": repair.action(),
        "kind": repair.kind,
        "target": repair.target,
        "reason": repair.reason,
        "requires_human": repair.mode >= Mode::RequestHuman,
    })
}

fn newest_evidence(state: &RunState) -> Vec<Value> {
    let older = state.evidence.current().count().saturating_sub(MAX_TAIL_EVIDENCE);
    state.evidence.current().skip(older).map(|evidence| json!(evidence.content)).collect()
}

/// Get the run's contract in words, for the start of a conversation. To be quick, this verifies only
/// the newest part of the log.
#[derive(Deserialize, JsonSchema)]
pub struct GetBriefing {
    /// The default is the newest open run.
    run_id: Option<RunId>,
}

/// The text to give the model, with the run's mode.
#[derive(Default, Serialize, JsonSchema)]
pub struct BriefingReply {
    active_run: Option<RunId>,
    mode: Option<Mode>,
    safe: bool,
    /// The contract in words. It is empty if no run is open.
    context: String,
    human_steps: Vec<String>,
}

impl Call for GetBriefing {
    type Reply = BriefingReply;

    fn answer(self, context: &CallContext) -> Result<BriefingReply, AnswerError> {
        let Some(run) = context.run_or_newest(self.run_id)? else {
            return Ok(BriefingReply::default());
        };
        let report = assess_to_depth(context, &run, &World::default(), VerificationDepth::Recent)?;
        let (mode, contract, _) = report.parts();
        Ok(BriefingReply {
            active_run: Some(run),
            mode: Some(mode),
            safe: mode == Mode::Resume,
            context: contract_text(&report),
            human_steps: contract.human_steps.clone(),
        })
    }
}
