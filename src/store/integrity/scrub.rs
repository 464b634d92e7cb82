//! Checks a stretch of the log against the rows that keep its keys taken.
//!
//! Unlike `verify`, this needs neither a scratch file nor a long snapshot, so it can run beside
//! traffic. Checksums alone would not do: PostgreSQL has none that we can ask for, and redb gives a
//! damaged page a fresh one when it rewrites another row on that page.

use std::collections::HashMap;

use crate::ledger::StoreResult;
use crate::model::action::{Action, Settlement, Status, Verdict};
use crate::model::chain::{Flaw, Head, Violation, check_link};
use crate::model::event::{Event, Fact};
use crate::model::ids::ActionId;
use crate::store::snapshot::Snapshot;

/// Checks up to `count` events past the position `after`. Returns the position to go on from, or
/// `None` at the end of the log.
pub fn scrub(snapshot: &Snapshot, after: u64, count: usize) -> StoreResult<Option<u64>> {
    let mut heads = HashMap::new();
    let mut newest_steps = HashMap::new();
    let mut positions = Vec::new();
    for logged in snapshot.events(None, after).take(count) {
        let (position, sealed) = logged?;
        let event = sealed.open()?;
        let head = Head { sequence: event.sequence, hash: sealed.hash };
        if let Some(previous) = heads.insert(event.run_id.clone(), head) {
            check_link(Some(previous), &event)?;
        }
        if let Some((id, version)) = step_of(&event.fact) {
            newest_steps.insert(id, (version, event));
        }
        positions.push(position);
    }
    for (id, (version, event)) in newest_steps {
        if !is_indexed(snapshot, id, version, &event)? {
            let detail = format!("the rows of {id} differ from the log");
            return Err(Violation::new(Flaw::IndexDrift, detail)
                .at(&event.run_id, event.sequence)
                .into());
        }
    }
    Ok(positions.pop().filter(|_| positions.len() + 1 == count))
}

/// The action that `fact` takes or frees a key for, and the version that it gives the action.
fn step_of(fact: &Fact) -> Option<(ActionId, u64)> {
    Some(match fact {
        Fact::ActionClaimed(step) => (step.action_id, step.version),
        Fact::ActionDispatched(step) => (step.action_id, step.version),
        Fact::ActionSettled(step) => (step.action_id, step.version),
        Fact::ActionDoubted(step) => (step.action_id, step.version),
        Fact::ActionResolved(step) => (step.action_id, step.version),
        Fact::ActionGated(step) => (step.action_id, step.version),
        Fact::ActionReported(step) => (step.action_id, step.version),
        Fact::ActionWithdrawn(step) => (step.action_id, step.version),
        Fact::ActionImported(step) => (step.action_id, step.version),
        _ => return None,
    })
}

/// Whether every lookup that a dispatch makes would find the action as `event` left it, or newer.
fn is_indexed(snapshot: &Snapshot, id: ActionId, version: u64, event: &Event) -> StoreResult<bool> {
    let Some(action) = snapshot.action(id)? else { return Ok(false) };
    if action.id != id || action.identity.id() != id || action.version < version {
        return Ok(false);
    }
    if action.version == version
        && status_after(&event.fact, &action).is_some_and(|status| status != action.status)
    {
        return Ok(false);
    }
    if let Some(key) = action.held_key()
        && !snapshot.holders(key)?.contains(&id)
    {
        return Ok(false);
    }
    match action.bare_key() {
        Some(key) => Ok(snapshot.namesakes(key)?.contains(&id)),
        None => Ok(true),
    }
}

/// The status that `fact` gives an action, for the facts that take a key whatever came before.
fn status_after(fact: &Fact, action: &Action) -> Option<Status> {
    match fact {
        Fact::ActionDispatched(_) => Some(Status::InFlight),
        Fact::ActionSettled(step) => (step.change.outcome == Settlement::Completed
            && step.change.attempt == action.attempt)
            .then_some(Status::Completed),
        Fact::ActionResolved(step) => {
            (step.change.verdict == Verdict::Occurred).then_some(Status::Completed)
        }
        Fact::ActionReported(step) => Some(step.change.status),
        Fact::ActionImported(step) => Some(step.change.status),
        _ => None,
    }
}
