//! Closing a run, as completed or as aborted.

use super::confirm::FULL_REVIEW;
use super::unresolved::check_resolved;
use crate::ledger::runs::recording::AppendFacts;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::{RunStatus, Trigger};
use crate::ops::plans::{PlanStatusInputs, ReadPlan};
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::restore::find;
use crate::ops::recovery::{MAX_TRIES, RunError, RunResult, checkpoint, try_append};
use crate::store::Store;

/// Closes a run with the given status. A run that already has that status is left as it is.
///
/// Completing a run confirms what its agent reported, and fails while an action of the run or of a
/// descendant is in doubt or in flight, or a step of its plan has not passed. Aborting does none of that,
/// because it is how a run is stopped.
pub fn close(
    store: &Store,
    run: &RunId,
    status: RunStatus,
    summary: Option<String>,
    inputs: PlanStatusInputs<'_>,
) -> RunResult<()> {
    for _ in 0..MAX_TRIES {
        let (row, head) = find(&*store.database().snapshot()?, run)?;
        if row.status == status {
            return Ok(());
        }
        if row.status != RunStatus::Started {
            return Err(RunError::closed(run, row.status));
        }
        let summary = summary.clone();
        let (facts, seen) = if status == RunStatus::Completed {
            let family = read_family(&*store.database().snapshot()?, run)?;
            check_resolved(family.iter().flat_map(|member| &member.case.open_actions), &[], "")?;
            check_closure(store, run, inputs)?;
            let review =
                Fact::ReviewConfirmed { scope: FULL_REVIEW.into(), through: head.sequence };
            // Naming the head makes the append fail if the run has begun an action since the check.
            (vec![review, Fact::RunCompleted { summary }], Some(head))
        } else {
            (vec![Fact::RunAborted { summary }], None)
        };
        let command = AppendFacts { run: run.clone(), origin: Origin::Human, facts, seen };
        if try_append(store, command)?.is_some() {
            // The run is closed whether or not this last checkpoint succeeds.
            let _ = checkpoint::take(store, run, Trigger::RunCompleted, None);
            return Ok(());
        }
    }
    Err(RunError::keeps_changing(run))
}

/// A run that has a plan of its own completes only once every step has passed.
fn check_closure(store: &Store, run: &RunId, inputs: PlanStatusInputs<'_>) -> RunResult<()> {
    let plan = ReadPlan::governing(run, &*store.database().snapshot()?)?;
    let Some(status) =
        plan.filter(|read| read.plan.state.run == *run).map(|read| read.status(inputs))
    else {
        return Ok(());
    };
    match status.unpassed().next() {
        Some(step) => Err(RunError::refused(PlanNotPassed(step.sentence()))),
        None => Ok(()),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the run's plan has not passed: {0}; see `continuum plan show`, or give up with --abort")]
struct PlanNotPassed(String);
