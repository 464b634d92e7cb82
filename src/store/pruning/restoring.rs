//! Turns what was kept of the pruned events back into rows, from which `verify` and `repair` go on.

use super::baseline::{KeptAction, Section};
use crate::ledger::rows::erased::RowWrite;
use crate::ledger::rows::json::decode;
use crate::ledger::rows::{RowKind, RowTable};
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{Head, SealedEvent};
use crate::model::ids::RunId;
use crate::model::pruning::{PruneMark, SetDigest};
use crate::model::run::Run;
use crate::store::copying::Chunker;
use crate::store::snapshot::Snapshot;
use crate::store::writes::{ActionEdit, LogEntry, Writes};

/// Passes to `write`, a chunk at a time, all that a store had just after the last pruned event.
/// Fails afterwards if that is not what `mark` has the digest of. Each event goes through `mend` first.
pub fn restore_baseline(
    source: &Snapshot,
    mark: PruneMark,
    mend: &mut dyn FnMut(&mut SealedEvent),
    write: &mut dyn FnMut(Writes) -> StoreResult<()>,
) -> StoreResult<()> {
    if mark == PruneMark::NONE {
        return Ok(());
    }
    let mut digest = SetDigest::EMPTY;
    let mut chunker = Chunker { progress: &(), write };

    let is_later = |logged: &StoreResult<(u64, _)>| {
        logged.as_ref().is_ok_and(|(position, _)| *position > mark.through)
    };
    let events = source.events(None, 0).take_while(|logged| !is_later(logged)).map(|logged| {
        let (position, mut sealed) = logged?;
        mend(&mut sealed);
        let event = sealed.open()?;
        digest.insert_event(position, sealed.hash);
        Ok(LogEntry { position, run: event.run_id, sequence: event.sequence, sealed })
    });
    chunker.copy_large(events, |chunk, entry| {
        let bytes = entry.sealed.bytes.len();
        chunk.state_events.push((entry.run.clone(), entry.sequence));
        chunk.events.push(entry);
        bytes
    })?;

    let (_, keys) = RowKind::PrunedKey.location();
    let sections = Section::all().map(|section| (section.stored_prefix(), Some(section)));
    for (prefix, section) in sections.chain([(keys.to_owned(), None)]) {
        let rows = source.erased_rows(RowTable::Memos, &prefix).map(|row| {
            let (name, json) = row?;
            digest.insert(&name, &json);
            let own_name = name.strip_prefix(&prefix).unwrap_or_default();
            let restored = section.map(|section| restore(section, own_name, &json)).transpose()?;
            Ok((json.len(), RowWrite::copy_of(RowTable::Memos, name, &json)?, restored))
        });
        chunker.copy_large(rows, |chunk, (bytes, stored, restored)| {
            chunk.rows.insert(stored);
            if let Some(restored) = restored {
                restored.add_to(chunk);
            }
            bytes
        })?;
    }
    if digest != mark.kept_digest {
        return Err(kept_differs());
    }
    Ok(())
}

pub fn kept_differs() -> StoreError {
    let why =
        "the keys and rows that were kept of the pruned events are not those that the log names";
    StoreError::Damaged(why.into())
}

/// A row of the baseline, in its own form.
enum Restored {
    Head(RunId, Head),
    Run(Box<Run>),
    Action(Box<KeptAction>),
    Row(RowWrite),
}

fn restore(section: Section, name: &str, stored: &[u8]) -> StoreResult<Restored> {
    let json = decode::<String>(stored)?.into_bytes();
    Ok(match section {
        Section::Heads => {
            let run = name
                .parse()
                .map_err(|_| StoreError::Damaged("a pruned chain has no name".into()))?;
            Restored::Head(run, decode(&json)?)
        }
        Section::Runs => Restored::Run(decode(&json)?),
        Section::Actions => Restored::Action(decode(&json)?),
        Section::Rows(table) => Restored::Row(RowWrite::copy_of(table, name.into(), &json)?),
    })
}

impl Restored {
    fn add_to(self, chunk: &mut Writes) {
        match self {
            Self::Head(run, head) => {
                chunk.heads.insert(run, head);
            }
            Self::Run(run) => {
                chunk.runs.insert(run.run_id.clone(), *run);
            }
            Self::Action(kept) => {
                let KeptAction { action, runs, .. } = *kept;
                chunk.run_actions.extend(runs.into_iter().map(|run| (run, action.position)));
                chunk.actions.insert(action.id, ActionEdit::adding(action));
            }
            Self::Row(row) => chunk.rows.insert(row),
        }
    }
}
