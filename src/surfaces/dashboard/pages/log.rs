//! The log, and how its chains stand.

use maud::{Markup, html};

use crate::ledger::{StoreError, StoreResult};
use crate::model::event::Event;
use crate::model::ids::{ActionId, RunId};
use crate::ops::summary::summary;
use crate::store::Snapshot;
use crate::surfaces::dashboard::parts::{
    action_link, badge, brief, empty, form, grouped, pager, run_link, search, text, when,
};
use crate::surfaces::dashboard::{Visit, newest};

/// Its type in plain words, and the action that it is about.
pub fn gist(event: &Event) -> (String, Option<ActionId>) {
    let json = serde_json::json!(event.fact);
    let kind = json["type"].as_str().unwrap_or_default().to_lowercase().replace('_', " ");
    let action =
        json["payload"]["action_id"].as_str().filter(|_| json["payload"]["version"].is_number());
    (kind, action.and_then(|id| id.parse().ok()))
}

pub fn table<'e>(
    snapshot: &Snapshot,
    events: impl Iterator<Item = &'e Event>,
) -> StoreResult<Markup> {
    Ok(html! {
        table.card.events {
            thead { tr { th { "When" } th { "Event" } th { "Run" } th { "What" } } }
            tbody {
                @for event in events {
                    @let ((kind, action), words) = (gist(event), brief(summary(&event.fact, snapshot)?));
                    tr {
                        td.faint.tight { (when(event.timestamp, snapshot.now())) }
                        td.tight { (kind) }
                        td.name { (run_link(&event.run_id)) }
                        td.wide { @match action { Some(id) => (action_link(id, words)), None => (words) } }
                    }
                }
            }
        }
    })
}

pub fn chain_status(visit: &Visit<'_>, snapshot: &Snapshot) -> StoreResult<Markup> {
    let events = snapshot.event_count()?;
    let state = visit.chain.state(&visit.context.store, events);
    Ok(html! {
        p.chain {
            @match &state.last {
                Some((at, Ok(checked))) => {
                    (badge("intact"))
                    span.faint { (grouped(*checked)) " of " (grouped(events.max(*checked))) " events verified, " (when(*at, snapshot.now())) }
                }
                Some((_, Err(StoreError::Damaged(why) | StoreError::DamagedAttachment(why)))) => { (badge("damaged")) span role="alert" { (text(why)) } }
                Some((_, Err(why))) => { (badge("unverified")) span { (text(why)) } }
                None if state.is_running => { (badge("verifying")) span.faint { (grouped(events)) " events" } }
                None => { (badge("unverified")) span.faint { (grouped(events)) " events" } }
            }
        }
    })
}

pub fn page(visit: &Visit<'_>, snapshot: &Snapshot) -> StoreResult<Markup> {
    let (run, matches) = (visit.query.parsed::<RunId>("run"), visit.matcher());
    let is_wanted = |event: &Event| {
        let words =
            || [gist(event).0, serde_json::json!(event.fact).to_string(), event.run_id.to_string()];
        Ok::<_, StoreError>(
            matches(&[])
                || matches(&words().each_ref().map(String::as_str))
                || matches(&[&summary(&event.fact, snapshot)?]),
        )
    };
    let keep = |_, event| Ok(is_wanted(&event)?.then_some(event));
    let events = newest::events(snapshot, run.as_ref(), (visit.before(), newest::PAGE), keep)?;
    Ok(html! {
        h1 { "Log" @if let Some(run) = &run { " of " (run_link(run)) } }
        div.card.strip {
            div #chain data-live { (chain_status(visit, snapshot)?) }
            (form(visit, "/verify", html! { button { "Verify now" } }))
        }
        (search(visit, "An event's type, a key, a host or an id", html! {
            @if let Some(run) = &run { input type="hidden" name="run" value=(run); }
        }))
        div #list data-live[!visit.is_filtered()] {
            @if !events.items.is_empty() { (table(snapshot, events.items.iter())?) }
            @else if visit.is_filtered() { (empty("No event matches.", html! { @if events.is_cut_short { "That is among the newest." } })) }
            @else { (empty("The log is empty.", html! { "Every claim, request and verdict will be here, in a hash chain." })) }
            (pager(visit, &events))
        }
    })
}
