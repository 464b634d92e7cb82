//! Reading a run's state from the store.
//!
//! The state is a fold of the run's events. There are three ways to get it, each slower than the
//! one before and trusting less:
//!
//! - [`restore`] loads the newest checkpoint, and applies the facts since.
//! - [`state_at`] uses no checkpoint, and folds the index of the facts that make up the state.
//! - [`replay`] uses no index either, and folds the chain itself, checking every link.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::{RunError, RunResult};
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{Head, SealedEvent, Violation, ViolationKind, check_end, follow};
use crate::model::digest::Digest;
use crate::model::event::{Event, Fact};
use crate::model::ids::RunId;
use crate::model::run::{Run, StateCheckpoint};
use crate::model::time::Timestamp;
use crate::recovery::cadence::SinceCheckpoint;
use crate::recovery::state::RunState;
use crate::store::{Listing, Snapshot};

/// A run with its current state.
pub struct RestoredRun {
    pub run: Run,
    pub head: Head,
    pub state: RunState,
    /// What has happened since the run's newest checkpoint.
    pub tail: SinceCheckpoint,
}

/// A checkpoint with the id, the time and the hash of its event, as it is shown to people.
#[derive(Clone, Serialize)]
pub struct SealedCheckpoint {
    pub checkpoint_id: String,
    #[serde(flatten)]
    pub checkpoint: StateCheckpoint,
    pub created_at: Timestamp,
    /// The hash of the checkpoint's event. It covers the state too, through the state's fingerprint.
    pub integrity_hash: Digest,
}

impl SealedCheckpoint {
    /// Returns `None` if the event is not a checkpoint.
    fn from_event(event: Event, hash: Digest) -> Option<Self> {
        let Fact::StateCheckpointed(checkpoint) = event.fact else { return None };
        let checkpoint_id = format!("checkpoint_{}", hex::encode(&hash.0[..16]));
        Some(Self { checkpoint_id, checkpoint, created_at: event.timestamp, integrity_hash: hash })
    }
}

/// Returns a run's row and the head of its chain. A run that has only one of the two is damaged,
/// except for the system run, which is a chain with no row.
pub fn find(snapshot: &Snapshot, run: &RunId) -> RunResult<(Run, Head)> {
    match (snapshot.run(run)?, snapshot.head(run)?) {
        (Some(row), Some(head)) => Ok((row, head)),
        (None, None) => Err(RunError::NoSuchRun(run.clone())),
        _ if run.is_system() => Err(RunError::NoSuchRun(run.clone())),
        _ => {
            let violation =
                Violation::new(ViolationKind::IndexDrift, "the run lacks its row or its head");
            Err(violation.at(run, 1).into())
        }
    }
}

/// Decodes an entry of the index of facts, and checks that it is the event that the index names.
/// Returns the event with its hash.
fn open_indexed(
    run: &RunId,
    entry: StoreResult<(u64, SealedEvent)>,
) -> StoreResult<(Event, Digest)> {
    let (sequence, sealed) = entry?;
    let event = sealed.open().map_err(|violation| violation.at(run, sequence))?;
    if event.run_id != *run || event.sequence != sequence {
        return Err(Violation::missing(run, sequence).into());
    }
    Ok((event, sealed.hash))
}

/// Lists the events after the sequence `after` that make up the run's state.
fn state_events<'a>(snapshot: &'a Snapshot, run: &'a RunId, after: u64) -> Listing<'a, Event> {
    let entries = snapshot.state_events_of(run, after);
    Box::new(entries.map(move |entry| open_indexed(run, entry).map(|(event, _)| event)))
}

