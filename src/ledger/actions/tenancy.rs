//! Whose an action is.

use crate::ledger::refusals::other_tenant;
use crate::ledger::{StoreResult, View};
use crate::model::action::Scope;
use crate::model::ids::{ActionType, Identity, Key, RunId, Tenant, is_memory_key};
use crate::model::refusal::Refusal;

pub struct Tenancy {
    /// What an operator set, on the gateway or the run. Only this separates keys: a header that did
    /// would let an agent repeat an effect by changing it.
    assigned: Option<Tenant>,
    /// That, or else what the agent states.
    pub effective: Option<Tenant>,
}

impl Tenancy {
    /// `named` is the tenant in a memory key, which must be the writer's.
    pub fn of(
        (bound, stated): (Option<&Tenant>, Option<&Tenant>),
        named: Option<&str>,
        run: &RunId,
        view: &dyn View,
    ) -> StoreResult<Result<Self, Refusal>> {
        let of_run = view.run(run)?.and_then(|run| run.tenant);
        let differ = |a: Option<&Tenant>, b: Option<&Tenant>| a.zip(b).is_some_and(|(a, b)| a != b);
        let assigned = bound.or(of_run.as_ref());
        let effective = assigned.or(stated);
        Ok(if differ(bound, of_run.as_ref()) {
            Err(other_tenant(Some("the run")))
        } else if differ(assigned, stated) {
            Err(other_tenant(Some("the request")))
        } else if effective.zip(named).is_some_and(|(own, named)| own.as_str() != named) {
            Err(other_tenant(None))
        } else {
            Ok(Self { assigned: assigned.cloned(), effective: effective.cloned() })
        })
    }

    /// A memory key is one record whoever writes it and in whichever run, so it names its own tenant.
    pub fn identity(
        &self,
        action_type: &ActionType,
        key: &Key,
        scope: Scope,
        run: &RunId,
    ) -> Identity {
        let (tenant, run) = match is_memory_key(key.as_str()) {
            true => (key.memory_tenant().or_else(|| self.assigned.clone()), None),
            false => (self.assigned.clone(), (scope == Scope::Run).then(|| run.clone())),
        };
        Identity {
            tenant: tenant.unwrap_or_default(),
            action_type: action_type.clone(),
            key: key.clone(),
            run,
        }
    }
}
