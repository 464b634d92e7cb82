//! Reading a run's state: from its newest checkpoint and the facts since, or from its first event.

use std::collections::HashMap;

use serde::Serialize;

use super::{Error, Result};
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{Flaw, Head, Sealed, Violation, check_end, follow};
use crate::model::digest::Digest;
use crate::model::event::{Event, Fact};
use crate::model::ids::RunId;
use crate::model::run::{Checkpoint, Run};
use crate::model::time::Timestamp;
use crate::recovery::cadence::Tail;
use crate::recovery::state::State;
use crate::store::{Listing, Snapshot};

pub struct Restored {
    pub run: Run,
    pub head: Head,
    pub state: State,
    pub tail: Tail,
}

/// A checkpoint as people see it. Its event's hash seals it, and through the fingerprint its state.
#[derive(Clone, Serialize)]
pub struct Sealing {
    pub checkpoint_id: String,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    pub created_at: Timestamp,
    pub integrity_hash: Digest,
}

impl Sealing {
    fn of(event: Event, hash: Digest) -> Option<Self> {
        let Fact::StateCheckpointed(checkpoint) = event.fact else { return None };
        let checkpoint_id = format!("checkpoint_{}", hex::encode(&hash.0[..16]));
        Some(Self { checkpoint_id, checkpoint, created_at: event.timestamp, integrity_hash: hash })
    }
}

pub fn find(snapshot: &Snapshot, run: &RunId) -> Result<(Run, Head)> {
    match (snapshot.run(run)?, snapshot.head(run)?) {
        (Some(run), Some(head)) => Ok((run, head)),
        (row, head) if run.is_system() || row.is_none() && head.is_none() => {
            Err(Error::NoSuchRun(run.clone()))
        }
        _ => Err(Violation::new(Flaw::IndexDrift, "the run lacks its row or its head")
            .at(run, 1)
            .into()),
    }
}

fn open(run: &RunId, fact: StoreResult<(u64, Sealed)>) -> StoreResult<(Event, Digest)> {
    let (sequence, sealed) = fact?;
    let event = sealed.open().map_err(|violation| violation.at(run, sequence))?;
    match (&event.run_id, event.sequence) == (run, sequence) {
        true => Ok((event, sealed.hash)),
        false => Err(Violation::missing(run, sequence).into()),
    }
}

fn facts<'a>(snapshot: &'a Snapshot, run: &'a RunId, after: u64) -> Listing<'a, Event> {
    Box::new(snapshot.facts(run, after).map(move |fact| Ok(open(run, fact)?.0)))
}

/// Every event of the chain, with every link checked and then the end.
pub fn chain<'a>(snapshot: &'a Snapshot, run: &'a RunId) -> Listing<'a, (Event, Head)> {
    let (mut events, mut head) = (Some(snapshot.events(Some(run), 0)), None);
    Box::new(std::iter::from_fn(move || match events.as_mut()?.next() {
        Some(event) => Some(event.and_then(|(sequence, sealed)| {
            Ok((follow(run, &mut head, &sealed)?, Head { sequence, hash: sealed.hash }))
        })),
        None => {
            events = None;
            snapshot.head(run).and_then(|end| Ok(check_end(run, head, end)?)).err().map(Err)
        }
    }))
}

pub fn sealing_at(snapshot: &Snapshot, run: &RunId, sequence: u64) -> StoreResult<Sealing> {
    let found = snapshot.facts(run, sequence.saturating_sub(1)).next().map(|fact| open(run, fact));
    let found = found.transpose()?.filter(|(event, _)| event.sequence == sequence);
    Ok(found
        .and_then(|(event, hash)| Sealing::of(event, hash))
        .ok_or_else(|| Violation::missing(run, sequence))?)
}

/// Oldest first.
pub fn history(snapshot: &Snapshot, run: &RunId) -> StoreResult<Vec<Sealing>> {
    let sealing = |fact| open(run, fact).map(|(event, hash)| Sealing::of(event, hash)).transpose();
    snapshot.facts(run, 0).filter_map(sealing).collect()
}

