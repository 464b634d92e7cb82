//! Which actions an agent may list through a gateway.

use super::runs::RunResolver;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::ops::actions::ActionFilter;
use crate::policy::Policy;

/// Narrows a filter to the actions that the caller may see. It refuses if the filter names a run
/// that is not the caller's.
pub async fn restrict(
    filter: ActionFilter,
    caller: Option<Caller>,
    runs: &RunResolver,
    policy: &Policy,
) -> Result<ActionFilter, Refusal> {
    if let Some(run) = &filter.run {
        runs.check(run.as_str(), caller.as_ref(), policy).await?;
    }
    let (agent, tenant) = caller.map(|caller| (caller.agent, caller.tenant)).unzip();
    // An agent sees only the actions that are now in its own runs. If it names a run, which was
    // checked above, it sees all of that run's actions, even those that moved to another run.
    let agent = agent.filter(|_| filter.run.is_none());
    let tenant = tenant.or_else(|| policy.bound_tenant.clone());
    Ok(ActionFilter { tenant, agent, ..filter })
}
