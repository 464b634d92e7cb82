//! The commit that removes archived events, and the rules for which actions go with them.

use std::collections::HashSet;
use std::sync::Arc;

use crate::ledger::rows::erased::RowWrite;
use crate::ledger::rows::{
    HeldRepeat, LaunchEffectRow, PruneMarkRow, RepeatAnswer, RunClaimsRow, WordedCall,
};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, RunId};
use crate::model::pruning::PruneMark;
use crate::model::time::Timestamp;
use crate::model::undo::{identity_of_undo, is_undo_type};

/// What one step of pruning takes out of the store, and the rows that it leaves in exchange.
#[derive(Debug, Default)]
pub struct Removal {
    pub events: Vec<RemovedEvent>,
    pub actions: Vec<RemovedAction>,
    pub attachments: Vec<Digest>,
    pub rows: Vec<RowWrite>,
}

#[derive(Debug)]
pub struct RemovedEvent {
    pub position: u64,
    pub run: RunId,
    pub sequence: u64,
}

#[derive(Debug)]
pub struct RemovedAction {
    pub action: Action,
    /// The runs that claimed or sent the action.
    pub runs: Vec<RunId>,
}

/// Whether a bare key can do all that the action's row still does. It cannot for an action that is
/// found other than by its own identity: an imported one, an undo, or one that an agent performed in
/// a run's scope.
pub fn can_become_a_key(action: &Action) -> bool {
    action.status == Status::Completed
        && !action.identity.is_imported()
        && !is_undo_type(&action.identity.action_type)
        && (action.routed || action.identity.run.is_none())
}

/// Returns the actions that the rows about possible repeats name as earlier effects.
pub fn named_as_earlier(
    holds: impl Iterator<Item = StoreResult<HeldRepeat>>,
    answers: impl Iterator<Item = StoreResult<RepeatAnswer>>,
    worded_calls: impl Iterator<Item = StoreResult<Vec<WordedCall>>>,
) -> StoreResult<HashSet<ActionId>> {
    let mut named = HashSet::new();
    for held in holds {
        named.insert(held?.repeat.earlier);
    }
    for answer in answers {
        named.extend(answer?.same_as);
    }
    for calls in worded_calls {
        named.extend(calls?.iter().map(|call| call.action_id));
    }
    Ok(named)
}

/// Whether a later launch of one of the `runs` may ask for the effect again, or may reword it, or
/// whether a claim of its key in another run would read its row, or a new plan of an open run would
/// count it, or its undo may yet be settled.
pub fn is_awaited(action: &Action, runs: &[RunId], view: &dyn View) -> StoreResult<bool> {
    if has_unresolved_undo(action, view)? {
        return Ok(true);
    }
    for run in runs {
        if view.get::<LaunchEffectRow>(&(run.clone(), action.id))?.is_some() {
            return Ok(true);
        }
    }
    for placement in &action.placements {
        if view.run(&placement.slot.run)?.is_some_and(|run| run.is_open()) {
            return Ok(true);
        }
    }
    let identity = &action.identity;
    Ok(identity.run.is_some() && view.get::<RunClaimsRow>(&identity.global_id())?.is_some())
}

fn has_unresolved_undo(action: &Action, view: &dyn View) -> StoreResult<bool> {
    let Some(Ok(identity)) = action.undo.map(|_| identity_of_undo(action)) else {
        return Ok(false);
    };
    Ok(view.action(identity.id())?.is_some_and(|undo| undo.is_unresolved()))
}

/// Commits a step that was planned on a snapshot whose mark was `from`.
pub struct Prune {
    pub from: PruneMark,
    pub to: PruneMark,
    pub removal: Arc<Removal>,
}

impl Command for Prune {
    /// False if the step is out of date, because something that it removes has changed since.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        // Every row is read even after a difference, so that PostgreSQL fetches them all at once.
        let mut is_current = view.get::<PruneMarkRow>(&())?.unwrap_or(PruneMark::NONE) == self.from;
        for RemovedAction { action, .. } in &self.removal.actions {
            is_current &= view.action(action.id)?.as_ref() == Some(action);
            is_current &= !has_unresolved_undo(action, view)?;
        }
        if is_current {
            draft.log(&RunId::system(), Origin::Deterministic, Fact::LogPruned(self.to));
            draft.removal = Some(self.removal.clone());
        }
        Ok(is_current)
    }
}
