//! Exporting the log as JSON Lines, and verifying such an export without a store.
//!
//! An export has a line for each event, then a line for the head of each chain, and then one end
//! line. `docs/reference/log.md` specifies the format.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read as _, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::ledger::StoreError;
use crate::model::chain::{
    Audit, Head, SealedEvent, Violation, ViolationKind, check_end, check_link,
};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::text::without_bom;
use crate::store::{ProgressReporter, Snapshot};

const FORMAT_VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 4 * 1024 * 1024;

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

/// Exports one run, or the whole log. Events and heads are written exactly as they are stored, so
/// the export of a damaged store fails [`verify`] too.
pub fn export<E: From<StoreError> + From<io::Error>>(
    snapshot: &Snapshot,
    run: Option<&RunId>,
    out: &mut impl Write,
    progress: &dyn ProgressReporter,
) -> Result<(), E> {
    let total = match run {
        Some(run) => snapshot.head(run)?.map_or(0, |head| head.sequence),
        None => snapshot.event_count()?,
    };
    progress.begin("exporting events", Some(total));
    let mut tally = EventTally::default();
    for event in snapshot.events(run, 0) {
        let (_, sealed) = event?;
        progress.advance(1);
        tally.add(sealed.hash);
        write!(out, r#"{{"hash":"{}","event":"#, sealed.hash)?;
        out.write_all(&sealed.bytes)?;
        out.write_all(b"}\n")?;
    }
    let heads = match run {
        Some(run) => Box::new(snapshot.head(run)?.map(|head| Ok((run.clone(), head))).into_iter()),
        None => snapshot.heads(),
    };
    for head in heads {
        let (run_id, head) = head?;
        let head = Some(ChainHead { run_id, head });
        write_line(out, &ExportLine { head, ..ExportLine::default() })?;
    }
    write_line(out, &ExportLine { end: Some(tally.end()), ..ExportLine::default() })?;
    Ok(())
}

fn write_line(out: &mut impl Write, line: &ExportLine<'_>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

/// Verifies an export, and stops at its first violation. For each event that passes, `on_event` is
/// called with the event's run and the head of that run's chain so far.
pub fn verify(
    mut input: impl BufRead,
    progress: &dyn ProgressReporter,
    on_event: &mut dyn FnMut(&RunId, Head),
) -> io::Result<Audit> {
    progress.begin("checking lines", None);
    let mut verifier = ExportVerifier::default();
    let mut line = Vec::new();
    let mut line_number = 0_u64;
    let violation = loop {
        line.clear();
        line_number += 1;
        progress.advance(1);
        let checked = match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? {
            0 if verifier.has_ended => break None,
            0 => Err(verifier.truncated()),
            _ => verifier.check_line(without_bom(&line).trim_ascii(), on_event),
        };
        if let Err(mut violation) = checked {
            violation.detail.push_str(&format!(" (line {line_number})"));
            break Some(violation);
        }
    };
    Ok(Audit { checked: verifier.tally.events, violation })
}

/// What [`verify`] remembers of the lines that it has read.
#[derive(Default)]
struct ExportVerifier {
    /// The last event of each chain whose head line has not come yet.
    open_chains: BTreeMap<RunId, Head>,
    tally: EventTally,
    /// Whether a head line has come. No event may follow one, or a chain could begin a second time.
    has_heads: bool,
    has_ended: bool,
}

impl ExportVerifier {
    fn check_line(
        &mut self,
        line: &[u8],
        on_event: &mut dyn FnMut(&RunId, Head),
    ) -> Result<(), Violation> {
        if line.is_empty() {
            return Ok(());
        }
        let ExportLine { hash, event, head, end } = serde_json::from_slice(line).map_err(|_| {
            unreadable("this is not a line that `continuum export` writes in UTF-8")
        })?;
        if self.has_ended {
            return Err(unreadable("there is more after the end"));
        }
        if event.is_some() && self.has_heads {
            return Err(Violation::new(
                ViolationKind::BrokenChain,
                "there is an event after the heads",
            ));
        }
        match (hash, event, head, end) {
            (Some(hash), Some(event), None, None) => self.check_event(hash, event, on_event),
            (None, None, Some(ChainHead { run_id, head }), None) => {
                self.has_heads = true;
                check_end(&run_id, self.open_chains.remove(&run_id), Some(head))
            }
            (None, None, None, Some(end)) => self.check_end_line(&end),
            _ => Err(unreadable("this line is not an event, a head or the end")),
        }
    }

    fn check_event(
        &mut self,
        hash: Digest,
        json: &RawValue,
        on_event: &mut dyn FnMut(&RunId, Head),
    ) -> Result<(), Violation> {
        let event = SealedEvent { hash, bytes: json.get().into() }.open()?;
        check_link(self.open_chains.get(&event.run_id).copied(), &event)?;
        let head = Head { sequence: event.sequence, hash };
        on_event(&event.run_id, head);
        self.open_chains.insert(event.run_id, head);
        self.tally.add(hash);
        Ok(())
    }

    fn check_end_line(&mut self, end: &ExportEnd) -> Result<(), Violation> {
        if end.format != FORMAT_VERSION {
            let format = end.format;
            let detail = format!("the export has format {format}; upgrade continuum to check it");
            return Err(unreadable(&detail));
        }
        // A chain that is still open had no head line.
        if let Some((run, head)) = self.open_chains.pop_first() {
            check_end(&run, Some(head), None)?;
        }
        if *end != self.tally.end() {
            let events = end.events;
            let detail =
                format!("{events} events were exported, but these are others or in another order");
            return Err(Violation::new(ViolationKind::BrokenChain, detail));
        }
        self.has_ended = true;
        Ok(())
    }

    /// Returns the violation for input that stops before its end line.
    fn truncated(&self) -> Violation {
        let detail = format!("the export stops after {} events, before its end", self.tally.events);
        Violation::new(ViolationKind::Truncated, detail)
    }
}

fn unreadable(detail: &str) -> Violation {
    Violation::new(ViolationKind::UnreadableRecord, detail)
}
