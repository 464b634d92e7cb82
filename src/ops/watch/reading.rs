//! Reads a stretch of one run from a snapshot, and finds the first advisory that it calls for.

use std::ops::RangeInclusive;

use super::{AgentState, NextCycle, Watcher};
use crate::ledger::launches::has_live_launch;
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::rows::AdvisoryRow;
use crate::ledger::runs::watch::{self, Stretch};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::advisory::{Advisory, Concern};
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::model::run::{Run, RunStatus};
use crate::ops::operator::restarts::find_blocker;
use crate::ops::recovery::RunResult;
use crate::ops::recovery::restore::{find, restore};
use crate::policy::Policy;
use crate::store::Snapshot;
use crate::watch::glance::{self, Interest};
use crate::watch::standing::{Standing, UnsentClaim};
use crate::watch::streaks::Streaks;

/// How many earlier events are counted again, so that a streak carries on across cycles.
pub const LOOKBACK: u64 = 500;
/// The most new events that one cycle parses, and the most routine ones that it passes over.
const MAX_PARSED: u64 = 1000;
const MAX_PASSED_OVER: usize = 20_000;
/// The most of the ledger's claims, and of a run's actions, that one cycle reads.
const MAX_ACTIONS_READ: usize = 20_000;

pub enum Findings {
    Read {
        /// The events that need no more attention once the advisory is raised.
        stretch: Stretch,
        advisory: Option<Box<Advisory>>,
        next: NextCycle,
        /// The events after the cursor that have been pruned.
        skipped: Option<RangeInclusive<u64>>,
    },
    HeldElsewhere,
    NotOurs,
}

pub struct Reader<'a> {
    pub watcher: &'a Watcher,
    pub snapshot: &'a Snapshot,
    pub run: &'a RunId,
}

impl Reader<'_> {
    pub fn find(&self, seen: u64, agent: AgentState) -> RunResult<Findings> {
        let Self { watcher: Watcher { policy, role, .. }, snapshot, run } = *self;
        let (row, head) = find(snapshot, run)?;
        if !row.is_for(policy.bound_tenant.as_ref()) {
            return Ok(Findings::NotOurs);
        }
        let progress = watch::find(run, snapshot)?;
        if role.is_shut_out(&progress, snapshot, snapshot.now()) {
            return Ok(Findings::HeldElsewhere);
        }
        let cursor = progress.rules.through;
        let seen = seen.max(cursor);
        let pruned = pruned_through(snapshot, run)?;
        let found = |through, advisory: Option<Advisory>, next| Findings::Read {
            stretch: Stretch { run: run.clone(), after: cursor, through },
            advisory: advisory.map(Box::new),
            next,
            skipped: (seen < pruned).then(|| seen + 1..=pruned),
        };

        let start = seen.max(pruned);
        let quiet_through = last_routine_event(snapshot, run, start)?;
        if quiet_through - start == MAX_PASSED_OVER as u64 {
            return Ok(found(quiet_through, None, NextCycle::Now));
        }
        let end = head.sequence.min(quiet_through + MAX_PARSED);
        let events = events_between(snapshot, run, quiet_through.saturating_sub(LOOKBACK), end)?;
        let mut streaks = Streaks::new(policy, snapshot);
        events.iter().try_for_each(|event| streaks.count(event))?;

        let standing = read_standing(snapshot, &row, policy)?;
        let earlier = (snapshot as &dyn View).list_group::<AdvisoryRow, _, _>(run)?;
        let is_unbacked = self.has_fewer_effects_than(standing.unaccounted_units())?;
        let is_due = |advisory: &Advisory| {
            let holds = match advisory.concern {
                Concern::NoProgress => standing.has_work_left(),
                Concern::UnbackedProgress => is_unbacked,
                _ => true,
            };
            holds && watch::is_news(advisory, &earlier, policy.watch_settings())
        };
        let mut of_new_events =
            streaks.proposed.iter().filter(|advisory| advisory.newest_evidence() > start);
        if let Some(advisory) = of_new_events.find(|advisory| is_due(advisory)) {
            // The cursor stops short of the newest evidence, since that event may call for a second advisory.
            return Ok(found(
                advisory.newest_evidence() - 1,
                Some(advisory.clone()),
                NextCycle::Now,
            ));
        }
        let Some(newest) = events.last().filter(|_| end == head.sequence) else {
            return Ok(found(
                end,
                None,
                if end < head.sequence { NextCycle::Now } else { NextCycle::Never },
            ));
        };

        let last_heard = (newest.sequence, newest.timestamp);
        let finished = streaks.finished.or((agent == AgentState::Finished).then_some(last_heard));
        let finished = finished.filter(|_| row.status != RunStatus::Aborted);
        let mut proposed =
            finished.map(|at| standing.on_finishing(&streaks, at)).unwrap_or_default();
        let mut next = NextCycle::Never;
        if row.is_open() {
            let (overdue, due_in) =
                standing.on_time_passing(last_heard, &policy.liveness, snapshot.now());
            proposed.extend(overdue);
            next = due_in.map_or(NextCycle::Never, NextCycle::After);
        }
        Ok(found(end, proposed.into_iter().find(is_due), next))
    }

    /// A run with too many actions to count is given the benefit of the doubt.
    fn has_fewer_effects_than(&self, units: usize) -> StoreResult<bool> {
        let mut completed = 0;
        for (index, action) in self.snapshot.actions(Some(self.run), 0).enumerate() {
            if completed >= units || index == MAX_ACTIONS_READ {
                return Ok(false);
            }
            completed += usize::from(action?.status == Status::Completed);
        }
        Ok(completed < units)
    }
}

