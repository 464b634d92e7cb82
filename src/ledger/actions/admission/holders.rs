//! Finds another action that stands for the same effect as the candidate, and so holds its key.
//!
//! One effect can be on the ledger under more than one id: a run-scoped key has an action in each
//! run, a tool's arguments can spell a path in several ways, and an imported action has only a hash.

use std::slice;

use super::candidate::{Candidate, Intent};
use crate::ledger::actions::doubt::other_holder;
use crate::ledger::actions::lookup::run_scoped_actions;
use crate::ledger::python::imported_keys::find_imported;
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Scope, Status};
use crate::model::ids::Identity;

/// `imported` is the imported action under the candidate's key, which the caller has already read.
pub fn find(
    candidate: &Candidate<'_>,
    imported: Option<&Action>,
    view: &dyn View,
) -> StoreResult<Option<Action>> {
    let blocks = |action: &Action| candidate.is_blocked_by(action);
    let own_spelling = slice::from_ref(candidate.identity);
    let (spellings, python_arguments) = match candidate.intent {
        Intent::Send { .. } => (own_spelling, None),
        Intent::Claim { request, spellings, .. } => {
            (spellings, request.unrouted.python_arguments.as_deref())
        }
        Intent::CallTool { python_arguments, .. } => (own_spelling, Some(python_arguments)),
    };

    for identity in spellings {
        if let Some(holder) = other_holder(identity, view, candidate.now, blocks)? {
            return Ok(Some(holder));
        }
        if let Some(holder) = run_scoped_holder(candidate, identity, view)? {
            return Ok(Some(holder));
        }
    }
    if let Some(holder) = imported.filter(|action| blocks(action)) {
        return Ok(Some(holder.clone()));
    }
    if python_arguments.is_none() {
        return Ok(None);
    }
    Ok(find_imported(candidate.identity, python_arguments, view)?.filter(blocks))
}

/// Looks among the actions that agents performed themselves under this key, each scoped to a run.
fn run_scoped_holder(
    candidate: &Candidate<'_>,
    identity: &Identity,
    view: &dyn View,
) -> StoreResult<Option<Action>> {
    let first = |blocks: &dyn Fn(&Action) -> bool| {
        Ok(run_scoped_actions(identity, view)?.into_iter().find(|action| blocks(action)))
    };
    let is_completed = |action: &Action| action.status == Status::Completed;
    match candidate.intent {
        // A type that has such actions cannot take a route until a person accepts the new keying.
        Intent::Send { .. } => Ok(None),
        Intent::Claim { has_route: true, spellings: [_], .. } => Ok(None),
        // Another run's open claim is as doubtful as this run's own would be.
        Intent::Claim { scope, .. } => first(&|action| {
            action.is_in_doubt() || (scope == Scope::Global && is_completed(action))
        }),
        Intent::CallTool { .. } if identity.run.is_some() => Ok(None),
        // Another run's action may have been settled as completed since the claim was made.
        Intent::CallTool { .. } => {
            first(&|action| is_completed(action) && candidate.is_blocked_by(action))
        }
    }
}
