//! `list_actions`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::action::{Action, Status};
use crate::model::ids::{ActionId, ActionType, Key, RunId};
use crate::model::refusal::Refusal;
use crate::ops::actions::{self, Filter, MAX_PAGE};
use crate::ops::agent::calls::params::invalid;
use crate::ops::agent::calls::{Call, Context};

/// List a run's actions, oldest first, each with its status and its receipt. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct List {
    run_id: RunId,
    /// Only those in this status.
    status: Option<Status>,
    /// The `next_after` of the page before.
    after: Option<u64>,
    /// At most 1,000, which is also the default.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    run_id: RunId,
    actions: Vec<Row>,
    /// How many of all the run's actions are in doubt or under way.
    unresolved: usize,
    /// Null on the last page.
    next_after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    action_id: ActionId,
    action_key: ActionId,
    action_type: ActionType,
    key: Key,
    status: Status,
    run_id: RunId,
    /// The latest attempt's number.
    attempt: u32,
    /// Sends that may have been performed.
    attempts: u32,
    replays: u64,
    routed: bool,
    external_id: Option<String>,
    side_effect_uncertain: bool,
    outcome_unresolved: bool,
}

impl From<Action> for Row {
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

impl Call for List {
    type Reply = Listing;

    fn answer(self, context: &Context) -> Result<Listing, Refusal> {
        let Self { run_id, status, after, limit } = self;
        let limit = Some(limit.unwrap_or(MAX_PAGE)).filter(|it| (1..=MAX_PAGE).contains(it));
        let limit = limit.ok_or_else(|| invalid(format!("`limit` is from 1 to {MAX_PAGE}")))?;
        context.check(&run_id)?;
        let snapshot = context.store.ledger().ordered_snapshot()?;
        let all = Filter {
            run: Some(run_id.clone()),
            tenant: context.tenant().cloned(),
            ..Filter::default()
        };
        let mut unresolved = 0;
        for status in [Status::Started, Status::InFlight, Status::Unknown] {
            for action in
                actions::list(&*snapshot, &Filter { status: Some(status), ..all.clone() })?
            {
                unresolved += usize::from(action?.is_unresolved());
            }
        }
        let wanted = Filter { status, after: after.unwrap_or(0), ..all };
        let (page, next) = actions::page_and_next(&*snapshot, &wanted, limit)?;
        Ok(Listing {
            run_id,
            actions: page.into_iter().map(Into::into).collect(),
            unresolved,
            next_after: next,
        })
    }
}
