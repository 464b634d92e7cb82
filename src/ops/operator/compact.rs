//! Moves the events behind a checkpoint to the archive, byte for byte.

use crate::ledger::runs::checkpoint::Anchor;
use crate::model::chain::Head;
use crate::model::event::Fact;
use crate::model::ids::RunId;
use crate::model::run::Trigger;
use crate::ops::recovery::restore::{chain, find};
use crate::ops::recovery::{Result, checkpoint};
use crate::store::{Progress, Snapshot, Store};

/// Each step is one commit, which gateways wait for.
const EVENTS_PER_STEP: u64 = 5000;

/// Gives how many were moved.
pub fn compact(store: &Store, run: &RunId, progress: &dyn Progress) -> Result<u64> {
    let steps = steps(&*store.ledger().snapshot()?, run, progress)?;
    if !steps.is_empty() {
        checkpoint::take(store, run, Trigger::Recovery, Some("compacted".into()))?;
    }
    progress.begin("archiving events", None);
    let mut moved = 0;
    for through in steps {
        let count = store.run_blocking(Anchor { run: run.clone(), through })?;
        progress.advance(count);
        moved += count;
    }
    Ok(moved)
}

/// Where each step ends. A chain that is not intact is not anchored.
fn steps(snapshot: &Snapshot, run: &RunId, progress: &dyn Progress) -> Result<Vec<Head>> {
    let (row, end) = find(snapshot, run)?;
    progress.begin("checking events", Some(end.sequence));
    let (mut steps, mut has_news) = (Vec::new(), false);
    for event in chain(snapshot, run) {
        let (event, head) = event?;
        progress.advance(1);
        if head.sequence > row.archived_through {
            has_news |=
                !matches!(event.fact, Fact::StateCheckpointed(_) | Fact::EventLogAnchored { .. });
            steps.extend((head.sequence % EVENTS_PER_STEP == 0 || head == end).then_some(head));
        }
    }
    Ok(if has_news { steps } else { Vec::new() })
}
