//! Shows what watchers have found: in one run on its page, and in all runs on the overview.

use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::ledger::rows::{RaisedAdvisory, WatchNews, WatchNewsItem};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;
use crate::ops::watch::report::{self, Forgotten, WatchStatus};
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{badge, clipped_text, relative_time, run_link, text};
use crate::surfaces::dashboard::visit::Visit;
use crate::watch::wording::describe;

const MAX_OF_RUN: usize = 20;
const MAX_OF_ALL: usize = 5;

/// Renders the state of a run's watcher, its newest advisories, and what the run has left undone.
pub fn section(visit: &Visit, snapshot: &Snapshot, run: &RunId) -> StoreResult<Markup> {
    let status = WatchStatus::of(snapshot, run, &visit.context.policy)?;
    let advisories = report::advisories(snapshot, run, 0)?;
    // The recovery contract reports a log that is too damaged for this.
    let forgotten =
        Forgotten::of(snapshot, run, &visit.context.policy, &visit.context.workspace.bounds).ok();
    let lists = forgotten.map(|forgotten| forgotten.in_words()).unwrap_or_default();
    Ok(html! {
        section #advice data-live {
            h2 { "Advice" }
            div.card.strip { (badge(status.state)) p { (text(status.sentence())) } }
            @if !advisories.is_empty() {
                table.card {
                    thead { tr { th { "When" } th { "Severity" } th { "What" } th { "Events" } th { "Agent" } } }
                    tbody { @for raised in advisories.iter().rev().take(MAX_OF_RUN) { (row(raised, snapshot.now())) } }
                }
            }
            @for (title, items) in &lists {
                p.faint { strong { (title) " (" (items.len()) "): " } (clipped_text(items.join(", "))) }
            }
        }
    })
}

fn row(
    RaisedAdvisory { raised_at, advisory, receipt, .. }: &RaisedAdvisory,
    now: Timestamp,
) -> Markup {
    let evidence: Vec<_> = advisory.evidence.iter().map(u64::to_string).collect();
    html! {
        tr {
            td.faint.tight { (relative_time(*raised_at, now)) }
            td.tight { (badge(advisory.severity)) }
            td.wide {
                code { (advisory.category) } " " (describe(advisory))
                @if let Some(note) = &advisory.judge_note { br; span.faint { "The judge wrote: " (text(note)) } }
            }
            td.faint { (evidence.join(", ")) }
            td.faint.tight { @match receipt { Some(receipt) => { "told " (relative_time(receipt.taken_at, now)) } None => "not told" } }
        }
    }
}

/// Renders the newest advisories and faults of all runs, or an empty element if there are none.
pub fn news(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let news = report::news(snapshot, visit.context.policy.bound_tenant.as_ref())?;
    Ok(html! {
        section #advice data-live {
            @if !news.is_empty() { h2 { "From the watcher" } }
            @for WatchNews { run_id, at, item, .. } in news.iter().rev().take(MAX_OF_ALL) {
                @let (label, words) = match item {
                    WatchNewsItem::Advisory(advisory) => (badge(advisory.severity), describe(advisory)),
                    WatchNewsItem::Fault(fault) => (badge("faulted"), format!("The {} failed: {}", fault.stage, fault.why)),
                };
                div.card.strip {
                    (label)
                    p { (run_link(run_id)) ": " (clipped_text(words)) span.faint { " · " (relative_time(*at, snapshot.now())) } }
                }
            }
            @if news.len() > MAX_OF_ALL { p.faint { "And " (news.len() - MAX_OF_ALL) " more in the last day, on their runs' pages." } }
        }
    })
}
