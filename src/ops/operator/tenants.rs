//! The checks that stop a change of tenant from repeating effects.
//!
//! Each tenant has its own keys: `charge:42` under one tenant is not a repeat of `charge:42` under
//! another. So an agent that moves to a new tenant could perform all of its effects again.

use std::collections::BTreeMap;

use crate::ledger::StoreResult;
use crate::model::ids::{AgentName, RunId, Tenant};
use crate::model::run::{Caller, Run};
use crate::ops::actions::{self, ActionFilter};
use crate::policy::Policy;
use crate::store::Snapshot;

/// Why a config's tenants are refused.
#[derive(Debug, thiserror::Error)]
pub enum TenantError {
    #[error("tenant mismatch: --tenant is '{flag}', but the config is bound to '{bound}'")]
    FlagContradictsConfig { flag: Tenant, bound: Tenant },
    #[error("tenant mismatch: the agent '{0}' is not of --tenant")]
    AgentOfAnotherTenant(AgentName),
    #[error(
        "bound_tenant has changed, which gives every effect a new key; restart the gateway if that is meant"
    )]
    BoundTenantChanged,
    #[error(
        "the tenant '{new}' takes the place of '{old}', which gives every effect a new key; restart the gateway if that is meant"
    )]
    Replaced { old: Tenant, new: Tenant },
    #[error(
        "the ledger has the run '{run}' under another tenant or agent, so as '{tenant}' the agent '{agent}' could repeat its effects; \
         undo the change or, once none of them can be retried, give the agent a new name"
    )]
    LedgerDisagrees { run: RunId, agent: AgentName, tenant: Tenant },
}

/// Binds the policy to the tenant that `--tenant` names, if the flag was given. The flag may repeat
/// the config's `bound_tenant`, but may not override it.
pub fn bind(policy: &mut Policy, flag: Option<Tenant>) -> Result<(), TenantError> {
    let Some(flag) = flag else { return Ok(()) };
    if let Some(bound) = &policy.bound_tenant
        && *bound != flag
    {
        return Err(TenantError::FlagContradictsConfig { flag, bound: bound.clone() });
    }
    policy.bound_tenant = Some(flag);
    Ok(())
}

/// Checks that no agent belongs to another tenant than the one that the policy is bound to.
pub fn check_agents(policy: &Policy) -> Result<(), TenantError> {
    match policy.agents.iter().find(|agent| agent.is_outside(policy.bound_tenant.as_ref())) {
        Some(agent) => Err(TenantError::AgentOfAnotherTenant(agent.name.clone())),
        None => Ok(()),
    }
}

/// Checks that a running gateway may go from `current` to `next`. A reload may add tenants or
/// remove them. It may not do both at once, since that is what renaming a tenant looks like.
pub fn check_reload(current: &Policy, next: &Policy) -> Result<(), TenantError> {
    if current.bound_tenant != next.bound_tenant {
        return Err(TenantError::BoundTenantChanged);
    }
    let before = current.tenants();
    let after = next.tenants();
    match (before.difference(&after).next(), after.difference(&before).next()) {
        (Some(old), Some(new)) => Err(TenantError::Replaced { old: old.clone(), new: new.clone() }),
        _ => Ok(()),
    }
}

/// Checks that the ledger knows each of the config's agents under the tenant that the config gives
/// it. On success it returns a warning, if there is one.
pub fn check_ledger(
    policy: &Policy,
    snapshot: &Snapshot,
) -> StoreResult<Result<Option<String>, TenantError>> {
    // One run for each pair of agent and tenant is enough to find a mismatch.
    let mut samples = BTreeMap::new();
    if !policy.agents.is_empty() {
        for run in snapshot.runs() {
            let run = run?;
            samples.entry((run.agent.clone(), run.tenant.clone())).or_insert(run);
        }
    }
    for agent in &policy.agents {
        let caller = policy.caller(agent);
        let own_run = snapshot.run(&caller.agent.own_run())?;
        let used_runs = samples.values().filter(|run| run.agent.as_ref() == Some(&caller.agent));
        if let Some(run) = used_runs.chain(&own_run).find(|run| belongs_to_another(run, &caller)) {
            let Caller { agent, tenant } = caller.clone();
            let run = run.run_id.clone();
            return Ok(Err(TenantError::LedgerDisagrees { run, agent, tenant }));
        }
    }
    Ok(Ok(new_tenant_warning(policy, snapshot)?))
}

fn belongs_to_another(run: &Run, caller: &Caller) -> bool {
    run.tenant.as_ref().is_some_and(|tenant| *tenant != caller.tenant)
        || run.agent.as_ref().is_some_and(|agent| *agent != caller.agent)
}

/// Returns a warning if the config uses a tenant although the ledger's first action had none.
fn new_tenant_warning(policy: &Policy, snapshot: &Snapshot) -> StoreResult<Option<String>> {
    let first = actions::page(snapshot, &ActionFilter::default(), 1)?;
    if !first.iter().any(|action| action.identity.tenant == Tenant::default()) {
        return Ok(None);
    }
    let tenant = policy.tenants().into_iter().find(|tenant| *tenant != Tenant::default());
    Ok(tenant.map(|tenant| {
        format!(
            "the ledger has keys with no tenant. The keys of '{tenant}' are apart, so those effects could be performed again"
        )
    }))
}
