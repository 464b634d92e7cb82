//! The export format: JSON Lines that can be checked with no store. `docs/reference/log.md` specifies it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read as _, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::ledger::StoreError;
use crate::model::chain::{Audit, Flaw, Head, Sealed, Violation, check_end, check_link};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::text::without_bom;
use crate::store::{Progress, Snapshot};

const FORMAT: u32 = 1;
const MAX_LINE_BYTES: u64 = 4 * 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<Digest>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    event: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<ChainHead>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<End>,
}

#[derive(Serialize, Deserialize)]
struct ChainHead {
    run_id: RunId,
    #[serde(flatten)]
    head: Head,
}

/// Shows that no whole chain was removed, and no events of different chains swapped.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct End {
    format: u32,
    events: u64,
    digest: Digest,
}

#[derive(Default)]
struct Tally {
    events: u64,
    hashes: Sha256,
}

impl Tally {
    fn add(&mut self, hash: Digest) {
        self.events += 1;
        self.hashes.update(hash.0);
    }

    fn end(&self) -> End {
        End {
            format: FORMAT,
            events: self.events,
            digest: Digest(self.hashes.clone().finalize().into()),
        }
    }
}

/// Writes events and heads as they are stored, so the export of a damaged store fails its check.
pub fn export<E: From<StoreError> + From<io::Error>>(
    snapshot: &Snapshot,
    run: Option<&RunId>,
    out: &mut impl Write,
    progress: &dyn Progress,
) -> Result<(), E> {
    let total = match run {
        Some(run) => snapshot.head(run)?.map_or(0, |head| head.sequence),
        None => snapshot.event_count()?,
    };
    progress.begin("exporting events", Some(total));
    let mut tally = Tally::default();
    for event in snapshot.events(run, 0) {
        let (_, sealed) = event?;
        progress.advance(1);
        tally.add(sealed.hash);
        write!(out, r#"{{"hash":"{}","event":"#, sealed.hash)?;
        out.write_all(&sealed.bytes)?;
        out.write_all(b"}\n")?;
    }
    let mut write = |line: Line<'_>| {
        serde_json::to_writer(&mut *out, &line)
            .map_err(io::Error::from)
            .and_then(|()| out.write_all(b"\n"))
    };
    let heads = match run {
        Some(run) => Box::new(snapshot.head(run)?.map(|head| Ok((run.clone(), head))).into_iter()),
        None => snapshot.heads(),
    };
    for head in heads {
        let (run_id, head) = head?;
        write(Line { head: Some(ChainHead { run_id, head }), ..Line::default() })?;
    }
    Ok(write(Line { end: Some(tally.end()), ..Line::default() })?)
}

/// `see` is shown each event that is in its place, as the head of its chain so far.
pub fn verify(
    mut input: impl BufRead,
    progress: &dyn Progress,
    see: &mut dyn FnMut(&RunId, Head),
) -> io::Result<Audit> {
    progress.begin("checking lines", None);
    let mut walk = Walk::default();
    let (mut line, mut number) = (Vec::new(), 0_u64);
    let violation = loop {
        line.clear();
        number += 1;
        progress.advance(1);
        let checked = match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? {
            0 if walk.has_ended => break None,
            0 => Err(walk.cut_off()),
            _ => walk.check(without_bom(&line).trim_ascii(), see),
        };
        if let Err(mut violation) = checked {
            violation.detail.push_str(&format!(" (line {number})"));
            break Some(violation);
        }
    };
    Ok(Audit { checked: walk.tally.events, violation })
}

#[derive(Default)]
struct Walk {
    /// Chains whose head line has not come yet.
    open: BTreeMap<RunId, Head>,
    tally: Tally,
    /// No event may follow a head, or a chain could begin a second time.
    has_heads: bool,
    has_ended: bool,
}

impl Walk {
    fn check(&mut self, line: &[u8], see: &mut dyn FnMut(&RunId, Head)) -> Result<(), Violation> {
        let unreadable = |why: &str| Violation::new(Flaw::UnreadableRecord, why);
        if line.is_empty() {
            return Ok(());
        }
        match serde_json::from_slice(line)
            .map_err(|_| unreadable("this is not a line that `continuum export` writes in UTF-8"))?
        {
            _ if self.has_ended => return Err(unreadable("there is more after the end")),
            Line { event: Some(_), .. } if self.has_heads => {
                return Err(Violation::new(Flaw::BrokenChain, "there is an event after the heads"));
            }
            Line { hash: Some(hash), event: Some(event), head: None, end: None } => {
                let event = Sealed { hash, bytes: event.get().into() }.open()?;
                check_link(self.open.get(&event.run_id).copied(), &event)?;
                let head = Head { sequence: event.sequence, hash };
                see(&event.run_id, head);
                self.open.insert(event.run_id, head);
                self.tally.add(hash);
            }
            Line { hash: None, event: None, head: Some(ChainHead { run_id, head }), end: None } => {
                self.has_heads = true;
                check_end(&run_id, self.open.remove(&run_id), Some(head))?;
            }
            Line { hash: None, event: None, head: None, end: Some(end) } => {
                if end.format != FORMAT {
                    return Err(unreadable(&format!(
                        "the export has format {}; upgrade continuum to check it",
                        end.format
                    )));
                }
                if let Some((run, head)) = self.open.pop_first() {
                    check_end(&run, Some(head), None)?;
                }
                if end != self.tally.end() {
                    let detail = format!(
                        "{} events were exported, but these are others or in another order",
                        end.events
                    );
                    return Err(Violation::new(Flaw::BrokenChain, detail));
                }
                self.has_ended = true;
            }
            _ => return Err(unreadable("this line is not an event, a head or the end")),
        }
        Ok(())
    }

    fn cut_off(&self) -> Violation {
        Violation::new(
            Flaw::Truncated,
            format!("the export stops after {} events, before its end", self.tally.events),
        )
    }
}