/// Lists the run's advisories that have not been given to its agent, and that it has got over.
pub fn outdated_advisories(
    snapshot: &Snapshot,
    run: &RunId,
    policy: &Policy,
) -> RunResult<Vec<u64>> {
    let mut waiting = (snapshot as &dyn View).list_group::<AdvisoryRow, _, _>(run)?;
    waiting.retain(|raised| raised.receipt.is_none());
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    let (row, head) = find(snapshot, run)?;
    let mut streaks = Streaks::new(policy, snapshot);
    for event in
        events_between(snapshot, run, head.sequence.saturating_sub(LOOKBACK), head.sequence)?
    {
        streaks.count(&event)?;
    }
    let standing = read_standing(snapshot, &row, policy)?;
    waiting.retain(|raised| standing.has_got_over(&raised.advisory, &streaks));
    Ok(waiting.iter().map(|raised| raised.id).collect())
}

fn pruned_through(snapshot: &Snapshot, run: &RunId) -> StoreResult<u64> {
    Ok(snapshot.pruned_head(run)?.map_or(0, |head| head.sequence))
}

/// Returns the sequence at which the events after `start` stop being routine, or the watcher's own.
pub fn last_routine_event(snapshot: &Snapshot, run: &RunId, start: u64) -> StoreResult<u64> {
    let mut last = start;
    for entry in snapshot.events(Some(run), start).take(MAX_PASSED_OVER) {
        let (sequence, sealed) = entry?;
        if glance::interest(&sealed.bytes) == Interest::Notable {
            break;
        }
        last = sequence;
    }
    Ok(last)
}

/// Parses the events after `after` and up to `end`, except for those of the watcher itself.
pub fn events_between(
    snapshot: &Snapshot,
    run: &RunId,
    after: u64,
    end: u64,
) -> StoreResult<Vec<Event>> {
    let mut events = Vec::new();
    for entry in snapshot.events(Some(run), after.max(pruned_through(snapshot, run)?)) {
        let (sequence, sealed) = entry?;
        if sequence > end {
            break;
        }
        if glance::interest(&sealed.bytes) != Interest::Own {
            events.push(sealed.open().map_err(|violation| violation.at(run, sequence))?);
        }
    }
    Ok(events)
}

pub fn read_standing(snapshot: &Snapshot, row: &Run, policy: &Policy) -> RunResult<Standing> {
    let run = &row.run_id;
    let mut unsent = Vec::new();
    for action in snapshot.dormant_actions(Status::Started, 0).take(MAX_ACTIONS_READ) {
        let action = action?;
        if action.routed && action.run_id == *run && !action.blocks_nothing() {
            unsent.push(UnsentClaim { sequence: newest_sequence_of(snapshot, &action)?, action });
        }
    }
    Ok(Standing {
        state: restore(snapshot, run)?.state,
        // No file is hashed, since a step that has gone stale has still been begun.
        plan: CertifiedPlan::own(run, snapshot)?.map(|plan| plan.status(None, policy, "continuum")),
        unsent,
        is_expected_to_work: has_live_launch(run, snapshot)?
            && find_blocker(snapshot, run, None, policy)?.is_none(),
    })
}

/// Returns the sequence of the action's newest event, if that is in the action's own run.
fn newest_sequence_of(snapshot: &Snapshot, action: &Action) -> StoreResult<Option<u64>> {
    let Some(&position) = action.trail.last() else { return Ok(None) };
    let entry = snapshot.events(None, position.saturating_sub(1)).next().transpose()?;
    let event = entry
        .filter(|(found, _)| *found == position)
        .map(|(_, sealed)| sealed.open())
        .transpose()?;
    Ok(event.filter(|event| event.run_id == action.run_id).map(|event| event.sequence))
}
