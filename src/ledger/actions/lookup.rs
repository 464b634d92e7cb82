//! Finds the action that a claim or a tool call refers to.
//!
//! An action that the agent performs itself may be on the ledger under either scope, and under
//! another spelling of its arguments, so several identities have to be tried.

use super::doubt::current_or_pruned;
use super::tenancy::Tenancy;
use crate::ledger::rows::{RunClaims, RunClaimsRow};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Rank, Scope};
use crate::model::ids::{ActionType, Identity, Key, RunId};
use crate::model::time::Timestamp;
use crate::policy::keys::arguments::is_digest;

/// Describes the key that a claim or a tool call is looking for.
pub struct ActionSearch<'a> {
    pub tenancy: &'a Tenancy,
    pub run: &'a RunId,
    pub action_type: &'a ActionType,
    pub key: &'a Key,
    /// Other keys that the same arguments could have been claimed under.
    pub respellings: &'a [Key],
    pub scope: Scope,
    /// Whether a route guards the action type. A route fixes the scope, so the other is not
    /// searched.
    pub has_route: bool,
}

impl ActionSearch<'_> {
    /// Returns the key's identity in `scope` under each spelling, starting with `key` itself.
    pub fn identities(&self, scope: Scope) -> impl Iterator<Item = Identity> {
        self.keys().map(move |key| self.tenancy.identity(self.action_type, key, scope, self.run))
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        [self.key].into_iter().chain(self.respellings)
    }

    /// Returns the matching action whose status ranks highest, with its identity. Of equals, the
    /// first that is found wins. If there is no match, it returns the identity for a new action.
    pub fn find(&self, view: &dyn View, now: Timestamp) -> StoreResult<(Identity, Option<Action>)> {
        let other = if self.scope == Scope::Run { Scope::Global } else { Scope::Run };
        let scopes = [self.scope].into_iter().chain((!self.has_route).then_some(other));
        // A failed action and a compensated one both leave the key free, so they rank equally here.
        let rank = |action: &Action| action.status.rank().max(Rank::Compensated);
        let mut best: Option<Action> = None;
        for scope in scopes {
            for (key, identity) in self.keys().zip(self.identities(scope)) {
                let Some(action) = current_or_pruned(&identity, self.run, view, now)? else {
                    continue;
                };
                // An action whose key is free is used again only if it has the scope that was asked
                // for, and the same form of key: both digests, or both plain text.
                let is_free = rank(&action) < Rank::Claimed;
                if is_free && (scope != self.scope || is_digest(key) != is_digest(self.key)) {
                    continue;
                }
                if best.as_ref().is_none_or(|best| rank(&action) > rank(best)) {
                    best = Some(action);
                }
            }
        }
        let identity = match &best {
            Some(action) => action.identity.clone(),
            None => self.tenancy.identity(self.action_type, self.key, self.scope, self.run),
        };
        Ok((identity, best))
    }
}

/// Returns the run-scoped actions that any run has claimed under this key: the earlier ones that
/// were completed, and then the latest.
pub fn run_scoped_actions(identity: &Identity, view: &dyn View) -> StoreResult<Vec<Action>> {
    let claims = view.get::<RunClaimsRow>(&identity.global_id())?;
    let ids = claims.into_iter().flat_map(RunClaims::into_ids);
    ids.filter_map(|id| view.action(id).transpose()).collect()
}