/// Lists every event of a run, each with the head of the chain up to it. Every link is checked, and
/// if the chain does not end at the stored head, the last item is an error.
///
/// Of a pruned stretch, only the events of the run's state are left, and they have no links to check.
pub fn chain<'a>(snapshot: &'a Snapshot, run: &'a RunId) -> Listing<'a, (Event, Head)> {
    let mut events = Some(snapshot.events(Some(run), 0));
    let mut head = match snapshot.pruned_head(run) {
        Ok(head) => head,
        Err(error) => return Box::new(std::iter::once(Err(error))),
    };
    let pruned = head.map_or(0, |head| head.sequence);
    Box::new(std::iter::from_fn(move || match events.as_mut()?.next() {
        Some(entry) => Some(entry.and_then(|(sequence, sealed)| {
            let event =
                if sequence <= pruned { sealed.open()? } else { follow(run, &mut head, &sealed)? };
            Ok((event, Head { sequence, hash: sealed.hash }))
        })),
        None => {
            events = None;
            let checked = snapshot.head(run).and_then(|end| Ok(check_end(run, head, end)?));
            checked.err().map(Err)
        }
    }))
}

/// Returns the checkpoint whose event has this sequence. Its absence is damage.
pub(super) fn checkpoint_at(
    snapshot: &Snapshot,
    run: &RunId,
    sequence: u64,
) -> StoreResult<SealedCheckpoint> {
    if let Some(entry) = snapshot.state_events_of(run, sequence.saturating_sub(1)).next() {
        let (event, hash) = open_indexed(run, entry)?;
        if event.sequence == sequence
            && let Some(checkpoint) = SealedCheckpoint::from_event(event, hash)
        {
            return Ok(checkpoint);
        }
    }
    Err(Violation::missing(run, sequence).into())
}

/// Returns all of a run's checkpoints, oldest first.
pub fn history(snapshot: &Snapshot, run: &RunId) -> StoreResult<Vec<SealedCheckpoint>> {
    let mut checkpoints = Vec::new();
    for entry in snapshot.state_events_of(run, 0) {
        let (event, hash) = open_indexed(run, entry)?;
        checkpoints.extend(SealedCheckpoint::from_event(event, hash));
    }
    Ok(checkpoints)
}

/// Returns a run with its current state, from its newest checkpoint and the facts since.
pub fn restore(snapshot: &Snapshot, run: &RunId) -> RunResult<RestoredRun> {
    let (run, head) = find(snapshot, run)?;
    let mut tail =
        SinceCheckpoint { facts: 0, age: run.created_at.until(snapshot.now()), completed: 0 };
    let mut state = RunState::default();
    let mut covered_through = 0;
    if let Some(sequence) = run.checkpoint {
        let sealed = checkpoint_at(snapshot, &run.run_id, sequence)?;
        state = stored_state(snapshot, &run, &sealed.checkpoint)?;
        covered_through = sealed.checkpoint.source_sequence;
        tail.age = sealed.created_at.until(snapshot.now());
        tail.completed = sealed.checkpoint.completed;
    }
    let mut was_rewound = false;
    for event in state_events(snapshot, &run.run_id, covered_through) {
        let event = event?;
        was_rewound |= matches!(event.fact, Fact::RunRestored { .. });
        tail.facts += u64::from(!matches!(event.fact, Fact::StateCheckpointed(_)));
        state.apply(&event);
    }
    // A rewind can go back to before the checkpoint, so only a fold from the start can follow it.
    if was_rewound {
        state = state_at(snapshot, &run.run_id, head.sequence)?;
    }
    Ok(RestoredRun { run, head, state, tail })
}

/// Loads the state that was stored with the run's newest checkpoint. It is checked against the
/// fingerprint in the checkpoint's event, since no hash covers the one in the run's row.
fn stored_state(
    snapshot: &Snapshot,
    run: &Run,
    checkpoint: &StateCheckpoint,
) -> StoreResult<RunState> {
    let stored = snapshot.state(&run.run_id)?;
    let as_logged = Run { fingerprint: Some(checkpoint.fingerprint), ..run.clone() };
    as_logged.check_state(stored.as_deref())?;
    serde_json::from_slice(&stored.unwrap_or_default()).map_err(|error| {
        StoreError::DamagedAttachment(format!("a checkpoint cannot be read: {error}"))
    })
}

