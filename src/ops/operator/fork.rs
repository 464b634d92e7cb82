//! Forking a run: starting a child that takes up its parent's goal afresh.

use super::unresolved::check_resolved;
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::model::event::Origin;
use crate::model::halt::HaltKind;
use crate::model::ids::{ActionId, BadId, RunId};
use crate::model::run::RunOpening;
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::{MAX_TRIES, RunError, RunResult};
use crate::store::{Snapshot, Store};

/// Which run to fork, and how.
pub struct ForkRequest {
    pub parent: RunId,
    /// The child's name. The default is the first free one of `PARENT_fork1`, `PARENT_fork2`, ...
    pub child: Option<RunId>,
    pub reason: String,
    /// The parent's actions in doubt or in flight that the child takes over. Any other such action
    /// blocks the fork.
    pub carried: Vec<ActionId>,
}

#[derive(Debug, thiserror::Error)]
enum ForkError {
    #[error("its name would be too long; give one with --child")]
    NameTooLong(#[source] BadId),
    #[error("the name '{0}' is taken; give another with --child")]
    NameTaken(RunId),
    #[error("the run '{parent}' is {kind}, and cannot be forked")]
    ParentHalted { parent: RunId, kind: HaltKind },
}

impl From<ForkError> for RunError {
    fn from(error: ForkError) -> Self {
        match error {
            ForkError::NameTooLong(_) => Self::bad_input(error),
            ForkError::NameTaken(_) | ForkError::ParentHalted { .. } => Self::refused(error),
        }
    }
}

/// Forks a run, and returns the child's name. The child has its parent's goal, tenant, agent and
/// capabilities, and none of the rest of its state.
pub fn fork(store: &Store, request: ForkRequest) -> RunResult<RunId> {
    for _ in 0..MAX_TRIES {
        let command = start_command(&*store.database().snapshot()?, &request)?;
        let child = command.run.clone();
        match store.run_blocking(command)? {
            StartOutcome::Started => return Ok(child),
            // Another fork took the default name first, so the next free one is tried.
            StartOutcome::AlreadyExists if request.child.is_none() => {}
            StartOutcome::ParentHalted(kind) => {
                return Err(ForkError::ParentHalted { parent: request.parent, kind }.into());
            }
            _ => return Err(ForkError::NameTaken(child).into()),
        }
    }
    Err(RunError::keeps_changing(&request.parent))
}

/// Checks that the parent may be forked, and builds the command that starts the child.
fn start_command(snapshot: &Snapshot, request: &ForkRequest) -> RunResult<StartRun> {
    let root = read_family(snapshot, &request.parent)?.into_iter().next();
    let parent = root.ok_or_else(|| RunError::NoSuchRun(request.parent.clone()))?.case;
    let carried = check_resolved(
        parent.open_actions.iter(),
        &request.carried,
        ", or pass it on with --carry-forward",
    )?;
    let run = match &request.child {
        Some(child) => child.clone(),
        None => default_child_name(snapshot, &request.parent)?,
    };
    // Forking is not a review, so a goal that only the agent vouches for stays that way in the child.
    let goal = parent.state.goal;
    let is_unreviewed = goal.status.unreviewed.is_some();
    Ok(StartRun {
        run,
        opening: RunOpening {
            parent_run_id: Some(request.parent.clone()),
            carried,
            capabilities: parent.run.capabilities,
            ..RunOpening::of(goal.description)
        },
        owner: None,
        origin: if is_unreviewed { Origin::ExternalAgent } else { Origin::Human },
        fork_reason: Some(request.reason.clone()),
    })
}

fn default_child_name(snapshot: &Snapshot, parent: &RunId) -> RunResult<RunId> {
    let mut number = 1;
    loop {
        let name = format!("{parent}_fork{number}").parse().map_err(ForkError::NameTooLong)?;
        if snapshot.run(&name)?.is_none() {
            return Ok(name);
        }
        number += 1;
    }
}
