//! Works out what undoing a run or an action would send, and what stands in the way.

use serde::Serialize;

use super::sending::SendFailure;
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::current;
use crate::ledger::refusals::{verdict_commands, why_in_doubt};
use crate::model::action::{Action, Status};
use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::{ActionId, BadId, RunId};
use crate::model::undo::{UndoRequest, identity_of_undo};
use crate::ops::operator::report::{self, ReportedEffect};
use crate::ops::recovery::{RunError, RunResult};
use crate::policy::Policy;
use crate::policy::outcomes::undo::UndoConfigError;
use crate::store::Snapshot;

/// What is to be undone.
#[derive(Clone)]
pub enum UndoTarget {
    /// A run, with its descendants.
    Run(RunId),
    Action(ActionId),
}

impl std::str::FromStr for UndoTarget {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.parse().map(Self::Action).or_else(|_| text.parse().map(Self::Run))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no action {0}; `continuum actions` lists them")]
struct NoSuchAction(ActionId);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} cannot be undone: it has not happened, is itself an undo, or its events have been pruned"
)]
struct NothingToUndo(ActionId);

impl UndoTarget {
    pub fn run(&self, snapshot: &Snapshot) -> RunResult<RunId> {
        match self {
            Self::Run(run) => {
                snapshot.run(run)?.map(|run| run.run_id).ok_or(RunError::NoSuchRun(run.clone()))
            }
            Self::Action(id) => {
                let action = snapshot.action(*id)?;
                action.map(|action| action.run_id).ok_or(RunError::refused(NoSuchAction(*id)))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// The undo can be sent.
    Ready,
    Undone,
    /// There is no undo, and the older effects are undone all the same.
    NoUndo,
    /// The effect or its undo may or may not have happened.
    InDoubt,
    /// The undo cannot be sent as things are, or the upstream has turned it down.
    Failed,
}

impl StepState {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ready => "to undo",
            Self::Undone => "undone",
            Self::NoUndo => "cannot undo",
            Self::InDoubt => "in doubt",
            Self::Failed => "not undone",
        }
    }

    /// Whether the older effects must wait, since this one may depend on them.
    pub fn stops(self) -> bool {
        matches!(self, Self::InDoubt | Self::Failed)
    }
}

/// One effect, and what there is to do about it.
#[derive(Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub effect: ReportedEffect,
    #[serde(rename = "undo")]
    pub state: StepState,
    /// The request that would be sent, or why none is.
    pub detail: String,
    /// The commands with which a person can get past the step.
    pub next: Vec<String>,
    #[serde(skip)]
    pub(super) kept: Option<KeptUndo>,
}

pub(super) struct KeptUndo {
    pub action: Action,
    pub digest: Digest,
    pub request: UndoRequest,
}

impl Step {
    fn new(effect: ReportedEffect, state: StepState, detail: impl ToString) -> Self {
        Self { effect, state, detail: detail.to_string(), next: Vec::new(), kept: None }
    }

    /// `action` is the effect's own, or its undo's.
    fn mark_in_doubt(&mut self, action: &Action) {
        let whose = if action.id == self.effect.action_id { "it" } else { "its undo" };
        self.state = StepState::InDoubt;
        if action.is_in_doubt() {
            self.detail = format!("{whose} may have happened: {}", why_in_doubt(action));
            self.next = verdict_commands("continuum", action).into();
        } else {
            self.detail = format!("{whose} is still being sent");
        }
    }

    fn mark_failed(&mut self, why: impl ToString) {
        self.state = StepState::Failed;
        self.detail = why.to_string();
        self.next = vec![format!("continuum resolve {} --compensated", self.effect.action_id)];
    }

