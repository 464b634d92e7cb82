//! What a run may not do: anything new while it or its agent is halted, or what it lacks a capability for.

use crate::ledger::rows::HaltRow;
use crate::ledger::{Command, Draft, StoreResult, View, refusals};
use crate::model::event::{Fact, Origin};
use crate::model::halt::{Halt, HaltKind, Halted, Order};
use crate::model::ids::{Capability, RunId};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// Returns the halt on exactly this run or agent. [`on_run`] also considers a run's agent.
pub fn find(target: &Halted, view: &dyn View) -> StoreResult<Option<Halt>> {
    view.get::<HaltRow>(target)
}

/// The run's or its agent's, whichever is the more lasting.
pub fn on_run(run: &Run, view: &dyn View) -> StoreResult<Option<Halt>> {
    let own = find(&Halted::Run(run.run_id.clone()), view)?;
    let agents = run.agent.clone().map_or(Ok(None), |agent| find(&Halted::Agent(agent), view))?;
    Ok(own.into_iter().chain(agents).max_by_key(|halt| halt.kind))
}

/// The operator's reason is not for the agent.
pub fn refusal(Halt { kind, order, .. }: &Halt) -> Refusal {
    let (code, advice) = match kind {
        HaltKind::Frozen => {
            (Code::Frozen, "Nothing was sent. Stop, and wait until an operator thaws it.")
        }
        HaltKind::Revoked => (Code::Revoked, "Nothing was sent, and nothing more will be. Stop."),
    };
    Refusal::new(code, format!("{} is {kind}", order.target), advice)
}

/// Why the run may begin nothing that needs these capabilities.
pub fn objection(
    run: &RunId,
    needed: &[Capability],
    view: &dyn View,
) -> StoreResult<Option<Refusal>> {
    let run = view.run(run)?;
    if let Some(run) = &run {
        if let Some(halt) = on_run(run, view)? {
            return Ok(Some(refusal(&halt)));
        }
        if !run.is_open() {
            return Ok(Some(refusals::run_closed(run)));
        }
    }
    let lacking =
        needed.iter().find(|it| run.as_ref().is_none_or(|run| !run.capabilities.contains(it)));
    Ok(lacking.map(|capability| {
        let name = run.as_ref().map_or("", |run| run.run_id.as_str());
        Refusal::new(
            Code::CapabilityRequired,
            format!("the rule needs the capability {capability}, which the run '{name}' lacks"),
            format!("Nothing was sent. Use a run that an operator has started with --capability {capability}."),
        )
    }))
}

/// Freezes or revokes, or with no `kind` thaws.
pub struct SetHalt {
    pub order: Order,
    pub kind: Option<HaltKind>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HaltOutcome {
    Changed,
    /// It was so already.
    Unchanged,
    /// It stays as it is: revoked, or frozen by another order than the one that is lifted.
    Stays(Box<Halt>),
    NoSuchRun,
}

impl Command for SetHalt {
    type Outcome = HaltOutcome;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<HaltOutcome> {
        let (order, mut chain) = (self.order.clone(), RunId::system());
        if let Halted::Run(name) = &order.target {
            let Some(run) = view.run(name)? else { return Ok(HaltOutcome::NoSuchRun) };
            let parent = run.parent_run_id.filter(|_| self.kind.is_none());
            if let Some(halt) =
                parent.map_or(Ok(None), |parent| find(&Halted::Run(parent), view))?
            {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            chain = run.run_id;
        }
        let is_own = order.with.is_none();
        let fact = match (find(&order.target, view)?, self.kind) {
            (None, None) => return Ok(HaltOutcome::Unchanged),
            (Some(halt), Some(kind))
                if halt.kind == kind && (!is_own || halt.order.with.is_none()) =>
            {
                return Ok(HaltOutcome::Unchanged);
            }
            (_, Some(HaltKind::Revoked)) => Fact::Revoked(order),
            (Some(halt), _) if halt.kind == HaltKind::Revoked => {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            (_, Some(HaltKind::Frozen)) => Fact::Frozen(order),
            (Some(halt), None) if !is_own && halt.order.with.is_none() => {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            (Some(_), None) => Fact::Thawed(order),
        };
        draft.log(&chain, Origin::Human, fact);
        Ok(HaltOutcome::Changed)
    }
}
