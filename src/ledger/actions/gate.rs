//! The gate before a coding agent's tool: one claim lets one call through, and its end settles it.

use std::sync::Arc;
use std::time::Duration;

use super::doubt::{as_of, other_holder};
use super::lookup::{Sought, in_runs};
use super::repeats::may_claim_again;
use super::report;
use super::tenancy::Tenancy;
use super::types::routed_scope;
use crate::ledger::operator::authority::spent_among;
use crate::ledger::operator::halt;
use crate::ledger::python::imported_keys::forebear;
use crate::ledger::refusals::{self, claim_command, why_in_doubt};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Scope, Status, ToolCall};
use crate::model::event::{Fact, Gated, Origin, Reported};
use crate::model::ids::{ActionId, ActionType, Identity, Key, Nonce, RunId, Tenant};
use crate::model::refusal::Refusal;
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
    fn find(
        &self,
        view: &dyn View,
        now: Timestamp,
    ) -> StoreResult<Result<(Identity, Option<Action>), Refusal>> {
        let Self { run, policy, action_type, key, .. } = self;
        let named = key.memory_tenant();
        let tenants = (policy.bound_tenant.as_ref(), None);
        let tenancy = match Tenancy::of(tenants, named.as_ref().map(Tenant::as_str), run, view)? {
            Ok(tenancy) => tenancy,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let of_route = routed_scope(action_type, policy, view)?;
        let (scope, has_route) = (of_route.unwrap_or(Scope::Run), of_route.is_some());
        Sought { tenancy: &tenancy, run, action_type, key, respellings: &[], scope, has_route }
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
}

pub struct Admit {
    pub id: Nonce,
    pub gated: GatedCall,
    pub input: Arguments,
    /// The input as the Python CONTINUUM hashed it, for a claim that had no key.
    pub python_arguments: String,
    /// With no word of the call by then, its action is unknown.
    pub timeout: Duration,
}

impl Command for Admit {
    /// The error says why the call may not go ahead, and what to do.
    type Outcome = Result<ActionId, String>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { id, gated, input, python_arguments, timeout } = self;
        let (identity, action) = match gated.find(view, now)? {
            Ok(found) => found,
            Err(refusal) => return Ok(Err(refusal.message())),
        };
        let may_repeat = |action: &Action| may_claim_again(&gated.policy, action, now);
        let blocks = |other: &Action| !other.status.is_dormant() && !may_repeat(other);
        // A ledger may have been imported, or another run's action settled, since the claim was made.
        let mut holder = other_holder(&identity, view, now, blocks)?;
        for arguments in [None, Some(python_arguments.as_str())] {
            holder = holder.or(forebear(&identity, arguments, view)?.filter(blocks));
        }
        if identity.run.is_none() {
            let is_done = |other: &Action| other.status == Status::Completed && blocks(other);
            holder = holder.or(in_runs(&identity, view)?.into_iter().find(is_done));
        }
        let action =
            action.filter(|action| action.status != Status::Completed || !may_repeat(action));
        let action = match holder {
            Some(holder) if action.as_ref().is_none_or(|it| it.status.is_dormant()) => holder,
            _ => match action {
                Some(action) => action,
                None => {
                    let advice = gated.how_to_claim();
                    return Ok(Err(format!("{identity} has no ledger claim. {advice}")));
                }
            },
        };
        if let Some(why) = obstacle(&action, gated).filter(|_| !may_repeat(&action)) {
            return Ok(Err(format!("{identity} {why}")));
        }
        if let Some(refusal) = halt::objection(&gated.run, &[], view)? {
            return Ok(Err(refusal.message()));
        }
        // A routed claim's pins are on the request, and the gateway checks them.
        if let Some(field) = input.0.breaks(&action.expect, view.salt()).filter(|_| !action.routed)
        {
            return Ok(Err(format!(
                "{identity} was claimed with another value for `{field}`. Call it with that value."
            )));
        }
        if let Some(spent) = spent_among(|| input.0.texts(), Some(action.id), view)? {
            return Ok(Err(refusals::authority_consumed(&identity, &spent).message()));
        }
        let passed = Gated {
            attempt: action.attempt,
            call: gated.call.clone(),
            deadline: (!action.routed).then(|| now.plus(*timeout)),
            permit_id: Some(*id),
        };
        let step = Steps::after(action.id, Some(&action)).next(passed);
        draft.log(&action.run_id, Origin::Deterministic, Fact::ActionGated(step));
        Ok(Ok(action.id))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.gated.run)
    }
}

fn obstacle(action: &Action, gated: &GatedCall) -> Option<String> {
    Some(match action.status {
        Status::Started if action.tool_call.is_none() => return None,
        Status::Started => {
            format!("has had the one call that its claim allows. {}", gated.how_to_claim())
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
        status @ (Status::Failed | Status::Compensated) => {
            format!(
                "has no ledger claim: previous attempt closed ({status}). {}",
                gated.how_to_claim()
            )
        }
    })
}

/// A call has ended. That settles its action only if the gate let this very call through.
pub struct Conclude {
    pub gated: GatedCall,
    pub is_ok: bool,
}

impl Command for Conclude {
    /// The action's new status, if it has one.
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
        let elsewhere = in_runs(&identity, view)?.into_iter().map(|it| as_of(it, view, now));
        let is_current = |it: &Action| it.tool_call.as_ref() == Some(call);
        let is_its =
            |it: &Action| !it.routed && (is_current(it) || it.earlier_calls.contains(call));
        let Some(action) = found.into_iter().chain(elsewhere).find(is_its) else { return Ok(None) };
        // A tool can fail after its effect, so an error frees nothing.
        let (status, cause) = match (self.is_ok, action.status) {
            (_, Status::Completed | Status::Compensated) => return Ok(None),
            (true, _) if action.cause != Some(Cause::ToolFailed) => (Status::Completed, None),
            (false, Status::InFlight) if is_current(&action) => {
                (Status::Unknown, Some(Cause::ToolFailed))
            }
            _ => return Ok(None),
        };
        let attempt = action.attempt;
        let report =
            Reported { attempt, status, cause, external_id: None, result: None, note: None };
        report::log(&action, report, draft);
        Ok(Some(status))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.gated.run)
    }
}
