//! The calls that record a run's state: its progress, its plan, its notes and its checkpoints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::InvalidParam;
use super::param_types::{DependencyVersions, RawObject};
use super::{AnswerError, Call, CallContext};
use crate::model::action::Pinning;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{Name, RunId};
use crate::model::report::{Choice, Summary};
use crate::model::run::Trigger;
use crate::ops::recovery::checkpoint;
use crate::ops::recovery::record::{self, RecordedBatch};
use crate::recovery::facts::{self, MAX_FACTS};
use crate::recovery::state::{Counters, Progress};

const MAX_SUMMARY_CHARS: usize = 4096;
const MAX_REASON_CHARS: usize = 1024;

/// Builds a fact by way of its JSON, so that it gets the same checks as one from `continuum record`.
fn parse_fact(json: &Value) -> Result<Fact, InvalidParam> {
    Ok(facts::from_object(&json.to_string())?)
}

/// Starts a run unless it exists. The goal gets the checks that a `goal` fact does.
pub fn start_with_goal(context: &CallContext, run: &RunId, goal: &str) -> Result<(), AnswerError> {
    if let Fact::TaskUpdated(checked) = parse_fact(&json!({"type": "goal", "goal": goal}))? {
        context.start_run(run, checked.goal.unwrap_or_default())?;
    }
    Ok(())
}

/// Records facts as the agent's own reports, which count as unreviewed until a person confirms them.
/// If there are several, an error or a warning gives the number of the fact that it is about.
pub fn record_facts(
    context: &CallContext,
    run: &RunId,
    facts: Vec<Fact>,
) -> Result<RecordedBatch, AnswerError> {
    let is_single = facts.len() == 1;
    let location = |number| if is_single { String::new() } else { format!("fact {number}: ") };
    let facts = (1..).zip(facts).map(|(number, fact)| (location(number), fact)).collect();
    Ok(record::record(&context.store, &context.workspace, run, Origin::ExternalAgent, facts)?)
}

/// Record how much of the work is done. With a `goal`, this starts the run if there is none of that
/// name. Call it after each unit of work, so that a later conversation repeats none.
#[derive(Deserialize, JsonSchema)]
pub struct RecordProgress {
    run_id: RunId,
    /// How many units are finished in all.
    completed: u64,
    total: Option<u64>,
    /// What the run is for. It is used only when this call starts the run.
    goal: Option<String>,
    #[serde(default)]
    failed: u64,
}

/// The run's progress after the call.
#[derive(Serialize, JsonSchema)]
pub struct ProgressReply {
    run_id: RunId,
    #[serde(flatten)]
    counters: Counters,
    source_sequence: u64,
}

impl Call for RecordProgress {
    type Reply = ProgressReply;

    fn answer(self, context: &CallContext) -> Result<ProgressReply, AnswerError> {
        let Self { run_id, completed, total, goal, failed } = self;
        let update = parse_fact(
            &json!({"type": "progress", "completed": completed, "total": total, "failed": failed}),
        )?;
        // The numbers are checked before the run is started, so that a bad call leaves no run behind.
        let reported = Progress { total, completed, failed, ..Progress::default() };
        if let Some(excess) = reported.excess() {
            return Err(InvalidParam::ExceedsTotal(excess).into());
        }
        if let Some(goal) = goal.filter(|goal| !goal.trim().is_empty()) {
            start_with_goal(context, &run_id, &goal)?;
        }
        context.check_run(&run_id)?;
        let RecordedBatch { sequence, progress, .. } =
            record_facts(context, &run_id, vec![update])?;
        Ok(ProgressReply { run_id, counters: Counters::from(&progress), source_sequence: sequence })
    }
}

/// Take a checkpoint of the run's state as it stands, at a milestone or before a risky step.
#[derive(Deserialize, JsonSchema)]
pub struct TakeCheckpoint {
    run_id: RunId,
    reason: Option<String>,
    /// The version of each thing that the work depends on. `resume` compares them later.
    env: Option<DependencyVersions>,
    /// The model that is doing the work.
    model_id: Option<String>,
    provider: Option<String>,
}

