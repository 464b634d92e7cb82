//! Taking a checkpoint: storing a run's state, so that restoring it need not read every event.

use super::restore::{SealedCheckpoint, checkpoint_at, encode, find, restore, state_at};
use super::{MAX_TRIES, RunError, RunResult};
use crate::ledger::runs::checkpoint::SealCheckpoint;
use crate::model::ids::RunId;
use crate::model::run::Trigger;
use crate::recovery::state::RunState;
use crate::store::{AccessError, Snapshot, Store};

/// Takes a checkpoint of the run's current state, and returns it.
pub fn take(
    store: &Store,
    run: &RunId,
    trigger: Trigger,
    reason: Option<String>,
) -> RunResult<SealedCheckpoint> {
    for _ in 0..MAX_TRIES {
        let (state, source_sequence) = current_state(&*store.database().snapshot()?, run)?;
        let seal = SealCheckpoint {
            run: run.clone(),
            state: encode(&state)?.into(),
            source_sequence,
            completed: state.progress.completed,
            trigger,
            reason: reason.clone(),
        };
        // The command does nothing if another checkpoint was taken since the state was read.
        if let Some(sequence) = store.run_blocking(seal)? {
            return Ok(checkpoint_at(&*store.database().snapshot()?, run, sequence)?);
        }
    }
    Err(RunError::keeps_changing(run))
}

/// Returns the run's state, and the sequence of the last event that it covers. If the stored state
/// is damaged, the state is rebuilt from the log, so that the new checkpoint replaces the damage.
fn current_state(snapshot: &Snapshot, run: &RunId) -> RunResult<(RunState, u64)> {
    match restore(snapshot, run) {
        Ok(restored) => Ok((restored.state, restored.head.sequence)),
        Err(RunError::Store(AccessError::Store(error))) if error.is_damage() => {
            let (_, head) = find(snapshot, run)?;
            Ok((state_at(snapshot, run, head.sequence)?, head.sequence))
        }
        Err(error) => Err(error),
    }
}
