//! The cards on which a person decides something: an approval, an action in doubt, or a freeze.
//!
//! A card's `data-version` changes whenever its content does, which tells `live.js` to replace it.
//! Which buttons a card shows is only a convenience, since the ledger checks every decision itself.

use maud::{Markup, html};

use crate::ledger::StoreResult;
use crate::ledger::operator::approval::describe_state;
use crate::ledger::refusals::why_in_doubt;
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus, Preview};
use crate::model::halt::{Halt, HaltKind, HaltTarget};
use crate::model::ids::{Identity, Tenant};
use crate::model::time::Timestamp;
use crate::ops::operator::approvals;
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    action_link, badge, form, relative_time, run_link, text,
};
use crate::surfaces::dashboard::visit::Visit;

pub fn title(Identity { action_type, key, .. }: &Identity) -> Markup {
    html! { span.kind { (text(action_type)) } " " code { (text(key)) } }
}

/// Names the tenant, unless it is the default one.
pub fn tenant_suffix(identity: &Identity) -> Markup {
    html! { @if identity.tenant != Tenant::default() { " · tenant " (text(&identity.tenant)) } }
}

pub fn note_field() -> Markup {
    html! { input type="text" name="note" maxlength="1000" autocomplete="off" placeholder="Note for the log" aria-label="Note for the log"; }
}

/// Renders a held request: what it would send, who has approved it, and the buttons to decide it.
pub fn approval(visit: &Visit, snapshot: &Snapshot, approval: &Approval) -> StoreResult<Markup> {
    let asked = &approval.asked;
    let status = approval.status();
    let now = snapshot.now();
    let token = visit.session.operator_token();
    let operator = token.and_then(|token| visit.context.policy.operator(token));
    let has_role = operator.is_some_and(|operator| !operator.roles_among(&asked.roles).is_empty());
    let has_voted = operator
        .is_some_and(|operator| approval.votes.iter().any(|vote| vote.operator == operator.name));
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
                (tenant_suffix(&asked.identity))
                " · asked " (relative_time(approval.requested_at, now)) " · expires " (relative_time(asked.expires_at, now))
            }
            @for cap in &asked.over_caps { p { "It would exceed the cap " a href="/caps" { (text(cap)) } "." } }
            @match (&preview, status) {
                (Some(preview), _) => (request_preview(preview)),
                (None, ApprovalStatus::Pending) => p.flash.bad { "The request is not in the store as it was kept. Reject it." },
                (None, _) => p { "It " (text(describe_state(approval))) "." },
            }
            ul.seats aria-label="Approvers" {
                @for (role, vote) in approval.role_assignments() {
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
                    (note_field())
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

pub fn request_preview(Preview { method, url, fields, omissions }: &Preview) -> Markup {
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

/// Renders an action whose outcome is unknown, with the form to resolve it.
pub fn unknown_action(visit: &Visit, now: Timestamp, action: &Action) -> Markup {
    // Until `quiet_at`, the request could still take effect, and the form has an extra checkbox.
    let is_quiet = action.quiet_at.is_none_or(|quiet_at| quiet_at < now);
    html! {
        article.card.doubt id=(action.id) data-version={ (action.version) (is_quiet) } {
            header { h2 { (action_link(action.id, title(&action.identity))) } (badge(action.status)) }
            p.faint.meta {
                "Run " (run_link(&action.run_id)) (tenant_suffix(&action.identity))
                " · attempt " (action.attempt) " · " (relative_time(action.updated_at, now))
            }
            (verdict_form(visit, now, action))
        }
    }
}

/// Renders a button for each verdict that `continuum resolve` would accept for this action.
///
/// An action in doubt takes any verdict. A completed action can only be marked as undone. For any
/// other action the result is empty.
pub fn verdict_form(visit: &Visit, now: Timestamp, action: &Action) -> Markup {
    let is_open = action.is_in_doubt() || action.is_at_tool();
    let content = html! {
        input type="hidden" name="attempt" value=(action.attempt);
        @if is_open {
            p {
                "It may have been performed: "
                @if action.is_at_tool() { "its tool call has not been heard of" } @else { (why_in_doubt(action)) }
                ". Look at the other system, then say what you found."
            }
            @if let Some(quiet_at) = action.quiet_at.filter(|quiet_at| now <= *quiet_at) {
                label.check {
                    input type="checkbox" name="force";
                    span { "It could still happen (that ends " (relative_time(quiet_at, now)) "), but I am certain that it will not." }
                }
            }
        } @else {
            p { "If you have undone the effect, its key can be claimed again." }
        }
        div.controls {
            @if is_open { input type="text" name="external_id" autocomplete="off" placeholder="Receipt, if any" aria-label="Receipt, if any"; }
            (note_field())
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

/// Renders a button that freezes a run or an agent, or that thaws it if `freezes` is false.
pub fn halt_button(visit: &Visit, target: &HaltTarget, freezes: bool) -> Markup {
    let (field, value, noun) = match target {
        HaltTarget::Run(run) => ("run_id", run.as_str(), "run"),
        HaltTarget::Agent(agent) => ("agent", agent.as_str(), "agent"),
    };
    let content = html! {
        input type="hidden" name=(field) value=(value);
        button name="freezes" value=(freezes) { @if freezes { "Freeze the " } @else { "Thaw the " } (noun) }
    };
    form(visit, "/halts", content)
}

/// Renders a freeze or a revocation. Only a freeze that was ordered for this very target, and not
/// along with an ancestor, has a button to thaw it.
pub fn halt(visit: &Visit, now: Timestamp, Halt { kind, order, since }: &Halt) -> Markup {
    html! {
        div.card.strip {
            (badge(kind))
            p {
                @match &order.target {
                    HaltTarget::Run(run) => { "The run " (run_link(run)) }
                    HaltTarget::Agent(agent) => { "The agent " strong { (text(agent)) } }
                }
                @if let Some(ancestor) = &order.with { ", with " (run_link(ancestor)) }
                @if let Some(reason) = &order.reason { ": " (text(reason)) }
                span.faint { " · " (relative_time(*since, now)) @if let Some(name) = &order.operator { ", by " (text(name)) } }
            }
            @if *kind == HaltKind::Frozen && order.with.is_none() { (halt_button(visit, &order.target, false)) }
        }
    }
}