/// The checkpoint that was taken.
#[derive(Serialize, JsonSchema)]
pub struct CheckpointReply {
    run_id: RunId,
    checkpoint_id: String,
    version: u64,
    trigger: Trigger,
    integrity_hash: String,
    model: Option<Name>,
    completed: u64,
    source_sequence: u64,
}

impl TakeCheckpoint {
    /// Records the model and the versions that were given, and then takes the checkpoint.
    fn take(self, trigger: Trigger, context: &CallContext) -> Result<CheckpointReply, AnswerError> {
        let Self { run_id, reason, env, model_id, provider } = self;
        if let Some(model) = model_id.filter(|model| !model.trim().is_empty()) {
            let change = parse_fact(&json!({"type": "model", "id": model, "provider": provider}))?;
            // Recording the same model again would undo a person's confirmation of it.
            let known = context.state_of(&run_id)?.model;
            if known.is_none_or(|known| Fact::ModelChanged(known.content) != change) {
                record_facts(context, &run_id, vec![change])?;
            }
        }
        let versions = env.unwrap_or_default().0;
        record::declare_versions(&context.store, &run_id, Origin::ExternalAgent, &versions)?;
        let reason = reason
            .filter(|reason| !reason.is_empty())
            .map(|reason| reason.chars().take(MAX_REASON_CHARS).collect());
        let sealed = checkpoint::take(&context.store, &run_id, trigger, reason)?;
        let model = context.state_of(&run_id)?.model;
        Ok(CheckpointReply {
            run_id,
            checkpoint_id: sealed.checkpoint_id,
            version: sealed.checkpoint.version,
            trigger,
            integrity_hash: sealed.integrity_hash.to_string(),
            model: model.map(|model| model.content.model),
            completed: sealed.checkpoint.completed,
            source_sequence: sealed.checkpoint.source_sequence,
        })
    }
}

impl Call for TakeCheckpoint {
    type Reply = CheckpointReply;

    fn answer(self, context: &CallContext) -> Result<CheckpointReply, AnswerError> {
        context.check_run(&self.run_id)?;
        self.take(Trigger::Manual, context)
    }
}

/// Take a checkpoint because the conversation is about to be compacted.
#[derive(Deserialize, JsonSchema)]
pub struct CheckpointBeforeCompaction {
    /// The default is the newest open run.
    run_id: Option<RunId>,
    reason: Option<String>,
    env: Option<DependencyVersions>,
}

/// The checkpoint that was taken before compaction, if any.
#[derive(Serialize, JsonSchema)]
pub struct PrecompactReply {
    /// The checkpoint, or null if no run is open.
    checkpoint: Option<CheckpointReply>,
}

impl Call for CheckpointBeforeCompaction {
    type Reply = PrecompactReply;

    fn answer(self, context: &CallContext) -> Result<PrecompactReply, AnswerError> {
        let Self { run_id, reason, env } = self;
        let Some(run_id) = context.run_or_newest(run_id)? else {
            return Ok(PrecompactReply { checkpoint: None });
        };
        let call = TakeCheckpoint { run_id, reason, env, model_id: None, provider: None };
        Ok(PrecompactReply { checkpoint: Some(call.take(Trigger::ContextPressure, context)?) })
    }
}

/// Leave notes for the conversation that takes up this work, in 4,096 characters at most. They
/// replace the last ones.
#[derive(Deserialize, JsonSchema)]
pub struct RecordSummary {
    run_id: RunId,
    /// What you are doing, from the whole task down to the current step.
    #[serde(default)]
    plan_stack: Vec<String>,
    #[serde(default)]
    decisions: Vec<Choice>,
    #[serde(default)]
    open_questions: Vec<String>,
    /// The files and other things that you are working on.
    #[serde(default)]
    working_set: Vec<String>,
    #[serde(default)]
    note: String,
    /// The versions that you are running under.
    #[serde(default)]
    pinning: Pinning,
}

