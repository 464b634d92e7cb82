//! Imports a run of the Python CONTINUUM, one part at a time. Each part names the point that it
//! follows, so an import that is stopped, repeated or run twice at once adds nothing twice.

use std::collections::HashSet;

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::event::{Fact, ImportPayload, Origin};
use crate::model::ids::{ActionType, Identity, RunId};
use crate::model::run::{ImportMark, RunOpening};
use crate::model::time::Timestamp;

/// Records the runs that a type's imported keys may be scoped to. This must come before the type's
/// actions are imported, because [`imported_keys`](super::imported_keys) cannot find them without
/// it.
pub struct ImportScopes {
    pub action_type: ActionType,
    pub scopes: Vec<String>,
}

impl Command for ImportScopes {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let known = view.action_type(&self.action_type)?.map(|record| record.imported_scopes);
        let known: HashSet<_> = known.iter().flat_map(|scopes| scopes.iter()).collect();
        let scopes: Vec<_> =
            self.scopes.iter().filter(|scope| !known.contains(scope)).cloned().collect();
        if !scopes.is_empty() {
            let fact = Fact::ScopesImported { action_type: self.action_type.clone(), scopes };
            draft.log(&RunId::system(), Origin::Imported, fact);
        }
        Ok(())
    }
}

/// Imports one stretch of a run's history, which is small enough for one commit.
pub struct ImportPart {
    pub run: RunId,
    pub begins: PartStart,
    pub facts: Vec<Fact>,
    pub actions: Vec<ImportPayload>,
    /// How far into the source's history the run is once this part is imported.
    pub reaches: ImportMark,
}

/// The state that the run must be in for a part to be imported.
pub enum PartStart {
    /// This is the first part. The run must not exist, and is started with this opening.
    Run(RunOpening),
    /// The run must have been imported up to exactly this point.
    After(ImportMark),
}

impl Command for ImportPart {
    /// False if the run is not where the part begins, in which case nothing is written.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        match (&self.begins, view.run(&self.run)?) {
            (PartStart::Run(opening), None) => {
                if let Some(parent) = &opening.parent_run_id {
                    let fact = Fact::ChildStarted { child_run_id: self.run.clone() };
                    draft.log(parent, Origin::Imported, fact);
                }
                draft.log(&self.run, Origin::Imported, Fact::RunStarted(opening.clone()));
            }
            (PartStart::After(mark), Some(run)) if run.imported.as_ref() == Some(mark) => {}
            _ => return Ok(false),
        }
        for carried in &self.actions {
            let id = Identity::imported(&carried.action_type, carried.key_hash).id();
            let action = view.action(id)?;
            let step = Steps::after(id, action.as_ref()).next(merged(carried, action.as_ref()));
            draft.log(&self.run, Origin::Imported, Fact::ActionImported(step));
        }
        for fact in &self.facts {
            draft.log(&self.run, Origin::Imported, fact.clone());
        }
        draft.log(&self.run, Origin::Imported, Fact::RunImported(self.reaches.clone()));
        Ok(true)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Combines an action that is being imported with the one that is already stored under the same
/// hash.
///
/// Two source runs, or two files, can each have an action with one hash, and the status that ranks
/// higher wins. Only a later state of the very same source action may lower the status, for example
/// from unknown to failed. Even that action can undo a completion only by being compensated.
fn merged(carried: &ImportPayload, stored: Option<&Action>) -> ImportPayload {
    let Some(stored) = stored else { return carried.clone() };
    let is_same =
        stored.source_action_id.is_some() && stored.source_action_id == carried.source_action_id;
    let may_lower =
        is_same && (stored.status != Status::Completed || carried.status == Status::Compensated);
    if may_lower || stored.status.is_dormant() && carried.status.rank() >= stored.status.rank() {
        return carried.clone();
    }
    // If two different source actions are both done or in doubt, the id is dropped, so that neither
    // can later lower the status by itself.
    let source_action_id =
        stored.source_action_id.clone().filter(|_| is_same || carried.status.is_dormant());
    if carried.status.rank() > stored.status.rank() {
        return ImportPayload { source_action_id, ..carried.clone() };
    }
    ImportPayload {
        status: stored.status,
        external_id: stored.external_id.clone(),
        source_action_id,
        ..carried.clone()
    }
}
