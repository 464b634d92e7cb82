//! The page that draws how much of each cap is used.

use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::model::amount::Amount;
use crate::model::time::Timestamp;
use crate::ops::caps::{self, CapUse};
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{clipped_text, empty_state, relative_time, text};
use crate::surfaces::dashboard::visit::Visit;

/// The most totals that are drawn for one cap.
const MAX_TOTALS: usize = 20;

pub fn page(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Markup> {
    let policy = &visit.context.policy;
    let by_cap = caps::list(snapshot, policy)?;
    Ok(html! {
        h1 { "Caps" }
        div #caps data-live {
            @for (cap, uses) in policy.caps.iter().zip(&by_cap) {
                h2 {
                    (text(&cap.name)) " "
                    span.faint { "per " (cap.per) @if let Some(window) = uses.first().and_then(|first| first.window.as_ref()) { ", in " (window) } }
                }
                table.card {
                    thead { tr { th { "For" } th { "Use" } th { "Used" } th { "Left" } th { "More" } } }
                    tbody { @for found in uses.iter().take(MAX_TOTALS) { (row(found, snapshot.now())) } }
                }
                @if uses.len() > MAX_TOTALS {
                    p.faint { code { "continuum caps" } " lists " (uses.len() - MAX_TOTALS) " more." }
                }
            }
            @if by_cap.is_empty() {
                (empty_state("There are no caps.", html! { "A " code { "[[caps]]" } " table limits a total of money, effects or tokens." }))
            }
        }
    })
}

fn row(found: &CapUse, now: Timestamp) -> Markup {
    let percent = (found.share() * 100.0).floor();
    html! {
        tr {
            td.name { @if found.used == Amount::ZERO { span.faint { "unused" } } @else { (clipped_text(found.total.describe_holder())) } }
            td.wide { progress.use.near[found.warning] max="100" value=(percent.min(100.0)) aria-label="Share used" { (percent) "%" } }
            td.tight { (found.used) " of " (found.max) }
            td.tight { (found.left) }
            td.faint.tight { @if let Some(time) = found.more_at { (relative_time(time, now)) } }
        }
    }
}
