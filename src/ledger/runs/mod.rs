//! The commands that concern a run and not an action. This file starts runs, assigns them to
//! agents, and chooses a run when none is named.

pub mod catalog;
pub mod checkpoint;
pub mod journal;
pub mod notice;
pub mod recording;
pub mod revalidation;
pub mod spans;
pub mod watch;

use super::rows::HaltRow;
use super::{Command, Draft, StoreResult, View};
use crate::model::event::{Fact, Origin};
use crate::model::halt::{HaltKind, HaltTarget};
use crate::model::ids::{Capability, RunId};
use crate::model::run::{Caller, Run, RunOpening, RunStatus};
use crate::model::time::Timestamp;

/// Starts a run, which may be a child or a fork of another.
///
/// A child inherits its parent's agent unless it is given one. It must have its parent's tenant,
/// because keys belong to a tenant, and under another one it could repeat the parent's effects.
pub struct StartRun {
    pub run: RunId,
    pub opening: RunOpening,
    /// The agent that the run is assigned to from the start.
    pub owner: Option<Caller>,
    /// Who vouches for the goal.
    pub origin: Origin,
    /// The reason for the fork, if the run is a fork of its parent and not a child.
    pub fork_reason: Option<String>,
}

/// Whether a run was started, and if not, why.
#[derive(Debug, PartialEq, Eq)]
pub enum StartOutcome {
    Started,
    AlreadyExists,
    /// The name is that of the system's own chain.
    Reserved,
    NoParent,
    ParentClosed(RunStatus),
    /// The tenant is not the parent's.
    OtherTenant,
    /// The run asks for this capability, which its parent lacks.
    ParentLacksCapability(Capability),
    ParentHalted(HaltKind),
}

impl StartRun {
    /// Returns the command for a run that a person starts.
    pub fn by_hand(run: RunId, opening: RunOpening) -> Self {
        Self { run, opening, owner: None, origin: Origin::Human, fork_reason: None }
    }
}

impl Command for StartRun {
    type Outcome = StartOutcome;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<StartOutcome> {
        if self.run.is_system() {
            return Ok(StartOutcome::Reserved);
        }
        if view.run(&self.run)?.is_some() {
            return Ok(StartOutcome::AlreadyExists);
        }
        let mut opening = self.opening.clone();
        let mut owner = self.owner.clone();
        if let Some(name) = &self.opening.parent_run_id {
            let Some(parent) = view.run(name)? else { return Ok(StartOutcome::NoParent) };
            // A finished run may still be branched from.
            if !parent.is_open() && self.fork_reason.is_none() {
                return Ok(StartOutcome::ParentClosed(parent.status));
            }
            if let Some(halt) = view.get::<HaltRow>(&HaltTarget::Run(name.clone()))? {
                return Ok(StartOutcome::ParentHalted(halt.kind));
            }
            if let Some(beyond) = opening.capabilities.difference(&parent.capabilities).next() {
                return Ok(StartOutcome::ParentLacksCapability(beyond.clone()));
            }
            let Run { tenant, agent, .. } = parent;
            let wanted = owner.as_ref().map(|owner| &owner.tenant).or(opening.tenant.as_ref());
            if wanted.zip(tenant.as_ref()).is_some_and(|(wanted, parents)| wanted != parents) {
                return Ok(StartOutcome::OtherTenant);
            }
            owner =
                owner.or(agent.zip(tenant.clone()).map(|(agent, tenant)| Caller { agent, tenant }));
            opening.tenant = opening.tenant.or(tenant);
            let child_run_id = self.run.clone();
            let fact = match self.fork_reason.clone() {
                Some(reason) => {
                    let divergence_sequence = view.head(name)?.map_or(0, |head| head.sequence);
                    Fact::RunForked { child_run_id, reason, divergence_sequence }
                }
                None => Fact::ChildStarted { child_run_id },
            };
            draft.log(name, Origin::Human, fact);
        }
        draft.log(&self.run, self.origin, Fact::RunStarted(opening));
        if let Some(owner) = owner {
            let origin = if self.origin.is_trusted() { self.origin } else { Origin::Deterministic };
            draft.log(&self.run, origin, Fact::RunAssigned(owner));
        }
        Ok(StartOutcome::Started)
    }
}

/// Lets an agent use a run that it names. A run with no agent is assigned to this one. The agent's
/// own run, which has the agent's name, is started if it does not exist.
pub struct TakeRun {
    pub run: RunId,
    pub caller: Caller,
}

/// Whether an agent may use the run that it named.
#[derive(Debug, PartialEq, Eq)]
pub enum TakeRunOutcome {
    Yes,
    /// There is no such run, or it belongs to someone else. An agent is not told which, so that it
    /// cannot discover other agents' runs.
    No,
    /// The run is this agent's, but from a time when the agent had another tenant.
    OtherTenant,
}

impl Command for TakeRun {
    type Outcome = TakeRunOutcome;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<TakeRunOutcome> {
        let Self { run, caller } = self;
        match view.run(run)?.map(|run| (run.agent, run.tenant)) {
            Some((Some(agent), tenant)) if agent == caller.agent => {
                let is_same = tenant.as_ref() == Some(&caller.tenant);
                return Ok(if is_same { TakeRunOutcome::Yes } else { TakeRunOutcome::OtherTenant });
            }
            Some((None, tenant))
                if tenant.as_ref().is_none_or(|tenant| *tenant == caller.tenant) => {}
            None if *run == caller.agent.own_run() => {
                let goal = format!("Work of the agent '{}' that names no run", caller.agent);
                draft.log(run, Origin::Deterministic, Fact::RunStarted(RunOpening::of(goal)));
            }
            _ => return Ok(TakeRunOutcome::No),
        }
        draft.log(run, Origin::Deterministic, Fact::RunAssigned(caller.clone()));
        Ok(TakeRunOutcome::Yes)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Returns the newest open run, or starts the run `default` if there is none.
pub struct ChooseRun;

impl Command for ChooseRun {
    type Outcome = RunId;

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<RunId> {
        view.newest_open_run()?.map_or_else(|| DefaultRun.decide(view, now, draft), Ok)
    }
}

/// Returns the run `default`, and starts it if it does not exist.
pub struct DefaultRun;

impl Command for DefaultRun {
    type Outcome = RunId;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<RunId> {
        // If `default` is closed it is still returned, and new work in it is then refused.
        let run = RunId::fallback();
        if view.run(&run)?.is_none() {
            let opening = RunOpening::of("Work that names no run");
            draft.log(&run, Origin::Deterministic, Fact::RunStarted(opening));
        }
        Ok(run)
    }
}

#[derive(Debug)]
pub struct NoSuchRun(pub RunId);

/// Returns the `named` run if it exists. If no run is named, it chooses one as [`ChooseRun`] does.
pub(super) fn named_or_chosen(
    named: Option<&RunId>,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> StoreResult<Result<RunId, NoSuchRun>> {
    match named {
        Some(run) => Ok(view.run(run)?.map(|run| run.run_id).ok_or_else(|| NoSuchRun(run.clone()))),
        None => ChooseRun.decide(view, now, draft).map(Ok),
    }
}