/// Returns the run's state as it was after the event `sequence`. No checkpoint is used.
pub fn state_at(snapshot: &Snapshot, run: &RunId, sequence: u64) -> StoreResult<RunState> {
    fold(|| state_events(snapshot, run, 0), sequence)
}

/// Folds the events up to the sequence `through` into a state.
///
/// The events are listed twice. The first pass finds the sequences that rewinds go back to, so that
/// the second pass need keep a copy of the state only at those.
fn fold<'a>(list_events: impl Fn() -> Listing<'a, Event>, through: u64) -> StoreResult<RunState> {
    let is_past_end =
        |event: &StoreResult<Event>| event.as_ref().is_ok_and(|event| event.sequence > through);
    let events = || list_events().take_while(|event| !is_past_end(event));

    let mut rewind_targets = Vec::new();
    for event in events() {
        if let Fact::RunRestored { source_sequence, .. } = event?.fact {
            rewind_targets.push(source_sequence);
        }
    }
    rewind_targets.sort_by_key(|target| Reverse(*target));

    let mut state = RunState::default();
    let mut earlier_states = HashMap::new();
    for event in events() {
        let event = event?;
        while let Some(target) = rewind_targets.pop_if(|target| *target < event.sequence) {
            earlier_states.entry(target).or_insert_with(|| state.clone());
        }
        if let Fact::RunRestored { source_sequence, .. } = event.fact
            && let Some(earlier) = earlier_states.get(&source_sequence)
        {
            state.rewind(earlier.clone(), source_sequence);
        }
        state.apply(&event);
    }
    Ok(state)
}

/// Encodes a state as a checkpoint stores it. The state's fingerprint is the digest of these bytes.
pub fn encode(state: &RunState) -> StoreResult<Vec<u8>> {
    serde_json::to_vec(state).map_err(|error| {
        StoreError::caused_by(format!("the state could not be encoded: {error}"), error)
    })
}

#[derive(Debug, thiserror::Error)]
#[error("the run '{run}' has no version {version}; `continuum history` lists them")]
struct NoSuchVersion {
    run: RunId,
    version: u64,
}

/// Returns the run's first checkpoint with this version. Checkpoints of an unchanged state share one.
pub fn version(snapshot: &Snapshot, run: &RunId, version: u64) -> RunResult<StateCheckpoint> {
    find(snapshot, run)?;
    history(snapshot, run)?
        .into_iter()
        .map(|sealed| sealed.checkpoint)
        .find(|checkpoint| checkpoint.version == version)
        .ok_or_else(|| RunError::bad_input(NoSuchVersion { run: run.clone(), version }))
}

/// A state that was rebuilt from the chain alone.
pub struct ReplayedState {
    pub state: RunState,
    /// How many events were folded.
    pub events: u64,
    /// The newest checkpoint among those events, and whether the events that it covers really fold
    /// to the state that it has the fingerprint of.
    pub compared: Option<(StateCheckpoint, bool)>,
}

/// Rebuilds a run's state from its chain, up to the sequence `through` or else to the end. No index
/// and no stored state is trusted.
pub fn replay(snapshot: &Snapshot, run: &RunId, through: Option<u64>) -> RunResult<ReplayedState> {
    let (_, head) = find(snapshot, run)?;
    let events = head.sequence.min(through.unwrap_or(u64::MAX));
    let list_events = || -> Listing<'_, Event> {
        Box::new(chain(snapshot, run).map(|link| link.map(|(event, _)| event)))
    };
    let mut newest_checkpoint = None;
    for event in list_events() {
        if let Event { fact: Fact::StateCheckpointed(checkpoint), sequence, .. } = event?
            && sequence <= events
        {
            newest_checkpoint = Some(checkpoint);
        }
    }
    let state = fold(list_events, events)?;
    let compared = match newest_checkpoint {
        Some(checkpoint) => {
            let rebuilt = fold(list_events, checkpoint.source_sequence)?;
            let is_same = Digest::of(&encode(&rebuilt)?) == checkpoint.fingerprint;
            Some((checkpoint, is_same))
        }
        None => None,
    };
    Ok(ReplayedState { state, events, compared })
}
