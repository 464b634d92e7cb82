//! The page that lists and searches actions, and the page with one action's timeline.

use maud::{Markup, html};

use super::cards;
use super::log::EventLabel;
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::model::action::{Action, Status};
use crate::model::event::Event;
use crate::model::ids::Key;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::ops::actions::{self, ActionFilter};
use crate::ops::operator::report;
use crate::ops::summary::summary;
use crate::store::{Listing, Snapshot};
use crate::surfaces::dashboard::components::{
    action_link, badge, clipped_text, empty_state, pager, relative_time, run_link, search_box, text,
};
use crate::surfaces::dashboard::paging::{self, PAGE_SIZE, Page};
use crate::surfaces::dashboard::responses::not_found;
use crate::surfaces::dashboard::visit::Visit;

/// A key is indexed under its action type, so a search for one tries each type, up to this many.
const MAX_TYPES_SEARCHED: usize = 200;

/// Returns the actions whose whole id or key is the search text. These are found through an index,
/// so their age does not matter.
fn exact_matches(
    visit: &Visit,
    snapshot: &Snapshot,
    filter: &ActionFilter,
) -> StoreResult<Vec<Action>> {
    let mut found = Vec::new();
    if let Some(id) = visit.query.parsed("q")
        && let Some(action) = snapshot.action(id)?
    {
        found.push(as_of(action, snapshot, snapshot.now()));
    }
    if let Some(key) = visit.query.parsed::<Key>("q") {
        for record in snapshot.types().take(MAX_TYPES_SEARCHED) {
            let filter =
                ActionFilter { key: Some((record?.action_type, key.clone())), ..filter.clone() };
            found.extend(actions::page(snapshot, &filter, PAGE_SIZE)?);
        }
    }
    Ok(found)
}

/// Returns one page of the actions that match the filter and the search text. The first page
/// begins with the exact matches.
fn find_actions(
    visit: &Visit,
    snapshot: &Snapshot,
    filter: &ActionFilter,
) -> StoreResult<Page<Action>> {
    let search = visit.search();
    let exact = exact_matches(visit, snapshot, filter)?;
    let is_wanted = |action: &Action| {
        let texts = [
            action.identity.key.as_str(),
            action.identity.action_type.as_str(),
            action.run_id.as_str(),
            action.external_id.as_deref().unwrap_or_default(),
        ];
        search.matches(&texts)
            && filter.status.is_none_or(|status| status == action.status)
            && !exact.iter().any(|other| other.id == action.id)
    };
    // Unsettled actions have no index by position. They are few, so they are all read at once.
    let unsettled = match filter.status {
        Some(status) if status.holds_key() => Some(actions::page(snapshot, filter, usize::MAX)?),
        _ => None,
    };
    let list_after = |after| {
        let listed: Listing<'_, Action> = match (&unsettled, filter.status) {
            (Some(all), _) => {
                let start = all.partition_point(|action| action.position <= after);
                Box::new(all[start..].iter().cloned().map(Ok))
            }
            (None, Some(status)) if status.is_dormant() && filter.run.is_none() => {
                snapshot.dormant_actions(status, after)
            }
            (None, _) => snapshot.actions(filter.run.as_ref(), after),
        };
        let numbered = |action: Action| (action.position, as_of(action, snapshot, snapshot.now()));
        Ok(Box::new(listed.map(move |row| row.map(numbered))) as Listing<'_, _>)
    };
    let before = visit.before().unwrap_or(u64::MAX).min(snapshot.last_position()? + 1);
    let select = |action| Ok(Some(action).filter(is_wanted));
    let mut page = paging::newest(before, PAGE_SIZE, list_after, select)?;
    if visit.before().is_none() {
        page.items.splice(..0, exact);
    }
    Ok(page)
}

