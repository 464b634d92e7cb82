//! Checks what pruning has left in place of the oldest events, which `scrub.rs` can no longer read.
//!
//! The work is spread over many short snapshots. Only pruning changes what is checked, so they all show
//! the same unless the mark moves, and the check is then given up until next time.

use super::scrub::check_is_indexed;
use crate::ledger::StoreResult;
use crate::ledger::rows::{RowKind, RowTable};
use crate::model::pruning::{PruneMark, SetDigest};
use crate::store::backend::Database;
use crate::store::pruning::kept_differs;
use crate::store::snapshot::Snapshot;

const EVENTS_PER_SNAPSHOT: usize = 2000;

pub fn check_kept(database: &Database) -> StoreResult<()> {
    let mark = database.snapshot()?.prune_mark()?;
    if mark == PruneMark::NONE {
        return Ok(());
    }
    let unchanged = || -> StoreResult<Option<Box<Snapshot>>> {
        let snapshot = database.snapshot()?;
        Ok((snapshot.prune_mark()? == mark).then_some(snapshot))
    };
    let mut digest = SetDigest::EMPTY;
    let mut after = 0;
    while after < mark.through {
        let Some(snapshot) = unchanged()? else { return Ok(()) };
        let mut last = mark.through;
        for logged in snapshot.events(None, after).take(EVENTS_PER_SNAPSHOT) {
            let (position, sealed) = logged?;
            last = position;
            if position > mark.through {
                break;
            }
            digest.insert_event(position, sealed.hash);
        }
        after = last;
    }

    let [(_, baseline), (_, keys)] = [RowKind::Baseline, RowKind::PrunedKey].map(RowKind::location);
    let pages_of_keys = (0..=u8::MAX).map(|first| format!("{keys}{first:02x}"));
    for prefix in pages_of_keys.chain([baseline.to_owned()]) {
        let Some(snapshot) = unchanged()? else { return Ok(()) };
        for row in snapshot.erased_rows(RowTable::Memos, &prefix) {
            let (name, json) = row?;
            digest.insert(&name, &json);
        }
    }
    if digest != mark.kept_digest {
        return Err(kept_differs());
    }
    let snapshot = database.snapshot()?;
    snapshot.baseline_actions().try_for_each(|action| check_is_indexed(&*snapshot, &action?))
}
