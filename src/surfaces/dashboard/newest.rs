//! Reading from the newest backwards, with a bound on the work for one page.

use crate::ledger::StoreResult;
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::store::{Listing, Snapshot};

pub const PAGE: usize = 50;
/// A search that has read this many rows stops, and offers to go on.
const MAX_READ: usize = 20_000;
const FIRST_SPAN: u64 = 256;
const MAX_SPAN: u64 = 32_768;

pub struct Page<T> {
    /// Newest first.
    pub items: Vec<T>,
    /// The `before` of the next page.
    pub older: Option<u64>,
    /// It stopped before it had a whole page.
    pub is_cut_short: bool,
}

/// Stores list forwards, so this reads ever longer spans of numbers, each ending where the last
/// began. `list` gives what comes after a number; `keep` makes an item of a row that is wanted.
pub fn page<'a, R, T>(
    (before, limit): (u64, usize),
    list: impl Fn(u64) -> StoreResult<Listing<'a, (u64, R)>>,
    keep: impl Fn(u64, R) -> StoreResult<Option<T>>,
) -> StoreResult<Page<T>> {
    let (mut end, mut span, mut read, mut found) = (before, FIRST_SPAN, 0, Vec::new());
    while found.len() <= limit && end > 1 && read < MAX_READ {
        let (after, newer) = (end.saturating_sub(span + 1), found.len());
        for row in list(after)? {
            let (number, row) = row?;
            if number >= end {
                break;
            }
            read += 1;
            found.extend(keep(number, row)?.map(|item| (number, item)));
        }
        found[newer..].reverse();
        (end, span) = (after + 1, (span * 2).min(MAX_SPAN));
    }
    let is_cut_short = found.len() <= limit && end > 1;
    let older = found.get(limit).map(|(number, _)| number + 1).or(is_cut_short.then_some(end));
    Ok(Page {
        items: found.into_iter().take(limit).map(|(_, item)| item).collect(),
        older,
        is_cut_short,
    })
}

/// Of one run by sequence, or of all by position. One that cannot be read is for `verify` to name.
pub fn events<T>(
    snapshot: &Snapshot,
    run: Option<&RunId>,
    (before, limit): (Option<u64>, usize),
    keep: impl Fn(u64, Event) -> StoreResult<Option<T>>,
) -> StoreResult<Page<T>> {
    let last = match run {
        Some(run) => snapshot.head(run)?.map_or(0, |head| head.sequence),
        None => snapshot.last_position()?,
    };
    let before = before.unwrap_or(u64::MAX).min(last + 1);
    page(
        (before, limit),
        |after| Ok(snapshot.events(run, after)),
        |number, sealed| sealed.open().map_or(Ok(None), |event| keep(number, event)),
    )
}
