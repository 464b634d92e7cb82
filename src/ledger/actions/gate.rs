//! The gate before a coding agent's tool. One claim lets one call through, and the end of that
//! call settles the action.

use std::sync::Arc;
use std::time::Duration;

use super::admission::{Candidate, Intent, Obstacle, Resemblance, WordedInput, admit};
use super::doubt::as_of;
use super::lookup::{ActionSearch, run_scoped_actions};
use super::repeats::may_claim_again;
use super::report;
use super::tenancy::Tenancy;
use super::types::routed_scope;
use crate::ledger::launches::holds::{HOLD_LIFETIME, Hold, log_hold};
use crate::ledger::plans::admission::{Placing, place_tool_call};
use crate::ledger::refusals::{claim_command, subject_of, why_in_doubt};
use crate::ledger::runs::revalidation::Revalidating;
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Scope, Status, ToolCall};
use crate::model::event::{Fact, GatePayload, Origin, ReportPayload};
use crate::model::ids::{ActionId, ActionType, Identity, Key, Nonce, RunId, Tenant};
use crate::model::refusal::Refusal;
use crate::model::repeat::{OnLookalike, PossibleRepeat};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::arguments::Arguments;

/// A call of a tool that needs a claim.
pub struct GatedCall {
    pub run: RunId,
    pub policy: Arc<Policy>,
    pub action_type: ActionType,
    pub key: Key,
    pub call: ToolCall,
}

impl GatedCall {
    /// Returns the identity that the call stands for, and its action if it has one.
    fn find(
        &self,
        view: &dyn View,
        now: Timestamp,
    ) -> StoreResult<Result<(Identity, Option<Action>), Refusal>> {
        let Self { run, policy, action_type, key, .. } = self;
        let in_key = key.memory_tenant();
        let tenancy = match Tenancy::of(
            policy,
            run,
            action_type,
            None,
            in_key.as_ref().map(Tenant::as_str),
            view,
        )? {
            Ok(tenancy) => tenancy,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let route_scope = routed_scope(action_type, policy, view)?;
        let scope = route_scope.unwrap_or(Scope::Run);
        let has_route = route_scope.is_some();
        ActionSearch {
            tenancy: &tenancy,
            run,
            action_type,
            key,
            respellings: &[],
            scope,
            has_route,
        }
        .find(view, now)
        .map(Ok)
    }

    fn how_to_claim(&self) -> String {
        let Self { run, action_type, key, .. } = self;
        let arguments = serde_json::json!({"run_id": run, "action_type": action_type, "key": key});
        format!(
            "Call continuum_intercept_action with {arguments}, or run `{}`. If that says to proceed, call the tool again.",
            claim_command(action_type, key, Some(run), None)
        )
    }

    /// Tells the agent why this action, or the lack of one, lets no call through.
    fn explain_status(&self, identity: &Identity, action: Option<&Action>) -> String {
        let Some(action) = action else {
            return format!("{identity} has no ledger claim. {}", self.how_to_claim());
        };
        let why = match action.status {
            Status::Started => {
                format!("has had the one call that its claim allows. {}", self.how_to_claim())
            }
            Status::Completed => {
                let receipt = action.external_id.as_ref().map(|id| format!(" as {id}"));
                format!("is already completed{}. Treat it as done.", receipt.unwrap_or_default())
            }
            Status::InFlight => "was let through to an earlier call, which used up the claim and has not been heard of since. Do not repeat it, even if that call showed an error. Wait, or tell the user.".into(),
            Status::Unknown => format!(
                "may have been performed (outcome unknown): {}. Do not repeat it. Find out what happened, and tell the user, who can settle it with `continuum resolve {}`.",
                why_in_doubt(action),
                action.id
            ),
            status @ (Status::Failed | Status::Compensated) => format!(
                "has no ledger claim: previous attempt closed ({status}). {}",
                self.how_to_claim()
            ),
        };
        format!("{identity} {why}")
    }

    /// Words an obstacle for an agent that is calling a tool rather than sending a request.
    fn explain(&self, obstacle: Obstacle, identity: Identity, action: Option<&Action>) -> String {
        match obstacle {
            Obstacle::HeldBy(holder) => self.explain_status(&identity, Some(&holder)),
            Obstacle::Unclaimed { .. } => self.explain_status(&identity, action),
            Obstacle::UnexpectedValue { field } => format!(
                "{identity} was claimed with another value for `{field}`. Call it with that value."
            ),
            Obstacle::Resembles(resemblance) if resemblance.then.is_none() => {
                let earlier = &resemblance.earlier;
                format!(
                    "{identity} is the same effect as an earlier call: {}",
                    self.explain_status(&earlier.identity, Some(earlier))
                )
            }
            Obstacle::RunBarred(_)
            | Obstacle::Superseded { .. }
            | Obstacle::Resembles(_)
            | Obstacle::Rekeyed(_)
            | Obstacle::AuthorityConsumed(_)
            | Obstacle::OutOfAttempts(_)
            | Obstacle::Planned(_)
            | Obstacle::Unmeasured(_)
            | Obstacle::Capped(_)
            | Obstacle::DryRun
            | Obstacle::Unvalidated(_)
            | Obstacle::GrantUsed { .. } => {
                obstacle.into_refusal(subject_of(identity, &self.run, action)).message()
            }
        }
    }
}

/// The command that decides whether a tool may be called.
pub struct PassGate {
    /// Names this go-ahead, so that it can be withdrawn if the agent never hears of it.
    pub id: Nonce,
    pub gated: GatedCall,
    pub input: Arguments,
    /// The input as the Python CONTINUUM hashed it, for a claim that had no key.
    pub python_arguments: String,
    /// If the call's end is not reported within this time, its action becomes unknown.
    pub timeout: Duration,
    /// The tool's `similarity`: the percentage of words in common from which a call is held.
    pub similarity: Option<u8>,
}

impl Command for PassGate {
    /// The error says why the call may not go ahead, and what to do.
    type Outcome = Result<ActionId, String>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { id, gated, input, python_arguments, timeout, similarity } = self;
        let (identity, action) = match gated.find(view, now)? {
            Ok(found) => found,
            Err(refusal) => return Ok(Err(refusal.message())),
        };
        let GatedCall { policy, run, .. } = gated;
        // A completed key that may be repeated is like a new one: the repeat needs its own claim.
        let action = action.as_ref().filter(|action| {
            action.status != Status::Completed || !may_claim_again(policy, action, now)
        });
        let worded = similarity.map(|percent| {
            let (request, words) = input.digest_and_words(view.salt());
            WordedInput { request, words, percent }
        });
        let intent = Intent::CallTool { input, python_arguments, worded: worded.as_ref() };
        // The call was charged when it was claimed.
        let draws = Ok([].as_slice());
        let placing = &action
            .map_or(Ok(Placing::Free), |own| place_tool_call(policy, run, own, now, view))?;
        let candidate = Candidate {
            intent,
            policy,
            run,
            identity: &identity,
            action,
            draws,
            placing,
            revalidating: Revalidating::Exempt,
            now,
        };

