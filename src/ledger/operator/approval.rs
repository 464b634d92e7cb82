//! Approvals: a risky request is sent only once people have approved that very request, and only
//! once.

use std::sync::Arc;

use super::halt;
use crate::ledger::rows::{AgentApprovalCountRow, ApprovalCountRow, ApprovalRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::approval::{
    Approval, ApprovalRequest, ApprovalStatus, Rejection, UsedApproval, Vote, listed, unfilled,
};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::halt::{HaltKind, HaltTarget};
use crate::model::ids::{ApprovalId, CapName, Nonce, OperatorName, Role, RunId, Tenant};
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::share::is_within_share;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::access::agents::Token;
use crate::policy::access::approvals::proof;
use crate::policy::keys::effect::Effect;
use crate::policy::rules::rule::OnDuplicate;

/// Returns the approval with exactly this id. It may be rejected, or past its expiry.
pub fn find(id: ApprovalId, view: &dyn View) -> StoreResult<Option<Approval>> {
    view.approval(id)
}

/// A request that has passed every other check, and may need an approval.
pub struct ApprovalCandidate<'a> {
    /// The id of the dispatch, which makes the id of a new approval unique.
    pub dispatch_id: Nonce,
    pub policy: &'a Policy,
    pub effect: &'a Effect,
    pub subject: &'a Subject,
    pub tenant: Option<&'a Tenant>,
    /// The key's action, if an approval that it has used could still cover this request.
    pub action: Option<&'a Action>,
    /// Whether the request has already been held for an approval. It then asks for no other.
    pub held: bool,
    /// The caps that the request would exceed, and that approvers can let it past.
    pub over_caps: &'a [CapName],
}

/// What the rules of approval say about a request.
pub enum Clearance {
    /// The request may be sent: under this approval, or with none because it needs none.
    Go(Option<UsedApproval>),
    /// The request waits for approvers. The refusal is what the agent gets if it cannot wait any
    /// longer.
    Hold(Refusal),
    Refuse(Refusal),
}

/// Decides whether a request has the approval that it needs, and asks for one if it has none.
///
/// Call this last, once nothing else stops the request, so that people are never asked to approve a
/// request that would be refused anyway.
pub fn check_approval(
    candidate: &ApprovalCandidate<'_>,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> StoreResult<Clearance> {
    let ApprovalCandidate { dispatch_id, policy, effect, subject, tenant, action, held, over_caps } =
        *candidate;
    let needed = effect.approval_needed(over_caps, subject.action_id, tenant, view.salt());
    let Some((requirement, request)) = needed else { return Ok(Clearance::Go(None)) };
    let roles = policy.approvals.roles_for(requirement.risk);
    match action.map(|action| (action.status, &action.approval)) {
        // A resend needs no new approval. It repeats the approved request under the same
        // idempotency key, so the upstream cannot perform it a second time.
        Some((Status::Unknown, used)) => return Ok(Clearance::Go(used.clone())),
        // The approved attempt did not reach the upstream, or was told to retry, so its approval
        // holds.
        Some((Status::Started, Some(used)))
            if used.request == request
                && now <= used.expires_at
                && policy.can_fill_among(roles, &used.approved_by) =>
        {
            return Ok(Clearance::Go(Some(used.clone())));
        }
        _ => {}
    }

    let approval_id = ApprovalId::new(request, dispatch_id);
    let earlier = view.get::<ApprovalRow>(&approval_id)?;
    if let Some(open) = earlier
        .as_ref()
        .filter(|earlier| earlier.asked.request == request && now <= earlier.asked.expires_at)
    {
        let ApprovalRequest { approval_id, expires_at, .. } = open.asked;
        match (&open.rejection, open.status()) {
            (Some(rejection), _) => {
                return Ok(Clearance::Refuse(rejected(subject, &open.asked, rejection)));
            }
            _ if policy.honours(open, roles, view.salt()) => {
                draft.previews.push((approval_id, None));
                let approved_by = open.votes.iter().map(|vote| vote.operator.clone()).collect();
                return Ok(Clearance::Go(Some(UsedApproval {
                    approval_id,
                    request,
                    expires_at,
                    approved_by,
                })));
            }
            (_, ApprovalStatus::Pending) if open.asked.roles == roles || held => {
                return Ok(Clearance::Hold(required(subject, &open.asked)));
            }
            // The approval's voters or roles do not satisfy this config, so a new one is asked for.
            _ => {}
        }
    }
    // A request that is already waiting does not ask again. The agent has to send it anew.
    if held {
        return Ok(Clearance::Refuse(lapsed(subject)));
    }
    let agent = view.run(&subject.run_id)?.and_then(|run| run.agent);
    let asked = ApprovalRequest {
        approval_id,
        action_id: subject.action_id,
        identity: subject.identity.clone(),
        rule: effect.route.rule.to_string(),
        risk: requirement.risk,
        roles: roles.into(),
        request,
        preview: view.salt().conceal(Digest::of(&requirement.preview)),
        expires_at: now.plus(policy.approvals.expires),
        // Two writes that set a state under one key are two effects, and each needs its own approval.
        replaces: effect.route.on_duplicate != OnDuplicate::Send,
        over_caps: over_caps.into(),
        counted_for: policy.sharer(agent.as_ref()).cloned(),
    };
    let reworded = view.approval_replaced_by(&asked)?;
    let count = view.get::<ApprovalCountRow>(&())?.unwrap_or(0);
    // Replacing an approval that was not rejected leaves the count as it is.
    let adds_to_count =
        reworded.is_none() && earlier.as_ref().is_none_or(|earlier| earlier.rejection.is_some());
    if adds_to_count && count >= policy.limits.approvals {
        return Ok(Clearance::Refuse(Refusal::overloaded(
            format!("{count} approvals"),
            "approvals",
        )));
    }
    if adds_to_count && let Some(agent) = &asked.counted_for {
        let own = view.get::<AgentApprovalCountRow>(agent)?.unwrap_or(0);
        if !is_within_share(own, 1, count, policy.limits.approvals) {
            return Ok(Clearance::Refuse(Refusal::over_share("approvals")));
        }
    }
    draft.previews.extend(reworded.map(|id| (id, None)));
    if let Some(earlier) = earlier {
        draft.previews.push((earlier.asked.approval_id, None));
    }
    draft.previews.push((asked.approval_id, Some(requirement.preview.clone())));
    let refusal = required(subject, &asked);
    draft.log(&subject.run_id, Origin::Deterministic, Fact::RequestHeld(asked));
    Ok(Clearance::Hold(refusal))
}

