//! The calls in which an agent reports what came of an action that it performed itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::reported_result;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::actions::report::{Report, ReportedOutcome};
use crate::model::action::Status;
use crate::model::ids::{ActionId, ActionType, Name, RunId};
use crate::model::response::StoredResponse;
use crate::model::text::clipped;
use crate::ops::agent::calls::error::InvalidParam;
use crate::ops::agent::calls::param_types::ScalarParam;
use crate::ops::agent::calls::{AnswerError, Call, CallContext};

const MAX_NOTE_CHARS: usize = 1024;

/// The action as it stands after the call.
#[derive(Serialize, JsonSchema)]
pub struct ActionReply {
    run_id: RunId,
    action_id: ActionId,
    action_type: ActionType,
    status: Status,
    external_id: Option<String>,
    result: Option<Box<RawValue>>,
    side_effect_uncertain: bool,
}

impl ActionReply {
    pub fn read(
        context: &CallContext,
        run_id: RunId,
        action_id: ActionId,
    ) -> Result<Self, AnswerError> {
        let snapshot = context.snapshot()?;
        let action = snapshot.action(action_id)?.ok_or(AnswerError::NoSuchAction)?;
        let action = as_of(action, &*snapshot, snapshot.now());
        Ok(Self {
            run_id,
            action_id,
            result: reported_result(&action, &*snapshot)?,
            side_effect_uncertain: action.status == Status::Unknown,
            action_type: action.identity.action_type,
            status: action.status,
            external_id: action.external_id,
        })
    }
}

/// Trims a note and cuts it to the length that the log keeps. A blank note becomes `None`.
pub fn tidy_note(note: Option<String>) -> Option<String> {
    let note = clipped(note?.trim(), MAX_NOTE_CHARS).into_owned();
    (!note.is_empty()).then_some(note)
}

/// What any of the three calls below says about an action.
struct OutcomeReport {
    run_id: RunId,
    action_id: ActionId,
    outcome: ReportedOutcome,
    attempt: Option<u32>,
    external_id: Option<ScalarParam>,
    result: Option<Box<RawValue>>,
    note: Option<String>,
}

impl OutcomeReport {
    fn submit(self, context: &CallContext) -> Result<ActionReply, AnswerError> {
        let Self { run_id, action_id, outcome, attempt, external_id, result, note } = self;
        let external_id = external_id
            .map(|ScalarParam(id)| id.as_str().parse::<Name>())
            .transpose()
            .map_err(InvalidParam::ExternalId)?;
        context.check_run(&run_id)?;
        // A result that is too large is dropped, because refusing it would lose the outcome too.
        let size_limit = context.policy.limits.stored_response;
        let result = result.filter(|result| result.get().len() <= size_limit);
        let command = Report {
            action_id,
            run: run_id.clone(),
            policy: context.policy.clone(),
            outcome,
            attempt,
            external_id: external_id.map(|id| id.to_string()),
            result: result.map(|result| StoredResponse::of_result(result.get())),
            note: tidy_note(note),
        };
        context.store.run_blocking(command)?.map_err(AnswerError::Refused)?;
        ActionReply::read(context, run_id, action_id)
    }
}

/// Report that an action which you claimed and performed has succeeded. An action that went through
/// the gateway is recorded already, and this only returns its receipt.
#[derive(Deserialize, JsonSchema)]
pub struct CompleteAction {
    run_id: RunId,
    /// The `action_key` that intercept_action returned.
    action_key: ActionId,
    /// The other system's id for the effect.
    external_id: Option<ScalarParam>,
    /// What a later claim of the same action gets as `previous_result`.
    #[schemars(extend("type" = ["object", "string"]))]
    result: Option<Box<RawValue>>,
}

impl Call for CompleteAction {
    type Reply = ActionReply;

    fn answer(self, context: &CallContext) -> Result<ActionReply, AnswerError> {
        let report = OutcomeReport {
            run_id: self.run_id,
            action_id: self.action_key,
            outcome: ReportedOutcome::Completed,
            attempt: None,
            external_id: self.external_id,
            result: self.result,
            note: None,
        };
        report.submit(context)
    }
}

/// Report that an action which you claimed went wrong. Unless it is `certain` that nothing happened,
/// the action is unknown, and cannot be repeated until it is reconciled.
#[derive(Deserialize, JsonSchema)]
pub struct FailAction {
    run_id: RunId,
    /// The `action_key` that intercept_action returned.
    action_key: ActionId,
    /// What went wrong. This stays in the log, so put no secret in it.
    error: String,
    /// True only if the effect cannot have happened. After a timeout it can have.
    #[serde(default)]
    certain: bool,
    /// The attempt that failed. The report is refused if there has been another.
    attempt: Option<u32>,
}

impl Call for FailAction {
    type Reply = ActionReply;

    fn answer(self, context: &CallContext) -> Result<ActionReply, AnswerError> {
        let report = OutcomeReport {
            run_id: self.run_id,
            action_id: self.action_key,
            outcome: ReportedOutcome::Failed { certain: self.certain },
            attempt: self.attempt,
            external_id: None,
            result: None,
            note: Some(self.error),
        };
        report.submit(context)
    }
}

/// Settle an action of your own whose outcome is unknown, after you have looked at the other system.
/// Never guess: a wrong `false` lets the effect happen twice.
#[derive(Deserialize, JsonSchema)]
pub struct ReconcileAction {
    run_id: RunId,
    /// The `action_key` from intercept_action, resume or list_actions.
    action_key: ActionId,
    occurred: bool,
    /// The other system's id for the effect.
    external_id: Option<ScalarParam>,
    #[schemars(extend("type" = ["object", "string"]))]
    result: Option<Box<RawValue>>,
    /// How you know. This stays in the log.
    note: Option<String>,
    /// The attempt that you looked at. The verdict is refused if there has been another.
    attempt: Option<u32>,
}

impl Call for ReconcileAction {
    type Reply = ActionReply;

    fn answer(self, context: &CallContext) -> Result<ActionReply, AnswerError> {
        let occurred = self.occurred;
        let report = OutcomeReport {
            run_id: self.run_id,
            action_id: self.action_key,
            outcome: ReportedOutcome::Reconciled { occurred },
            attempt: self.attempt,
            // An effect that did not occur has no receipt and no result.
            external_id: self.external_id.filter(|_| occurred),
            result: self.result.filter(|_| occurred),
            note: self.note,
        };
        report.submit(context)
    }
}
