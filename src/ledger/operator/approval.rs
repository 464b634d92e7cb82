//! Approvals: a risky request is sent only once people have approved that very request, and only once.

use crate::ledger::actions::dispatch::Dispatch;
use crate::ledger::rows::{ApprovalCountRow, ApprovalRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus, Asking, Rejection, Sanction, Vote};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ApprovalId, OperatorName, Role, RunId, Tenant};
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::access::agents::Token;
use crate::policy::access::approvals::proof;
use std::sync::Arc;

/// Returns the approval with exactly this id. It may be rejected, or past its expiry.
pub fn find(id: ApprovalId, view: &dyn View) -> StoreResult<Option<Approval>> {
    view.approval(id)
}

pub enum Clearance {
    Go(Option<Sanction>),
    Hold(Refusal),
    Refuse(Refusal),
}

/// For a request that nothing else stands in the way of.
pub fn clear(
    dispatch: &Dispatch,
    (subject, tenant, action): (&Subject, Option<&Tenant>, Option<&Action>),
    (view, now): (&dyn View, Timestamp),
    draft: &mut Draft,
) -> StoreResult<Clearance> {
    let Dispatch { policy, effect, run, .. } = dispatch;
    let Some(review) = &effect.review else { return Ok(Clearance::Go(None)) };
    let request = effect.binding(subject.action_id, tenant, view.salt());
    let roles = policy.approvals.roles_for(review.risk);
    match action.map(|it| (it.status, &it.approval)) {
        // A resend is the request that was sent, and cannot be performed a second time.
        Some((Status::Unknown, used)) => return Ok(Clearance::Go(used.clone())),
        // The upstream was not reached, or asked for a retry.
        Some((Status::Started, Some(used)))
            if used.request == request
                && now <= used.expires_at
                && policy.can_fill_among(roles, &used.approved_by) =>
        {
            return Ok(Clearance::Go(Some(used.clone())));
        }
        _ => {}
    }

    let approval_id = ApprovalId::new(request, dispatch.id);
    let earlier = view.get::<ApprovalRow>(&approval_id)?;
    if let Some(open) =
        earlier.as_ref().filter(|it| it.asked.request == request && now <= it.asked.expires_at)
    {
        let Asking { approval_id, expires_at, .. } = open.asked;
        match (&open.rejection, open.status()) {
            (Some(rejection), _) => {
                return Ok(Clearance::Refuse(rejected(subject, &open.asked, rejection)));
            }
            _ if policy.honours(open, roles, view.salt()) => {
                draft.previews.push((approval_id, None));
                let approved_by = open.votes.iter().map(|vote| vote.operator.clone()).collect();
                return Ok(Clearance::Go(Some(Sanction {
                    approval_id,
                    request,
                    expires_at,
                    approved_by,
                })));
            }
            (_, ApprovalStatus::Pending) if open.asked.roles == roles || dispatch.held => {
                return Ok(Clearance::Hold(required(subject, &open.asked)));
            }
            // Its approvers or its roles are not this config's, so it is asked anew.
            _ => {}
        }
    }
    if dispatch.held {
        return Ok(Clearance::Refuse(lapsed(subject)));
    }
    let count = view.get::<ApprovalCountRow>(&())?.unwrap_or(0);
    if earlier.as_ref().is_none_or(|it| it.rejection.is_some()) && count >= policy.limits.approvals
    {
        return Ok(Clearance::Refuse(Refusal::overloaded(
            format!("{count} approvals"),
            "approvals",
        )));
    }
    let asked = Asking {
        approval_id,
        action_id: subject.action_id,
        identity: subject.identity.clone(),
        rule: effect.route.rule.to_string(),
        risk: review.risk,
        roles: roles.into(),
        request,
        preview: view.salt().conceal(Digest::of(&review.preview)),
        expires_at: now.plus(policy.approvals.expires),
    };
    draft.previews.extend(earlier.map(|it| (it.asked.approval_id, None)));
    draft.previews.push((asked.approval_id, Some(review.preview.clone())));
    let refusal = required(subject, &asked);
    draft.log(run, Origin::Deterministic, Fact::RequestHeld(asked));
    Ok(Clearance::Hold(refusal))
}

fn required(
    subject: &Subject,
    Asking { approval_id, risk, roles, expires_at, .. }: &Asking,
) -> Refusal {
    let roles = Vec::from_iter(roles.iter().map(Role::as_str)).join(" and ");
    let reason =
        format!("{} has a {risk} risk, and needs the approval of {roles}", subject.identity);
    let advice = format!(
        "Nothing was sent. Once people have approved {approval_id}, send the very same request again, before {expires_at}."
    );
    Refusal::new(Code::ApprovalRequired, reason, advice)
        .of_approval(*approval_id)
        .then_run(format!("continuum approvals {approval_id}"))
}

fn lapsed(subject: &Subject) -> Refusal {
    let reason = format!(
        "{} needs an approval, and the one that it waited for no longer counts",
        subject.identity
    );
    Refusal::new(Code::ApprovalRequired, reason, "Nothing was sent. Send it again to ask anew.")
}

