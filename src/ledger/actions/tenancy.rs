//! Works out which tenant an action belongs to. Each tenant's keys are apart from all others'.

use super::types::is_concealed;
use crate::ledger::refusals::tenant_mismatch;
use crate::ledger::{StoreResult, View};
use crate::model::action::Scope;
use crate::model::digest::Salt;
use crate::model::ids::{ActionType, Identity, Key, RunId, Tenant, is_memory_key};
use crate::model::refusal::Refusal;
use crate::policy::Policy;

/// The tenant of one request, claim or tool call.
pub struct Tenancy {
    /// The tenant that an operator set, on the gateway or on the run. Only this one separates keys.
    /// If the agent's header did, the agent could repeat an effect by changing it.
    assigned: Option<Tenant>,
    /// The assigned tenant, or else the one that the agent states.
    pub effective: Option<Tenant>,
    /// Set if the action's type has its keys concealed.
    salt: Option<Salt>,
}

impl Tenancy {
    /// Refuses unless the config, the run, the tenant that the agent `stated` and the one that is
    /// named `in_key` agree, as far as each is given.
    pub fn of(
        policy: &Policy,
        run: &RunId,
        action_type: &ActionType,
        stated: Option<&Tenant>,
        in_key: Option<&str>,
        view: &dyn View,
    ) -> StoreResult<Result<Self, Refusal>> {
        let differ = |a: Option<&Tenant>, b: Option<&Tenant>| a.zip(b).is_some_and(|(a, b)| a != b);
        let bound = policy.bound_tenant.as_ref();
        let of_run = view.run(run)?.and_then(|run| run.tenant);
        if differ(bound, of_run.as_ref()) {
            return Ok(Err(tenant_mismatch("the run")));
        }
        let assigned = bound.or(of_run.as_ref());
        if differ(assigned, stated) {
            return Ok(Err(tenant_mismatch("the request")));
        }
        let effective = assigned.or(stated);
        if effective.zip(in_key).is_some_and(|(own, named)| own.as_str() != named) {
            return Ok(Err(tenant_mismatch("the memory key")));
        }
        let salt = is_concealed(action_type, policy, view)?.then(|| *view.salt());
        Ok(Ok(Self { assigned: assigned.cloned(), effective: effective.cloned(), salt }))
    }

    /// Returns the identity that a key has for this tenant. A memory key, which stands for a record
    /// in an agent's memory store, names its own tenant and is one action in every run.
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
            key: self.salt.map_or_else(|| key.clone(), |salt| key.concealed(&salt)),
            run,
        }
    }
}
