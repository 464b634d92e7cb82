//! Halts and capabilities. A run may begin nothing new while it or its agent is frozen or revoked,
//! and nothing that needs a capability which the run lacks.

use crate::ledger::rows::HaltRow;
use crate::ledger::{Command, Draft, StoreResult, View, refusals};
use crate::model::event::{Fact, Origin};
use crate::model::halt::{Halt, HaltKind, HaltOrder, HaltTarget};
use crate::model::ids::{Capability, RunId};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// Returns the halt on exactly this run or agent. [`on_run`] also considers a run's agent.
pub fn find(target: &HaltTarget, view: &dyn View) -> StoreResult<Option<Halt>> {
    view.get::<HaltRow>(target)
}

/// Returns the halt that applies to a run: its own or its agent's. A revocation outranks a freeze.
pub fn on_run(run: &Run, view: &dyn View) -> StoreResult<Option<Halt>> {
    let own = find(&HaltTarget::Run(run.run_id.clone()), view)?;
    let agents =
        run.agent.clone().map_or(Ok(None), |agent| find(&HaltTarget::Agent(agent), view))?;
    Ok(own.into_iter().chain(agents).max_by_key(|halt| halt.kind))
}

/// Returns the refusal that a halted agent gets. It leaves out the operator's reason, which is
/// private.
pub fn refusal(Halt { kind, order, .. }: &Halt) -> Refusal {
    let (code, advice) = match kind {
        HaltKind::Frozen => {
            (Code::Frozen, "Nothing was sent. Stop, and wait until an operator thaws it.")
        }
        HaltKind::Revoked => (Code::Revoked, "Nothing was sent, and nothing more will be. Stop."),
    };
    Refusal::new(code, format!("{} is {kind}", order.target), advice)
}

/// Returns why the run may not begin something that needs these capabilities: it is halted, it is
/// closed, or it lacks one of them. Returns `None` if it may.
pub fn check_run(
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
    let has = |capability| run.as_ref().is_some_and(|run| run.capabilities.contains(capability));
    let Some(capability) = needed.iter().find(|capability| !has(*capability)) else {
        return Ok(None);
    };
    let name = run.as_ref().map_or("", |run| run.run_id.as_str());
    Ok(Some(Refusal::new(
        Code::CapabilityRequired,
        format!("the rule needs the capability {capability}, which the run '{name}' lacks"),
        format!(
            "Nothing was sent. Use a run that an operator has started with --capability {capability}."
        ),
    )))
}

/// Freezes or revokes one run or agent, or thaws it if `kind` is `None`.
pub struct SetHalt {
    pub order: HaltOrder,
    pub kind: Option<HaltKind>,
    pub origin: Origin,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HaltOutcome {
    Changed,
    /// The target was already in the state that was asked for.
    Unchanged,
    /// The target stays halted because of this halt. It is revoked, or its parent is halted, or it
    /// was frozen directly and only its ancestor is being thawed.
    Stays(Box<Halt>),
    NoSuchRun,
}

impl Command for SetHalt {
    type Outcome = HaltOutcome;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<HaltOutcome> {
        let order = self.order.clone();
        // An agent has no chain of its own, so its halts are logged in the system's.
        let mut chain = RunId::system();
        if let HaltTarget::Run(name) = &order.target {
            let Some(run) = view.run(name)? else { return Ok(HaltOutcome::NoSuchRun) };
            // A run cannot be thawed while its parent is halted.
            if self.kind.is_none()
                && let Some(parent) = run.parent_run_id
                && let Some(halt) = find(&HaltTarget::Run(parent), view)?
            {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            chain = run.run_id;
        }
        // An order is direct if it was given for this target, and not inherited from an ancestor. A
        // direct order replaces an inherited halt, and an inherited thaw does not lift a direct
        // freeze.
        let is_direct = order.with.is_none();
        let fact = match (find(&order.target, view)?, self.kind) {
            (None, None) => return Ok(HaltOutcome::Unchanged),
            (Some(halt), Some(kind))
                if halt.kind == kind && (!is_direct || halt.order.with.is_none()) =>
            {
                return Ok(HaltOutcome::Unchanged);
            }
            (_, Some(HaltKind::Revoked)) => Fact::Revoked(order),
            (Some(halt), _) if halt.kind == HaltKind::Revoked => {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            (_, Some(HaltKind::Frozen)) => Fact::Frozen(order),
            (Some(halt), None) if !is_direct && halt.order.with.is_none() => {
                return Ok(HaltOutcome::Stays(Box::new(halt)));
            }
            (Some(_), None) => Fact::Thawed(order),
        };
        draft.log(&chain, self.origin, fact);
        Ok(HaltOutcome::Changed)
    }
}
