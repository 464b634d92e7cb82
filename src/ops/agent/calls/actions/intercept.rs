//! The call `intercept_action`, with which an agent claims an effect before performing it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::reported_result;
use crate::ledger::StoreResult;
use crate::ledger::actions::claim::{ClaimReply, ClaimRequest, Denial, UnroutedOptions};
use crate::ledger::actions::report::is_within_reach;
use crate::ledger::actions::types::routed_scope;
use crate::model::action::{Grant, Pinning, Status};
use crate::model::ids::{ActionId, ActionType, Key, Label, RunId};
use crate::ops::agent::calls::error::InvalidParam;
use crate::ops::agent::calls::param_types::{RawObject, ScalarParam};
use crate::ops::agent::calls::{AnswerError, Call, CallContext, python};
use crate::ops::agent::claim;
use crate::ops::recovery::RunError;
use crate::policy::Policy;
use crate::policy::keys::arguments::Arguments;
use crate::policy::keys::template::{Dialect, Template};

/// Claim a side effect before you perform it, such as a payment, a message or a deployment. Perform
/// it only if `proceed` is true, and follow `guidance` either way. Claim once for each attempt.
#[derive(Deserialize, JsonSchema)]
pub struct InterceptAction {
    run_id: RunId,
    /// The kind of effect, such as send_invoice.
    action_type: ActionType,
    /// The call's arguments. With no `key`, they are what makes two calls the same.
    arguments: Option<RawObject>,
    /// What makes two calls the same, such as invoice:42. Give one wherever you can: reworded arguments are another action.
    key: Option<ScalarParam>,
    /// In place of `key`: a template that makes it from `arguments`, such as invoice:{number}.
    key_template: Option<String>,
    /// True allows the effect once in each run, and false once across all runs. A route's own scope overrides this.
    #[serde(default = "default_scoped_to_run")]
    scoped_to_run: bool,
    /// Fields that the request's body, or a gated tool's input, must have, with their values.
    expect: Option<BTreeMap<String, ScalarParam>>,
    /// The versions that you are running under.
    pinning: Option<Pinning>,
    /// A single-use grant that this claim takes.
    grant: Option<Grant>,
}

fn default_scoped_to_run() -> bool {
    true
}

/// Whether the effect may be performed, and what is known of earlier attempts at it.
#[derive(Serialize, JsonSchema)]
pub struct InterceptReply {
    run_id: RunId,
    action_type: ActionType,
    key: Key,
    proceed: bool,
    /// The value to give to the calls that settle the action. It is the same as `action_id`.
    action_key: Option<ActionId>,
    action_id: Option<ActionId>,
    status: Option<Status>,
    /// Whether the gateway sends the request and records its outcome.
    routed: bool,
    guidance: &'static str,
    external_id: Option<String>,
    previous_result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_code: Option<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grant_id: Option<Label>,
}

impl InterceptAction {
    /// Returns the key to claim, with what else the ledger needs in order to recognize a repeat.
    ///
    /// The key is the `key` parameter, if that is given. Otherwise it is made from the arguments: by
    /// `key_template` or the action type's own template if there is one, and else as a digest of all the arguments.
    fn derive_key(&self, context: &CallContext) -> Result<(Key, UnroutedOptions), AnswerError> {
        let policy = &context.policy;
        let json = self.arguments.as_ref().map_or("{}", RawObject::json);
        let arguments = Arguments::parse(json, &policy.limits).map_err(InvalidParam::Arguments)?;
        let mut options = UnroutedOptions {
            is_run_scoped: self.scoped_to_run,
            texts: arguments.document.texts().into_iter().map(Into::into).collect(),
            arguments: policy.caps_on(&self.action_type).next().map(|_| arguments.document.clone()),
            ..UnroutedOptions::default()
        };
        if let Some(ScalarParam(key)) = &self.key {
            return Ok((key.as_str().parse().map_err(InvalidParam::Key)?, options));
        }

        if let Some(written) = &self.key_template {
            let template =
                Template::parse(written, Dialect::Native).map_err(InvalidParam::KeyTemplate)?;
            return Ok((
                arguments.key_from(&template).map_err(InvalidParam::UnfilledKey)?,
                options,
            ));
        }

        let snapshot = context.snapshot()?;
        let directories = context.base_directories();
        let (digest_key, respellings) =
            arguments.keys(&directories, snapshot.salt()).ok_or(InvalidParam::NoKey)?;
        options.respellings = respellings;
        options.python_arguments = Some(python::hashed_arguments(&arguments, &directories));

        // A route or a gate looks for a claim under its template's key, and would find no other.
        let action_type = &self.action_type;
        let key = match key_templates(policy, action_type)[..] {
            [template] => {
                // The effect may have been claimed under the digest before its type had a template.
                options.respellings.push(digest_key);
                arguments.key_from(template).map_err(|reason| InvalidParam::UnfilledTemplate {
                    action_type: action_type.clone(),
                    reason,
                })?
            }
            [] if routed_scope(action_type, policy, &*snapshot)?.is_none() => digest_key,
            // The type has several templates, or only another gateway's config has its route.
            _ => return Err(InvalidParam::UnknownTemplate(action_type.clone()).into()),
        };
        Ok((key, options))
    }
}

