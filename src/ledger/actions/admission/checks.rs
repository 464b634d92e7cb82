//! The admission checks, one function each. A check says how it applies to each [`Intent`].
//! It returns what it found, and `Obstacle::into_refusal` words that for the agent.

use super::candidate::{Candidate, Intent};
use crate::ledger::actions::types::KeyingMatch;
use crate::ledger::launches::RequestLaunch;
use crate::ledger::operator::authority::consumed_among;
use crate::ledger::operator::halt;
use crate::ledger::runs::revalidation::{self, NotValid, Revalidating};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Cause, Grant, Keying, Status};
use crate::model::authority::ConsumedAuthority;
use crate::model::ids::Capability;
use crate::model::refusal::Refusal;
use crate::policy::caps::OverCap;
use crate::policy::rules::rule::ClaimMode;

/// Returns a refusal if the run is frozen, revoked or closed, or lacks a capability of the route.
pub fn barred_run(candidate: &Candidate<'_>, view: &dyn View) -> StoreResult<Option<Refusal>> {
    let capabilities: &[Capability] = match candidate.intent {
        Intent::Send { effect, .. } => &effect.route.egress.capabilities,
        // Only a request says which route it takes.
        Intent::Claim { .. } | Intent::CallTool { .. } => &[],
    };
    halt::check_run(candidate.run, capabilities, view)
}

/// Returns the request's launch, if a newer durable launch of the run has taken its place.
pub fn superseded_launch(candidate: &Candidate<'_>) -> Option<u64> {
    match candidate.intent {
        Intent::Send { launch: RequestLaunch::Superseded(number), .. } => Some(*number),
        // Only a request says which launch it is from.
        Intent::Send { .. } | Intent::Claim { .. } | Intent::CallTool { .. } => None,
    }
}

/// Returns the type's keying (its scope and key templates) as the ledger has it, if the route's is
/// different. Under such a route, an effect that is already done would look new.
pub fn conflicting_keying<'a>(candidate: &Candidate<'a>) -> Option<&'a Keying> {
    match candidate.intent {
        Intent::Send { keying: KeyingMatch::Conflict(stored), .. } => Some(stored),
        Intent::Send { .. } | Intent::Claim { .. } | Intent::CallTool { .. } => None,
    }
}

/// Returns a consumed authority whose id is among the candidate's values. An authority is a token,
/// such as an approval code, that an operator has marked as used up.
pub fn consumed_authority(
    candidate: &Candidate<'_>,
    view: &dyn View,
) -> StoreResult<Option<ConsumedAuthority>> {
    // An authority that was consumed for an open action may still be used to perform that action.
    let open = candidate.open_action();
    let open_id = open.map(|action| action.id);
    match candidate.intent {
        Intent::Send { effect, .. } => {
            let grant = open.and_then(|action| action.grant.as_ref());
            let grant_id = grant.map(|grant| grant.id.as_str());
            consumed_among(|| effect.texts().chain(grant_id).collect(), open_id, view)
        }
        Intent::Claim { request, .. } => consumed_among(|| request.texts(), None, view),
        Intent::CallTool { input, .. } => consumed_among(|| input.document.texts(), open_id, view),
    }
}

/// Returns the key's action if it has used up its attempts.
pub fn exhausted_budget<'a>(candidate: &Candidate<'a>) -> Option<&'a Action> {
    let action = candidate.action?;
    let policy = candidate.policy;
    let budget = match candidate.intent {
        Intent::Send { effect, .. } => policy.route_budget(&effect.route),
        // A claimer with no config does not know the route's budget. The gateway will apply it.
        Intent::Claim { routed: true, .. } if !policy.is_configured => return None,
        Intent::Claim { request, .. } => policy.type_budget(&request.action_type),
        // The call's attempt was counted, and checked, when it was claimed.
        Intent::CallTool { .. } => return None,
    };
    action.is_out_of_attempts(budget).then_some(action)
}

