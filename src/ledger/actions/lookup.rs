//! Which action a claim or a tool call means. One that the agent performs may be on the ledger
//! under either scope, and under another spelling of its arguments.

use serde::{Deserialize, Serialize};

use super::doubt::current;
use super::tenancy::Tenancy;
use crate::ledger::apply::Change;
use crate::ledger::{StoreResult, View, memo};
use crate::model::action::{Action, Scope, Status};
use crate::model::ids::{ActionId, ActionType, Identity, Key, RunId};
use crate::model::time::Timestamp;
use crate::policy::keys::arguments::is_digest;

const MAX_COMPLETED: usize = 4;

pub struct Sought<'a> {
    pub tenancy: &'a Tenancy,
    pub run: &'a RunId,
    pub action_type: &'a ActionType,
    pub key: &'a Key,
    pub respellings: &'a [Key],
    pub scope: Scope,
    /// A route fixes the scope.
    pub has_route: bool,
}

impl Sought<'_> {
    /// Under each spelling, the given one first.
    pub fn identities(&self, scope: Scope) -> impl Iterator<Item = Identity> {
        let keys = [self.key].into_iter().chain(self.respellings);
        keys.map(move |key| self.tenancy.identity(self.action_type, key, scope, self.run))
    }

    /// The action that has most to say, or else the identity that a new one takes.
    pub fn find(&self, view: &dyn View, now: Timestamp) -> StoreResult<(Identity, Option<Action>)> {
        let other = if self.scope == Scope::Run { Scope::Global } else { Scope::Run };
        let scopes = [self.scope].into_iter().chain((!self.has_route).then_some(other));
        // An open claim says more than a compensated action: it may be under way.
        let say = |action: &Action| match action.status {
            Status::Completed => 3,
            Status::InFlight | Status::Unknown => 2,
            Status::Started => 1,
            Status::Failed | Status::Compensated => 0,
        };
        let mut best: Option<Action> = None;
        for scope in scopes {
            for identity in self.identities(scope) {
                let found = current(identity.id(), view, now)?
                    .filter(|it| {
                        say(it) > 0
                            || scope == self.scope
                                && is_digest(&it.identity.key) == is_digest(self.key)
                    })
                    .filter(|it| best.as_ref().is_none_or(|best| say(it) > say(best)));
                best = found.or(best);
            }
        }
        let fresh = || self.tenancy.identity(self.action_type, self.key, self.scope, self.run);
        Ok((best.as_ref().map_or_else(fresh, |it| it.identity.clone()), best))
    }
}

/// Of the runs' own actions under one key, those that another run must know of.
#[derive(Serialize, Deserialize)]
struct InRuns {
    /// While it is open no other is claimed, so no other can be open.
    latest: ActionId,
    /// The earliest few, since each can be compensated.
    completed: Vec<ActionId>,
}

fn memo_name(identity: &Identity) -> String {
    format!("in-runs/{}", identity.global_id())
}

pub fn note_claim(identity: &Identity, view: &dyn View) -> StoreResult<Change> {
    let done = in_runs(identity, view)?.into_iter().filter(|it| it.status == Status::Completed);
    let completed = done.map(|it| it.id).take(MAX_COMPLETED).collect();
    Ok(memo::keep(memo_name(identity), &InRuns { latest: identity.id(), completed }))
}

/// An action that failed can be found to have occurred after another run has claimed its key.
pub fn note_completion(action: &Action, view: &dyn View) -> StoreResult<Option<Change>> {
    if action.routed || action.identity.run.is_none() || action.status != Status::Completed {
        return Ok(None);
    }
    let name = memo_name(&action.identity);
    let is_new = |it: &InRuns| it.latest != action.id && !it.completed.contains(&action.id);
    Ok(memo::recall::<InRuns>(&name, view)?.filter(is_new).map(|mut noted| {
        noted.completed.truncate(MAX_COMPLETED - 1);
        noted.completed.push(action.id);
        memo::keep(name, &noted)
    }))
}

/// Of the key's actions that were scoped to a run: earlier ones that were completed, and the latest.
pub fn in_runs(identity: &Identity, view: &dyn View) -> StoreResult<Vec<Action>> {
    let noted = memo::recall::<InRuns>(&memo_name(identity), view)?;
    let ids = noted.into_iter().flat_map(|InRuns { latest, completed }| {
        completed.into_iter().filter(move |id| *id != latest).chain([latest])
    });
    ids.filter_map(|id| view.action(id).transpose()).collect()
}