        if action.is_some_and(|own| candidate.is_blocked_by(own)) {
            return Ok(Err(gated.explain_status(&identity, action)));
        }
        // The claim was admitted too, but since then a ledger may have been imported, a run frozen,
        // or another run's action settled.
        if let Some(obstacle) = admit(&candidate, view)? {
            if let Obstacle::Resembles(resemblance) = &obstacle
                && resemblance.then.is_some()
                && let Err(refusal) = hold_call(run, &identity, resemblance, view, now, draft)?
            {
                return Ok(Err(refusal.message()));
            }
            return Ok(Err(gated.explain(obstacle, identity, action)));
        }
        let Some(action) = action else { return Ok(Err(gated.explain_status(&identity, None))) };

        let passed = GatePayload {
            attempt: action.attempt,
            call: gated.call.clone(),
            deadline: (!action.routed).then(|| now.plus(*timeout)),
            permit_id: Some(*id),
            words: worded.map(|worded| worded.words).unwrap_or_default(),
        };
        let step = Steps::after(action.id, Some(action)).next(passed);
        draft.log(&action.run_id, Origin::Deterministic, Fact::ActionGated(step));
        Ok(Ok(action.id))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.gated.run)
    }
}

/// Lists a tool call among the possible repeats that wait for a person. The call's claim stays open.
fn hold_call(
    run: &RunId,
    identity: &Identity,
    resemblance: &Resemblance,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> StoreResult<Result<(), Refusal>> {
    let repeat = PossibleRepeat {
        action_id: identity.id(),
        identity: identity.clone(),
        launch: None,
        earlier: resemblance.earlier.id,
        request: resemblance.request,
        then: OnLookalike::Hold,
        differences: Vec::new(),
        preview: None,
        expires_at: now.plus(HOLD_LIFETIME),
    };
    log_hold(Hold { run, repeat, is_waiting: false }, || None, view, now, draft)
}

/// The command that reports the end of a tool call. It settles the action only if the gate let
/// this very call through.
pub struct EndToolCall {
    pub gated: GatedCall,
    pub is_ok: bool,
}

impl Command for EndToolCall {
    /// The action's new status, or `None` if nothing has changed.
    type Outcome = Option<Status>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Option<Status>> {
        let call = &self.gated.call;
        let Ok((identity, found)) = self.gated.find(view, now)? else { return Ok(None) };
        // A newer run may have started while the tool was at work.
        let in_other_runs = run_scoped_actions(&identity, view)?;
        let in_other_runs = in_other_runs.into_iter().map(|action| as_of(action, view, now));
        let is_current_call = |action: &Action| action.tool_call.as_ref() == Some(call);
        let let_call_through = |action: &Action| {
            !action.routed && (is_current_call(action) || action.earlier_calls.contains(call))
        };
        let Some(action) = found.into_iter().chain(in_other_runs).find(let_call_through) else {
            return Ok(None);
        };
        // A tool can fail after its effect, so an error frees nothing.
        let (status, cause) = match (self.is_ok, action.status) {
            (_, Status::Completed | Status::Compensated) => return Ok(None),
            (true, _) if action.cause != Some(Cause::ToolFailed) => (Status::Completed, None),
            (false, Status::InFlight) if is_current_call(&action) => {
                (Status::Unknown, Some(Cause::ToolFailed))
            }
            _ => return Ok(None),
        };
        let attempt = action.attempt;
        let report =
            ReportPayload { attempt, status, cause, external_id: None, result: None, note: None };
        report::log_report(&action, report, draft);
        Ok(Some(status))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.gated.run)
    }
}
