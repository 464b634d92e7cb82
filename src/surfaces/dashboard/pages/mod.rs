//! The handlers of the dashboard's pages. Each page is rendered from one snapshot of the ledger.

mod actions;
mod advice;
mod caps;
mod cards;
mod chart;
mod log;
mod overview;
mod plan;
mod refusals;
mod repeats;
mod report;
mod runs;

use axum::Extension;
use http::StatusCode;
use maud::Markup;

use self::overview::Backlog;
use super::layout::{self, NavSection};
use super::responses::{HandlerResult, html_response, not_found};
use super::visit::{CurrentVisit, LastSegment, Visit};
use crate::model::refusal::Refusal;
use crate::store::Snapshot;

/// `GET /`: what needs a person, and the live traffic.
pub async fn overview(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Overview, "Overview", overview::page).await
}

/// `GET /approvals/{id}`: one held request. Notifications link here.
pub async fn approval(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    show(visit, NavSection::Overview, "Approval", move |visit, snapshot, _| {
        overview::approval_page(visit, snapshot, &id)
    })
    .await
}

/// `GET /repeats/{id}`: one possible repeat. Notifications link here.
pub async fn repeat(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    show(visit, NavSection::Overview, "Possible repeat", move |visit, snapshot, _| {
        repeats::page(visit, snapshot, &id)
    })
    .await
}

/// `GET /actions`: the actions, newest first.
pub async fn action_list(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Actions, "Actions", |visit, snapshot, _| {
        actions::list_page(visit, snapshot)
    })
    .await
}

/// `GET /actions/{id}`: one action's timeline.
pub async fn action(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    show(visit, NavSection::Actions, "Action", move |visit, snapshot, _| {
        actions::detail_page(visit, snapshot, &id)
    })
    .await
}

/// `GET /runs`: the runs, each with its descendants.
pub async fn run_list(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Runs, "Runs", |visit, snapshot, _| runs::list_page(visit, snapshot))
        .await
}

/// `GET /runs/{name}`: one run's recovery contract.
pub async fn run(visit: CurrentVisit, LastSegment(name): LastSegment) -> HandlerResult {
    show(visit, NavSection::Runs, "Run", move |visit, snapshot, _| {
        runs::detail_page(visit, snapshot, &name)
    })
    .await
}

/// `GET /report?run=NAME`: what one run did.
pub async fn run_report(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Runs, "Report", |visit, snapshot, _| report::page(visit, snapshot))
        .await
}

/// `GET /undo?id=NAME`: what undoing a run or an action would send.
pub async fn undo_plan(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Runs, "Undo", |visit, snapshot, _| report::undo_page(visit, snapshot))
        .await
}

/// `GET /caps`: how much of each cap is used.
pub async fn cap_list(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Caps, "Caps", |visit, snapshot, _| caps::page(visit, snapshot)).await
}

/// `GET /refusals`: the requests that the gateway refused.
pub async fn refusal_list(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Refusals, "Refusals", |visit, snapshot, _| {
        refusals::page(visit, snapshot)
    })
    .await
}

/// `GET /log`: the events, newest first.
pub async fn event_log(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Log, "Log", |visit, snapshot, _| log::page(visit, snapshot)).await
}

/// Answers a GET of a path that has no page.
pub async fn unknown(visit: CurrentVisit) -> HandlerResult {
    show(visit, NavSection::Overview, "", |_, _, _| Err(not_found("page"))).await
}

/// Takes a snapshot, renders a page's content from it, and puts the common layout around that.
async fn show<E: Into<Refusal>>(
    Extension(visit): CurrentVisit,
    section: NavSection,
    title: &'static str,
    render: impl FnOnce(&Visit, &Snapshot, &Backlog) -> Result<Markup, E> + Send + 'static,
) -> HandlerResult {
    let page = visit.run_blocking(move |visit| {
        let snapshot = &*visit.context.snapshot()?;
        let backlog = Backlog::read(visit, snapshot)?;
        let content = render(visit, snapshot, &backlog).map_err(Into::into)?;
        Ok(layout::page(visit, section, title, backlog.count(), content))
    });
    Ok(html_response(StatusCode::OK, page.await?))
}
