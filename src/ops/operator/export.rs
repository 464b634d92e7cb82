//! Exporting the log as JSON Lines, and verifying such an export without a store.
//!
//! An export has a line for each event, then a line for the head of each chain, and then one end
//! line. `docs/reference/log.md` specifies the format.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read as _, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{
    Audit, Head, SealedEvent, Violation, ViolationKind, check_end, check_link,
};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::text::without_bom;
use crate::store::{Database, ProgressReporter, Snapshot};

const FORMAT_VERSION: u32 = 1;
const EVENTS_PER_PAGE: usize = 4096;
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

/// How the log ended when the export began. Events never change, so those before this can be read
/// from later snapshots.
struct LogEnding {
    event_count: u64,
    /// The number up to which no more events can appear: a run's sequence, or else a position.
    settled: u64,
    /// The events after `settled`, between which a commit that is under way may yet land.
    newest: Vec<SealedEvent>,
    /// An error is kept for the end, so that the events of a damaged store are still exported.
    heads: StoreResult<Vec<(RunId, Head)>>,
    /// Kept if nothing says which events are settled, as for a PostgreSQL user who may read only tables.
    only_snapshot: Option<Box<Snapshot>>,
}

impl LogEnding {
    fn of_run(database: &Database, run: &RunId) -> StoreResult<Self> {
        let snapshot = database.snapshot()?;
        let head = snapshot.head(run)?;
        let settled = head.map_or(0, |head| head.sequence);
        let newest = snapshot.events(Some(run), settled).map(|event| Ok(event?.1));
        Ok(Self {
            event_count: settled,
            settled,
            newest: newest.collect::<StoreResult<_>>()?,
            heads: Ok(head.map(|head| (run.clone(), head)).into_iter().collect()),
            only_snapshot: None,
        })
    }

    fn of_ledger(database: &Database) -> StoreResult<Self> {
        let horizon = database.ordered_snapshot().ok().map(|snapshot| snapshot.horizon());
        let snapshot = database.snapshot()?;
        let settled = snapshot.last_position().unwrap_or(u64::MAX).min(horizon.unwrap_or(u64::MAX));
        let newest = snapshot.events(None, settled).map(|event| Ok(event?.1));
        let newest = newest.collect::<StoreResult<_>>()?;
        let heads = snapshot.heads().collect();
        Ok(Self {
            event_count: snapshot.event_count()?,
            settled,
            newest,
            heads,
            only_snapshot: horizon.is_none().then_some(snapshot),
        })
    }
}

/// Exports one run, or the whole log, as it stands now. Events and heads are written exactly as they
/// are stored, so the export of a damaged store fails [`verify`] too.
///
/// `out` is flushed after each page, when no snapshot is open.
pub fn export<E: From<StoreError> + From<io::Error>>(
    database: &Database,
    run: Option<&RunId>,
    out: &mut impl Write,
    progress: &dyn ProgressReporter,
) -> Result<(), E> {
    let ending = match run {
        Some(run) => LogEnding::of_run(database, run)?,
        None => LogEnding::of_ledger(database)?,
    };
    progress.begin("exporting events", Some(ending.event_count));
    let mut tally = EventTally::default();
    let mut after = 0;
    while after < ending.settled {
        let written = tally.events;
        let mut write_page = |snapshot: &Snapshot| {
            for event in snapshot.events(run, after).take(EVENTS_PER_PAGE) {
                let (number, sealed) = event?;
                after = number;
                if number <= ending.settled {
                    write_event(out, &sealed, &mut tally)?;
                }
            }
            Ok::<_, E>(())
        };
        match &ending.only_snapshot {
            Some(snapshot) => write_page(&**snapshot)?,
            None => write_page(&*database.snapshot()?)?,
        }
        out.flush()?;
        if tally.events == written {
            break;
        }
        progress.advance(tally.events - written);
    }
    for sealed in &ending.newest {
        write_event(out, sealed, &mut tally)?;
    }
    for (run_id, head) in ending.heads? {
        let head = Some(ChainHead { run_id, head });
        write_line(out, &ExportLine { head, ..ExportLine::default() })?;
    }
    write_line(out, &ExportLine { end: Some(tally.end()), ..ExportLine::default() })?;
    Ok(())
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
