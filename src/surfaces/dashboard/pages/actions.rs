//! The ledger's actions, and one action's timeline.

use maud::{Markup, html};

use super::{cards, log};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::model::action::{Action, Status};
use crate::model::ids::Key;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::ops::actions::{self, Filter};
use crate::ops::summary::summary;
use crate::store::{Listing, Snapshot};
use crate::surfaces::dashboard::newest::{self, PAGE, Page};
use crate::surfaces::dashboard::parts::{
    action_link, badge, brief, empty, pager, run_link, search, text, when,
};
use crate::surfaces::dashboard::{Visit, not_found};

const MAX_TYPES: usize = 200;

/// Those whose whole key or id is searched for. They are found by index, however old.
fn exactly(visit: &Visit<'_>, snapshot: &Snapshot, filter: &Filter) -> StoreResult<Vec<Action>> {
    let by_id = visit.query.parsed("q").map_or(Ok(None), |id| snapshot.action(id))?;
    let mut found = Vec::from_iter(by_id.map(|it| as_of(it, snapshot, snapshot.now())));
    if let Some(key) = visit.query.parsed::<Key>("q") {
        for record in snapshot.types().take(MAX_TYPES) {
            let filter = Filter { key: Some((record?.action_type, key.clone())), ..filter.clone() };
            found.extend(actions::page(snapshot, &filter, PAGE)?);
        }
    }
    Ok(found)
}

fn find(visit: &Visit<'_>, snapshot: &Snapshot, filter: &Filter) -> StoreResult<Page<Action>> {
    let (matches, exact) = (visit.matcher(), exactly(visit, snapshot, filter)?);
    let is_wanted = |it: &Action| {
        let texts = [
            it.identity.key.as_str(),
            it.identity.action_type.as_str(),
            it.run_id.as_str(),
            it.external_id.as_deref().unwrap_or_default(),
        ];
        matches(&texts)
            && filter.status.is_none_or(|status| status == it.status)
            && !exact.iter().any(|other| other.id == it.id)
    };
    // These have no index by position, and are few.
    let unsettled = filter
        .status
        .filter(|it| it.holds_key())
        .map(|_| actions::page(snapshot, filter, usize::MAX))
        .transpose()?;
    let list = |after| {
        let listed: Listing<'_, Action> = match (
            &unsettled,
            filter.status.filter(|it| it.is_dormant() && filter.run.is_none()),
        ) {
            (Some(all), _) => Box::new(
                all[all.partition_point(|it| it.position <= after)..].iter().cloned().map(Ok),
            ),
            (_, Some(status)) => snapshot.dormant(status, after),
            (_, None) => snapshot.actions(filter.run.as_ref(), after),
        };
        Ok(Box::new(
            listed.map(|it| it.map(|it| (it.position, as_of(it, snapshot, snapshot.now())))),
        ) as Listing<'_, _>)
    };
    let before = visit.before().unwrap_or(u64::MAX).min(snapshot.last_position()? + 1);
    let mut page =
        newest::page((before, PAGE), list, |_, action| Ok(Some(action).filter(is_wanted)))?;
    page.items.splice(..0, exact.iter().filter(|_| visit.before().is_none()).cloned());
    Ok(page)
}

pub fn list(visit: &Visit<'_>, snapshot: &Snapshot) -> StoreResult<Markup> {
    let filter = Filter {
        run: visit.query.parsed("run"),
        status: Status::from_wire_name(visit.query.get("status")).ok(),
        ..Filter::default()
    };
    let page = find(visit, snapshot, &filter)?;
    Ok(html! {
        h1 { "Actions" @if let Some(run) = &filter.run { " of " (run_link(run)) } }
        (search(visit, "A key, a type, a run or a receipt", html! {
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
                                td.wide { (action_link(action.id, html! { code { (brief(&action.identity.key)) } })) }
                                td.name { (text(&action.identity.action_type)) }
                                td.tight { (badge(action.status)) }
                                td.name { (run_link(&action.run_id)) }
                                td.name { @if let Some(receipt) = &action.external_id { code { (brief(receipt)) } } }
                                td.faint.tight { (when(action.updated_at, snapshot.now())) }
                            }
                        }
                    }
                }
            } @else if visit.is_filtered() {
                (empty("No action matches.", html! { @if page.is_cut_short { "That is among the newest. A whole key or id is found however old it is." } }))
            } @else {
                (empty("No actions yet.", html! { "Each side effect that is claimed or sent appears here, once." }))
            }
            (pager(visit, &page))
        }
    })
}

pub fn one(visit: &Visit<'_>, snapshot: &Snapshot, id: &str) -> Result<Markup, Refusal> {
    let action = id
        .parse()
        .map_or(Ok(None), |id| snapshot.action(id))?
        .ok_or_else(|| not_found("action"))?;
    let (action, now) = (as_of(action, snapshot, snapshot.now()), snapshot.now());
    let mut events = Vec::new();
    for position in &action.trail {
        let found = snapshot.events(None, position.saturating_sub(1)).next().transpose()?;
        events.extend(
            found.filter(|(at, _)| at == position).and_then(|(_, sealed)| sealed.open().ok()),
        );
    }
    let (identity, verdicts) = (&action.identity, cards::verdicts(visit, now, &action));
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
                            p { strong { (log::gist(event).0.trim_start_matches("action ")) } " "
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
                    dt { "Performed by" } dd { @if action.routed { "the gateway" } @else { "the agent" } }
                    @if let Some(rule) = &action.rule { dt { "Route" } dd { code { (text(rule)) } } }
                    @if let Some(key) = &action.upstream_key { dt { (text(&key.header)) } dd { code { (key.value) } } }
                    dt { "Attempts" } dd { (action.attempts) }
                    dt { "Replays" } dd { (action.replays) }
                    dt { "Once for" } dd { @if identity.run.is_some() { "its run" } @else { "all runs" } }
                    dt { "Tenant" } dd { (text(&identity.tenant)) }
                    dt { "Id" } dd { code { (action.id) } }
                }
                @if action.status == Status::Completed { details.card { summary { "Record that it was undone" } (verdicts) } }
            }
        }
    })
}
