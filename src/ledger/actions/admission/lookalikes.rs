//! Finds an earlier action that the candidate may be repeating under a new key.

use super::candidate::{Candidate, Intent, WordedInput};
use crate::ledger::actions::doubt::current;
use crate::ledger::launches::RunningLaunch;
use crate::ledger::launches::effects::first_performed;
use crate::ledger::launches::holds::answer_for;
use crate::ledger::rows::{RepeatAnswer, WordedCallsRow};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::digest::Digest;
use crate::model::ids::Tenant;
use crate::model::repeat::OnLookalike;
use crate::policy::keys::effect::{Comparison, Effect};
use crate::policy::keys::words;

/// An action that was performed, or may have been, and that the candidate resembles.
pub struct Resemblance {
    pub earlier: Action,
    /// The digest of the candidate's request, to which an answer is bound.
    pub request: Digest,
    /// What is to be done about it, or `None` if it is already settled that the two are one effect.
    pub then: Option<OnLookalike>,
}

pub fn find(candidate: &Candidate<'_>, view: &dyn View) -> StoreResult<Option<Resemblance>> {
    // A resend, or a repeat that is meant, is known by its own key.
    if candidate.action.is_some_and(|own| !own.status.is_dormant()) {
        return Ok(None);
    }
    match candidate.intent {
        Intent::Send { effect, launch, tenant, .. } => {
            of_request(candidate, effect, launch.running(), tenant, view)
        }
        Intent::CallTool { worded: Some(worded), .. } => of_tool_call(candidate, worded, view),
        // A claim has no values to compare. A routed one is checked when its request is sent.
        Intent::Claim { .. } | Intent::CallTool { worded: None, .. } => Ok(None),
    }
}

fn of_request(
    candidate: &Candidate<'_>,
    effect: &Effect,
    launch: Option<&RunningLaunch>,
    tenant: Option<&Tenant>,
    view: &dyn View,
) -> StoreResult<Option<Resemblance>> {
    let route = &effect.route;
    let action_id = candidate.identity.id();
    let request = || effect.binding(action_id, tenant, view.salt());
    // A verdict holds for the whole run, even where nothing would look for a possible repeat.
    if let Some(answer) = answer_for(candidate.run, action_id, request, view)? {
        let Some(earlier) = answer.same_as else { return Ok(None) };
        // After `repeat_after`, the same request is a new effect, as it would be under the earlier key.
        let sent = launch.map_or(Ok(None), |launch| launch.effect(earlier, view))?;
        let is_in_force = !route.repeats_after(answer.answered_at.until(candidate.now))
            || launch
                .zip(sent)
                .is_some_and(|(launch, sent)| launch.still_means(&sent, route, candidate.now));
        if is_in_force && let Some(settled) = settled_by(&answer, candidate, view)? {
            return Ok(Some(settled));
        }
    }

    let Some(launch) = launch else { return Ok(None) };
    let Some(rule) = launch.lookalike_rule(route) else { return Ok(None) };
    let likeness = effect.likeness(view.salt());
    let Some((sent, earlier)) = launch.find_lookalike(route, &likeness, view, candidate.now)?
    else {
        return Ok(None);
    };
    // Nobody is asked before a replay, so it needs every field to have been compared, and the
    // response must be for this account and this operation.
    let comparison =
        earlier.signature.as_ref().map(|first| effect.compare_caller(first, tenant, view.salt()));
    let may_replay = sent.likeness == likeness && comparison == Some(Comparison::Same);
    let then =
        if rule.then == OnLookalike::Replay && !may_replay { OnLookalike::Hold } else { rule.then };
    Ok(Some(Resemblance { earlier, request: request(), then: Some(then) }))
}

fn of_tool_call(
    candidate: &Candidate<'_>,
    worded: &WordedInput,
    view: &dyn View,
) -> StoreResult<Option<Resemblance>> {
    let action_id = candidate.identity.id();
    let request = worded.request;
    if let Some(answer) = answer_for(candidate.run, action_id, || request, view)? {
        return settled_by(&answer, candidate, view);
    }
    let mut calls = view.get::<WordedCallsRow>(candidate.run)?.unwrap_or_default();
    calls.retain(|call| {
        call.action_id != action_id
            && call.action_type == candidate.identity.action_type
            && words::are_alike(&call.words, &worded.words, worded.percent)
    });
    let found = first_performed(&calls, |call| call.action_id, view, candidate.now)?;
    Ok(found.map(|(_, earlier)| Resemblance { earlier, request, then: Some(OnLookalike::Hold) }))
}

/// Returns the action that an answer names, unless it has turned out not to have been performed.
fn settled_by(
    answer: &RepeatAnswer,
    candidate: &Candidate<'_>,
    view: &dyn View,
) -> StoreResult<Option<Resemblance>> {
    let Some(id) = answer.same_as else { return Ok(None) };
    // The action has no row if it was pruned just as the answer was given. It is then completed.
    let pruned = || {
        let blank = Action::blank(candidate.identity.clone(), candidate.run, 0, answer.answered_at);
        Action { id, status: Status::Completed, ..blank }
    };
    let earlier = current(id, view, candidate.now)?.unwrap_or_else(pruned);
    let earlier = Some(earlier).filter(Action::may_ever_have_happened);
    Ok(earlier.map(|earlier| Resemblance { earlier, request: answer.request, then: None }))
}
