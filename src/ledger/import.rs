//! Carries a run of the Python CONTINUUM over, a part at a time. Each part says where it follows on,
//! so an import that is stopped, repeated or raced adds nothing twice.

use std::collections::HashSet;

use super::{Command, Draft, Read, Steps, View};
use crate::model::action::Status;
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

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> Read<()> {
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
    /// How many actions it changed; `None` if the run is not where the part begins.
    type Outcome = Option<u64>;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> Read<Option<u64>> {
        match (&self.begins, view.run(&self.run)?) {
            (Begins::Run(opening), None) => {
                if let Some(parent) = &opening.parent_run_id {
                    let fact = Fact::ChildStarted { child_run_id: self.run.clone() };
                    draft.log(parent, Origin::Imported, fact);
                }
                draft.log(&self.run, Origin::Imported, Fact::RunStarted(opening.clone()));
            }
            (Begins::After(mark), Some(run)) if run.imported.as_ref() == Some(mark) => {}
            _ => return Ok(None),
        }
        let mut changed = 0;
        for carried in &self.actions {
            let id = Identity::imported(&carried.action_type, carried.key_hash).id();
            let action = view.action(id)?;
            // What is known here to have happened stays so, unless it was undone there.
            let is_kept = action.as_ref().is_some_and(|action| {
                action.status == Status::Completed && carried.status != Status::Compensated
            });
            if !is_kept {
                let step = Steps::after(id, action.as_ref()).next(carried.clone());
                draft.log(&self.run, Origin::Imported, Fact::ActionImported(step));
                changed += 1;
            }
        }
        self.facts.iter().for_each(|fact| draft.log(&self.run, Origin::Imported, fact.clone()));
        draft.log(&self.run, Origin::Imported, Fact::RunImported(self.reaches.clone()));
        Ok(Some(changed))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
