//! Which action a claim or a tool call means. One that the agent performs may be on the ledger
//! under either scope, and under another spelling of its arguments.

use super::doubt::current;
use super::tenancy::Tenancy;
use super::{Read, View};
use crate::model::action::{Action, Scope, Status};
use crate::model::ids::{ActionType, Identity, Key, RunId};
use crate::model::time::Timestamp;

pub(super) struct Sought<'a> {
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
    pub fn find(&self, view: &dyn View, now: Timestamp) -> Read<(Identity, Option<Action>)> {
        let other = if self.scope == Scope::Run { Scope::Global } else { Scope::Run };
        let scopes = [self.scope].into_iter().chain((!self.has_route).then_some(other));
        let weight = |action: &Action| match action.status {
            Status::Completed => 3,
            Status::InFlight | Status::Unknown => 2,
            Status::Started => 1,
            Status::Failed | Status::Compensated => 0,
        };
        let mut best: Option<Action> = None;
        for scope in scopes {
            for identity in self.identities(scope) {
                let found = current(identity.id(), view, now)?
                    .filter(|it| scope == self.scope || weight(it) > 0)
                    .filter(|it| best.as_ref().is_none_or(|best| weight(it) > weight(best)));
                best = found.or(best);
            }
        }
        let fresh = || self.tenancy.identity(self.action_type, self.key, self.scope, self.run);
        Ok((best.as_ref().map_or_else(fresh, |it| it.identity.clone()), best))
    }
}
