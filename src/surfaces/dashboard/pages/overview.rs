//! The overview page, which shows what needs a person and the live traffic, and one approval's page.

use maud::{Markup, html};

use super::{advice, cards, chart, log};
use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::as_of;
use crate::ledger::operator::approval;
use crate::ledger::rows::HeldRepeat;
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus};
use crate::model::halt::HaltKind;
use crate::model::ids::ActionId;
use crate::model::refusal::Refusal;
use crate::ops::actions;
use crate::ops::operator::{approvals, halts, repeats};
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::empty_state;
use crate::surfaces::dashboard::paging::newest_events;
use crate::surfaces::dashboard::responses::not_found;
use crate::surfaces::dashboard::visit::Visit;

/// The most cards of each kind that are shown: approvals, repeats, unknown actions and freezes.
const MAX_CARDS: usize = 10;
/// The number of events in the table under the chart.
const MAX_LATEST_EVENTS: usize = 8;

/// Everything that waits for a person.
pub struct Backlog {
    /// The approvals that are still pending, oldest first.
    approvals: Vec<Approval>,
    /// The requests that are held as possible repeats, oldest first.
    repeats: Vec<HeldRepeat>,
    /// The actions whose outcome is unknown.
    unknown: Vec<ActionId>,
}

impl Backlog {
    pub fn read(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Self> {
        let mut approvals = approvals::open(snapshot, visit.context.policy.bound_tenant.as_ref())?;
        approvals.retain(|approval| approval.status() == ApprovalStatus::Pending);
        // An action that is stored as in flight is unknown once it is overdue or its gateway has died.
        let lapsed = snapshot
            .in_flight()?
            .into_iter()
            .map(|action| as_of(action, snapshot, snapshot.now()))
            .filter(|action| action.status == Status::Unknown)
            .map(|action| action.id);
        let unknown = snapshot.unknown()?.into_iter().chain(lapsed).collect();
        let repeats = repeats::open(snapshot, visit.context.policy.bound_tenant.as_ref())?;
        Ok(Self { approvals, repeats, unknown })
    }

    pub fn count(&self) -> usize {
        self.approvals.len() + self.repeats.len() + self.unknown.len()
    }
}

/// Renders the overview. The query's `skip` pages through the pending approvals.
pub fn page(visit: &Visit, snapshot: &Snapshot, backlog: &Backlog) -> StoreResult<Markup> {
    let filter = actions::ActionFilter { status: Some(Status::Unknown), ..Default::default() };
    let unknown: Vec<Action> = actions::page(snapshot, &filter, MAX_CARDS)?;
    let more_unknown = backlog.unknown.len().saturating_sub(unknown.len());

    let skipped = visit.query.parsed::<usize>("skip").unwrap_or(0).min(backlog.approvals.len());
    let shown: Vec<_> = backlog.approvals.iter().skip(skipped).take(MAX_CARDS).collect();
    let next_skip = skipped + shown.len();
    let more_approvals = backlog.approvals.len() - next_skip;

    // A run that was frozen along with an ancestor gets no card of its own.
    let mut frozen = halts::all(snapshot)?;
    frozen.retain(|halt| halt.kind == HaltKind::Frozen && halt.order.with.is_none());

    let events = newest_events(snapshot, None, None, chart::MAX_EVENTS, |_| Ok(true))?;
    Ok(html! {
        h1 { "Needs a person" }
        div #cards .cards data-keyed {
            @for approval in &shown { (cards::approval(visit, snapshot, approval)?) }
            @for held in backlog.repeats.iter().take(MAX_CARDS) { (super::repeats::card(visit, snapshot, held)?) }
            @for action in &unknown { (cards::unknown_action(visit, snapshot.now(), action)) }
        }
        div #beyond data-live {
            @if backlog.count() == 0 {
                (empty_state("Nothing needs you.", html! {
                    "Requests that wait for approval, possible repeats, and actions whose outcome is unknown, appear here as they happen."
                }))
            }
            @if skipped > 0 || more_approvals > 0 || more_unknown > 0 {
                nav.pager aria-label="More that waits" {
                    @if skipped > 0 { a.button href="/" { "The oldest approvals" } }
                    @if more_approvals > 0 {
                        a.button href={ "/?skip=" (next_skip) } { (more_approvals) " more approvals" }
                    }
                    @if more_unknown > 0 { a.button href="/actions?status=unknown" { (more_unknown) " more unknown" } }
                }
            }
            @if backlog.repeats.len() > MAX_CARDS {
                p.faint { (backlog.repeats.len() - MAX_CARDS) " more possible repeats appear as these are answered." }
            }
            @for halt in frozen.iter().take(MAX_CARDS) { (cards::halt(visit, snapshot.now(), halt)) }
        }
        (advice::news(visit, snapshot)?)
        section #traffic data-live {
            div.heading { h2 { "Live traffic" } (log::chain_status(visit, snapshot)?) }
            (chart::render(&events, snapshot.now()))
            @if !events.items.is_empty() {
                (log::table(snapshot, events.items.iter().take(MAX_LATEST_EVENTS))?)
                nav.pager aria-label="More events" { a.button href="/log" { "The whole log" } }
            }
        }
    })
}

/// Renders one approval's card, or a notice if the approval has been used or has expired.
pub fn approval_page(visit: &Visit, snapshot: &Snapshot, id: &str) -> Result<Markup, Refusal> {
    let approval_id = id.parse().map_err(|_| not_found("approval"))?;
    let open = approval::find(approval_id, snapshot)?
        .filter(|approval| snapshot.now() <= approval.asked.expires_at);
    Ok(html! {
        h1 { "Approval" }
        @match open {
            Some(approval) => div #cards .cards data-keyed { (cards::approval(visit, snapshot, &approval)?) },
            None => (empty_state("This approval is closed.", html! {
                "Its request was sent, or it expired. " a href={ "/log?q=" (id) } { "The log" } " says which."
            })),
        }
    })
}
