//! Checks an export, or a part of a log, without a store.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read as _};

use serde_json::value::RawValue;

use super::{ChainHead, EventTally, ExportEnd, ExportLine, FORMAT_VERSION};
use crate::model::chain::{
    Audit, Head, SealedEvent, Violation, ViolationKind, check_end, check_link,
};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::text::without_bom;
use crate::store::ProgressReporter;

const MAX_LINE_BYTES: u64 = 4 * 1024 * 1024;

/// How much of each chain an export must have.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Whole,
    /// A chain may begin anywhere, and needs no head line, as in an archive file.
    Part,
}

/// Verifies an export, and stops at its first violation. For each event that passes, `on_event` is
/// called with the event's run, the head of that run's chain so far, and the event.
pub fn verify(
    mut input: impl BufRead,
    extent: Extent,
    progress: &dyn ProgressReporter,
    on_event: &mut dyn FnMut(&RunId, Head, SealedEvent),
) -> io::Result<Audit> {
    progress.begin("checking lines", None);
    let mut verifier = ExportVerifier { extent, ..ExportVerifier::default() };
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
    extent: Extent,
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
        on_event: &mut dyn FnMut(&RunId, Head, SealedEvent),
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
                match self.open_chains.remove(&run_id) {
                    None if self.extent == Extent::Part => Ok(()),
                    walked => check_end(&run_id, walked, Some(head)),
                }
            }
            (None, None, None, Some(end)) => self.check_end_line(&end),
            _ => Err(unreadable("this line is not an event, a head or the end")),
        }
    }

    fn check_event(
        &mut self,
        hash: Digest,
        json: &RawValue,
        on_event: &mut dyn FnMut(&RunId, Head, SealedEvent),
    ) -> Result<(), Violation> {
        let sealed = SealedEvent { hash, bytes: json.get().into() };
        let event = sealed.open()?;
        let previous = self.open_chains.get(&event.run_id).copied();
        if previous.is_some() || self.extent == Extent::Whole {
            check_link(previous, &event)?;
        }
        let head = Head { sequence: event.sequence, hash };
        on_event(&event.run_id, head, sealed);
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
        if let Some((run, head)) =
            self.open_chains.pop_first().filter(|_| self.extent == Extent::Whole)
        {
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
