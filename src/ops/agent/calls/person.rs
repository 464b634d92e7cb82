//! The two calls that speak for a person. They are an operator's operations, offered on an agent's
//! surfaces so that a person can use them from the same client.
//!
//! Both are listed with the access `Confirms`. MCP and the sidecar therefore run them only for a
//! caller with the confirm token, which must differ from every agent's token, and the gateway's port
//! does not offer them at all. No other call may import from [`crate::ops::operator`].

use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::{ActionReply, tidy_note};
use super::param_types::DependencyVersions;
use super::resume::{self, AssessmentSummary};
use super::{AnswerError, Call, CallContext};
use crate::ledger::actions::report::is_of_tenant;
use crate::model::action::Verdict;
use crate::model::ids::{ActionId, Name, RunId};
use crate::ops::operator::confirm::{FULL_REVIEW, confirm};
use crate::ops::operator::resolve::{Resolution, resolve};

/// For a person only, with the confirm token: vouch for what the run's agent has reported so far.
#[derive(Deserialize, JsonSchema)]
pub struct ConfirmRun {
    run_id: RunId,
    /// The sequence of the last event that you looked at. The default is the newest event.
    upto: Option<u64>,
    env: Option<DependencyVersions>,
    expected_model: Option<Name>,
}

impl Call for ConfirmRun {
    type Reply = AssessmentSummary;

    fn answer(self, context: &CallContext) -> Result<AssessmentSummary, AnswerError> {
        let Self { run_id, upto, env, expected_model } = self;
        context.check_run(&run_id)?;
        confirm(&context.store, &run_id, FULL_REVIEW.into(), upto)?;
        let report = resume::assess(context, &run_id, env, expected_model)?;
        Ok(AssessmentSummary::of(&report))
    }
}

/// For a person only, with the confirm token: the effect happened and was undone, so its key may be claimed again.
#[derive(Deserialize, JsonSchema)]
pub struct CompensateAction {
    run_id: RunId,
    action_key: ActionId,
    note: Option<String>,
    /// The attempt that you looked at. The verdict is refused if there has been another.
    attempt: Option<u32>,
}

impl Call for CompensateAction {
    type Reply = ActionReply;

    fn answer(self, context: &CallContext) -> Result<ActionReply, AnswerError> {
        let Self { run_id, action_key: action_id, note, attempt } = self;
        context.check_run(&run_id)?;
        let action = context.snapshot()?.action(action_id)?;
        if !action.is_some_and(|action| is_of_tenant(&action, context.tenant())) {
            return Err(AnswerError::NoSuchAction);
        }
        let resolution = Resolution {
            action_id,
            verdict: Verdict::Compensated,
            attempt,
            force: false,
            external_id: None,
            note: tidy_note(note),
            operator: None,
        };
        resolve(&context.store, resolution)??;
        ActionReply::read(context, run_id, action_id)
    }
}
