//! Listing the ledger's actions, for people and for agents.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::python::imported_keys;
use crate::model::action::{Action, Cause, Grant, Pinning, Scope, Status};
use crate::model::ids::{ActionId, ActionType, AgentName, Identity, Key, Name, RunId, Tenant};
use crate::model::time::Timestamp;
use crate::store::{Listing, Snapshot};

/// The most actions that a caller may ask for in one page.
pub const MAX_PAGE: usize = 1000;

/// An action as JSON shows it. `docs/reference/actions.md` describes each field.
#[derive(Serialize)]
pub struct ActionJson {
    action_id: ActionId,
    action_type: ActionType,
    key: Key,
    run_id: RunId,
    status: Status,
    external_id: Option<String>,
    attempts: u32,
    replays: u64,
    attempt: u32,
    tenant: Tenant,
    scope: Scope,
    routed: bool,
    imported: bool,
    source_action_id: Option<Name>,
    cause: Option<Cause>,
    http_status: Option<u16>,
    grant: Option<Grant>,
    pinning: Pinning,
    quiet_at: Option<Timestamp>,
    created_at: Timestamp,
    updated_at: Timestamp,
    pub position: u64,
}

impl ActionJson {
    /// Returns the action's type and key.
    pub fn label(&self) -> String {
        format!("{} '{}'", self.action_type, self.key)
    }
}

impl From<Action> for ActionJson {
    fn from(action: Action) -> Self {
        Self {
            imported: action.identity.is_imported(),
            source_action_id: action.source_action_id,
            action_id: action.id,
            action_type: action.identity.action_type,
            key: action.identity.key,
            run_id: action.run_id,
            status: action.status,
            external_id: action.external_id,
            attempts: action.attempts,
            replays: action.replays,
            attempt: action.attempt,
            scope: if action.identity.run.is_some() { Scope::Run } else { Scope::Global },
            routed: action.routed,
            tenant: action.identity.tenant,
            grant: action.grant,
            pinning: action.pinning,
            cause: action.cause,
            http_status: action.http_status,
            quiet_at: action.quiet_at,
            created_at: action.created_at,
            updated_at: action.updated_at,
            position: action.position,
        }
    }
}

/// Which actions to list. An action must meet every condition that is set.
#[derive(Clone, Default)]
pub struct ActionFilter {
    /// Keeps the actions that this run has touched.
    pub run: Option<RunId>,
    pub tenant: Option<Tenant>,
    /// Keeps the actions in this agent's runs.
    pub agent: Option<AgentName>,
    pub status: Option<Status>,
    pub action_type: Option<ActionType>,
    /// Keeps the actions with this type and key, in any tenant or run.
    pub key: Option<(ActionType, Key)>,
    /// Keeps the actions whose `position` is greater than this.
    pub after: u64,
}

/// Lists the actions that meet the filter, oldest first. Each has the status that it has now: for
/// example, an action whose attempt is past its deadline is listed as unknown.
pub fn list<'a>(
    snapshot: &'a Snapshot,
    filter: &'a ActionFilter,
) -> StoreResult<impl Iterator<Item = StoreResult<Action>> + 'a> {
    // The candidates come from the narrowest index.
    let run = filter.run.as_ref();
    let candidates = match (&filter.key, filter.status) {
        (Some((action_type, key)), _) => {
            oldest_first(in_run(snapshot, run, with_key(snapshot, action_type, key)?)?)
        }
        (_, Some(status)) if status.holds_key() => {
            oldest_first(in_run(snapshot, run, snapshot.unsettled()?)?)
        }
        (_, Some(status)) if status.is_dormant() => {
            listed_in_run(snapshot, run, snapshot.dormant_actions(status, filter.after))
        }
        _ => snapshot.actions(run, filter.after),
    };
    let keep_if_wanted = move |action: StoreResult<Action>| {
        let action = as_of(action?, snapshot, snapshot.now());
        let is_wanted = action.position > filter.after
            && filter.tenant.as_ref().is_none_or(|tenant| *tenant == action.identity.tenant)
            && filter.action_type.as_ref().is_none_or(|own| *own == action.identity.action_type)
            && filter.status.is_none_or(|status| status == action.status)
            && (filter.agent.is_none()
                || snapshot.run(&action.run_id)?.is_some_and(|run| run.agent == filter.agent));
        Ok(is_wanted.then_some(action))
    };
    Ok(candidates.map(keep_if_wanted).filter_map(Result::transpose))
}

