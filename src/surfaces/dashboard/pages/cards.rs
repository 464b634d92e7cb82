//! The things that a person decides, each with its buttons.

use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::ledger::operator::approval::standing;
use crate::ledger::refusals::why_in_doubt;
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus, Preview};
use crate::model::halt::{Halt, HaltKind, Halted};
use crate::model::ids::{Identity, Tenant};
use crate::model::time::Timestamp;
use crate::ops::operator::approvals;
use crate::store::Snapshot;
use crate::surfaces::dashboard::Visit;
use crate::surfaces::dashboard::parts::{action_link, badge, form, run_link, text, when};

fn title(Identity { action_type, key, .. }: &Identity) -> Markup {
    html! { span.kind { (text(action_type)) } " " code { (text(key)) } }
}

fn tenant(identity: &Identity) -> Markup {
    html! { @if identity.tenant != Tenant::default() { " · tenant " (text(&identity.tenant)) } }
}

fn note() -> Markup {
    html! { input type="text" name="note" maxlength="1000" autocomplete="off" placeholder="Note for the log" aria-label="Note for the log"; }
}

pub fn approval(
    visit: &Visit<'_>,
    snapshot: &Snapshot,
    approval: &Approval,
) -> StoreResult<Markup> {
    let (asked, status, now) = (&approval.asked, approval.status(), snapshot.now());
    let operator = visit
        .session
        .operator
        .as_ref()
        .and_then(|(_, token)| visit.context.policy.operator(*token));
    let has_role = operator.is_some_and(|it| !it.roles_among(&asked.roles).is_empty());
    let has_voted =
        operator.is_some_and(|it| approval.votes.iter().any(|vote| vote.operator == it.name));
    let preview = approvals::preview(snapshot, approval)?;
    Ok(html! {
        article.card.approval id=(asked.approval_id) data-version={ (status) (approval.votes.len()) } {
            header {
                h2 { (title(&asked.identity)) }
                span.badges { span.faint { "risk" } (badge(asked.risk)) }
            }
            p.faint.meta {
                "Run " (run_link(&approval.run_id))
                @if let Some(agent) = &approval.agent { " · agent " (text(agent)) }
                (tenant(&asked.identity))
                " · asked " (when(approval.requested_at, now)) " · expires " (when(asked.expires_at, now))
            }
            @match (&preview, status) {
                (Some(preview), _) => (request(preview)),
                (None, ApprovalStatus::Pending) => p.flash.bad { "The request is not in the store as it was kept. Reject it." },
                (None, _) => p { "It " (text(standing(approval))) "." },
            }
            ul.seats aria-label="Approvers" {
                @for (role, vote) in approval.seats() {
                    li.filled[vote.is_some()] {
                        (text(role.as_str().replace('_', " "))) " "
                        @match vote {
                            Some(vote) => strong title=[&vote.note] { (text(&vote.operator)) },
                            None => span.faint { "waiting" },
                        }
                    }
                }
            }
            @if has_role && status != ApprovalStatus::Rejected {
                (form(visit, &format!("/approvals/{}", asked.approval_id), html! { div.controls {
                    (note())
                    @if preview.is_some() && !has_voted { button.primary name="approves" value="true" { "Approve" } }
                    button.danger name="approves" value="false" { "Reject" }
                } }))
            } @else if status == ApprovalStatus::Pending {
                p.faint {
                    @if operator.is_some() { "You have none of these roles." }
                    @else { a href="/login" { "Log in with your operator token" } " to decide this." }
                }
            }
        }
    })
}

fn request(Preview { method, url, fields, omissions }: &Preview) -> Markup {
    html! {
        div.request {
            p { strong { (text(method)) } " " (text(url)) }
            @if !fields.is_empty() {
                dl tabindex="0" aria-label="The request's fields" {
                    @for field in fields { dt { (text(&field.name)) } dd { (text(&field.value)) } }
                }
            }
        }
        @for omission in omissions { p.flash.warn { "Not shown: " (omission) "." } }
    }
}

pub fn unknown(visit: &Visit<'_>, now: Timestamp, action: &Action) -> Markup {
    let is_quiet = action.quiet_at.is_none_or(|at| at < now);
    html! {
        article.card.doubt id=(action.id) data-version={ (action.version) (is_quiet) } {
            header { h2 { (action_link(action.id, title(&action.identity))) } (badge(action.status)) }
            p.faint.meta {
                "Run " (run_link(&action.run_id)) (tenant(&action.identity))
                " · attempt " (action.attempt) " · " (when(action.updated_at, now))
            }
            (verdicts(visit, now, action))
        }
    }
}

/// Whichever `continuum resolve` would take.
pub fn verdicts(visit: &Visit<'_>, now: Timestamp, action: &Action) -> Markup {
    let is_open = action.is_in_doubt() || action.is_at_tool();
    let content = html! {
        input type="hidden" name="attempt" value=(action.attempt);
        @if is_open {
            p {
                "It may have been performed: "
                @if action.is_at_tool() { "its tool call has not been heard of" } @else { (why_in_doubt(action)) }
                ". Look at the other system, then say what you found."
            }
            @if let Some(quiet_at) = action.quiet_at.filter(|at| now <= *at) {
                label.check {
                    input type="checkbox" name="force";
                    span { "It could still happen (that ends " (when(quiet_at, now)) "), but I am certain that it will not." }
                }
            }
        } @else {
            p { "If you have undone the effect, its key can be claimed again." }
        }
        div.controls {
            @if is_open { input type="text" name="external_id" autocomplete="off" placeholder="Receipt, if any" aria-label="Receipt, if any"; }
            (note())
        }
        div.controls {
            @if is_open {
                button name="verdict" value="occurred" { "It occurred" }
                button name="verdict" value="not_occurred" { "It did not occur" }
            }
            button name="verdict" value="compensated" { "I undid it" }
        }
    };
    html! { @if is_open || action.status == Status::Completed { (form(visit, &format!("/actions/{}", action.id), content)) } }
}

pub fn halt_button(visit: &Visit<'_>, target: &Halted, freezes: bool) -> Markup {
    let (name, value, what) = match target {
        Halted::Run(run) => ("run_id", run.as_str(), "run"),
        Halted::Agent(agent) => ("agent", agent.as_str(), "agent"),
    };
    let content = html! {
        input type="hidden" name=(name) value=(value);
        button name="freezes" value=(freezes) { @if freezes { "Freeze the " } @else { "Thaw the " } (what) }
    };
    form(visit, "/halts", content)
}

pub fn halt(visit: &Visit<'_>, now: Timestamp, Halt { kind, order, since }: &Halt) -> Markup {
    html! {
        div.card.strip {
            (badge(kind))
            p {
                @match &order.target {
                    Halted::Run(run) => { "The run " (run_link(run)) }
                    Halted::Agent(agent) => { "The agent " strong { (text(agent)) } }
                }
                @if let Some(ancestor) = &order.with { ", with " (run_link(ancestor)) }
                @if let Some(reason) = &order.reason { ": " (text(reason)) }
                span.faint { " · " (when(*since, now)) @if let Some(name) = &order.operator { ", by " (text(name)) } }
            }
            @if *kind == HaltKind::Frozen && order.with.is_none() { (halt_button(visit, &order.target, false)) }
        }
    }
}