pub fn restore(snapshot: &Snapshot, run: &RunId) -> Result<Restored> {
    let (run, head) = find(snapshot, run)?;
    let mut tail = Tail { facts: 0, age: run.created_at.until(snapshot.now()), completed: 0 };
    let (mut state, mut after) = (State::default(), 0);
    if let Some(sequence) = run.checkpoint {
        let Sealing { checkpoint, created_at, .. } = sealing_at(snapshot, &run.run_id, sequence)?;
        let stored = snapshot.state(&run.run_id)?;
        Run { fingerprint: Some(checkpoint.fingerprint), ..run.clone() }
            .check_state(stored.as_deref())?;
        state = serde_json::from_slice(&stored.unwrap_or_default()).map_err(|error| {
            StoreError::DamagedAttachment(format!("a checkpoint cannot be read: {error}"))
        })?;
        after = checkpoint.source_sequence;
        (tail.age, tail.completed) = (created_at.until(snapshot.now()), checkpoint.completed);
    }
    let mut was_rewound = false;
    for event in facts(snapshot, &run.run_id, after) {
        let event = event?;
        was_rewound |= matches!(event.fact, Fact::RunRestored { .. });
        tail.facts += u64::from(!matches!(event.fact, Fact::StateCheckpointed(_)));
        state.apply(&event);
    }
    if was_rewound {
        state = state_at(snapshot, &run.run_id, head.sequence)?;
    }
    Ok(Restored { run, head, state, tail })
}

/// What the run's events up to `sequence` fold to, with no checkpoint's help.
pub fn state_at(snapshot: &Snapshot, run: &RunId, sequence: u64) -> StoreResult<State> {
    fold(|| facts(snapshot, run, 0), sequence)
}

/// It reads the events twice: first to learn which states a restore will go back to.
fn fold<'a>(events: impl Fn() -> Listing<'a, Event>, upto: u64) -> StoreResult<State> {
    let events =
        || events().take_while(|event| event.as_ref().map_or(true, |it| it.sequence <= upto));
    let mut targets = Vec::new();
    for event in events() {
        if let Fact::RunRestored { source_sequence, .. } = event?.fact {
            targets.push(source_sequence);
        }
    }
    targets.sort_by_key(|target| std::cmp::Reverse(*target));
    let (mut state, mut kept) = (State::default(), HashMap::new());
    for event in events() {
        let event = event?;
        while let Some(target) = targets.pop_if(|target| *target < event.sequence) {
            kept.entry(target).or_insert_with(|| state.clone());
        }
        if let Fact::RunRestored { source_sequence, .. } = event.fact
            && let Some(earlier) = kept.get(&source_sequence)
        {
            state.rewind(earlier.clone(), source_sequence);
        }
        state.apply(&event);
    }
    Ok(state)
}

pub fn encode(state: &State) -> StoreResult<Vec<u8>> {
    serde_json::to_vec(state).map_err(|error| {
        StoreError::Unavailable(format!("the state could not be encoded: {error}"))
    })
}

/// The first checkpoint with this version.
pub fn version(snapshot: &Snapshot, run: &RunId, version: u64) -> Result<Checkpoint> {
    find(snapshot, run)?;
    let found = history(snapshot, run)?.into_iter().find(|it| it.checkpoint.version == version);
    found.map(|it| it.checkpoint).ok_or_else(|| {
        Error::Mistaken(format!(
            "the run '{run}' has no version {version}; `continuum history` lists them"
        ))
    })
}

pub struct Replay {
    pub state: State,
    pub events: u64,
    /// The newest checkpoint among them, and whether they fold to what it seals.
    pub compared: Option<(Checkpoint, bool)>,
}

/// Folds the chain itself, trusting no index and no stored state.
pub fn replay(snapshot: &Snapshot, run: &RunId, upto: Option<u64>) -> Result<Replay> {
    let events = find(snapshot, run)?.1.sequence.min(upto.unwrap_or(u64::MAX));
    let all = || Box::new(chain(snapshot, run).map(|event| Ok(event?.0))) as Listing<'_, Event>;
    let mut newest = None;
    for event in all() {
        if let Event { fact: Fact::StateCheckpointed(checkpoint), sequence, .. } = event?
            && sequence <= events
        {
            newest = Some(checkpoint);
        }
    }
    let compared = newest.map(|checkpoint| {
        let is_same =
            Digest::of(&encode(&fold(all, checkpoint.source_sequence)?)?) == checkpoint.fingerprint;
        StoreResult::Ok((checkpoint, is_same))
    });
    Ok(Replay { state: fold(all, events)?, events, compared: compared.transpose()? })
}
