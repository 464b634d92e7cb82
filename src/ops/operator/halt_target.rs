//! Works out which agent or run an operator means to freeze, thaw or revoke.

use crate::ledger::operator::halt;
use crate::model::halt::HaltTarget;
use crate::model::ids::{AgentName, RunId};
use crate::policy::Policy;
use crate::store::Snapshot;

/// Returns the agent as a target, or `None` if nothing knows its name. Halting a misspelt agent
/// must fail, or the operator would believe that the real one had stopped.
pub fn agent(name: AgentName, policy: &Policy, snapshot: &Snapshot) -> Option<HaltTarget> {
    let is_configured = policy.agent(name.as_str()).is_some();
    let is_halted =
        || halt::find(&HaltTarget::Agent(name.clone()), snapshot).is_ok_and(|halt| halt.is_some());
    let has_run = || snapshot.runs().flatten().any(|run| run.agent.as_ref() == Some(&name));
    let is_known = is_configured || is_halted() || has_run();
    is_known.then_some(HaltTarget::Agent(name))
}

/// Returns the agent of this name if there is one, or else the run. The agent comes first because
/// halting only its own run would let it go on in another.
pub fn agent_or_run(name: RunId, policy: &Policy, snapshot: &Snapshot) -> HaltTarget {
    let agent = name.as_str().parse().ok().and_then(|name| agent(name, policy, snapshot));
    agent.unwrap_or(HaltTarget::Run(name))
}