/// Keeps the actions that the run claimed or sent, or all of them if no run is given.
fn in_run(
    snapshot: &Snapshot,
    run: Option<&RunId>,
    mut actions: Vec<Action>,
) -> StoreResult<Vec<Action>> {
    if let Some(run) = run {
        let touched = snapshot.claimed_or_sent(run, &actions)?;
        actions.retain(|action| touched.contains(&action.position));
    }
    Ok(actions)
}

/// Does the same as [`in_run`] for a listing, a page at a time.
fn listed_in_run<'a>(
    snapshot: &'a Snapshot,
    run: Option<&'a RunId>,
    mut listing: Listing<'a, Action>,
) -> Listing<'a, Action> {
    if run.is_none() {
        return listing;
    }
    let pages = std::iter::from_fn(move || {
        match listing.by_ref().take(MAX_PAGE).collect::<StoreResult<Vec<_>>>() {
            Ok(page) if page.is_empty() => None,
            page => Some(page.and_then(|page| in_run(snapshot, run, page))),
        }
    });
    Box::new(pages.flat_map(|page| match page {
        Ok(actions) => oldest_first(actions),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }))
}

fn oldest_first<'a>(mut actions: Vec<Action>) -> Listing<'a, Action> {
    actions.sort_by_key(|action| action.position);
    Box::new(actions.into_iter().map(Ok))
}

/// Returns the actions with this type and key, in every tenant and run, and the imported ones too.
fn with_key(snapshot: &Snapshot, action_type: &ActionType, key: &Key) -> StoreResult<Vec<Action>> {
    let imported = imported_keys::with_key(action_type, key, snapshot)?;
    let is_concealed =
        snapshot.action_type(action_type)?.is_some_and(|record| record.keying.concealed);
    let unscoped = Identity {
        tenant: Tenant::default(),
        action_type: action_type.clone(),
        key: if is_concealed { key.concealed(snapshot.salt()) } else { key.clone() },
        run: None,
    };
    let unscoped_id = unscoped.id();
    let ids = snapshot.namesakes(unscoped_id)?.into_iter().chain([unscoped_id]);
    let native = ids.filter_map(|id| snapshot.action(id).transpose());
    native.chain(imported.into_iter().map(|(action, _)| Ok(action))).collect()
}

/// Returns the oldest `limit` actions that meet the filter.
pub fn page(snapshot: &Snapshot, filter: &ActionFilter, limit: usize) -> StoreResult<Vec<Action>> {
    list(snapshot, filter)?.take(limit).collect()
}

/// Returns a [`page`] and, if more actions follow, the filter's `after` for the next page.
pub fn page_and_next(
    snapshot: &Snapshot,
    filter: &ActionFilter,
    limit: usize,
) -> StoreResult<(Vec<Action>, Option<u64>)> {
    let mut page = page(snapshot, filter, limit + 1)?;
    let has_more = page.len() > limit;
    page.truncate(limit);
    let next = page.last().filter(|_| has_more).map(|last| last.position);
    Ok((page, next))
}

/// Counts a run's actions by their status.
pub fn count_by_status(snapshot: &Snapshot, run: &RunId) -> StoreResult<BTreeMap<Status, u64>> {
    let filter = ActionFilter { run: Some(run.clone()), ..ActionFilter::default() };
    let mut counts = BTreeMap::new();
    for action in list(snapshot, &filter)? {
        *counts.entry(action?.status).or_default() += 1;
    }
    Ok(counts)
}

/// Counts the actions whose outcome is unknown, in one run or in the whole ledger.
pub fn count_unknown(snapshot: &Snapshot, run: Option<RunId>) -> StoreResult<u64> {
    let filter = ActionFilter { run, status: Some(Status::Unknown), ..ActionFilter::default() };
    Ok(page(snapshot, &filter, usize::MAX)?.len() as u64)
}