/// Returns the refusal that tells the agent which approval its request is waiting for.
fn required(subject: &Subject, asked: &ApprovalRequest) -> Refusal {
    let ApprovalRequest { approval_id, risk, roles, expires_at, .. } = asked;
    let roles = roles.iter().map(Role::as_str).collect::<Vec<_>>().join(" and ");
    let why = match asked.exceeded_caps() {
        Some(caps) => format!("would exceed {caps}"),
        None => format!("has a {risk} risk"),
    };
    let reason = format!("{} {why}, and needs the approval of {roles}", subject.identity);
    let advice = format!(
        "Nothing was sent. Once people have approved {approval_id}, send the very same request again, before {expires_at}."
    );
    Refusal::new(Code::ApprovalRequired, reason, advice)
        .of_approval(*approval_id)
        .with_next_command(format!("continuum approvals {approval_id}"))
}

/// Returns the refusal for a waiting request whose approval has expired, has been replaced by that
/// of a reworded request, or no longer fits the config.
fn lapsed(subject: &Subject) -> Refusal {
    let reason = format!(
        "{} needs an approval, and the one that it waited for no longer counts",
        subject.identity
    );
    Refusal::new(Code::ApprovalRequired, reason, "Nothing was sent. Send it again to ask anew.")
}

fn rejected(
    subject: &Subject,
    asked: &ApprovalRequest,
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

/// An operator's vote to approve or reject a held request. `token` identifies the operator.
pub struct CastVote {
    pub approval_id: ApprovalId,
    pub policy: Arc<Policy>,
    pub token: Token,
    pub approves: bool,
    pub note: Option<String>,
}

/// Why an operator's vote was not counted.
#[derive(Debug, thiserror::Error)]
pub enum VoteError {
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

/// Describes an approval's state as the rest of a sentence, such as "still needs: finance".
pub fn describe_state(approval: &Approval) -> String {
    match (&approval.rejection, missing(approval).as_str()) {
        (Some(rejection), _) => format!("is rejected by '{}', and is not sent", rejection.operator),
        (None, "") => "is approved, and is sent once: now if it is still held, or else when the agent sends it again".into(),
        (None, roles) => format!("still needs: {roles}"),
    }
}

/// Returns the roles that nobody fills yet, separated by commas.
fn missing(approval: &Approval) -> String {
    listed(&unfilled(&approval.asked.roles, &approval.votes))
}

/// Adds a vote, which must be its operator's first, and must fill a role of its own.
pub fn add_vote(roles: &[Role], votes: &mut Vec<Vote>, vote: Vote) -> Result<(), VoteError> {
    let needed = unfilled(roles, votes);
    let operator = vote.operator.clone();
    if vote.roles.is_empty() {
        return Err(VoteError::NoRole(operator, listed(roles)));
    }
    if votes.iter().any(|earlier| earlier.operator == operator) {
        return Err(VoteError::Twice(operator, listed(&needed)));
    }
    votes.push(vote);
    if unfilled(roles, votes).len() == needed.len() {
        return Err(VoteError::Filled(operator, listed(&needed)));
    }
    Ok(())
}

impl Command for CastVote {
    /// The approval as it is after the vote.
    type Outcome = Result<Approval, VoteError>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { approval_id, token, .. } = *self;
        let Some(person) = self.policy.operator(token) else {
            return Ok(Err(VoteError::NoOperator));
        };
        let Some(mut approval) = view.approval(approval_id)? else {
            return Ok(Err(VoteError::Gone));
        };
        let tenant = &approval.asked.identity.tenant;
        let is_other_tenant = self.policy.bound_tenant.as_ref().is_some_and(|own| own != tenant);
        if now > approval.asked.expires_at || is_other_tenant {
            return Ok(Err(VoteError::Gone));
        }
        let operator = person.name.clone();
        let roles = person.roles_among(&approval.asked.roles);
        if roles.is_empty() {
            return Ok(Err(VoteError::NoRole(operator, listed(&approval.asked.roles))));
        }
        if let Some(rejection) = &approval.rejection {
            if self.approves {
                return Ok(Err(VoteError::Rejected(rejection.operator.clone())));
            }
            return Ok(Ok(approval));
        }

        let note = self.note.clone();
        let fact = if self.approves {
            if approval.status() == ApprovalStatus::Approved {
                return Ok(Ok(approval));
            }
            let vote =
                Vote { operator, roles, proof: proof(token, approval_id, view.salt()), note };
            if let Err(error) = add_vote(&approval.asked.roles, &mut approval.votes, vote.clone()) {
                return Ok(Err(error));
            }
            Fact::RequestApproved { approval_id, vote }
        } else {
            let rejection = Rejection { operator, note };
            approval.rejection = Some(rejection.clone());
            Fact::RequestRejected { approval_id, rejection }
        };
        draft.log(&approval.run_id, Origin::Human, fact);
        // The preview can hold private data, so it is erased as soon as nobody needs to see it.
        if approval.status() != ApprovalStatus::Pending {
            draft.previews.push((approval_id, None));
        }
        Ok(Ok(approval))
    }
}

/// Whether an approval is of no more use: its time has passed, or its run or its agent is revoked. A
/// rejection outlasts a revocation, since another run could send the same request.
pub fn has_expired(
    approval: &Approval,
    now: Timestamp,
    is_revoked: impl Fn(&HaltTarget) -> StoreResult<bool>,
) -> StoreResult<bool> {
    if now > approval.asked.expires_at {
        return Ok(true);
    }
    if approval.rejection.is_some() {
        return Ok(false);
    }
    let agent = approval.agent.clone().map(HaltTarget::Agent);
    Ok(is_revoked(&HaltTarget::Run(approval.run_id.clone()))?
        || agent.as_ref().map_or(Ok(false), is_revoked)?)
}

/// Deletes those of the given approvals that [have expired](has_expired), and erases their previews.
pub struct ExpireApprovals(pub Vec<ApprovalId>);

impl Command for ExpireApprovals {
    type Outcome = ();

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let mut approval_ids = Vec::new();
        let is_revoked = |target: &HaltTarget| {
            Ok(halt::find(target, view)?.is_some_and(|halt| halt.kind == HaltKind::Revoked))
        };
        for id in &self.0 {
            if let Some(approval) = view.approval(*id)?
                && has_expired(&approval, now, is_revoked)?
            {
                approval_ids.push(*id);
                draft.previews.push((*id, None));
            }
        }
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
