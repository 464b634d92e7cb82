//! The log page, and two pieces that the overview also shows: the table of events, and the result
//! of verifying the hash chains.

use maud::{Markup, html};

use crate::ledger::{StoreError, StoreResult};
use crate::model::event::Event;
use crate::model::ids::{ActionId, RunId};
use crate::ops::recovery::assess::is_small;
use crate::ops::summary::summary;
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    action_link, badge, clipped_text, empty_state, form, pager, relative_time, run_link,
    search_box, text, with_commas,
};
use crate::surfaces::dashboard::paging::{PAGE_SIZE, newest_events};
use crate::surfaces::dashboard::visit::{SearchText, Visit};

/// How a table or a timeline labels an event.
pub struct EventLabel {
    /// The event's type in plain words, such as `action settled`.
    pub type_name: String,
    /// The action that the event changed, if it changed one.
    action: Option<ActionId>,
}

impl EventLabel {
    pub fn of(event: &Event) -> Self {
        let json = serde_json::json!(event.fact);
        let type_name = json["type"].as_str().unwrap_or_default().to_lowercase().replace('_', " ");
        // Other events mention an action too, but only a change to one carries its version.
        let changes_action = json["payload"]["version"].is_number();
        let action_id = json["payload"]["action_id"].as_str().filter(|_| changes_action);
        Self { type_name, action: action_id.and_then(|id| id.parse().ok()) }
    }
}

/// Renders events as a table, with a one-line summary of each.
pub fn table<'e>(
    snapshot: &Snapshot,
    events: impl Iterator<Item = &'e Event>,
) -> StoreResult<Markup> {
    Ok(html! {
        table.card.events {
            thead { tr { th { "When" } th { "Event" } th { "Run" } th { "What" } } }
            tbody {
                @for event in events {
                    @let label = EventLabel::of(event);
                    @let words = clipped_text(summary(&event.fact, snapshot)?);
                    tr {
                        td.faint.tight { (relative_time(event.timestamp, snapshot.now())) }
                        td.tight { (label.type_name) }
                        td.name { (run_link(&event.run_id)) }
                        td.wide { @match label.action { Some(id) => (action_link(id, words)), None => (words) } }
                    }
                }
            }
        }
    })
}

/// Renders the result of the last verification. For a small ledger, this may start a new one.
pub fn chain_status(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let events = snapshot.event_count()?;
    let status = visit.dashboard.verifier.status(&visit.context.store, is_small(snapshot)?);
    Ok(html! {
        p.chain {
            @match &status.last {
                Some((at, Ok(checked))) => {
                    (badge("intact"))
                    span.faint { (with_commas(*checked)) " of " (with_commas(events.max(*checked))) " events verified, " (relative_time(*at, snapshot.now())) }
                }
                Some((_, Err(StoreError::Damaged(why) | StoreError::DamagedAttachment(why)))) => { (badge("damaged")) span role="alert" { (text(why)) } }
                Some((_, Err(why))) => { (badge("unverified")) span { (text(why)) } }
                None if status.is_running => { (badge("verifying")) span.faint { (with_commas(events)) " events" } }
                None => { (badge("unverified")) span.faint { (with_commas(events)) " events" } }
            }
        }
    })
}

/// Returns whether the search text is in an event's type, its JSON, its run's name or its summary.
fn matches_search(event: &Event, search: &SearchText, snapshot: &Snapshot) -> StoreResult<bool> {
    if search.is_empty() {
        return Ok(true);
    }
    let json = serde_json::json!(event.fact).to_string();
    if search.matches(&[&EventLabel::of(event).type_name, &json, event.run_id.as_str()]) {
        return Ok(true);
    }
    Ok(search.matches(&[&summary(&event.fact, snapshot)?]))
}

/// Renders the whole log, or one run's events if the query has a `run`.
pub fn page(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let run = visit.query.parsed::<RunId>("run");
    let search = visit.search();
    let is_wanted = |event: &Event| matches_search(event, &search, snapshot);
    let events = newest_events(snapshot, run.as_ref(), visit.before(), PAGE_SIZE, is_wanted)?;
    Ok(html! {
        h1 { "Log" @if let Some(run) = &run { " of " (run_link(run)) } }
        div.card.strip {
            div #chain data-live { (chain_status(visit, snapshot)?) }
            (form(visit, "/verify", html! { button { "Verify now" } }))
        }
        (search_box(visit, "An event's type, a key, a host or an id", html! {
            @if let Some(run) = &run { input type="hidden" name="run" value=(run); }
        }))
        div #list data-live[!visit.is_filtered()] {
            @if !events.items.is_empty() { (table(snapshot, events.items.iter())?) }
            @else if visit.is_filtered() { (empty_state("No event matches.", html! { @if events.is_cut_short { "That is among the newest." } })) }
            @else { (empty_state("The log is empty.", html! { "Every claim, request and verdict will be here, in a hash chain." })) }
            (pager(visit, &events))
        }
    })
}
