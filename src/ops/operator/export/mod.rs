//! Exporting the log as JSON Lines, and verifying such an export without a store.
//!
//! An export has a line for each event, then a line for the head of each chain, and then one end
//! line. `docs/reference/log.md` specifies the format.

pub mod archive;
mod checking;
mod writing;

use std::io::{self, Write};

pub use checking::{Extent, verify};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};
pub use writing::export;

use crate::model::chain::{Head, SealedEvent};
use crate::model::digest::Digest;
use crate::model::ids::RunId;

const FORMAT_VERSION: u32 = 1;

/// One line of an export. A valid line has `hash` and `event`, or only `head`, or only `end`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<Digest>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    event: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<ChainHead>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<ExportEnd>,
}

/// Where a run's chain ends. Without it, events could be cut from the end of a chain unnoticed.
#[derive(Serialize, Deserialize)]
struct ChainHead {
    run_id: RunId,
    #[serde(flatten)]
    head: Head,
}

/// The last line. Its digest is of all the events' hashes in order, which reveals what no single
/// chain can: that a whole chain was removed, or that events of different chains changed places.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct ExportEnd {
    format: u32,
    events: u64,
    digest: Digest,
}

/// The count and the running digest of the events so far, from which the end line is made.
#[derive(Default)]
struct EventTally {
    events: u64,
    hasher: Sha256,
}

impl EventTally {
    fn add(&mut self, hash: Digest) {
        self.events += 1;
        self.hasher.update(hash.0);
    }

    fn end(&self) -> ExportEnd {
        let digest = Digest(self.hasher.clone().finalize().into());
        ExportEnd { format: FORMAT_VERSION, events: self.events, digest }
    }
}

fn write_event(
    out: &mut impl Write,
    sealed: &SealedEvent,
    tally: &mut EventTally,
) -> io::Result<()> {
    tally.add(sealed.hash);
    write!(out, r#"{{"hash":"{}","event":"#, sealed.hash)?;
    out.write_all(&sealed.bytes)?;
    out.write_all(b"}\n")
}

fn write_line(out: &mut impl Write, line: &ExportLine<'_>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

fn write_end(out: &mut impl Write, tally: &EventTally) -> io::Result<()> {
    write_line(out, &ExportLine { end: Some(tally.end()), ..ExportLine::default() })
}
