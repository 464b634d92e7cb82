//! Reading all that a verdict needs, of a run and its descendants.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::restore::{Restored, history, restore};
use super::{Error, Result};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::operator::halt;
use crate::model::action::{Action, Settlement, Status};
use crate::model::chain::{Head, Violation, check_end, follow};
use crate::model::event::{Event, Fact};
use crate::model::ids::{ActionId, RunId};
use crate::model::run::Trigger;
use crate::model::time::Timestamp;
use crate::recovery::assessment::Case;
use crate::recovery::cadence::Tail;
use crate::store::Snapshot;

/// Of each run, this many of the newest events are read, and their links checked.
pub const RECENT_EVENTS: u64 = 2000;
const MAX_TROUBLED_ACTIONS: usize = 20;

pub struct Member {
    pub case: Case,
    pub head: Head,
    pub tail: Tail,
    /// Its parent's place in the family, which is before its own.
    pub parent: Option<usize>,
    pub depth: usize,
    /// Its latest actions that had a setback, oldest first.
    pub troubled: Vec<ActionId>,
}

/// The run, and then each child followed by its own descendants. No file has been looked at.
pub fn gather(snapshot: &Snapshot, root: &RunId) -> Result<Vec<Member>> {
    let (mut unsent, unsettled) = open_actions(snapshot)?;
    let (mut family, mut seen) = (Vec::<Member>::new(), HashSet::new());
    let mut waiting = vec![(root.clone(), None)];
    while let Some((name, parent)) = waiting.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let Restored { run, head, state, tail } = match restore(snapshot, &name) {
            Err(Error::NoSuchRun(child)) if parent.is_some() => {
                return Err(Violation::missing(&child, 1).into());
            }
            restored => restored?,
        };
        let length = if run.is_open() || parent.is_none() { RECENT_EVENTS } else { 1 };
        let (last_heard, troubled) = recent(snapshot, &name, head, length)?;
        let mut open_actions = unsent.remove(&name).unwrap_or_default();
        for action in &unsettled {
            // While it is open, one that it has had a hand in is its concern too.
            let is_its = action.run_id == name
                || run.is_open()
                    && (state.carried_actions.contains(&action.id)
                        || snapshot.has_touched(&name, action)?);
            open_actions.extend(is_its.then(|| action.clone()));
        }
        open_actions.sort_by_key(|action| action.position);
        let checkpoints =
            if state.risks.is_empty() { Vec::new() } else { history(snapshot, &name)? };
        waiting
            .extend(state.children.iter().rev().map(|child| (child.clone(), Some(family.len()))));
        let case = Case {
            last_heard: last_heard.unwrap_or(run.created_at),
            checkpoints: checkpoints.into_iter().map(|it| it.checkpoint).collect(),
            sequence: head.sequence,
            halt: halt::on_run(&run, snapshot)?,
            files: HashMap::new(),
            run,
            state,
            open_actions,
        };
        let depth = parent.map_or(0, |parent: usize| family[parent].depth + 1);
        family.push(Member { case, head, tail, parent, depth, troubled });
    }
    for place in (0..family.len()).rev() {
        let (heard, Some(parent)) = (family[place].case.last_heard, family[place].parent) else {
            continue;
        };
        family[parent].case.last_heard = family[parent].case.last_heard.max(heard);
    }
    Ok(family)
}

type ByRun = HashMap<RunId, Vec<Action>>;

/// The routed claims that were not sent, and the actions that are in doubt or in flight.
fn open_actions(snapshot: &Snapshot) -> StoreResult<(ByRun, Vec<Action>)> {
    let (mut unsent, mut unsettled) = (ByRun::new(), Vec::new());
    for action in
        snapshot.unsettled()?.into_iter().map(Ok).chain(snapshot.dormant(Status::Started, 0))
    {
        let action = as_of(action?, snapshot, snapshot.now());
        if action.blocks_nothing() {
            continue;
        }
        match action.is_unresolved() {
            true => unsettled.push(action),
            false => unsent.entry(action.run_id.clone()).or_default().push(action),
        }
    }
    Ok((unsent, unsettled))
}

/// When the run last showed life, and its actions that had a setback, by its newest events.
fn recent(
    snapshot: &Snapshot,
    run: &RunId,
    head: Head,
    length: u64,
) -> StoreResult<(Option<Timestamp>, Vec<ActionId>)> {
    let after = head.sequence.saturating_sub(length);
    let (mut walked, mut last_heard, mut troubled) = (None, None, IndexSet::new());
    for event in snapshot.events(Some(run), after.saturating_sub(1)) {
        let (sequence, sealed) = event?;
        if sequence == after {
            walked = Some(Head { sequence, hash: sealed.hash });
            continue;
        }
        let event = follow(run, &mut walked, &sealed)?;
        last_heard = shows_life(&event).then_some(event.timestamp).or(last_heard);
        if let Some(action) = setback(&event) {
            troubled.shift_remove(&action);
            troubled.insert(action);
            troubled.drain(..troubled.len().saturating_sub(MAX_TROUBLED_ACTIONS));
        }
    }
    check_end(run, walked, Some(head))?;
    Ok((last_heard, troubled.into_iter().collect()))
}

/// Housekeeping and operators' orders say nothing of the agent.
fn shows_life(event: &Event) -> bool {
    match &event.fact {
        Fact::StateCheckpointed(checkpoint) => checkpoint.trigger != Trigger::Recovery,
        Fact::RecoveryStarted { .. }
        | Fact::EventLogAnchored { .. }
        | Fact::ActionDoubted(_)
        | Fact::Frozen(_)
        | Fact::Thawed(_)
        | Fact::Revoked(_)
        | Fact::RequestApproved { .. }
        | Fact::RequestRejected { .. } => false,
        _ => true,
    }
}

fn setback(event: &Event) -> Option<ActionId> {
    match &event.fact {
        Fact::ActionSettled(step) if step.change.outcome != Settlement::Completed => {
            Some(step.action_id)
        }
        Fact::ActionImported(step) if step.change.status != Status::Completed => {
            Some(step.action_id)
        }
        Fact::ActionReported(step) if step.change.status != Status::Completed => {
            Some(step.action_id)
        }
        Fact::ActionResolved(step) => Some(step.action_id),
        _ => None,
    }
}
