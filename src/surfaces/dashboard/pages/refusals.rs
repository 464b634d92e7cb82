//! The refusals page: the requests that the gateway refused, and the rules that would allow them.

use indexmap::IndexMap;
use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::model::event::{Event, Fact, RefusedRequest, Traffic};
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::suggest::{Suggester, toml_text};
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    badge, clipped_text, empty_state, pager, relative_time, run_link, search_box, text, with_commas,
};
use crate::surfaces::dashboard::paging::newest_events;
use crate::surfaces::dashboard::visit::{SearchText, Visit};

/// The number of refusal events that one page covers, before they are grouped.
const MAX_EVENTS: usize = 200;

/// The refusals that have the same code, method, host and path. A group is shown as one card.
struct RefusalGroup<'a> {
    /// The newest event of the group.
    event: &'a Event,
    /// What the newest event says was refused.
    what: &'a RefusedRequest,
    /// The number of requests in the whole group.
    count: u64,
    /// Works out the rule that would allow these requests.
    suggester: Suggester<'a>,
}

fn is_matching_refusal(event: &Event, search: &SearchText) -> bool {
    let Fact::RequestRefused(refused) = &event.fact else {
        return false;
    };
    let RefusedRequest { code, traffic, key, .. } = &refused.what;
    search.matches(&[
        code.wire_name(),
        &traffic.method,
        &traffic.host,
        &traffic.path,
        key.as_ref().map_or("", |key| key.as_str()),
        event.run_id.as_str(),
    ])
}

/// Groups refusals. Both `events` and the groups that are returned are newest first.
fn group_refusals<'a>(events: &'a [Event], policy: &'a Policy) -> Vec<RefusalGroup<'a>> {
    let mut groups = IndexMap::new();
    for event in events {
        let Fact::RequestRefused(refused) = &event.fact else { continue };
        let what = &refused.what;
        let Traffic { method, host, path, .. } = &what.traffic;
        let new = || RefusalGroup { event, what, count: 0, suggester: Suggester::new(policy) };
        let group = groups.entry((what.code, method, host, path)).or_insert_with(new);
        group.count += refused.count;
        group.suggester.add(&event.fact);
    }
    groups.into_values().collect()
}

pub fn page(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let search = visit.search();
    let is_wanted = |event: &Event| Ok(is_matching_refusal(event, &search));
    let events = newest_events(snapshot, None, visit.before(), MAX_EVENTS, is_wanted)?;
    let groups = group_refusals(&events.items, &visit.context.policy);
    Ok(html! {
        h1 { "Refusals" }
        (search_box(visit, "A code, a host, a path or a key", html! {}))
        @if groups.is_empty() && (visit.is_filtered() || events.is_cut_short) {
            (empty_state("No refusal was found.", html! { @if events.is_cut_short { "That is among the newest events." } }))
        } @else if groups.is_empty() {
            (empty_state("Nothing has been refused.", html! { "A request that meets no rule appears here, with the rule that would let it through." }))
        }
        @for RefusalGroup { event, what, count, suggester } in groups {
            @let traffic = &what.traffic;
            @let rule = toml_text::lines(&suggester.finish());
            article.card {
                header { h2 { span.kind { (text(&traffic.method)) } " " code { (clipped_text(format!("{}{}", traffic.host, traffic.path))) } } (badge(what.code)) }
                p.faint.meta {
                    @if count == 1 { "Once, " } @else { (with_commas(count)) " times, most recently " }
                    (relative_time(event.timestamp, snapshot.now())) " · run " (run_link(&event.run_id))
                    @if let Some(agent) = &traffic.agent { " · agent " (text(agent)) }
                    @if let Some(key) = &what.key { " · key " code { (clipped_text(key)) } }
                }
                @if !rule.is_empty() {
                    p { "If the agent should have it, add this to the config:" }
                    pre tabindex="0" { @for line in rule.iter().filter(|line| !line.is_empty()) { (text(line)) "\n" } }
                }
            }
        }
        (pager(visit, &events))
    })
}
