//! `intercept_action`: a claim, under a key or under the call's arguments.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::result_of;
use crate::ledger::actions::claim::{ClaimReply, ClaimRequest, Denial, Particulars};
use crate::ledger::actions::report::is_within_reach;
use crate::ledger::actions::types::routed_scope;
use crate::model::action::{Grant, Pinning, Status};
use crate::model::ids::{ActionId, ActionType, Key, Label, RunId};
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::context::no_such_run;
use crate::ops::agent::calls::params::{Object, Word, invalid};
use crate::ops::agent::calls::{Call, CallerKind, Context};
use crate::ops::agent::claim;
use crate::policy::keys::arguments::Arguments;
use crate::policy::keys::template::Template;

/// Claim a side effect before you perform it, such as a payment, a message or a deployment. Perform
/// it only if `proceed` is true, and follow `guidance` either way. Claim once for each attempt.
#[derive(Deserialize, JsonSchema)]
pub struct Intercept {
    run_id: RunId,
    /// The kind of effect, such as send_invoice.
    action_type: ActionType,
    /// The call's arguments. With no `key`, they are what makes two calls the same.
    arguments: Option<Object>,
    /// What makes two calls the same, such as invoice:42. Give one wherever you can: reworded arguments are another action.
    key: Option<Word>,
    /// False makes it once for all runs. A route's own scope goes before this.
    #[serde(default = "yes")]
    scoped_to_run: bool,
    /// Fields that the request's body, or a gated tool's input, must have, with their values.
    expect: Option<BTreeMap<String, Word>>,
    /// The versions that you are running under.
    pinning: Option<Pinning>,
    /// A single-use grant that this claim takes.
    grant: Option<Grant>,
}

fn yes() -> bool {
    true
}

#[derive(Serialize, JsonSchema)]
pub struct Intercepted {
    run_id: RunId,
    action_type: ActionType,
    key: Key,
    proceed: bool,
    /// What the calls that settle it take. It is the same as `action_id`.
    action_key: Option<ActionId>,
    action_id: Option<ActionId>,
    status: Option<Status>,
    /// Whether the gateway sends and settles it.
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

impl Intercept {
    fn name(&self, context: &Context) -> Result<(Key, Particulars), Refusal> {
        let given = self.arguments.as_ref().map_or("{}", |it| it.0.get());
        let arguments = Arguments::parse(given, &context.policy.limits)
            .map_err(|why| invalid(format!("`arguments`: {why}")))?;
        let mut particulars = Particulars {
            is_run_scoped: self.scoped_to_run,
            texts: arguments.0.texts().into_iter().map(Into::into).collect(),
            ..Particulars::default()
        };
        if let Some(Word(key)) = &self.key {
            return Ok((key.as_str().parse().map_err(invalid)?, particulars));
        }
        // The gateway and the gate look for the key of their template, and would find no other.
        let (policy, snapshot) = (&context.policy, context.snapshot()?);
        let routes = policy.routes_of(&self.action_type).map(|route| &route.key_template);
        let gates = policy.gates.values().filter(|gate| gate.action_type == self.action_type);
        let mut templates: Vec<&Template> =
            routes.chain(gates.map(|gate| &gate.key_template)).collect();
        templates.dedup_by_key(|template| template.recipe());
        let places = context.places();
        let (digest, others) =
            arguments.keys(&places, snapshot.salt()).ok_or_else(|| invalid("Give a `key`"))?;
        (particulars.python_arguments, particulars.respellings) =
            (Some(arguments.as_python(&places)), others);
        let key = match templates[..] {
            [template] => {
                // It may have been performed before its type had the template.
                particulars.respellings.push(digest);
                arguments.render(template)
            }
            [] if routed_scope(&self.action_type, policy, &*snapshot)?.is_none() => Ok(digest),
            _ => Err("its key has a template that is not known here, or more than one".into()),
        };
        Ok((
            key.map_err(|why| {
                invalid(format!("Give the `key` of this {}: {why}", self.action_type))
            })?,
            particulars,
        ))
    }
}

impl Call for Intercept {
    type Reply = Intercepted;

    fn answer(self, context: &Context) -> Result<Intercepted, Refusal> {
        context.check(&self.run_id)?;
        let (key, particulars) = self.name(context)?;
        let Self { run_id, action_type, expect, pinning, grant, .. } = self;
        let expect = expect.map(|all| {
            claim::expected(all.iter().map(|(name, it)| (name.as_str(), Ok(it.0.clone()))))
        });
        let request = ClaimRequest {
            action_type: action_type.clone(),
            key: key.clone(),
            run: Some(run_id.clone()),
            stated_tenant: None,
            expect: expect.transpose().map_err(invalid)?,
            grant: grant.clone(),
            pinning,
            particulars,
        };
        let reply = context.wait_for_go_ahead(claim::claim(
            &context.store,
            context.policy.clone(),
            request,
        ))?;
        let reply = reply.map_err(|missing| no_such_run(&missing.0))?;
        if reply.reason_code == Some(Denial::BudgetExhausted) {
            return Err(Refusal::new(Code::BudgetExhausted, reply.reason.unwrap_or_default(), ""));
        }
        let mut previous_result = None;
        if let (Some(Status::Completed), Some(id)) = (reply.status, reply.action_id) {
            let snapshot = context.snapshot()?;
            if let Some(action) = snapshot.action(id)?
                && is_within_reach(&action, &run_id, &context.policy, &*snapshot)?
            {
                previous_result = result_of(&action, &*snapshot)?;
            }
        }
        let is_gated = context.policy.gates.values().any(|gate| gate.action_type == action_type);
        let guidance = guidance(&reply, is_gated, matches!(context.seat, CallerKind::Local));
        let ClaimReply {
            proceed, status, action_id, external_id, routed, reason_code, reason, ..
        } = reply;
        let in_doubt = (!proceed && matches!(status, Some(Status::Unknown | Status::Started)))
            .then(|| format!("{action_type} '{key}' may have been performed"));
        Ok(Intercepted {
            run_id,
            action_type,
            key,
            proceed,
            action_key: action_id,
            action_id,
            status,
            routed,
            guidance,
            external_id,
            previous_result,
            reason: reason.or(in_doubt),
            grant_id: grant.map(|it| it.id).filter(|_| reason_code == Some(Denial::GrantDenied)),
            reason_code,
        })
    }
}

fn guidance(reply: &ClaimReply, is_gated: bool, can_reconcile: bool) -> &'static str {
    match (reply.status, reply.routed) {
        (_, true) if reply.proceed => {
            "Send the request through the gateway, which records what comes of it."
        }
        (_, false) if reply.proceed && is_gated => {
            "Call the tool once. Its hook records what comes of it."
        }
        (_, false) if reply.proceed => {
            "Perform it once, then call complete_action or fail_action with this action_key."
        }
        _ if reply.reason.is_some() => "Do not perform it. The reason says what to do.",
        (Some(Status::Completed), _) => {
            "It is already done. Do not perform it again; go on with its receipt."
        }
        (Some(Status::InFlight), _) => {
            "It is being performed. Do not repeat it; ask again shortly."
        }
        (_, routed) if routed || !can_reconcile => {
            "It may have happened. Do not repeat it. A probe or a person must settle it; tell the user."
        }
        _ => {
            "It may have happened. Do not repeat it. Look at what it would have changed, then call reconcile_action, or tell the user."
        }
    }
}