fn rejected(
    subject: &Subject,
    asked: &Asking,
    Rejection { operator, note }: &Rejection,
) -> Refusal {
    let note = note.as_ref().map(|note| format!(" Their note: {note}")).unwrap_or_default();
    let reason = format!("{} was rejected by '{operator}'", subject.identity);
    Refusal::new(
        Code::ApprovalRejected,
        reason,
        format!("Nothing was sent. Do not try another way.{note}"),
    )
    .of_approval(asked.approval_id)
}

/// An operator's yes or no.
pub struct Decide {
    pub approval_id: ApprovalId,
    pub policy: Arc<Policy>,
    pub token: Token,
    pub approves: bool,
    pub note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error("the token is not that of any [operators.NAME] in the config")]
    NoOperator,
    #[error(
        "no such approval is open: it was used, or has expired; `continuum approvals` lists the open ones"
    )]
    Gone,
    #[error("'{0}' has rejected it")]
    Rejected(OperatorName),
    #[error("'{0}' has none of the roles that it needs: {1}")]
    NoRole(OperatorName, String),
    #[error("'{0}' has already approved it, and one person fills one role; it still needs: {1}")]
    Twice(OperatorName, String),
    #[error("the roles of '{0}' are filled; it still needs: {1}")]
    Filled(OperatorName, String),
}

/// How it stands, as the rest of a sentence.
pub fn standing(approval: &Approval) -> String {
    match (&approval.rejection, missing(approval).as_str()) {
        (Some(rejection), _) => format!("is rejected by '{}', and is not sent", rejection.operator),
        (None, "") => "is approved, and is sent once: now if it is still held, or else when the agent sends it again".into(),
        (None, roles) => format!("still needs: {roles}"),
    }
}

/// The roles that nobody fills yet.
fn missing(approval: &Approval) -> String {
    let empty = approval.seats().into_iter().filter(|(_, vote)| vote.is_none());
    Vec::from_iter(empty.map(|(role, _)| role.as_str())).join(", ")
}

impl Command for Decide {
    /// The approval afterwards.
    type Outcome = Result<Approval, Undecided>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { approval_id, token, .. } = *self;
        let Some(person) = self.policy.operator(token) else {
            return Ok(Err(Undecided::NoOperator));
        };
        let is_ours = |it: &Approval| {
            self.policy.bound_tenant.as_ref().is_none_or(|own| *own == it.asked.identity.tenant)
        };
        let Some(mut approval) =
            find(approval_id, view)?.filter(|it| now <= it.asked.expires_at && is_ours(it))
        else {
            return Ok(Err(Undecided::Gone));
        };
        let (operator, roles, note) =
            (person.name.clone(), person.roles_among(&approval.asked.roles), self.note.clone());
        let needed = missing(&approval);
        let fact = match (approval.rejection.clone(), self.approves) {
            _ if roles.is_empty() => {
                let all = Vec::from_iter(approval.asked.roles.iter().map(Role::as_str)).join(", ");
                return Ok(Err(Undecided::NoRole(operator, all)));
            }
            (Some(rejection), true) => return Ok(Err(Undecided::Rejected(rejection.operator))),
            (Some(_), false) => return Ok(Ok(approval)),
            (None, true) if needed.is_empty() => return Ok(Ok(approval)),
            (None, true) if approval.votes.iter().any(|vote| vote.operator == operator) => {
                return Ok(Err(Undecided::Twice(operator, needed)));
            }
            (None, true) => {
                let vote = Vote {
                    operator: operator.clone(),
                    roles,
                    proof: proof(token, approval_id, view.salt()),
                    note,
                };
                approval.votes.push(vote.clone());
                if approval.seats().iter().filter(|(_, vote)| vote.is_some()).count()
                    < approval.votes.len()
                {
                    return Ok(Err(Undecided::Filled(operator, needed)));
                }
                Fact::RequestApproved { approval_id, vote }
            }
            (None, false) => {
                let rejection = approval.rejection.insert(Rejection { operator, note }).clone();
                Fact::RequestRejected { approval_id, rejection }
            }
        };
        draft.log(&approval.run_id, Origin::Human, fact);
        draft
            .previews
            .extend((approval.status() != ApprovalStatus::Pending).then_some((approval_id, None)));
        Ok(Ok(approval))
    }
}

/// Clears away those of these approvals that have expired.
pub struct ExpireApprovals(pub Vec<ApprovalId>);

impl Command for ExpireApprovals {
    type Outcome = ();

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let mut approval_ids = Vec::new();
        for id in &self.0 {
            approval_ids
                .extend(find(*id, view)?.filter(|it| now > it.asked.expires_at).map(|_| *id));
        }
        draft.previews.extend(approval_ids.iter().map(|id| (*id, None)));
        if !approval_ids.is_empty() {
            draft.log(
                &RunId::system(),
                Origin::Deterministic,
                Fact::ApprovalsExpired { approval_ids },
            );
        }
        Ok(())
    }
}
