//! What the gateway refused, and the rules that would let it through.

use indexmap::IndexMap;
use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::model::event::{Event, Fact, Refused, Traffic};
use crate::model::text::WireName;
use crate::policy::suggest::Suggester;
use crate::policy::suggest::toml_text;
use crate::store::Snapshot;
use crate::surfaces::dashboard::parts::{
    badge, brief, empty, grouped, pager, run_link, search, text, when,
};
use crate::surfaces::dashboard::{Visit, newest};

const MAX_EVENTS: usize = 200;

/// The newest of those that are alike, with their count and the rule that they would need.
struct Group<'a> {
    event: &'a Event,
    what: &'a Refused,
    count: u64,
    suggester: Suggester<'a>,
}

pub fn page(visit: &Visit<'_>, snapshot: &Snapshot) -> StoreResult<Markup> {
    let matches = visit.matcher();
    let is_wanted = |event: &Event| match &event.fact {
        Fact::RequestRefused(it) => {
            let Refused { code, traffic, key, .. } = &it.what;
            let texts = [
                code.wire_name(),
                &traffic.method,
                &traffic.host,
                &traffic.path,
                key.as_ref().map_or("", |it| it.as_str()),
                event.run_id.as_str(),
            ];
            matches(&texts)
        }
        _ => false,
    };
    let events = newest::events(snapshot, None, (visit.before(), MAX_EVENTS), |_, it| {
        Ok(Some(it).filter(is_wanted))
    })?;
    let mut groups = IndexMap::new();
    for event in &events.items {
        let Fact::RequestRefused(refused) = &event.fact else { continue };
        let (what, Traffic { method, host, path, .. }) = (&refused.what, &refused.what.traffic);
        let new =
            || Group { event, what, count: 0, suggester: Suggester::new(&visit.context.policy) };
        let group = groups.entry((what.code, method, host, path)).or_insert_with(new);
        group.count += refused.count;
        group.suggester.add(&event.fact);
    }
    Ok(html! {
        h1 { "Refusals" }
        (search(visit, "A code, a host, a path or a key", html! {}))
        @if groups.is_empty() && (visit.is_filtered() || events.is_cut_short) {
            (empty("No refusal was found.", html! { @if events.is_cut_short { "That is among the newest events." } }))
        } @else if groups.is_empty() {
            (empty("Nothing has been refused.", html! { "A request that meets no rule appears here, with the rule that would let it through." }))
        }
        @for Group { event, what, count, suggester } in groups.into_values() {
            @let (traffic, rule) = (&what.traffic, toml_text::lines(&suggester.finish()));
            article.card {
                header { h2 { span.kind { (text(&traffic.method)) } " " code { (brief(format!("{}{}", traffic.host, traffic.path))) } } (badge(what.code)) }
                p.faint.meta {
                    @if count == 1 { "Once, " } @else { (grouped(count)) " times, most recently " }
                    (when(event.timestamp, snapshot.now())) " · run " (run_link(&event.run_id))
                    @if let Some(agent) = &traffic.agent { " · agent " (text(agent)) }
                    @if let Some(key) = &what.key { " · key " code { (brief(key)) } }
                }
                @if !rule.is_empty() {
                    p { "If the agent should have it, add this to the config:" }
                    pre tabindex="0" { @for line in rule.iter().filter(|it| !it.is_empty()) { (text(line)) "\n" } }
                }
            }
        }
        (pager(visit, &events))
    })
}
