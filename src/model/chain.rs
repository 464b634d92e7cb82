//! The hash chain: sealing an event, and checking that one follows from the last.

use super::digest::Digest;
use super::event::Event;
use super::ids::RunId;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// The time to mend an event grows with the square of its size, and is about a second at this one.
const MAX_MENDED_BYTES: usize = 8 * 1024;

/// The last event of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub hash: Digest,
}

/// The sequence and `prev_hash` of the event that comes after `head`.
pub fn next_link(head: Option<Head>) -> (u64, Option<Digest>) {
    head.map_or((1, None), |head| (head.sequence.saturating_add(1), Some(head.hash)))
}

/// An event as stored. The hash is over these very bytes, so no canonical form is needed.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub hash: Digest,
    pub bytes: Vec<u8>,
}

impl Sealed {
    pub fn new(event: &Event) -> serde_json::Result<Self> {
        let mut bytes = Vec::with_capacity(1024);
        serde_json::to_writer(&mut bytes, event)?;
        Ok(Self { hash: Digest::of(&bytes), bytes })
    }

    /// Puts right one flipped bit in the event or in its hash, by trying each. Says whether it did.
    pub fn mend(&mut self) -> bool {
        let actual = Digest::of(&self.bytes);
        let differing = actual.0.iter().zip(self.hash.0).map(|(a, b)| (a ^ b).count_ones());
        match differing.sum::<u32>() {
            0 => return false,
            1 => {
                self.hash = actual;
                return true;
            }
            _ if self.bytes.len() > MAX_MENDED_BYTES => return false,
            _ => {}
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

    /// Checks the hash and reads the event.
    pub fn open(&self) -> Result<Event, Violation> {
        let event = serde_json::from_slice::<Event>(&self.bytes);
        if Digest::of(&self.bytes) != self.hash {
            let violation = Violation::new(Flaw::TamperedContent, "it does not match its hash");
            return Err(match event {
                Ok(event) => violation.at(&event.run_id, event.sequence),
                Err(_) => violation,
            });
        }
        event.map_err(|error| {
            Violation::new(Flaw::UnreadableRecord, format!("it is not an event: {error}"))
        })
    }
}

/// Checks that `event` comes straight after `head` in its chain.
pub fn check_link(head: Option<Head>, event: &Event) -> Result<(), Violation> {
    let (sequence, prev_hash) = next_link(head);
    if event.sequence != sequence {
        let detail = format!("event {} stands in its place", event.sequence);
        Err(Violation::new(Flaw::SequenceGap, detail).at(&event.run_id, sequence))
    } else if event.prev_hash != prev_hash {
        let detail = "it does not follow from the event before it; one of the two was replaced";
        Err(Violation::new(Flaw::BrokenChain, detail).at(&event.run_id, sequence))
    } else {
        Ok(())
    }
}

/// Opens the event that must come after `head` in `run`'s chain, and moves `head` on to it.
pub fn follow(run: &RunId, head: &mut Option<Head>, sealed: &Sealed) -> Result<Event, Violation> {
    let event = sealed.open().map_err(|violation| violation.at(run, next_link(*head).0))?;
    check_link(*head, &event)?;
    *head = Some(Head { sequence: event.sequence, hash: sealed.hash });
    Ok(event)
}

/// Checks that a chain which was walked to `walked` ends where `recorded` says that it does.
pub fn check_end(
    run: &RunId,
    walked: Option<Head>,
    recorded: Option<Head>,
) -> Result<(), Violation> {
    let length = |head: Option<Head>| head.map_or(0, |head| head.sequence);
    let (found, expected) = (length(walked), length(recorded));
    if found < expected {
        let detail = format!("it is missing: the chain stops at {found} of {expected} events");
        Err(Violation::new(Flaw::Truncated, detail).at(run, found + 1))
    } else if found > expected {
        let detail = format!("the chain's head says that it has only {expected} events");
        Err(Violation::new(Flaw::BrokenChain, detail).at(run, expected + 1))
    } else if walked != recorded {
        Err(Violation::new(Flaw::BrokenChain, "it is not the event that the chain's head names")
            .at(run, found))
    } else {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Flaw {
    SequenceGap,
    TamperedContent,
    BrokenChain,
    UnreadableRecord,
    Truncated,
    IndexDrift,
    TamperedResponse,
    TamperedCheckpoint,
}

impl Flaw {
    /// A stored response or state is checked against the log whenever it is used, so damage to one is harmless.
    pub fn can_free_a_key(self) -> bool {
        !matches!(self, Self::TamperedResponse | Self::TamperedCheckpoint)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub kind: Flaw,
    pub run_id: Option<RunId>,
    pub sequence: Option<u64>,
    pub detail: String,
}

impl Violation {
    pub fn new(kind: Flaw, detail: impl Into<String>) -> Self {
        Self { kind, run_id: None, sequence: None, detail: detail.into() }
    }

    pub fn missing(run: &RunId, sequence: u64) -> Self {
        Self::new(Flaw::SequenceGap, "it is missing").at(run, sequence)
    }

    pub fn at(self, run: &RunId, sequence: u64) -> Self {
        Self { run_id: Some(run.clone()), sequence: Some(sequence), ..self }
    }
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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
    pub checked: u64,
    pub violation: Option<Violation>,
}
