//! Reads lists from the newest row backwards, one page at a time, with a bound on the work.

use crate::ledger::StoreResult;
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::store::{Listing, Snapshot};

/// The number of rows on a page of most lists.
pub const PAGE_SIZE: usize = 50;
/// A search stops once it has read this many rows, and the page offers to search further back.
const MAX_ROWS_READ: usize = 20_000;
const FIRST_WINDOW: u64 = 256;
const MAX_WINDOW: u64 = 32_768;

/// One page of a list.
pub struct Page<T> {
    /// The items, newest first.
    pub items: Vec<T>,
    /// The `before` that gives the next page, if there may be one.
    pub older: Option<u64>,
    /// Whether the search reached its limit on rows before it had filled the page.
    pub is_cut_short: bool,
}

/// Returns the newest `limit` items among the rows whose numbers are below `before`.
///
/// `list_after(n)` lists the numbered rows above `n`, oldest first. `select` turns a row into an
/// item, or returns `None` to leave the row out.
///
/// Stores can list only forwards, so this steps backwards in windows that double in size. With
/// `before` at 1000, it reads the rows 744 to 999, then 232 to 743, and so on.
pub fn newest<'a, R, T>(
    before: u64,
    limit: usize,
    list_after: impl Fn(u64) -> StoreResult<Listing<'a, (u64, R)>>,
    select: impl Fn(R) -> StoreResult<Option<T>>,
) -> StoreResult<Page<T>> {
    let mut window_end = before;
    let mut window_size = FIRST_WINDOW;
    let mut rows_read = 0;
    let mut found = Vec::new();
    // Finding one item more than the limit shows that there is a next page.
    while found.len() <= limit && window_end > 1 && rows_read < MAX_ROWS_READ {
        let after = window_end.saturating_sub(window_size + 1);
        let found_earlier = found.len();
        for row in list_after(after)? {
            let (number, row) = row?;
            if number >= window_end {
                break;
            }
            rows_read += 1;
            if let Some(item) = select(row)? {
                found.push((number, item));
            }
        }
        found[found_earlier..].reverse();
        window_end = after + 1;
        window_size = (window_size * 2).min(MAX_WINDOW);
    }
    let is_cut_short = found.len() <= limit && window_end > 1;
    let older = match found.get(limit) {
        Some((number, _)) => Some(number + 1),
        None => is_cut_short.then_some(window_end),
    };
    let items = found.into_iter().take(limit).map(|(_, item)| item).collect();
    Ok(Page { items, older, is_cut_short })
}

/// Returns the newest `limit` events that `is_wanted` accepts.
///
/// With a `run`, only that run's events are read, and `before` is a sequence number in the run.
/// Otherwise `before` is a position in the whole log. An event that cannot be decoded is skipped,
/// since reporting damage is the job of `continuum verify`.
pub fn newest_events(
    snapshot: &Snapshot,
    run: Option<&RunId>,
    before: Option<u64>,
    limit: usize,
    is_wanted: impl Fn(&Event) -> StoreResult<bool>,
) -> StoreResult<Page<Event>> {
    let last = match run {
        Some(run) => snapshot.head(run)?.map_or(0, |head| head.sequence),
        None => snapshot.last_position()?,
    };
    newest(
        before.unwrap_or(u64::MAX).min(last + 1),
        limit,
        |after| Ok(snapshot.events(run, after)),
        |sealed| match sealed.open() {
            Ok(event) => Ok(is_wanted(&event)?.then_some(event)),
            Err(_) => Ok(None),
        },
    )
}
