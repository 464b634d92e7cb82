//! The first page: what needs a person, then live traffic.

use maud::{Markup, html};

use super::{cards, chart, log};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::operator::approval;
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus};
use crate::model::halt::HaltKind;
use crate::model::ids::ActionId;
use crate::model::refusal::Refusal;
use crate::ops::actions;
use crate::ops::operator::{approvals, halts};
use crate::store::Snapshot;
use crate::surfaces::dashboard::parts::empty;
use crate::surfaces::dashboard::{Visit, newest, not_found};

const MAX_CARDS: usize = 10;
const MAX_LATEST: usize = 8;

pub struct Waiting {
    approvals: Vec<Approval>,
    unknown: Vec<ActionId>,
}

impl Waiting {
    pub fn read(visit: &Visit<'_>, snapshot: &Snapshot) -> StoreResult<Self> {
        let mut approvals = approvals::open(snapshot, visit.context.policy.bound_tenant.as_ref())?;
        approvals.retain(|it| it.status() == ApprovalStatus::Pending);
        let lapsed =
            snapshot.in_flight()?.into_iter().map(|it| as_of(it, snapshot, snapshot.now()));
        let lapsed = lapsed.filter(|it| it.status == Status::Unknown).map(|it| it.id);
        Ok(Self { approvals, unknown: snapshot.unknown()?.into_iter().chain(lapsed).collect() })
    }

    pub fn count(&self) -> usize {
        self.approvals.len() + self.unknown.len()
    }
}

pub fn page(visit: &Visit<'_>, snapshot: &Snapshot, waiting: &Waiting) -> StoreResult<Markup> {
    let filter = actions::Filter { status: Some(Status::Unknown), ..Default::default() };
    let unknown: Vec<Action> = actions::page(snapshot, &filter, MAX_CARDS)?;
    let skipped = visit.query.parsed::<usize>("skip").unwrap_or(0).min(waiting.approvals.len());
    let shown = Vec::from_iter(waiting.approvals.iter().skip(skipped).take(MAX_CARDS));
    let (next, more_unknown) =
        (skipped + shown.len(), waiting.unknown.len().saturating_sub(unknown.len()));
    let mut frozen = halts::all(snapshot)?;
    frozen.retain(|halt| halt.kind == HaltKind::Frozen && halt.order.with.is_none());
    let events =
        newest::events(snapshot, None, (None, chart::MAX_EVENTS), |_, event| Ok(Some(event)))?;
    Ok(html! {
        h1 { "Needs a person" }
        div #cards .cards data-keyed {
            @for approval in &shown { (cards::approval(visit, snapshot, approval)?) }
            @for action in &unknown { (cards::unknown(visit, snapshot.now(), action)) }
        }
        div #beyond data-live {
            @if waiting.count() == 0 {
                (empty("Nothing needs you.", html! {
                    "Requests that wait for approval, and actions whose outcome is unknown, appear here as they happen."
                }))
            }
            @if skipped > 0 || next < waiting.approvals.len() || more_unknown > 0 {
                nav.pager aria-label="More that waits" {
                    @if skipped > 0 { a.button href="/" { "The oldest approvals" } }
                    @if next < waiting.approvals.len() {
                        a.button href={ "/?skip=" (next) } { (waiting.approvals.len() - next) " more approvals" }
                    }
                    @if more_unknown > 0 { a.button href="/actions?status=unknown" { (more_unknown) " more unknown" } }
                }
            }
            @for halt in frozen.iter().take(MAX_CARDS) { (cards::halt(visit, snapshot.now(), halt)) }
        }
        section #traffic data-live {
            div.heading { h2 { "Live traffic" } (log::chain_status(visit, snapshot)?) }
            (chart::of(&events, snapshot.now()))
            @if !events.items.is_empty() {
                (log::table(snapshot, events.items.iter().take(MAX_LATEST))?)
                nav.pager aria-label="More events" { a.button href="/log" { "The whole log" } }
            }
        }
    })
}

pub fn approval(visit: &Visit<'_>, snapshot: &Snapshot, id: &str) -> Result<Markup, Refusal> {
    let found = approval::find(id.parse().map_err(|_| not_found("approval"))?, snapshot)?;
    Ok(html! {
        h1 { "Approval" }
        @match found.filter(|it| snapshot.now() <= it.asked.expires_at) {
            Some(approval) => div #cards .cards data-keyed { (cards::approval(visit, snapshot, &approval)?) },
            None => (empty("This approval is closed.", html! {
                "Its request was sent, or it expired. " a href={ "/log?q=" (id) } { "The log" } " says which."
            })),
        }
    })
}