/// Returns the key templates that routes and gates have for an action type. If they all make the
/// same keys, only one is returned.
fn key_templates<'a>(policy: &'a Policy, action_type: &'a ActionType) -> Vec<&'a Template> {
    let of_routes = policy.routes_of(action_type).map(|route| &route.key_template);
    let gates = policy.gates.values().filter(|gate| gate.action_type == *action_type);
    let mut templates: Vec<_> = of_routes.chain(gates.map(|gate| &gate.key_template)).collect();
    templates.dedup_by_key(|template| template.recipe());
    templates
}

impl Call for InterceptAction {
    type Reply = InterceptReply;

    fn answer(self, context: &CallContext) -> Result<InterceptReply, AnswerError> {
        context.check_run(&self.run_id)?;
        let (key, options) = self.derive_key(context)?;
        let Self { run_id, action_type, expect, pinning, grant, .. } = self;
        let expect = expect.map(|fields| {
            claim::parse_expected_fields(
                fields.iter().map(|(name, value)| (name.as_str(), Ok(value.0.clone()))),
            )
        });
        let request = ClaimRequest {
            action_type: action_type.clone(),
            key: key.clone(),
            run: Some(run_id.clone()),
            stated_tenant: None,
            expect: expect.transpose().map_err(InvalidParam::Expect)?,
            grant: grant.clone(),
            pinning,
            unrouted: options,
        };
        let reply = context
            .wait_for_go_ahead(claim::claim(
                &context.store,
                context.policy.clone(),
                &context.workspace,
                request,
            ))?
            .map_err(|missing| RunError::NoSuchRun(missing.0))?;
        if reply.reason_code == Some(Denial::BudgetExhausted) {
            return Err(AnswerError::BudgetExhausted(reply.reason.unwrap_or_default()));
        }

        let previous_result = previous_result(&reply, &run_id, context)?;
        let is_gated = context.policy.gates.values().any(|gate| gate.action_type == action_type);
        // The gateway's port does not offer `reconcile_action`.
        let can_reconcile = context.is_local();
        let guidance = guidance(&reply, is_gated, can_reconcile);
        let is_in_doubt =
            !reply.proceed && matches!(reply.status, Some(Status::Unknown | Status::Started));
        let doubt = is_in_doubt.then(|| format!("{action_type} '{key}' may have been performed"));
        let denied_grant = grant.filter(|_| reply.reason_code == Some(Denial::GrantDenied));
        Ok(InterceptReply {
            run_id,
            action_type,
            key,
            proceed: reply.proceed,
            action_key: reply.action_id,
            action_id: reply.action_id,
            status: reply.status,
            routed: reply.routed,
            guidance,
            external_id: reply.external_id,
            previous_result,
            reason: reply.reason.or(doubt),
            reason_code: reply.reason_code,
            grant_id: denied_grant.map(|grant| grant.id),
        })
    }
}

/// Returns the stored result of an action that the claim found completed. The result is withheld if
/// the action belongs to another agent or tenant than `run` does.
fn previous_result(
    reply: &ClaimReply,
    run: &RunId,
    context: &CallContext,
) -> StoreResult<Option<Box<RawValue>>> {
    let (Some(Status::Completed), Some(action_id)) = (reply.status, reply.action_id) else {
        return Ok(None);
    };
    let snapshot = context.snapshot()?;
    let Some(action) = snapshot.action(action_id)? else { return Ok(None) };
    if !is_within_reach(&action, run, &context.policy, &*snapshot)? {
        return Ok(None);
    }
    reported_result(&action, &*snapshot)
}

/// Tells the model what to do next.
fn guidance(reply: &ClaimReply, is_gated: bool, can_reconcile: bool) -> &'static str {
    if reply.proceed && reply.routed {
        return "Send the request through the gateway, which records what comes of it.";
    }
    if reply.proceed && is_gated {
        return "Call the tool once. Its hook records what comes of it.";
    }
    if reply.proceed {
        return "Perform it once, then call complete_action or fail_action with this action_key.";
    }
    if reply.reason.is_some() {
        return "Do not perform it. The reason says what to do.";
    }
    match reply.status {
        Some(Status::Completed) => {
            "It is already done. Do not perform it again; go on with its receipt."
        }
        Some(Status::InFlight) => "It is being performed. Do not repeat it; ask again shortly.",
        _ if reply.routed || !can_reconcile => {
            "It may have happened. Do not repeat it. A probe or a person must settle it; tell the user."
        }
        _ => {
            "It may have happened. Do not repeat it. Look at what it would have changed, then call reconcile_action, or tell the user."
        }
    }
}
