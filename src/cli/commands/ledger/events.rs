//! `continuum events`: prints the log and, with `--follow`, keeps printing as it grows.

use std::io::Write;
use std::time::Duration;

use serde::Serialize;

use crate::app::home::Home;
use crate::cli::args::EventsArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output};
use crate::ledger::StoreResult;
use crate::model::digest::Digest;
use crate::model::event::Event;
use crate::ops::summary::summary;
use crate::store::{Access, Snapshot};

/// Events are read a page at a time, each page from a new snapshot. An open snapshot keeps the
/// store from reusing space, so none is held while a slow reader takes the output.
const EVENTS_PER_PAGE: usize = 1000;
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

/// An event as this command prints it.
#[derive(Serialize)]
struct ListedEvent {
    #[serde(flatten)]
    event: Event,
    hash: Digest,
    /// The event's place in the whole ledger. It is given only when all runs are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    /// The event in words, for the table.
    #[serde(skip)]
    summary: String,
}

/// How far the listing has got.
struct PageCursor {
    /// The number of the last event that was read.
    after: u64,
    /// How many more events `--limit` allows.
    remaining: usize,
}

pub fn run(home: &Home, args: &EventsArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    require_run(&*database.snapshot()?, args.filter.run.as_ref())?;
    // An endless listing cannot be one JSON document, so each event gets a line of its own.
    let is_json_lines = args.follow && out.is_json;
    let mut list = ListPrinter::new("events", ["TIME", "RUN", "SEQ", "EVENT", "WHAT"]);
    let mut cursor =
        PageCursor { after: args.after.unwrap_or(0), remaining: args.limit.unwrap_or(usize::MAX) };
    while out.flow().is_continue() {
        let page = read_page(&*database.ordered_snapshot()?, args, &mut cursor, !out.is_json)?;
        for listed in &page {
            if is_json_lines {
                serde_json::to_writer(&mut *out, listed).map_err(CliError::error)?;
                writeln!(out)?;
            } else {
                list.push(out, listed, || cells(listed))?;
            }
        }
        let has_caught_up = page.len() < EVENTS_PER_PAGE;
        if cursor.remaining == 0 || (has_caught_up && !args.follow) {
            if !is_json_lines {
                list.finish(out)?;
            }
            break;
        }
        if has_caught_up && !is_json_lines {
            list.write_rows(out)?;
        }
        out.flush()?;
        if has_caught_up {
            std::thread::sleep(FOLLOW_PAUSE);
        }
    }
    Ok(Exit::Success)
}

/// Reads the next page, and moves the cursor past it.
fn read_page(
    snapshot: &Snapshot,
    args: &EventsArgs,
    cursor: &mut PageCursor,
    with_summaries: bool,
) -> StoreResult<Vec<ListedEvent>> {
    let run = args.filter.run.as_ref();
    let mut page = Vec::new();
    for stored in snapshot.events(run, cursor.after).take(cursor.remaining.min(EVENTS_PER_PAGE)) {
        let (number, sealed) = stored?;
        if args.upto.is_some_and(|upto| number > upto) {
            break;
        }
        let event = sealed.open()?;
        let summary = if with_summaries { summary(&event.fact, snapshot)? } else { String::new() };
        let position = run.is_none().then_some(number);
        page.push(ListedEvent { event, hash: sealed.hash, position, summary });
        cursor.after = number;
        cursor.remaining -= 1;
    }
    Ok(page)
}

fn cells(ListedEvent { event, summary, .. }: &ListedEvent) -> [String; 5] {
    let event_type = serde_json::json!(event.fact)["type"].as_str().unwrap_or_default().to_owned();
    [
        event.timestamp.to_string(),
        event.run_id.to_string(),
        event.sequence.to_string(),
        event_type,
        summary.clone(),
    ]
}
