//! Draws a run's certified plan, as a graph and a table that keep themselves up to date.

use std::collections::HashMap;

use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::ledger::plans::status::{PlanStatus, StepState, StepStatus};
use crate::ledger::rows::ProposalRow;
use crate::model::ids::{RunId, StepId};
use crate::model::text::clipped;
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{badge, clipped_text, relative_time, text, tone_of};

/// The most steps that are shown. In a larger plan they are those around the first that has not passed.
const MAX_SHOWN: usize = 60;
const MAX_LABEL_CHARS: usize = 18;
const BOX_WIDTH: usize = 150;
const BOX_HEIGHT: usize = 46;
const COLUMN_WIDTH: usize = 194;
const ROW_HEIGHT: usize = 62;

/// The element is there even with no plan, so that one which is certified later appears.
pub fn section(plan: Option<&PlanStatus>, run: &RunId, snapshot: &Snapshot) -> StoreResult<Markup> {
    let proposal = snapshot.get::<ProposalRow>(run)?;
    Ok(html! {
        section #plan data-live {
            @if plan.is_some() || proposal.is_some() { h2 { "Plan" } }
            @if let Some(proposal) = proposal {
                p { "A proposed plan waits to be certified: " (clipped_text(&proposal.plan.goal)) ". " code { "continuum plan show --proposal" } " prints it." }
            }
            @if let Some(plan) = plan { (certified(plan, snapshot)) }
        }
    })
}

fn certified(plan: &PlanStatus, snapshot: &Snapshot) -> Markup {
    let first_open = plan.steps.iter().position(|step| step.state != StepState::Passed);
    let start =
        first_open.unwrap_or(0).saturating_sub(2).min(plan.steps.len().saturating_sub(MAX_SHOWN));
    let shown = &plan.steps[start..plan.steps.len().min(start + MAX_SHOWN)];
    html! {
        p { (clipped_text(&plan.goal)) " " span.faint { (plan.headline()) " · certified " (relative_time(plan.certified_at, snapshot.now())) } }
        div.card.graph { (graph(shown)) }
        table.card {
            thead { tr { th { "Step" } th { "State" } th { "Effects" } th { "Detail" } } }
            tbody {
                @for step in shown {
                    tr {
                        td.name { code { (text(&step.id)) } @if let Some(title) = &step.title { " " (clipped_text(title)) } }
                        td.tight { (badge(step.state)) }
                        td.name { (clipped_text(step.effects_in_words())) }
                        td.wide {
                            @if let Some(detail) = &step.detail { (clipped_text(detail)) }
                            @if let Some(command) = &step.next { br; code { (text(command)) } }
                        }
                    }
                }
            }
        }
        @if shown.len() < plan.steps.len() {
            p.faint { code { "continuum plan show" } " lists all " (plan.steps.len()) " steps." }
        }
    }
}

/// Returns the top left corner of each step's box. A step stands in the column after its last need.
fn corners(steps: &[StepStatus]) -> HashMap<&StepId, (usize, usize)> {
    let mut corners = HashMap::<&StepId, (usize, usize)>::new();
    let mut column_heights = HashMap::new();
    for step in steps {
        let after_needs =
            step.needs.iter().filter_map(|need| corners.get(need)).map(|(x, _)| x + COLUMN_WIDTH);
        let x = after_needs.max().unwrap_or(1);
        let y = column_heights.entry(x).and_modify(|y| *y += ROW_HEIGHT).or_insert(1);
        corners.insert(&step.id, (x, *y));
    }
    corners
}

fn graph(steps: &[StepStatus]) -> Markup {
    let corners = corners(steps);
    let width = corners.values().map(|(x, _)| x + BOX_WIDTH + 1).max().unwrap_or(0);
    let height = corners.values().map(|(_, y)| y + BOX_HEIGHT + 1).max().unwrap_or(0);
    let placed = || steps.iter().filter_map(|step| Some((step, *corners.get(&step.id)?)));
    html! {
        svg width=(width) height=(height) role="img" aria-label="The plan's steps, each after those that it needs" {
            @for (step, to) in placed() {
                @for from in step.needs.iter().filter_map(|need| corners.get(need)) { path d=(arrow(*from, to)) {} }
            }
            @for (step, (x, y)) in placed() {
                @let state = step.state.to_string();
                g.(tone_of(&state)) {
                    rect x=(x) y=(y) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="8" {}
                    text x=(x + 12) y=(y + 19) { (clipped(step.id.as_str(), MAX_LABEL_CHARS)) }
                    text.state x=(x + 12) y=(y + 36) { (state.replace('_', " ")) }
                }
            }
        }
    }
}

/// Returns an arrow from the right side of one box to the left side of another. It turns in the last gap.
fn arrow((from_x, from_y): (usize, usize), (to_x, to_y): (usize, usize)) -> String {
    let start_x = from_x + BOX_WIDTH;
    let [start_y, end_y] = [from_y, to_y].map(|y| y + BOX_HEIGHT / 2);
    let middle = to_x.saturating_sub((COLUMN_WIDTH - BOX_WIDTH) / 2);
    let turn_x = to_x.saturating_sub(COLUMN_WIDTH - BOX_WIDTH);
    format!(
        "M{start_x} {start_y}H{turn_x}C{middle} {start_y} {middle} {end_y} {to_x} {end_y}m-6-4l6 4l-6 4"
    )
}
