//! The card on which a person says whether a held request repeats an earlier action.

use maud::{Markup, html};

use super::cards::{note_field, request_preview, tenant_suffix, title};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::current;
use crate::ledger::rows::HeldRepeat;
use crate::model::ids::ActionId;
use crate::model::refusal::Refusal;
use crate::ops::operator::repeats;
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    action_link, badge, empty_state, form, relative_time, run_link, text,
};
use crate::surfaces::dashboard::responses::not_found;
use crate::surfaces::dashboard::visit::Visit;

pub fn card(visit: &Visit, snapshot: &Snapshot, held: &HeldRepeat) -> StoreResult<Markup> {
    let repeat = &held.repeat;
    let now = snapshot.now();
    let earlier = current(repeat.earlier, snapshot, now)?;
    let preview = repeats::preview(snapshot, held)?;
    let version = earlier.as_ref().map_or(0, |earlier| earlier.version);
    let controls = html! {
        input type="hidden" name="request" value=(repeat.request);
        input type="hidden" name="earlier" value=(repeat.earlier);
        div.controls { (note_field()) }
        div.controls {
            button name="verdict" value="same_as" { "It is the same" }
            button name="verdict" value="different" { "It is different: send it" }
            @if repeat.launch.is_some() {
                button name="verdict" value="all_different" { "Send the rest of this launch too" }
            }
        }
    };
    Ok(html! {
        article.card.doubt id={ "repeat-" (repeat.request) } data-version={ (repeat.earlier) (version) } {
            header { h2 { (title(&repeat.identity)) } (badge("possible repeat")) }
            p.faint.meta {
                "Run " (run_link(&held.run_id)) (tenant_suffix(&repeat.identity))
                @if let Some(launch) = repeat.launch { " · launch " (launch) }
                " · " (relative_time(held.held_at, now))
            }
            @if let Some(preview) = &preview { (request_preview(preview)) }
            @if let Some(earlier) = &earlier {
                p {
                    "It may repeat " (action_link(earlier.id, title(&earlier.identity))) " " (badge(earlier.status))
                    @if let Some(receipt) = &earlier.external_id { ", with the receipt " code { (text(receipt)) } }
                    ", from " (relative_time(earlier.updated_at, now)) "."
                    @if !repeat.differences.is_empty() { " The two differ in " (text(repeat.differences.join(", "))) "." }
                }
            }
            (form(visit, &format!("/repeats/{}", repeat.action_id), controls))
        }
    })
}

/// Renders the cards of the requests that are held for one action, or a notice if there is none.
pub fn page(visit: &Visit, snapshot: &Snapshot, id: &str) -> Result<Markup, Refusal> {
    let action_id: ActionId = id.parse().map_err(|_| not_found("possible repeat"))?;
    let mut holds = repeats::open(snapshot, visit.context.policy.bound_tenant.as_ref())?;
    holds.retain(|held| held.repeat.action_id == action_id);
    Ok(html! {
        h1 { "Possible repeat" }
        @if holds.is_empty() {
            (empty_state("This request is no longer held.", html! {
                "It was answered, or it expired. " a href={ "/log?q=" (id) } { "The log" } " says which."
            }))
        } @else {
            div #cards .cards data-keyed { @for held in &holds { (card(visit, snapshot, held)?) } }
        }
    })
}
