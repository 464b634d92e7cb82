//! The calls that say what came of an action.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::result_of;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::actions::report::{Report, Said, is_of_tenant, no_such_action};
use crate::model::action::{Status, Verdict};
use crate::model::ids::{ActionId, ActionType, Name, RunId};
use crate::model::refusal::{Code, Refusal};
use crate::model::response::StoredResponse;
use crate::model::text::clipped;
use crate::ops::agent::calls::params::{Word, invalid};
use crate::ops::agent::calls::{Call, Context};
use crate::ops::operator::resolve::{Resolution, resolve};

const MAX_NOTE_CHARS: usize = 1024;

#[derive(Serialize, JsonSchema)]
pub struct Standing {
    run_id: RunId,
    action_id: ActionId,
    action_type: ActionType,
    status: Status,
    external_id: Option<String>,
    result: Option<Box<RawValue>>,
    side_effect_uncertain: bool,
}

fn standing(context: &Context, run_id: RunId, action_id: ActionId) -> Result<Standing, Refusal> {
    let snapshot = context.snapshot()?;
    let action =
        as_of(snapshot.action(action_id)?.ok_or_else(no_such_action)?, &*snapshot, snapshot.now());
    Ok(Standing {
        run_id,
        action_id,
        result: result_of(&action, &*snapshot)?,
        side_effect_uncertain: action.status == Status::Unknown,
        action_type: action.identity.action_type,
        status: action.status,
        external_id: action.external_id,
    })
}

fn noted(note: Option<String>) -> Option<String> {
    note.map(|note| clipped(note.trim(), MAX_NOTE_CHARS).into_owned())
        .filter(|note| !note.is_empty())
}

#[derive(Default)]
struct Account {
    attempt: Option<u32>,
    external_id: Option<Word>,
    result: Option<Box<RawValue>>,
    note: Option<String>,
}

fn report(
    context: &Context,
    (run, action_id): (RunId, ActionId),
    said: Said,
    account: Account,
) -> Result<Standing, Refusal> {
    let Account { attempt, external_id, result, note } = account;
    let external_id = external_id.map(|Word(id)| id.as_str().parse::<Name>()).transpose();
    let external_id = external_id.map_err(|why| invalid(format!("`external_id`: {why}")))?;
    context.check(&run)?;
    // The outcome matters more than its result.
    let result = result.filter(|it| it.get().len() <= context.policy.limits.stored_response);
    let report = Report {
        action_id,
        run: run.clone(),
        policy: context.policy.clone(),
        said,
        attempt,
        external_id: external_id.map(|id| id.to_string()),
        result: result.map(|it| StoredResponse::of_result(it.get())),
        note: noted(note),
    };
    context.store.run_blocking(report)??;
    standing(context, run, action_id)
}

/// Report that an action which you claimed and performed has succeeded. One that went through the
/// gateway is recorded already, and this only gives its receipt.
#[derive(Deserialize, JsonSchema)]
pub struct Complete {
    run_id: RunId,
    /// From intercept_action.
    action_key: ActionId,
    /// The other system's id for the effect.
    external_id: Option<Word>,
    /// What a later claim of it gets as `previous_result`.
    #[schemars(extend("type" = ["object", "string"]))]
    result: Option<Box<RawValue>>,
}

impl Call for Complete {
    type Reply = Standing;

    fn answer(self, context: &Context) -> Result<Standing, Refusal> {
        let Self { run_id, action_key, external_id, result } = self;
        report(
            context,
            (run_id, action_key),
            Said::Completed,
            Account { external_id, result, ..Account::default() },
        )
    }
}

/// Report that an action which you claimed went wrong. Unless it is `certain` that nothing happened,
/// the action is unknown, and cannot be repeated until it is reconciled.
#[derive(Deserialize, JsonSchema)]
pub struct Fail {
    run_id: RunId,
    /// From intercept_action.
    action_key: ActionId,
    /// It stays in the log, so put no secret in it.
    error: String,
    /// True only if the effect cannot have happened. After a timeout it can have.
    #[serde(default)]
    certain: bool,
    /// If given, the report is refused once there has been another attempt.
    attempt: Option<u32>,
}

impl Call for Fail {
    type Reply = Standing;

    fn answer(self, context: &Context) -> Result<Standing, Refusal> {
        let Self { run_id, action_key, error, certain, attempt } = self;
        let account = Account { attempt, note: Some(error), ..Account::default() };
        report(context, (run_id, action_key), Said::Failed { certain }, account)
    }
}

/// Settle an action of your own whose outcome is unknown, after you have looked at the other system.
/// Never guess: a wrong `false` lets the effect happen twice.
#[derive(Deserialize, JsonSchema)]
pub struct Reconcile {
    run_id: RunId,
    /// From intercept_action, resume or list_actions.
    action_key: ActionId,
    occurred: bool,
    /// The other system's id for the effect.
    external_id: Option<Word>,
    #[schemars(extend("type" = ["object", "string"]))]
    result: Option<Box<RawValue>>,
    /// How you know. It stays in the log.
    note: Option<String>,
    /// The attempt that you looked at. The verdict is refused if there has been another.
    attempt: Option<u32>,
}

impl Call for Reconcile {
    type Reply = Standing;

    fn answer(self, context: &Context) -> Result<Standing, Refusal> {
        let Self { run_id, action_key, occurred, external_id, result, note, attempt } = self;
        let (external_id, result) = if occurred { (external_id, result) } else { (None, None) };
        let account = Account { attempt, external_id, result, note };
        report(context, (run_id, action_key), Said::Reconciled { occurred }, account)
    }
}

/// For a person only, with the confirm token: the effect happened and was undone, so its key may be claimed again.
#[derive(Deserialize, JsonSchema)]
pub struct Compensate {
    run_id: RunId,
    action_key: ActionId,
    note: Option<String>,
    /// The attempt that you looked at. The verdict is refused if there has been another.
    attempt: Option<u32>,
}

impl Call for Compensate {
    type Reply = Standing;

    fn answer(self, context: &Context) -> Result<Standing, Refusal> {
        let Self { run_id, action_key: action_id, note, attempt } = self;
        context.check(&run_id)?;
        let found = context.snapshot()?.action(action_id)?;
        found.filter(|it| is_of_tenant(it, context.tenant())).ok_or_else(no_such_action)?;
        let (verdict, note) = (Verdict::Compensated, noted(note));
        let resolution = Resolution {
            action_id,
            verdict,
            attempt,
            force: false,
            external_id: None,
            note,
            operator: None,
        };
        let resolved = resolve(&context.store, resolution)?;
        resolved.map_err(|why| Refusal::new(Code::ReportRefused, why.to_string(), ""))?;
        standing(context, run_id, action_id)
    }
}
