//! The ledger as people and agents read it.

use serde::Serialize;

use crate::ledger::Read;
use crate::ledger::doubt::as_of;
use crate::model::action::{Action, Cause, Grant, Pinning, Scope, Status};
use crate::model::ids::{ActionId, ActionType, AgentName, Key, RunId, Tenant};
use crate::model::time::Timestamp;
use crate::store::Snapshot;

#[derive(Serialize)]
pub struct Listed {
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
    cause: Option<Cause>,
    http_status: Option<u16>,
    grant: Option<Grant>,
    pinning: Pinning,
    quiet_at: Option<Timestamp>,
    created_at: Timestamp,
    updated_at: Timestamp,
    pub position: u64,
}

impl From<Action> for Listed {
    fn from(action: Action) -> Self {
        Self {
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

#[derive(Clone, Default)]
pub struct Filter {
    pub run: Option<RunId>,
    pub tenant: Option<Tenant>,
    /// Only actions in this agent's runs.
    pub agent: Option<AgentName>,
    pub status: Option<Status>,
    /// Only actions whose `position` is greater.
    pub after: u64,
}

/// Oldest first, each as it stands now.
pub fn list<'a>(
    snapshot: &'a Snapshot,
    filter: &'a Filter,
) -> Read<impl Iterator<Item = Read<Action>> + 'a> {
    let candidates = match filter.status.is_some_and(Status::holds_key) {
        true => Box::new(snapshot.unsettled(filter.run.as_ref())?.into_iter().map(Ok)),
        false => snapshot.actions(filter.run.as_ref(), filter.after),
    };
    let consider = move |action: Read<Action>| {
        let action = as_of(action?, snapshot, snapshot.now());
        let is_wanted = action.position > filter.after
            && filter.tenant.as_ref().is_none_or(|tenant| *tenant == action.identity.tenant)
            && filter.status.is_none_or(|status| status == action.status);
        let is_wanted = is_wanted
            && (filter.agent.is_none()
                || snapshot.run(&action.run_id)?.is_some_and(|run| run.agent == filter.agent));
        Ok(is_wanted.then_some(action))
    };
    Ok(candidates.map(consider).filter_map(Result::transpose))
}

/// The first `limit` of them.
pub fn page(snapshot: &Snapshot, filter: &Filter, limit: usize) -> Read<Vec<Action>> {
    list(snapshot, filter)?.take(limit).collect()
}

pub fn count_unknown(snapshot: &Snapshot, run: Option<RunId>) -> Read<u64> {
    let filter = Filter { run, status: Some(Status::Unknown), ..Filter::default() };
    Ok(page(snapshot, &filter, usize::MAX)?.len() as u64)
}