    /// Records what came of sending the undo: its receipt, or a failure.
    pub(super) fn record(&mut self, sent: Result<Option<String>, SendFailure>) {
        match sent {
            Ok(receipt) => {
                self.state = StepState::Undone;
                self.effect.status = Status::Compensated;
                self.detail.extend(receipt.map(|receipt| format!(", with the receipt {receipt}")));
            }
            Err(SendFailure::InDoubt(undo)) => self.mark_in_doubt(&undo),
            Err(failure) => self.mark_failed(failure),
        }
    }
}

/// Lists the target's effects that have happened or may have, newest first.
pub fn plan(snapshot: &Snapshot, target: &UndoTarget, policy: &Policy) -> RunResult<Vec<Step>> {
    let mut effects = report::effects_of(snapshot, &target.run(snapshot)?)?;
    effects.retain(|effect| {
        let is_wanted = match target {
            UndoTarget::Run(_) => true,
            UndoTarget::Action(id) => effect.action_id == *id && effect.is_latest,
        };
        is_wanted
            && effect.undoes.is_none()
            && !matches!(effect.status, Status::Failed | Status::Started)
    });
    if let UndoTarget::Action(id) = target
        && effects.is_empty()
    {
        return Err(RunError::refused(NothingToUndo(*id)));
    }
    let steps = effects.into_iter().rev().map(|effect| step_for(effect, snapshot, policy));
    Ok(steps.collect::<StoreResult<_>>()?)
}

/// Digests what the steps would send, so that a person's go-ahead covers only what they were shown.
pub fn digest(steps: &[Step]) -> Digest {
    let mut parts = PartsHasher::new("undo");
    for kept in steps.iter().filter_map(|step| step.kept.as_ref()) {
        parts.add(kept.digest.0);
    }
    parts.finish()
}

fn step_for(effect: ReportedEffect, snapshot: &Snapshot, policy: &Policy) -> StoreResult<Step> {
    use StepState::{NoUndo, Ready, Undone};
    if effect.status == Status::Compensated {
        return Ok(Step::new(effect, Undone, "this was done earlier"));
    }
    let action = current(effect.action_id, snapshot, snapshot.now())?;
    let Some(action) = action.filter(|_| effect.is_latest) else {
        let doubt =
            if effect.status == Status::Completed { "" } else { "it may have happened, and " };
        let why = format!("{doubt}its key has been claimed or performed again since");
        return Ok(Step::new(effect, NoUndo, why));
    };
    let mut step = Step::new(effect, Ready, "");
    let undo = match identity_of_undo(&action) {
        Ok(identity) => current(identity.id(), snapshot, snapshot.now())?,
        Err(_) => None,
    };
    if let Some(doubtful) = [&action].into_iter().chain(&undo).find(|action| action.is_unresolved())
    {
        step.mark_in_doubt(doubtful);
        return Ok(step);
    }
    let Some(digest) = action.undo else {
        return Ok(Step::new(step.effect, NoUndo, why_none_is_kept(&action, policy)));
    };
    let Some(request) = snapshot.json_attachment::<UndoRequest>(Some(digest))? else {
        step.mark_failed("the undo that was kept is damaged");
        return Ok(step);
    };
    step.detail = request.to_string();
    match check_sendable(&action, &request, policy) {
        Ok(()) => step.kept = Some(KeptUndo { action, digest, request }),
        Err(why) => step.mark_failed(why),
    }
    Ok(step)
}

fn check_sendable(
    action: &Action,
    request: &UndoRequest,
    policy: &Policy,
) -> Result<(), UndoConfigError> {
    let (route, undo) = policy.undo_of(action, request)?;
    undo.url.iter().try_for_each(|url| policy.build_undo(route, undo, url, request).map(drop))
}

fn why_none_is_kept(action: &Action, policy: &Policy) -> &'static str {
    if !action.routed {
        return "the agent performed it itself";
    }
    if policy.sending_route(action).is_none_or(|route| route.undos.is_empty()) {
        return "its route has no undo";
    }
    if action.completed_by.is_none() {
        return "no response was seen, from which to fill its undo";
    }
    "its route had no undo then, or none that fitted the request and its response"
}
