//! Reading a run's family from the store: the run and all its descendants, with everything that an
//! assessment needs to know about each.

use std::collections::{HashMap, HashSet};

use super::restore::{RestoredRun, history, restore};
use super::{RunError, RunResult, activity};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::operator::halt;
use crate::model::action::{Action, Status};
use crate::model::chain::{Head, Violation};
use crate::model::ids::{ActionId, RunId};
use crate::model::run::Run;
use crate::recovery::assessment::AssessmentInput;
use crate::recovery::cadence::SinceCheckpoint;
use crate::recovery::state::RunState;
use crate::store::Snapshot;

/// How many of a run's newest events are read, and have their links checked.
pub const RECENT_EVENTS: u64 = 2000;

/// One run of a family.
pub struct FamilyMember {
    pub case: AssessmentInput,
    pub head: Head,
    /// What has happened since the run's newest checkpoint.
    pub tail: SinceCheckpoint,
    /// The index of the run's parent in the family, which is always lower than the run's own.
    pub parent: Option<usize>,
    /// How far the run is below the root: 0 for the root, 1 for its children.
    pub depth: usize,
    /// The run's latest actions that did not complete or that needed a verdict, oldest first.
    pub setbacks: Vec<ActionId>,
}

/// Reads a run and its descendants, depth first: the root, and then each child followed by its own
/// descendants. No project file is read, so no case has `files` or a `plan`.
pub fn read_family(snapshot: &Snapshot, root: &RunId) -> RunResult<Vec<FamilyMember>> {
    let mut ledger_actions = OpenActions::read(snapshot)?;
    let mut family = Vec::<FamilyMember>::new();
    let mut seen = HashSet::new();
    let mut to_visit = vec![(root.clone(), None::<usize>)];
    while let Some((run_id, parent)) = to_visit.pop() {
        if !seen.insert(run_id.clone()) {
            continue;
        }
        let RestoredRun { run, head, state, tail } = match restore(snapshot, &run_id) {
            // The parent's log names this child, so the child's absence is damage.
            Err(RunError::NoSuchRun(child)) if parent.is_some() => {
                return Err(Violation::missing(&child, 1).into());
            }
            restored => restored?,
        };
        let is_closed_descendant = !run.is_open() && parent.is_some();
        let events_to_read = if is_closed_descendant { 1 } else { RECENT_EVENTS };
        let activity = activity::read(snapshot, &run_id, head, events_to_read)?;
        let open_actions = ledger_actions.take_for(snapshot, &run, &state)?;
        // Checkpoints matter only as places to roll back to after a risk.
        let checkpoints =
            if state.risks.is_empty() { Vec::new() } else { history(snapshot, &run_id)? };

        let index = family.len();
        to_visit.extend(state.children.iter().rev().map(|child| (child.clone(), Some(index))));
        let case = AssessmentInput {
            last_heard: activity.last_heard.unwrap_or(run.created_at),
            checkpoints: checkpoints.into_iter().map(|sealed| sealed.checkpoint).collect(),
            sequence: head.sequence,
            halt: halt::on_run(&run, snapshot)?,
            files: HashMap::new(),
            plan: None,
            run,
            state,
            open_actions,
        };
        let depth = parent.map_or(0, |parent| family[parent].depth + 1);
        family.push(FamilyMember { case, head, tail, parent, depth, setbacks: activity.setbacks });
    }
    pass_activity_to_parents(&mut family);
    Ok(family)
}

/// Counts each run as active for as long as any of its descendants was.
fn pass_activity_to_parents(family: &mut [FamilyMember]) {
    for index in (0..family.len()).rev() {
        let last_heard = family[index].case.last_heard;
        if let Some(parent) = family[index].parent {
            let parent = &mut family[parent].case;
            parent.last_heard = parent.last_heard.max(last_heard);
        }
    }
}

/// The actions of the whole ledger that are still open. They are read once for all of a family.
#[derive(Default)]
struct OpenActions {
    /// The actions that were claimed for a route and not sent, by their run.
    unsent: HashMap<RunId, Vec<Action>>,
    /// The actions that are in doubt or in flight.
    unresolved: Vec<Action>,
}

impl OpenActions {
    fn read(snapshot: &Snapshot) -> StoreResult<Self> {
        let mut open = Self::default();
        let unsettled = snapshot.unsettled()?.into_iter().map(Ok);
        for action in unsettled.chain(snapshot.dormant_actions(Status::Started, 0)) {
            let action = as_of(action?, snapshot, snapshot.now());
            if action.blocks_nothing() {
                continue;
            }
            if action.is_unresolved() {
                open.unresolved.push(action);
            } else {
                open.unsent.entry(action.run_id.clone()).or_default().push(action);
            }
        }
        Ok(open)
    }

    /// Returns the open actions that concern a run, oldest first. Besides its own actions, an open
    /// run is concerned with another run's unresolved action that it has inherited or touched.
    fn take_for(
        &mut self,
        snapshot: &Snapshot,
        run: &Run,
        state: &RunState,
    ) -> StoreResult<Vec<Action>> {
        let mut actions = self.unsent.remove(&run.run_id).unwrap_or_default();
        let others = if run.is_open() { &self.unresolved[..] } else { &[] };
        let touched = snapshot.claimed_or_sent(&run.run_id, others)?;
        for action in &self.unresolved {
            let concerns_run = action.run_id == run.run_id
                || (run.is_open()
                    && (state.carried_actions.contains(&action.id)
                        || touched.contains(&action.position)));
            if concerns_run {
                actions.push(action.clone());
            }
        }
        actions.sort_by_key(|action| action.position);
        Ok(actions)
    }
}
