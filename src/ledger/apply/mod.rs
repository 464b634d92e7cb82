//! The fold: every row is what these changes make of the log.

mod actions;
mod people;

use actions::{advance, dispatched, gated, reported, resolved, settled, withdrawn};

use super::actions::lookup;
use super::runs::spans;
use super::{StoreResult, View, memo};
use crate::model::action::{Action, Pinning, Status, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::event::{Event, Fact, Origin};
use crate::model::ids::{ActionId, ActionType, AuthorityId, Label, RunId};
use crate::model::run::{Caller, Run, RunStatus};

const MAX_TRAIL: usize = 32;

/// A row's new state. A store indexes an action by what the row itself says, such as [`Action::held_key`].
#[derive(Debug)]
pub enum Change {
    Run(Box<Run>),
    Type(TypeRecord),
    Action(Box<Action>),
    /// The run claimed or sent the action that began at `position`.
    Touched {
        run: RunId,
        position: u64,
    },
    Grant {
        id: Label,
        holder: ActionId,
    },
    Authority {
        id: AuthorityId,
        consumed: Option<Consumed>,
    },
    Memo {
        name: String,
        value: Option<serde_json::Value>,
    },
    /// The event [is one of its run's state](Fact::is_of_state).
    Noted,
    /// The run's events after the first of these sequences, up to the second, move to the archive.
    Archived(u64, u64),
}

/// `position` is the event's place among all events of the store.
pub fn apply(event: &Event, position: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = rows(event, position, view)?;
    let mut notes = Vec::new();
    for change in &mut changes {
        if let Change::Action(action) = change
            && !matches!(event.fact, Fact::ResponsesExpired { .. })
        {
            notes.extend(lookup::note_completion(action, view)?);
            action.trail.push(position);
            if action.trail.len() > MAX_TRAIL {
                action.trail.remove(MAX_TRAIL / 2);
            }
        }
    }
    changes.extend(notes);
    changes.extend(event.fact.is_of_state().then_some(Change::Noted));
    Ok(changes)
}

fn edit_run(
    event: &Event,
    view: &dyn View,
    edit: impl FnOnce(&mut Run),
) -> StoreResult<Vec<Change>> {
    let Some(stored) = view.run(&event.run_id)? else { return Ok(Vec::new()) };
    let mut run = stored.clone();
    edit(&mut run);
    Ok(Vec::from_iter((run != stored).then(|| Change::Run(run.into()))))
}

fn edit_type(
    action_type: &ActionType,
    view: &dyn View,
    edit: impl FnOnce(&mut TypeRecord),
) -> StoreResult<Vec<Change>> {
    let mut record = view.action_type(action_type)?.unwrap_or(TypeRecord::blank(action_type));
    edit(&mut record);
    Ok(vec![Change::Type(record)])
}

fn pin(event: &Event, pinning: &Pinning, view: &dyn View) -> StoreResult<Vec<Change>> {
    // A gateway's own claim only repeats what the action had.
    match pinning.is_empty() || event.origin == Origin::Deterministic {
        true => Ok(Vec::new()),
        false => edit_run(event, view, |run| run.pinning = pinning.clone()),
    }
}

fn rows(event: &Event, position: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    match &event.fact {
        Fact::RunStarted(opening) => Ok(vec![Change::Run(Box::new(Run {
            run_id: event.run_id.clone(),
            goal: opening.goal.clone(),
            tenant: opening.tenant.clone(),
            agent: None,
            status: RunStatus::Started,
            created_at: event.timestamp,
            position,
            parent_run_id: opening.parent_run_id.clone(),
            pinning: Pinning::new(),
            capabilities: opening.capabilities.clone(),
            checkpoint: None,
            checkpoint_version: None,
            fingerprint: None,
            archived_through: 0,
            imported: None,
        }))]),
        Fact::RunAssigned(Caller { agent, tenant }) => edit_run(event, view, |run| {
            (run.agent, run.tenant) = (Some(agent.clone()), Some(tenant.clone()));
        }),
        Fact::RunCompleted { .. } => edit_run(event, view, |run| run.status = RunStatus::Completed),
        Fact::RunAborted { .. } => edit_run(event, view, |run| run.status = RunStatus::Aborted),
        Fact::RunImported(mark) => edit_run(event, view, |run| run.imported = Some(mark.clone())),
        Fact::StateCheckpointed(checkpoint) => edit_run(event, view, |run| {
            run.checkpoint = Some(event.sequence);
            run.checkpoint_version = Some(checkpoint.version);
            run.fingerprint = Some(checkpoint.fingerprint);
        }),
        Fact::EventLogAnchored { anchored_through, .. } => {
            let mut after = 0;
            let mut changes = edit_run(event, view, |run| {
                after = std::mem::replace(&mut run.archived_through, *anchored_through);
            })?;
            changes.push(Change::Archived(after, *anchored_through));
            Ok(changes)
        }
        Fact::TypeDeclared { action_type, keying } => {
            edit_type(action_type, view, |record| record.keying = keying.clone())
        }
        Fact::ScopesImported { action_type, scopes } => edit_type(action_type, view, |record| {
            record.imported_scopes = record.imported_scopes.iter().chain(scopes).cloned().collect();
        }),
        Fact::ActionClaimed(step) => {
            let mut changes = actions::claim(event, position, step, view)?;
            changes.extend(pin(event, &step.change.pinning, view)?);
            Ok(changes)
        }
        Fact::ActionImported(step) => {
            let mut changes = actions::import(event, position, step, view)?;
            changes.extend(pin(event, &step.change.pinning, view)?);
            Ok(changes)
        }
        Fact::ActionDispatched(step) => {
            let mut changes = advance(event, step, view.action(step.action_id)?, dispatched)?;
            let used = step.change.approval.as_ref().map(|it| it.approval_id);
            changes.extend(people::close(used.as_slice(), view)?);
            Ok(changes)
        }
        Fact::ActionSettled(step) => {
            advance(event, step, view.action(step.action_id)?, |action, settlement| {
                settled(action, settlement, event.timestamp)
            })
        }
        Fact::ActionResolved(step) => advance(event, step, view.action(step.action_id)?, resolved),
        Fact::ActionGated(step) => advance(event, step, view.action(step.action_id)?, gated),
        Fact::ActionWithdrawn(step) => {
            advance(event, step, view.action(step.action_id)?, withdrawn)
        }
        Fact::ActionReported(step) => {
            advance(event, step, view.action(step.action_id)?, |action, report| {
                reported(action, report, event.timestamp)
            })
        }
        Fact::ReasoningSummary { pinning, .. } => pin(event, pinning, view),
        Fact::ToolCompleted(used) | Fact::ToolFailed(used) => {
            Ok(Vec::from_iter(used.span.map(|span| memo::keep(spans::memo_name(span), &position))))
        }
        Fact::ActionDoubted(step) => {
            advance(event, step, view.action(step.action_id)?, |action, doubt| {
                (action.status, action.cause) = (Status::Unknown, Some(doubt.cause));
            })
        }
        Fact::ActionReplayed(step) => {
            advance(event, step, view.action(step.action_id)?, |action, replay| {
                action.replays = action.replays.saturating_add(replay.count);
            })
        }
        Fact::BudgetRaised(step) => {
            advance(event, step, view.action(step.action_id)?, |action, raise| {
                action.max_attempts = Some(raise.max_attempts)
            })
        }
        Fact::ResponsesExpired { action_ids } => {
            let mut changes = Vec::new();
            for id in action_ids {
                let Some(action) = view.action(*id)? else { continue };
                changes.push(Change::Action(Box::new(Action { response: None, ..action })));
            }
            Ok(changes)
        }
        Fact::AuthorityConsumed { authority_id, consumer_run_id, consumed_at, via_action_id } => {
            let consumed = Consumed {
                authority_id: authority_id.clone(),
                consumer_run_id: consumer_run_id.clone(),
                via_action_id: *via_action_id,
                consumed_at: *consumed_at,
                sequence: event.sequence,
            };
            Ok(vec![Change::Authority { id: authority_id.clone(), consumed: Some(consumed) }])
        }
        Fact::AuthorityReconciled { authority_id, valid: true } => {
            Ok(vec![Change::Authority { id: authority_id.clone(), consumed: None }])
        }
        // What is none of theirs either is only counted, or is a run's state, which `recovery` folds.
        _ => people::rows(event, position, view),
    }
}
