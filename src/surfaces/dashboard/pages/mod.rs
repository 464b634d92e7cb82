//! The pages. Each is made from one snapshot.

mod actions;
mod cards;
mod chart;
mod log;
mod overview;
mod refusals;
mod runs;

use maud::Markup;

use super::{Visit, layout, not_found};
use crate::model::refusal::Refusal;

pub fn show(visit: &Visit<'_>, path: &[&str]) -> Result<Markup, Refusal> {
    let snapshot = &*visit.context.snapshot()?;
    let waiting = overview::Waiting::read(visit, snapshot)?;
    let (heading, content) = match *path {
        [] => (("/", "Overview"), overview::page(visit, snapshot, &waiting)?),
        ["approvals", id] => (("/", "Approval"), overview::approval(visit, snapshot, id)?),
        ["actions"] => (("/actions", "Actions"), actions::list(visit, snapshot)?),
        ["actions", id] => (("/actions", "Action"), actions::one(visit, snapshot, id)?),
        ["runs"] => (("/runs", "Runs"), runs::list(visit, snapshot)?),
        ["runs", name] => (("/runs", "Run"), runs::one(visit, snapshot, name)?),
        ["refusals"] => (("/refusals", "Refusals"), refusals::page(visit, snapshot)?),
        ["log"] => (("/log", "Log"), log::page(visit, snapshot)?),
        _ => return Err(not_found("page")),
    };
    Ok(layout::page(visit, heading, waiting.count(), content))
}
