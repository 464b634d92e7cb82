//! The call `list_actions`, which pages through a run's actions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::StoreResult;
use crate::model::action::{Action, Status};
use crate::model::ids::{ActionId, ActionType, Key, RunId};
use crate::ops::actions::{self, ActionFilter, MAX_PAGE};
use crate::ops::agent::calls::error::InvalidParam;
use crate::ops::agent::calls::{AnswerError, Call, CallContext};
use crate::store::Snapshot;

/// List a run's actions, oldest first, each with its status and its receipt. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct ListActions {
    run_id: RunId,
    /// List only the actions with this status.
    status: Option<Status>,
    /// The `next_after` of the previous page.
    after: Option<u64>,
    /// The most actions to list. The maximum is 1,000, which is also the default.
    limit: Option<usize>,
}

/// One page of a run's actions.
#[derive(Serialize, JsonSchema)]
pub struct ActionsPage {
    run_id: RunId,
    actions: Vec<ActionEntry>,
    /// How many of all the run's actions are in doubt or under way.
    unresolved: usize,
    /// The `after` for the next page, or null on the last page.
    next_after: Option<u64>,
}

/// One action, as it stands now.
#[derive(Serialize, JsonSchema)]
struct ActionEntry {
    action_id: ActionId,
    action_key: ActionId,
    action_type: ActionType,
    key: Key,
    status: Status,
    run_id: RunId,
    /// The number of the latest attempt.
    attempt: u32,
    /// How many sends may have been performed.
    attempts: u32,
    replays: u64,
    routed: bool,
    external_id: Option<String>,
    side_effect_uncertain: bool,
    outcome_unresolved: bool,
}

impl From<Action> for ActionEntry {
    fn from(action: Action) -> Self {
        Self {
            side_effect_uncertain: action.status == Status::Unknown,
            outcome_unresolved: action.is_unresolved(),
            action_id: action.id,
            action_key: action.id,
            action_type: action.identity.action_type,
            key: action.identity.key,
            status: action.status,
            run_id: action.run_id,
            attempt: action.attempt,
            attempts: action.attempts,
            replays: action.replays,
            routed: action.routed,
            external_id: action.external_id,
        }
    }
}

impl Call for ListActions {
    type Reply = ActionsPage;

    fn answer(self, context: &CallContext) -> Result<ActionsPage, AnswerError> {
        let Self { run_id, status, after, limit } = self;
        let limit = limit.unwrap_or(MAX_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(InvalidParam::Limit.into());
        }
        context.check_run(&run_id)?;
        let snapshot = context.store.database().ordered_snapshot()?;
        let whole_run = ActionFilter {
            run: Some(run_id.clone()),
            tenant: context.tenant().cloned(),
            ..ActionFilter::default()
        };
        let unresolved = count_unresolved(&*snapshot, &whole_run)?;
        let wanted = ActionFilter { status, after: after.unwrap_or(0), ..whole_run };
        let (page, next_after) = actions::page_and_next(&*snapshot, &wanted, limit)?;
        let actions = page.into_iter().map(ActionEntry::from).collect();
        Ok(ActionsPage { run_id, actions, unresolved, next_after })
    }
}

/// Counts the actions that are in doubt or under way. Each status is listed by itself, so that an
/// index is used and the finished actions are not read.
fn count_unresolved(snapshot: &Snapshot, filter: &ActionFilter) -> StoreResult<usize> {
    let mut count = 0;
    for status in [Status::Started, Status::InFlight, Status::Unknown] {
        for action in
            actions::list(snapshot, &ActionFilter { status: Some(status), ..filter.clone() })?
        {
            count += usize::from(action?.is_unresolved());
        }
    }
    Ok(count)
}
