//! The page that tells what a run did, and the page on which a person undoes that.

use maud::{Markup, html};

use super::plan;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;
use crate::ops::operator::report::{self, ReportedEffect, Shown};
use crate::ops::operator::undo::{self, Step, StepState, UndoTarget};
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    action_link, badge, clipped_text, empty_state, form, relative_time, run_link, text, url_encoded,
};
use crate::surfaces::dashboard::responses::not_found;
use crate::surfaces::dashboard::visit::Visit;

/// The most effects on a page, which are the newest.
const MAX_ROWS: usize = 500;

/// Renders the report of the query's `run`.
pub fn page(visit: &Visit, snapshot: &Snapshot) -> Result<Markup, Refusal> {
    let run: RunId = visit.query.parsed("run").ok_or_else(|| not_found("run"))?;
    snapshot.run(&run)?.ok_or_else(|| not_found("run"))?;
    let report = report::of_run(snapshot, &run, visit.context.plan_status_inputs())?;
    let hidden = report.effects.len().saturating_sub(MAX_ROWS);
    Ok(html! {
        div.heading {
            h1 { "Report of " (run_link(&run)) }
            a.button href={ "/undo?id=" (url_encoded(run.as_str())) } { "Undo…" }
        }
        (pruning_note(report.pruned_until))
        (plan::section(report.plan.as_ref(), &run, snapshot)?)
        @if report.effects.is_empty() {
            @if report.pruned_until.is_none() { (empty_state("This run has made no effect.", html! {})) }
        } @else {
            dl.card.facts { @for total in &report.totals { dt { (clipped_text(total.label())) } dd { (text(total.describe())) } } }
            @if hidden > 0 { p.faint { code { "continuum report" } " lists " (hidden) " earlier effects too." } }
            table.card {
                thead { tr { th { "Time" } th { "Effect" } th { "Details" } th { "Status" } th { "Receipt" } } }
                tbody {
                    @for effect in &report.effects[hidden..] {
                        tr {
                            td.faint.tight { (relative_time(effect.time, snapshot.now())) }
                            td.name { (effect_link(effect)) }
                            td.wide { @match effect.undoes { Some(id) => { "undoes " (action_link(id, html! { "an earlier effect" })) } None => (fields(&effect.shown)) } }
                            td.tight { (badge(effect.status)) }
                            td.name { @if let Some(receipt) = &effect.external_id { code { (clipped_text(receipt)) } } }
                        }
                    }
                }
            }
        }
    })
}

fn pruning_note(until: Option<Timestamp>) -> Markup {
    html! { @if let Some(until) = until { p.faint { "Note: " (report::pruning_note(until)) "." } } }
}

fn effect_link(effect: &ReportedEffect) -> Markup {
    action_link(
        effect.action_id,
        html! { (text(&effect.action_type)) " " code { (text(effect.short_key())) } },
    )
}

fn fields(shown: &Shown) -> Markup {
    html! { @for (name, value) in shown { span.faint { (text(name)) } " " code { (text(value)) } " " } }
}

/// Renders what undoing the query's `id`, a run or an action, would send, and the button that does it.
pub fn undo_page(visit: &Visit, snapshot: &Snapshot) -> Result<Markup, Refusal> {
    let target: UndoTarget = visit.query.parsed("id").ok_or_else(|| not_found("run"))?;
    let run = target.run(snapshot).map_err(|_| not_found("run or action"))?;
    let steps = undo::plan(snapshot, &target, &visit.context.policy)?;
    let reached = steps.iter().take_while(|step| !step.state.stops());
    let ready = reached.filter(|step| step.state == StepState::Ready).count();
    let controls = html! {
        input type="hidden" name="id" value=(visit.query.get("id"));
        input type="hidden" name="plan" value=(undo::digest(&steps));
        div.controls { button { "Freeze the run and undo " (ready) } }
    };
    Ok(html! {
        h1 { "Undo in " (run_link(&run)) }
        (pruning_note(report::pruned_until(snapshot, &run)?))
        @if steps.is_empty() {
            (empty_state("There is nothing to undo.", html! {}))
        } @else {
            p { "These are undone from the newest to the oldest. An undo stops at the first that is in doubt or fails." }
            table.card {
                thead { tr { th { "Effect" } th { "Undo" } th { "What is sent" } } }
                tbody { @for step in steps.iter().take(MAX_ROWS) { (step_row(step)) } }
            }
            @if steps.len() > MAX_ROWS { p.faint { code { "continuum undo" } " lists " (steps.len() - MAX_ROWS) " older effects, which are undone too." } }
            @if ready > 0 { (form(visit, "/undo", controls)) }
        }
    })
}

fn step_row(step: &Step) -> Markup {
    html! {
        tr {
            td { (effect_link(&step.effect)) br; (fields(&step.effect.shown)) }
            td.tight { (badge(step.state.label())) }
            td.wide {
                (text(&step.detail))
                @for command in &step.next { pre tabindex="0" { (text(command)) } }
            }
        }
    }
}
