//! `continuum events`.

use std::io::Write;
use std::time::Duration;

use serde::Serialize;

use crate::app::home::{Home, require_run};
use crate::cli::args::Events;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out};
use crate::ledger::StoreResult;
use crate::model::digest::Digest;
use crate::model::event::Event;
use crate::ops::summary::summary;
use crate::store::{Access, Snapshot};

/// A snapshot keeps the store from reusing space, so none is held while a reader takes its time.
const EVENTS_PER_SNAPSHOT: usize = 1000;
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    event: Event,
    hash: Digest,
    /// Only in a listing of all runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip)]
    summary: String,
}

pub fn run(home: &Home, args: &Events, out: &mut Out) -> Outcome {
    let (ledger, run) = (home.ledger(Access::Read)?, args.of.run.as_ref());
    require_run(&*ledger.snapshot()?, run)?;
    let mut list = List::new("events", ["TIME", "RUN", "SEQ", "EVENT", "WHAT"]);
    let (mut after, mut left) = (args.after.unwrap_or(0), args.limit.unwrap_or(usize::MAX));
    while out.flow().is_continue() {
        let page = page(&*ledger.ordered_snapshot()?, args, (&mut after, left), !out.is_json)?;
        left -= page.len();
        for shown in &page {
            if args.follow && out.is_json {
                serde_json::to_writer(&mut *out, shown).map_err(Failure::error)?;
                writeln!(out)?;
            } else if list.push(out, shown, || cells(shown))?.is_break() {
                break;
            }
        }
        match (page.len() == EVENTS_PER_SNAPSHOT, args.follow) {
            (_, true) if left == 0 && out.is_json => break,
            (true, _) if left > 0 => {}
            _ if left == 0 || !args.follow => {
                list.finish(out)?;
                break;
            }
            _ => {
                if out.is_json {
                    out.flush()?
                } else {
                    list.write_rows(out)?
                }
                std::thread::sleep(FOLLOW_PAUSE);
            }
        }
    }
    Ok(Exit::Fine)
}

fn page(
    snapshot: &Snapshot,
    args: &Events,
    (after, limit): (&mut u64, usize),
    summarise: bool,
) -> StoreResult<Vec<Shown>> {
    let mut page = Vec::new();
    for event in snapshot.events(args.of.run.as_ref(), *after).take(limit.min(EVENTS_PER_SNAPSHOT))
    {
        let (number, sealed) = event?;
        if args.upto.is_some_and(|upto| number > upto) {
            break;
        }
        let event = sealed.open()?;
        let summary = if summarise { summary(&event.fact, snapshot)? } else { String::new() };
        page.push(Shown {
            event,
            hash: sealed.hash,
            position: args.of.run.is_none().then_some(number),
            summary,
        });
        *after = number;
    }
    Ok(page)
}

fn cells(Shown { event, summary, .. }: &Shown) -> [String; 5] {
    let kind = serde_json::json!(event.fact)["type"].as_str().unwrap_or_default().to_owned();
    [
        event.timestamp.to_string(),
        event.run_id.to_string(),
        event.sequence.to_string(),
        kind,
        summary.clone(),
    ]
}
