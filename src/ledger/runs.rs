//! Starting runs, and choosing one where none is named.

use super::{Command, Draft, Read, View};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{RunId, Tenant};
use crate::model::run::Caller;
use crate::model::time::Timestamp;

pub struct StartRun {
    pub run: RunId,
    pub goal: String,
    pub tenant: Option<Tenant>,
    pub owner: Option<Caller>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Start {
    Started,
    AlreadyExists,
    Reserved,
}

impl Command for StartRun {
    type Outcome = Start;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> Read<Start> {
        if self.run == RunId::system() {
            return Ok(Start::Reserved);
        }
        if view.run(&self.run)?.is_some() {
            return Ok(Start::AlreadyExists);
        }
        draft.log(
            &self.run,
            Origin::Human,
            Fact::RunStarted { goal: self.goal.clone(), tenant: self.tenant.clone() },
        );
        if let Some(owner) = &self.owner {
            draft.log(&self.run, Origin::Human, Fact::RunAssigned(owner.clone()));
        }
        Ok(Start::Started)
    }
}

/// An agent names a run. One that is nobody's becomes this agent's, and its own is made if need be.
pub struct TakeRun {
    pub run: RunId,
    pub caller: Caller,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Taken {
    Yes,
    /// There is no such run, or it is another's. An agent is not told which.
    No,
    /// It is this agent's, from when the agent had another tenant.
    OtherTenant,
}

impl Command for TakeRun {
    type Outcome = Taken;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> Read<Taken> {
        let Self { run, caller } = self;
        match view.run(run)?.map(|run| (run.agent, run.tenant)) {
            Some((Some(agent), tenant)) if agent == caller.agent => {
                let is_same = tenant.as_ref() == Some(&caller.tenant);
                return Ok(if is_same { Taken::Yes } else { Taken::OtherTenant });
            }
            Some((None, tenant)) if tenant.as_ref().is_none_or(|it| *it == caller.tenant) => {}
            None if *run == caller.agent.own_run() => {
                let goal = format!("Work of the agent '{}' that names no run", caller.agent);
                draft.log(run, Origin::Deterministic, Fact::RunStarted { goal, tenant: None });
            }
            _ => return Ok(Taken::No),
        }
        draft.log(run, Origin::Deterministic, Fact::RunAssigned(caller.clone()));
        Ok(Taken::Yes)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// The newest open run, or `default`, made now.
pub struct ChooseRun;

impl Command for ChooseRun {
    type Outcome = RunId;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> Read<RunId> {
        if let Some(run) = view.newest_open_run()? {
            return Ok(run);
        }
        let goal = "Work that names no run".into();
        draft.log(
            &RunId::fallback(),
            Origin::Deterministic,
            Fact::RunStarted { goal, tenant: None },
        );
        Ok(RunId::fallback())
    }
}

#[derive(Debug)]
pub struct NoSuchRun(pub RunId);

pub(super) fn named_or_chosen(
    named: Option<&RunId>,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> Read<Result<RunId, NoSuchRun>> {
    match named {
        Some(run) => Ok(view.run(run)?.map(|run| run.run_id).ok_or_else(|| NoSuchRun(run.clone()))),
        None => ChooseRun.decide(view, now, draft).map(Ok),
    }
}
