//! A tenant's keys are apart from all others', so under a new one an effect could be performed again.

use std::collections::BTreeMap;

use crate::ledger::StoreResult;
use crate::model::ids::Tenant;
use crate::model::mistake::Mistake;
use crate::model::run::Run;
use crate::ops::actions::{self, Filter};
use crate::policy::Policy;
use crate::store::Snapshot;

/// Whether the ledger knows the config's agents under the tenants that the config gives them. If so,
/// there may still be a warning.
pub fn check(policy: &Policy, snapshot: &Snapshot) -> StoreResult<Result<Option<String>, Mistake>> {
    // Enough to find a mismatch: one run for each agent and tenant.
    let mut runs = BTreeMap::new();
    for run in (!policy.agents.is_empty()).then(|| snapshot.runs()).into_iter().flatten() {
        let run = run?;
        runs.entry((run.agent.clone(), run.tenant.clone())).or_insert(run);
    }
    for caller in policy.agents.iter().map(|agent| policy.caller(agent)) {
        let own = snapshot.run(&caller.agent.own_run())?;
        let its = runs.values().filter(|run| run.agent.as_ref() == Some(&caller.agent));
        let is_anothers = |run: &&Run| {
            run.tenant.as_ref().is_some_and(|tenant| *tenant != caller.tenant)
                || run.agent.as_ref().is_some_and(|agent| *agent != caller.agent)
        };
        if let Some(run) = its.chain(&own).find(is_anothers) {
            return Ok(Err(Mistake::new(
                format!(
                    "the ledger has the run '{}' under another tenant or agent, so as '{}' the agent '{}' could repeat its effects",
                    run.run_id, caller.tenant, caller.agent
                ),
                "undo the change or, once none of them can be retried, give the agent a new name",
            )));
        }
    }
    let first = actions::page(snapshot, &Filter::default(), 1)?;
    let has_plain_keys = first.iter().any(|action| action.identity.tenant == Tenant::default());
    let apart = policy.tenants().into_iter().find(|it| has_plain_keys && *it != Tenant::default());
    Ok(Ok(apart.map(|tenant| {
        format!(
            "the ledger has keys with no tenant. The keys of '{tenant}' are apart, so those effects could be performed again"
        )
    })))
}
