//! The calls that record a run's state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::params::{Env, Object, invalid};
use super::{Call, Context};
use crate::model::action::Pinning;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{Name, RunId};
use crate::model::refusal::Refusal;
use crate::model::report::{Choice, Summary};
use crate::model::run::Trigger;
use crate::ops::recovery::record::{self, Recorded};
use crate::ops::recovery::{checkpoint, restore};
use crate::recovery::facts::{self, MAX_FACTS};
use crate::recovery::state::{Counters, Progress};

const MAX_SUMMARY_CHARS: usize = 4096;
const MAX_REASON_CHARS: usize = 1024;

fn fact(json: &Value) -> Result<Fact, Refusal> {
    facts::from_object(&json.to_string()).map_err(invalid)
}

pub(super) fn record(
    context: &Context,
    run: &RunId,
    facts: Vec<Fact>,
) -> Result<Recorded, Refusal> {
    let is_alone = facts.len() == 1;
    let place = |at| if is_alone { String::new() } else { format!("fact {at}: ") };
    let facts = (1..).zip(facts).map(|(at, fact)| (place(at), fact)).collect();
    let Context { store, workspace, .. } = context;
    Ok(record::record(store, workspace, run, Origin::ExternalAgent, facts)?)
}

/// Record how much of the work is done. With a `goal`, this starts the run if there is none of that
/// name. Call it after each unit of work, so that a later conversation repeats none.
#[derive(Deserialize, JsonSchema)]
pub struct RecordProgress {
    run_id: RunId,
    /// How many units are finished in all.
    completed: u64,
    total: Option<u64>,
    /// What the run is for. It counts only when this call starts the run.
    goal: Option<String>,
    #[serde(default)]
    failed: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct ProgressRecorded {
    run_id: RunId,
    #[serde(flatten)]
    counters: Counters,
    source_sequence: u64,
}

impl Call for RecordProgress {
    type Reply = ProgressRecorded;

    fn answer(self, context: &Context) -> Result<ProgressRecorded, Refusal> {
        let Self { run_id, completed, total, goal, failed } = self;
        let update = fact(
            &json!({"type": "progress", "completed": completed, "total": total, "failed": failed}),
        )?;
        if let Some(why) = (Progress { total, completed, failed, ..Progress::default() }).excess() {
            return Err(invalid(why));
        }
        if let Some(goal) = goal.filter(|goal| !goal.trim().is_empty())
            && let Fact::TaskUpdated(checked) = fact(&json!({"type": "goal", "goal": goal}))?
        {
            context.start(&run_id, checked.goal.unwrap_or_default())?;
        }
        context.check(&run_id)?;
        let Recorded { sequence, progress, .. } = record(context, &run_id, vec![update])?;
        Ok(ProgressRecorded { run_id, counters: (&progress).into(), source_sequence: sequence })
    }
}

/// Seal the run's state as it stands, at a milestone or before a risky step.
#[derive(Deserialize, JsonSchema)]
pub struct Checkpoint {
    run_id: RunId,
    reason: Option<String>,
    /// The version of each thing that the work depends on. `resume` compares them later.
    env: Option<Env>,
    /// The model that is doing the work.
    model_id: Option<String>,
    provider: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sealed {
    run_id: RunId,
    checkpoint_id: String,
    version: u64,
    trigger: Trigger,
    integrity_hash: String,
    model: Option<Name>,
    completed: u64,
    source_sequence: u64,
}

impl Checkpoint {
    fn take(self, trigger: Trigger, context: &Context) -> Result<Sealed, Refusal> {
        let (Self { run_id, reason, env, model_id, provider }, store) = (self, &context.store);
        if let Some(model) = model_id.filter(|model| !model.trim().is_empty()) {
            let changed = fact(&json!({"type": "model", "id": model, "provider": provider}))?;
            let known = restore::restore(&*context.snapshot()?, &run_id)?.state.model;
            // To say it again would undo a person's confirmation.
            if known.is_none_or(|it| Fact::ModelChanged(it.what) != changed) {
                record(context, &run_id, vec![changed])?;
            }
        }
        record::declare(store, &run_id, Origin::ExternalAgent, &env.unwrap_or_default().0)?;
        let reason = reason
            .filter(|it| !it.is_empty())
            .map(|it| it.chars().take(MAX_REASON_CHARS).collect());
        let sealing = checkpoint::take(store, &run_id, trigger, reason)?;
        let model = restore::restore(&*context.snapshot()?, &run_id)?.state.model;
        Ok(Sealed {
            run_id,
            checkpoint_id: sealing.checkpoint_id,
            version: sealing.checkpoint.version,
            trigger,
            integrity_hash: sealing.integrity_hash.to_string(),
            model: model.map(|it| it.what.model),
            completed: sealing.checkpoint.completed,
            source_sequence: sealing.checkpoint.source_sequence,
        })
    }
}

impl Call for Checkpoint {
    type Reply = Sealed;