/// Renders the list of actions, narrowed by the query's `q`, `status` and `run`.
pub fn list_page(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let filter = ActionFilter {
        run: visit.query.parsed("run"),
        status: Status::from_wire_name(visit.query.get("status")).ok(),
        ..ActionFilter::default()
    };
    let page = find_actions(visit, snapshot, &filter)?;
    Ok(html! {
        h1 { "Actions" @if let Some(run) = &filter.run { " of " (run_link(run)) } }
        (search_box(visit, "A key, a type, a run or a receipt", html! {
            select name="status" aria-label="Status" {
                option value="" { "any status" }
                @for status in Status::ALL {
                    option value=(status) selected[filter.status == Some(*status)] { (status.wire_name().replace('_', " ")) }
                }
            }
            @if let Some(run) = &filter.run { input type="hidden" name="run" value=(run); }
        }))
        div #list data-live[!visit.is_filtered()] {
            @if !page.items.is_empty() {
                table.card {
                    thead { tr { th { "Key" } th { "Type" } th { "Status" } th { "Run" } th { "Receipt" } th { "Changed" } } }
                    tbody {
                        @for action in &page.items {
                            tr {
                                td.wide { (action_link(action.id, html! { code { (clipped_text(&action.identity.key)) } })) }
                                td.name { (text(&action.identity.action_type)) }
                                td.tight { (badge(action.status)) }
                                td.name { (run_link(&action.run_id)) }
                                td.name { @if let Some(receipt) = &action.external_id { code { (clipped_text(receipt)) } } }
                                td.faint.tight { (relative_time(action.updated_at, snapshot.now())) }
                            }
                        }
                    }
                }
            } @else if visit.is_filtered() {
                (empty_state("No action matches.", html! { @if page.is_cut_short { "That is among the newest. A whole key or id is found however old it is." } }))
            } @else {
                (empty_state("No actions yet.", html! { "Each side effect that is claimed or sent appears here, once." }))
            }
            (pager(visit, &page))
        }
    })
}

/// Returns the events in an action's trail, which holds its first and its newest changes.
/// An event that is missing or cannot be decoded is left out.
fn trail_events(action: &Action, snapshot: &Snapshot) -> StoreResult<Vec<Event>> {
    let mut events = Vec::new();
    for &position in &action.trail {
        let next = snapshot.events(None, position.saturating_sub(1)).next().transpose()?;
        if let Some((found_at, sealed)) = next
            && found_at == position
            && let Ok(event) = sealed.open()
        {
            events.push(event);
        }
    }
    Ok(events)
}

/// Renders one action: its timeline, its details, and the form to resolve it.
pub fn detail_page(visit: &Visit, snapshot: &Snapshot, id: &str) -> Result<Markup, Refusal> {
    let id = id.parse().map_err(|_| not_found("action"))?;
    let stored = snapshot.action(id)?.ok_or_else(|| not_found("action"))?;
    let action = as_of(stored, snapshot, snapshot.now());
    let events = trail_events(&action, snapshot)?;
    let verdicts = cards::verdict_form(visit, snapshot.now(), &action);
    let shown = report::shown(snapshot, action.shown)?;
    let identity = &action.identity;
    // A summary begins with the action's type and key, which the heading here already shows.
    let subject = identity.to_string();
    Ok(html! {
        div.heading { h1 { span.kind { (text(&identity.action_type)) } " " code { (text(&identity.key)) } } (badge(action.status)) }
        div.columns {
            section {
                @if action.is_unresolved() && !verdicts.0.is_empty() { div.card.doubt { (verdicts) } }
                h2 { "Timeline" }
                ol.card.timeline {
                    @for event in &events {
                        @let words = summary(&event.fact, snapshot)?;
                        li {
                            p { strong { (EventLabel::of(event).type_name.trim_start_matches("action ")) } " "
                                (text(words.strip_prefix(&subject).unwrap_or(&words).trim_start_matches([',', ':', ' ']))) }
                            p.faint { (event.timestamp) " · " (event.origin.wire_name().replace('_', " ")) " · " (run_link(&event.run_id)) }
                        }
                    }
                }
                @if action.version > events.len() as u64 {
                    p.faint { (action.version - events.len() as u64) " more, between the first and the newest, are in " a href={ "/log?q=" (action.id) } { "the log" } "." }
                }
            }
            aside {
                h2 { "Details" }
                dl.card.facts {
                    dt { "Run" } dd { (run_link(&action.run_id)) }
                    @if let Some(receipt) = &action.external_id { dt { "Receipt" } dd { code { (text(receipt)) } } }
                    @for (name, value) in &shown { dt { (text(name)) } dd { code { (text(value)) } } }
                    dt { "Performed by" } dd { @if action.routed { "the gateway" } @else { "the agent" } }
                    @if let Some(rule) = &action.rule { dt { "Route" } dd { code { (text(rule)) } } }
                    @if let Some(key) = &action.upstream_key { dt { (text(&key.header)) } dd { code { (key.value) } } }
                    dt { "Attempts" } dd { (action.attempts) }
                    dt { "Replays" } dd { (action.replays) }
                    dt { "Once for" } dd { @if identity.run.is_some() { "its run" } @else { "all runs" } }
                    dt { "Tenant" } dd { (text(&identity.tenant)) }
                    dt { "Id" } dd { code { (action.id) } }
                }
                @if action.status == Status::Completed && action.undo.is_some() { div.controls { a.button href={ "/undo?id=" (action.id) } { "Undo…" } } }
                @if action.status == Status::Completed { details.card { summary { "Record that it was undone" } (verdicts) } }
            }
        }
    })
}