/// Whether the candidate needs an open claim and has none. `last_status` is that of the key's own
/// action, or else of an imported one.
pub fn lacks_claim(candidate: &Candidate<'_>, last_status: Option<Status>) -> bool {
    let open = candidate.open_action();
    match candidate.intent {
        // An effect that was undone is never sent again by a mere retry, even with `claim = "auto"`.
        Intent::Send { effect, .. } => {
            let was_undone = last_status == Some(Status::Compensated);
            open.is_none() && (effect.route.claim == ClaimMode::Required || was_undone)
        }
        Intent::Claim { .. } => false,
        // One claim lets one call through.
        Intent::CallTool { .. } => {
            open.is_none_or(|action| action.status == Status::Started && action.tool_call.is_some())
        }
    }
}

/// Returns a field whose value is not the one that the claim said to expect.
pub fn unexpected_field<'a>(candidate: &Candidate<'a>, view: &dyn View) -> Option<&'a str> {
    let action = candidate.action?;
    match candidate.intent {
        Intent::Send { effect, .. } => effect.first_unexpected_field(&action.expect, view.salt()),
        // A claim sets the expected values.
        Intent::Claim { .. } => None,
        // A routed claim's values are those of the request, which the gateway checks.
        Intent::CallTool { .. } if action.routed => None,
        Intent::CallTool { input, .. } => {
            input.document.first_unexpected_field(&action.expect, view.salt())
        }
    }
}

/// Returns a claim's grant, which is a single-use permission, with the action that has used it.
pub fn used_grant<'a>(
    candidate: &Candidate<'a>,
    view: &dyn View,
) -> StoreResult<Option<(&'a Grant, Action)>> {
    let grant = match candidate.intent {
        Intent::Claim { request, .. } => request.grant.as_ref(),
        Intent::Send { .. } | Intent::CallTool { .. } => None,
    };
    let Some(grant) = grant else { return Ok(None) };
    // A grant is taken by its first claim, or two actions could each be open on it.
    let Some(prior_id) = view.grant(&grant.id)? else { return Ok(None) };
    let Some(prior) = view.action(prior_id)? else { return Ok(None) };

    // The action that took the grant may be claimed with it again while nothing has come of that.
    let is_unspent = prior.status == Status::Started || prior.cause == Some(Cause::Withdrawn);
    let is_own = prior.id == candidate.identity.id() && prior.grant.as_ref() == Some(grant);
    if is_own && is_unspent {
        return Ok(None);
    }
    Ok(Some((grant, prior)))
}

/// Returns a refusal if the candidate's cost cannot be read, or exceeds a cap that no approval can
/// let it past. Only a request can be held for one.
pub fn exceeded_cap(candidate: &Candidate<'_>) -> Option<Refusal> {
    let draws = match candidate.draws {
        Ok(draws) => draws,
        Err(refusal) => return Some(refusal.clone()),
    };
    let may_be_held = match candidate.intent {
        Intent::Send { effect, .. } => effect.approval_over_cap.is_some(),
        Intent::Claim { .. } | Intent::CallTool { .. } => false,
    };
    let mut exceeded = draws.iter().filter(|draw| draw.exceeds());
    let refusing = exceeded.find(|draw| !may_be_held || draw.cap.over == OverCap::Refuse)?;
    Some(refusing.refusal(candidate.identity))
}

/// Whether this is a dry run, and going ahead would have the agent perform a real effect.
pub fn would_act_in_dry_run(candidate: &Candidate<'_>) -> bool {
    let is_agents_own = match candidate.intent {
        Intent::Send { .. } => false,
        Intent::Claim { routed, .. } => !routed,
        Intent::CallTool { .. } => candidate.action.is_none_or(|action| !action.routed),
    };
    is_agents_own && candidate.policy.is_dry_run
}

/// Returns why the run's last revalidation does not cover a new effect. A tool call was checked when
/// it was claimed, and a routed claim is checked when its request is sent.
pub fn unvalidated_run(
    candidate: &Candidate<'_>,
    view: &dyn View,
) -> StoreResult<Option<NotValid>> {
    let Candidate { policy, run, revalidating, now, .. } = *candidate;
    match &policy.revalidate {
        Some(settings) if revalidating != Revalidating::Exempt => {
            revalidation::check(run, settings, revalidating == Revalidating::JustDone, view, now)
        }
        _ => Ok(None),
    }
}
