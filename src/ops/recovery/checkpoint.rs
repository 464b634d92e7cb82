//! Taking a checkpoint.

use super::restore::{Sealing, encode, find, restore, sealing_at, state_at};
use super::{Error, MAX_LOOKS, Result, still_busy};
use crate::ledger::runs::checkpoint::Seal;
use crate::model::ids::RunId;
use crate::model::run::Trigger;
use crate::recovery::state::State;
use crate::store::{AccessError, Snapshot, Store};

pub fn take(
    store: &Store,
    run: &RunId,
    trigger: Trigger,
    reason: Option<String>,
) -> Result<Sealing> {
    for _ in 0..MAX_LOOKS {
        let (state, sequence) = current(&*store.ledger().snapshot()?, run)?;
        if let Some(taken) = seal(store, run, (&state, sequence), trigger, reason.clone())? {
            return Ok(sealing_at(&*store.ledger().snapshot()?, run, taken)?);
        }
    }
    Err(still_busy(run))
}

/// A stored state that is damaged is made again from the log.
fn current(snapshot: &Snapshot, run: &RunId) -> Result<(State, u64)> {
    match restore(snapshot, run) {
        Err(Error::Store(AccessError::Store(fault))) if fault.is_damage() => {
            let sequence = find(snapshot, run)?.1.sequence;
            Ok((state_at(snapshot, run, sequence)?, sequence))
        }
        restored => restored.map(|it| (it.state, it.head.sequence)),
    }
}

/// Gives the checkpoint's sequence, unless another was taken since `source_sequence`.
fn seal(
    store: &Store,
    run: &RunId,
    (state, source_sequence): (&State, u64),
    trigger: Trigger,
    reason: Option<String>,
) -> Result<Option<u64>> {
    let (completed, state) = (state.progress.completed, encode(state)?.into());
    Ok(store.run_blocking(Seal {
        run: run.clone(),
        state,
        source_sequence,
        completed,
        trigger,
        reason,
    })?)
}