    fn answer(self, context: &Context) -> Result<Sealed, Refusal> {
        context.check(&self.run_id)?;
        self.take(Trigger::Manual, context)
    }
}

/// Take a checkpoint because the conversation is about to be compacted.
#[derive(Deserialize, JsonSchema)]
pub struct Precompact {
    /// Without it, the newest open run.
    run_id: Option<RunId>,
    reason: Option<String>,
    env: Option<Env>,
}

#[derive(Serialize, JsonSchema)]
pub struct Precompacted {
    /// Null if no run is open.
    checkpoint: Option<Sealed>,
}

impl Call for Precompact {
    type Reply = Precompacted;

    fn answer(self, context: &Context) -> Result<Precompacted, Refusal> {
        let Self { run_id, reason, env } = self;
        let checkpoint = context.run_or_newest(run_id)?.map(|run_id| {
            Checkpoint { run_id, reason, env, model_id: None, provider: None }
                .take(Trigger::ContextPressure, context)
        });
        Ok(Precompacted { checkpoint: checkpoint.transpose()? })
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
    /// The files and other things in hand.
    #[serde(default)]
    working_set: Vec<String>,
    #[serde(default)]
    note: String,
    /// The versions that you are running under.
    #[serde(default)]
    pinning: Pinning,
}

#[derive(Serialize, JsonSchema)]
pub struct SummaryRecorded {
    run_id: RunId,
    sequence: u64,
    recorded: bool,
    bytes: usize,
}

impl Call for RecordSummary {
    type Reply = SummaryRecorded;

    fn answer(self, context: &Context) -> Result<SummaryRecorded, Refusal> {
        let Self { run_id, plan_stack, decisions, open_questions, working_set, note, pinning } =
            self;
        let summary = Summary { plan_stack, decisions, open_questions, working_set, note };
        let json = json!(summary).to_string();
        if let chars @ MAX_SUMMARY_CHARS.. = json.chars().count() - 1 {
            return Err(invalid(format!(
                "The summary has {} characters as JSON, and can have {MAX_SUMMARY_CHARS}; shorten it",
                chars + 1
            )));
        }
        context.check(&run_id)?;
        let sequence =
            record(context, &run_id, vec![Fact::ReasoningSummary { summary, pinning }])?.sequence;
        Ok(SummaryRecorded { run_id, sequence, recorded: true, bytes: json.len() })
    }
}

/// Add steps to the run's plan, or replace those of the same ids.
#[derive(Deserialize, JsonSchema)]
pub struct RecordPlan {
    run_id: RunId,
    plan_id: Name,
    /// Each has an `id`, a `title`, a `status` (pending, working, done or blocked) and `depends_on`, a list of ids.
    units: Vec<Object>,
}

#[derive(Serialize, JsonSchema)]
pub struct PlanRecorded {
    run_id: RunId,
    plan_id: Name,
    /// How many were given.
    units: usize,
    sequence: u64,
    /// Every step that the run now has.
    plan: Vec<Value>,
}

impl Call for RecordPlan {
    type Reply = PlanRecorded;

    fn answer(self, context: &Context) -> Result<PlanRecorded, Refusal> {
        let Self { run_id, plan_id, units } = self;
        let steps = Vec::from_iter(units.iter().map(|it| it.0.get())).join(",");
        let upsert = format!(
            r#"{{"type": "plan_upsert", "plan_id": {}, "units": [{steps}]}}"#,
            json!(plan_id)
        );
        let upsert = facts::from_object(&upsert).map_err(invalid)?;
        context.check(&run_id)?;
        let sequence = record(context, &run_id, vec![upsert])?.sequence;
        let plan = restore::restore(&*context.snapshot()?, &run_id)?.state.plan;
        let plan = plan.current().map(|step| json!(step.what)).collect();
        Ok(PlanRecorded { run_id, plan_id, units: units.len(), sequence, plan })
    }
}

/// Record any facts of a run, all of them or none, as `continuum record --file` does.
#[derive(Deserialize, JsonSchema)]
pub struct Record {
    run_id: RunId,
    /// Each is like {"type": "evidence", "id": "e1", "summary": "..."}.
    facts: Vec<Object>,
}

#[derive(Serialize, JsonSchema)]
pub struct FactsRecorded {
    run_id: RunId,
    recorded: usize,
    sequence: u64,
    progress: Counters,
    warnings: Vec<String>,
}

impl Call for Record {
    type Reply = FactsRecorded;

    fn answer(self, context: &Context) -> Result<FactsRecorded, Refusal> {
        let Self { run_id, facts } = self;
        if facts.len() > MAX_FACTS {
            return Err(invalid(format!("At most {MAX_FACTS} facts are recorded at once")));
        }
        let read = |(at, it): (usize, &Object)| {
            facts::from_object(it.0.get()).map_err(|why| invalid(format!("fact {at}: {why}")))
        };
        let given = (1..).zip(&facts).map(read).collect::<Result<_, _>>()?;
        context.check(&run_id)?;
        let Recorded { sequence, progress, warnings } = record(context, &run_id, given)?;
        Ok(FactsRecorded {
            run_id,
            recorded: facts.len(),
            sequence,
            progress: (&progress).into(),
            warnings,
        })
    }
}
