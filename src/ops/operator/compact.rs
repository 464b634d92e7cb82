//! Compacting a run: taking a checkpoint, and moving the events before it to the archive unchanged.

use crate::ledger::runs::checkpoint::ArchiveEvents;
use crate::model::chain::Head;
use crate::model::event::Fact;
use crate::model::ids::RunId;
use crate::model::run::Trigger;
use crate::ops::recovery::restore::{chain, find};
use crate::ops::recovery::{RunResult, checkpoint};
use crate::store::{ProgressReporter, Snapshot, Store};

/// Events are moved in batches of this many, because each batch is one commit that gateways wait for.
const EVENTS_PER_BATCH: u64 = 5000;

/// Compacts a run, and returns how many events were moved to the archive.
pub fn compact(store: &Store, run: &RunId, progress: &dyn ProgressReporter) -> RunResult<u64> {
    let batch_ends = plan_batches(&*store.database().snapshot()?, run, progress)?;
    if !batch_ends.is_empty() {
        checkpoint::take(store, run, Trigger::Recovery, Some("compacted".into()))?;
    }
    progress.begin("archiving events", None);
    let mut moved = 0;
    for through in batch_ends {
        let count = store.run_blocking(ArchiveEvents { run: run.clone(), through })?;
        progress.advance(count);
        moved += count;
    }
    Ok(moved)
}

/// Checks the run's whole chain, so that a damaged one is never archived, and returns the last event
/// of each batch. There are no batches if all that is new is what an earlier compaction logged.
fn plan_batches(
    snapshot: &Snapshot,
    run: &RunId,
    progress: &dyn ProgressReporter,
) -> RunResult<Vec<Head>> {
    let (row, end) = find(snapshot, run)?;
    progress.begin("checking events", Some(end.sequence));
    let mut batch_ends = Vec::new();
    let mut has_new_events = false;
    for link in chain(snapshot, run) {
        let (event, head) = link?;
        progress.advance(1);
        if head.sequence <= row.archived_through {
            continue;
        }
        has_new_events |=
            !matches!(event.fact, Fact::StateCheckpointed(_) | Fact::EventLogAnchored { .. });
        if head.sequence % EVENTS_PER_BATCH == 0 || head == end {
            batch_ends.push(head);
        }
    }
    Ok(if has_new_events { batch_ends } else { Vec::new() })
}
