//! Closing a run, as completed or as aborted.

use super::confirm::FULL_REVIEW;
use super::unresolved::check_resolved;
use crate::ledger::runs::recording::AppendFacts;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::{RunStatus, Trigger};
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::restore::find;
use crate::ops::recovery::{MAX_TRIES, RunError, RunResult, checkpoint, try_append};
use crate::store::Store;

/// Closes a run with the given status. A run that already has that status is left as it is.
///
/// Completing a run confirms what its agent reported, and fails while an action of the run or of a
/// descendant is in doubt or in flight. Aborting does neither, because it is how a run is stopped.
pub fn close(
    store: &Store,
    run: &RunId,
    status: RunStatus,
    summary: Option<String>,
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
