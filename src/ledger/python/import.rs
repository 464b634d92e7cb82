//! Carries a run of the Python CONTINUUM over, a part at a time. Each part says where it follows on,
//! so an import that is stopped, repeated or raced adds nothing twice.

use std::collections::HashSet;

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::event::{Carried, Fact, Origin};
use crate::model::ids::{ActionType, Identity, RunId};
use crate::model::run::{Imported, Opening};
use crate::model::time::Timestamp;

/// Must come before the type's actions, which cannot be found without it.
pub struct ImportScopes {
    pub action_type: ActionType,
    pub scopes: Vec<String>,
}

impl Command for ImportScopes {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let known = view.action_type(&self.action_type)?.map(|it| it.imported_scopes);
        let known: HashSet<_> = known.iter().flat_map(|scopes| scopes.iter()).collect();
        let scopes: Vec<_> = self.scopes.iter().filter(|it| !known.contains(it)).cloned().collect();
        if !scopes.is_empty() {
            let fact = Fact::ScopesImported { action_type: self.action_type.clone(), scopes };
            draft.log(&RunId::system(), Origin::Imported, fact);
        }
        Ok(())
    }
}

pub struct ImportPart {
    pub run: RunId,
    pub begins: Begins,
    pub facts: Vec<Fact>,
    pub actions: Vec<Carried>,
    pub reaches: Imported,
}

pub enum Begins {
    Run(Opening),
    After(Imported),
}

impl Command for ImportPart {
    /// False if the run is not where the part begins.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        match (&self.begins, view.run(&self.run)?) {
            (Begins::Run(opening), None) => {
                if let Some(parent) = &opening.parent_run_id {
                    let fact = Fact::ChildStarted { child_run_id: self.run.clone() };
                    draft.log(parent, Origin::Imported, fact);
                }
                draft.log(&self.run, Origin::Imported, Fact::RunStarted(opening.clone()));
            }
            (Begins::After(mark), Some(run)) if run.imported.as_ref() == Some(mark) => {}
            _ => return Ok(false),
        }
        for carried in &self.actions {
            let id = Identity::imported(&carried.action_type, carried.key_hash).id();
            let action = view.action(id)?;
            let step = Steps::after(id, action.as_ref()).next(merged(carried, action.as_ref()));
            draft.log(&self.run, Origin::Imported, Fact::ActionImported(step));
        }
        self.facts.iter().for_each(|fact| draft.log(&self.run, Origin::Imported, fact.clone()));
        draft.log(&self.run, Origin::Imported, Fact::RunImported(self.reaches.clone()));
        Ok(true)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Two runs or two files can each have an action under one hash. Only the one that put a key in
/// doubt may take it out, and what is known to have happened stays so unless that one undid it.
fn merged(carried: &Carried, stored: Option<&Action>) -> Carried {
    let Some(stored) = stored else { return carried.clone() };
    let is_same =
        stored.source_action_id.is_some() && stored.source_action_id == carried.source_action_id;
    let may_lighten =
        is_same && (stored.status != Status::Completed || carried.status == Status::Compensated);
    if may_lighten
        || stored.status.is_dormant() && carried.status.weight() >= stored.status.weight()
    {
        return carried.clone();
    }
    let source_action_id =
        stored.source_action_id.clone().filter(|_| is_same || carried.status.is_dormant());
    match carried.status.weight() > stored.status.weight() {
        true => Carried { source_action_id, ..carried.clone() },
        false => Carried {
            status: stored.status,
            external_id: stored.external_id.clone(),
            source_action_id,
            ..carried.clone()
        },
    }
}
