//! The calls that start a run and read it back, which a harness makes and a model does not need.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::start_with_goal;
use super::{AnswerError, Call, CallContext};
use crate::model::ids::RunId;
use crate::ops::recovery::restore;

const MAX_CHECKPOINTS: usize = 1000;

/// Start a run, unless there is one of that name. A run that exists is not changed.
#[derive(Deserialize, JsonSchema)]
pub struct StartRun {
    run_id: RunId,
    /// What the run is for. The default is its name.
    goal: Option<String>,
}

/// The run, which now exists.
#[derive(Serialize, JsonSchema)]
pub struct StartReply {
    run_id: RunId,
}

impl Call for StartRun {
    type Reply = StartReply;

    fn answer(self, context: &CallContext) -> Result<StartReply, AnswerError> {
        let Self { run_id, goal } = self;
        let goal = goal.filter(|goal| !goal.trim().is_empty());
        start_with_goal(context, &run_id, goal.as_deref().unwrap_or(run_id.as_str()))?;
        context.check_run(&run_id)?;
        Ok(StartReply { run_id })
    }
}

/// Read the run's current state, which is the result of all its facts.
#[derive(Deserialize, JsonSchema)]
pub struct InspectRun {
    run_id: RunId,
}

/// The run's state, as `continuum inspect` prints it.
#[derive(Serialize, JsonSchema)]
pub struct InspectReply {
    run_id: RunId,
    state: Value,
}

impl Call for InspectRun {
    type Reply = InspectReply;

    fn answer(self, context: &CallContext) -> Result<InspectReply, AnswerError> {
        context.check_run(&self.run_id)?;
        Ok(InspectReply { state: json!(context.state_of(&self.run_id)?), run_id: self.run_id })
    }
}

/// List the run's newest 1,000 checkpoints, newest first.
#[derive(Deserialize, JsonSchema)]
pub struct ListCheckpoints {
    run_id: RunId,
    /// List only the checkpoints whose reason starts with this.
    #[serde(default)]
    reason_prefix: String,
}

/// The checkpoints, as `continuum history` prints them.
#[derive(Serialize, JsonSchema)]
pub struct HistoryReply {
    run_id: RunId,
    checkpoints: Vec<Value>,
}

impl Call for ListCheckpoints {
    type Reply = HistoryReply;

    fn answer(self, context: &CallContext) -> Result<HistoryReply, AnswerError> {
        let Self { run_id, reason_prefix } = self;
        context.check_run(&run_id)?;
        let mut all = restore::history(&*context.snapshot()?, &run_id)?;
        all.retain(|sealed| {
            sealed.checkpoint.reason.as_deref().unwrap_or_default().starts_with(&reason_prefix)
        });
        let checkpoints = all.iter().rev().take(MAX_CHECKPOINTS).map(|sealed| json!(sealed));
        Ok(HistoryReply { checkpoints: checkpoints.collect(), run_id })
    }
}