/// Where the notes were recorded, and their size as JSON.
#[derive(Serialize, JsonSchema)]
pub struct SummaryReply {
    run_id: RunId,
    sequence: u64,
    recorded: bool,
    bytes: usize,
}

impl Call for RecordSummary {
    type Reply = SummaryReply;

    fn answer(self, context: &CallContext) -> Result<SummaryReply, AnswerError> {
        let Self { run_id, plan_stack, decisions, open_questions, working_set, note, pinning } =
            self;
        let summary = Summary { plan_stack, decisions, open_questions, working_set, note };
        let json = json!(summary).to_string();
        let chars = json.chars().count();
        if chars > MAX_SUMMARY_CHARS {
            return Err(InvalidParam::SummaryTooLong { chars, limit: MAX_SUMMARY_CHARS }.into());
        }
        context.check_run(&run_id)?;
        let fact = Fact::ReasoningSummary { summary, pinning };
        let sequence = record_facts(context, &run_id, vec![fact])?.sequence;
        Ok(SummaryReply { run_id, sequence, recorded: true, bytes: json.len() })
    }
}

/// Add steps to the run's plan. A step replaces any earlier one with the same id.
#[derive(Deserialize, JsonSchema)]
pub struct RecordPlan {
    run_id: RunId,
    plan_id: Name,
    /// The steps. Each has an `id`, a `title`, a `status` (pending, working, done or blocked) and `depends_on`, a list of ids.
    units: Vec<RawObject>,
}

/// The run's plan after the call.
#[derive(Serialize, JsonSchema)]
pub struct PlanReply {
    run_id: RunId,
    plan_id: Name,
    /// How many steps the call gave.
    units: usize,
    sequence: u64,
    /// Every step that the run now has.
    plan: Vec<Value>,
}

impl Call for RecordPlan {
    type Reply = PlanReply;

    fn answer(self, context: &CallContext) -> Result<PlanReply, AnswerError> {
        let Self { run_id, plan_id, units } = self;
        // The fact is put together as text, so that each step reaches the parser as it was written.
        let steps = units.iter().map(RawObject::json).collect::<Vec<_>>().join(",");
        let upsert = format!(
            r#"{{"type": "plan_upsert", "plan_id": {}, "units": [{steps}]}}"#,
            json!(plan_id)
        );
        let upsert = facts::from_object(&upsert).map_err(InvalidParam::Fact)?;
        context.check_run(&run_id)?;
        let sequence = record_facts(context, &run_id, vec![upsert])?.sequence;
        let state = context.state_of(&run_id)?;
        let plan = state.plan.current().map(|step| json!(step.content)).collect();
        Ok(PlanReply { run_id, plan_id, units: units.len(), sequence, plan })
    }
}

/// Record any facts of a run, all of them or none, as `continuum record --file` does.
#[derive(Deserialize, JsonSchema)]
pub struct RecordFacts {
    run_id: RunId,
    /// The facts. Each is like {"type": "evidence", "id": "e1", "summary": "..."}.
    facts: Vec<RawObject>,
}

/// How many facts were recorded, and the run's progress after them.
#[derive(Serialize, JsonSchema)]
pub struct FactsReply {
    run_id: RunId,
    recorded: usize,
    sequence: u64,
    progress: Counters,
    warnings: Vec<String>,
}

impl Call for RecordFacts {
    type Reply = FactsReply;

    fn answer(self, context: &CallContext) -> Result<FactsReply, AnswerError> {
        let Self { run_id, facts: objects } = self;
        if objects.len() > MAX_FACTS {
            return Err(InvalidParam::TooManyFacts.into());
        }
        let mut parsed = Vec::new();
        for (number, object) in (1..).zip(&objects) {
            let fact = facts::from_object(object.json());
            parsed.push(fact.map_err(|source| InvalidParam::FactInList { number, source })?);
        }
        context.check_run(&run_id)?;
        let RecordedBatch { sequence, progress, warnings } =
            record_facts(context, &run_id, parsed)?;
        let progress = Counters::from(&progress);
        Ok(FactsReply { run_id, recorded: objects.len(), sequence, progress, warnings })
    }
}
