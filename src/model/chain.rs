//! The hash chain that makes a run's log tamper-evident. Each event holds the hash of the one
//! before, so changing, removing or reordering an event breaks a link.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::event::Event;
use super::ids::RunId;

/// The largest event that is searched for a flipped bit. The search time grows with the square of
/// the size, and is about a second at this size.
const MAX_MENDED_BYTES: usize = 8 * 1024;

/// The sequence and hash of a chain's last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub hash: Digest,
}

/// Returns the `sequence` and `prev_hash` of the event that comes after `head`. An empty chain has
/// no head.
pub fn next_link(head: Option<Head>) -> (u64, Option<Digest>) {
    head.map_or((1, None), |head| (head.sequence.saturating_add(1), Some(head.hash)))
}

/// An event's stored bytes and their hash. The hash is of these exact bytes, so JSON needs no
/// canonical form, and an event must never be serialised again to check it.
#[derive(Clone, Debug)]
pub struct SealedEvent {
    pub hash: Digest,
    pub bytes: Vec<u8>,
}

impl SealedEvent {
    /// Serialises and hashes an event.
    pub fn new(event: &Event) -> serde_json::Result<Self> {
        let mut bytes = Vec::with_capacity(1024);
        serde_json::to_writer(&mut bytes, event)?;
        Ok(Self { hash: Digest::of(&bytes), bytes })
    }

    /// Corrects a single flipped bit in the event or in its hash, by trying each bit in turn.
    /// Returns whether anything was corrected.
    pub fn mend(&mut self) -> bool {
        let actual = Digest::of(&self.bytes);
        let differing_bits: u32 =
            actual.0.iter().zip(self.hash.0).map(|(a, b)| (a ^ b).count_ones()).sum();
        if differing_bits == 0 {
            return false;
        }
        // A flipped bit in the event would change about half of the hash, so this one is in the hash.
        if differing_bits == 1 {
            self.hash = actual;
            return true;
        }
        if self.bytes.len() > MAX_MENDED_BYTES {
            return false;
        }
        for bit in 0..self.bytes.len() * 8 {
            self.bytes[bit / 8] ^= 1 << (bit % 8);
            if Digest::of(&self.bytes) == self.hash {
                return true;
            }
            self.bytes[bit / 8] ^= 1 << (bit % 8);
        }
        false
    }

    /// Checks the bytes against the hash, and parses the event.
    pub fn open(&self) -> Result<Event, Violation> {
        let event = serde_json::from_slice::<Event>(&self.bytes);
        if Digest::of(&self.bytes) != self.hash {
            let violation =
                Violation::new(ViolationKind::TamperedContent, "it does not match its hash");
            return Err(match event {
                Ok(event) => violation.at(&event.run_id, event.sequence),
                Err(_) => violation,
            });
        }
        event.map_err(|error| {
            Violation::new(ViolationKind::UnreadableRecord, format!("it is not an event: {error}"))
        })
    }
}

/// Checks that `event` comes straight after `head` in its chain.
pub fn check_link(head: Option<Head>, event: &Event) -> Result<(), Violation> {
    let (sequence, prev_hash) = next_link(head);
    if event.sequence != sequence {
        let detail = format!("event {} stands in its place", event.sequence);
        return Err(Violation::new(ViolationKind::SequenceGap, detail).at(&event.run_id, sequence));
    }
    if event.prev_hash != prev_hash {
        let detail = "it does not follow from the event before it; one of the two was replaced";
        return Err(Violation::new(ViolationKind::BrokenChain, detail).at(&event.run_id, sequence));
    }
    Ok(())
}

/// Checks and parses the event that must come after `head` in `run`'s chain, and advances `head` to
/// that event.
pub fn follow(
    run: &RunId,
    head: &mut Option<Head>,
    sealed: &SealedEvent,
) -> Result<Event, Violation> {
    let (sequence, _) = next_link(*head);
    let event = sealed.open().map_err(|violation| violation.at(run, sequence))?;
    check_link(*head, &event)?;
    *head = Some(Head { sequence: event.sequence, hash: sealed.hash });
    Ok(event)
}

/// Checks that a chain is complete. `walked` is the last event that was found by reading the chain,
/// and `recorded` is the head that the store has for it.
pub fn check_end(
    run: &RunId,
    walked: Option<Head>,
    recorded: Option<Head>,
) -> Result<(), Violation> {
    let length = |head: Option<Head>| head.map_or(0, |head| head.sequence);
    let found = length(walked);
    let expected = length(recorded);
    if found < expected {
        let detail = format!("it is missing: the chain stops at {found} of {expected} events");
        return Err(Violation::new(ViolationKind::Truncated, detail).at(run, found + 1));
    }
    if found > expected {
        let detail = format!("the chain's head says that it has only {expected} events");
        return Err(Violation::new(ViolationKind::BrokenChain, detail).at(run, expected + 1));
    }
    if walked != recorded {
        let detail = "it is not the event that the chain's head names";
        return Err(Violation::new(ViolationKind::BrokenChain, detail).at(run, found));
    }
    Ok(())
}

/// The kinds of damage that checking a store or an export can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ViolationKind {
    /// An event is missing or out of order.
    SequenceGap,
    /// An event does not match its hash.
    TamperedContent,
    /// An event and its hash were both replaced, so a link to or from it is wrong.
    BrokenChain,
    /// A record, or the file, cannot be read.
    UnreadableRecord,
    /// A chain or an export ends early.
    Truncated,
    /// A row differs from what the log implies.
    IndexDrift,
    /// A stored response does not match its digest in the log.
    TamperedResponse,
    /// A stored state does not match its checkpoint's digest.
    TamperedCheckpoint,
}

impl ViolationKind {
    /// Whether this damage could make a performed effect look unperformed. Damage to a stored
    /// response or state cannot, since each is checked against the log whenever it is used.
    pub fn can_free_a_key(self) -> bool {
        !matches!(self, Self::TamperedResponse | Self::TamperedCheckpoint)
    }
}

/// One piece of damage, with the event at which it was found if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub kind: ViolationKind,
    pub run_id: Option<RunId>,
    pub sequence: Option<u64>,
    pub detail: String,
}

impl Violation {
    pub fn new(kind: ViolationKind, detail: impl Into<String>) -> Self {
        Self { kind, run_id: None, sequence: None, detail: detail.into() }
    }

    /// Returns the violation for an event that should exist and does not.
    pub fn missing(run: &RunId, sequence: u64) -> Self {
        Self::new(ViolationKind::SequenceGap, "it is missing").at(run, sequence)
    }

    /// Sets the event at which the damage was found.
    pub fn at(self, run: &RunId, sequence: u64) -> Self {
        Self { run_id: Some(run.clone()), sequence: Some(sequence), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let (Some(run), Some(sequence)) = (&self.run_id, self.sequence) {
            write!(f, " at event {sequence} of run '{run}'")?;
        }
        write!(f, ": {}", self.detail)
    }
}

/// The result of checking a store or an export. Checking stops at the first violation.
#[derive(Debug, Default)]
pub struct Audit {
    /// How many events were checked.
    pub checked: u64,
    pub violation: Option<Violation>,
}
