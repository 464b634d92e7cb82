//! `continuum claim`: asks for permission to perform an effect. The exit code is the answer.

use std::sync::Arc;

use crate::app::home::Home;
use crate::app::variables::{gateway_for_calls, run_or_inherited};
use crate::cli::args::ClaimArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::ledger::actions::claim::{ClaimReply, ClaimRequest};
use crate::model::action::{Grant, Status};
use crate::model::text::closest;
use crate::ops::agent::claim::{claim, parse_expected_fields};
use crate::ops::agent::runs;
use crate::ops::operator::tenants;
use crate::protocol::body::document::Scalar;
use crate::store::{Access, blocking};
use crate::surfaces::api::client::{self, CallError, GatewayUrl};

pub fn run(home: &Home, args: ClaimArgs, out: &mut Output) -> CliResult {
    let subject = format!("{} '{}'", args.action_type, args.key);
    let fields = args.expect.iter().map(|(field, value)| (field.as_str(), Scalar::text(value)));
    let expect = parse_expected_fields(fields).map_err(CliError::usage)?;
    let request = ClaimRequest {
        action_type: args.action_type,
        key: args.key,
        run: run_or_inherited(args.run_id)?,
        stated_tenant: args.tenant,
        expect: (!expect.is_empty()).then_some(expect),
        grant: args.grant.zip(args.grant_scope).map(|(id, scope)| Grant { id, scope }),
        pinning: args.pinning,
        unrouted: Default::default(),
    };

    let reply = match gateway_for_calls()? {
        Some(gateway) => claim_through_gateway(&gateway, &request)?,
        None => claim_in_store(home, request)?,
    };
    let (exit, explanation) = interpret(&reply, &subject);
    let answer = if reply.proceed { "proceed" } else { "do not proceed" };
    out.json_or_line(&reply, format!("{answer}: {explanation}"))?;
    if reply.proceed && !reply.routed {
        say(
            "note: no route has this action type, so no gateway will perform it; unless a hook reports its outcome, use `continuum resolve`",
        );
    }
    Ok(exit)
}

/// Returns the exit code for a reply, and a sentence that explains it.
fn interpret(reply: &ClaimReply, subject: &str) -> (Exit, String) {
    if reply.proceed {
        let id = reply.action_id.map(|id| format!(" as {id}")).unwrap_or_default();
        return (Exit::Success, format!("{subject} is claimed in run '{}'{id}", reply.run_id));
    }
    if let Some(reason) = &reply.reason {
        return (Exit::NeedsPerson, reason.clone());
    }
    match reply.status {
        Some(Status::Completed) => {
            let receipt =
                reply.external_id.as_ref().map(|id| format!(" as {id}")).unwrap_or_default();
            (Exit::AlreadyCompleted, format!("{subject} is already completed{receipt}"))
        }
        Some(Status::InFlight) => {
            (Exit::Wait, format!("{subject} is in flight; ask again shortly"))
        }
        _ => (
            Exit::NeedsPerson,
            format!("the outcome of {subject} is unknown; see `continuum actions`"),
        ),
    }
}

fn claim_in_store(home: &Home, mut request: ClaimRequest) -> Result<ClaimReply, CliError> {
    let mut policy = home.config()?.policy;
    tenants::bind(&mut policy, request.stated_tenant.clone())?;
    let known_types = policy.types.keys().map(|name| name.as_str());
    if !policy.types.contains_key(&request.action_type)
        && let Some(meant) = closest(request.action_type.as_str(), known_types)
    {
        say(format!("note: did you mean the action type `{meant}`?"));
    }
    let store = Arc::new(home.store_for(Access::Write, &policy)?);
    // The ledger would default to the newest open run, which may belong to another tenant.
    if request.run.is_none() && policy.bound_tenant.is_some() {
        request.run = Some(blocking::wait(runs::choose(&store, policy.bound_tenant.clone()))?);
    }
    let reply = blocking::wait(claim(&store, Arc::new(policy), &home.workspace()?, request));
    // A claim that timed out may still commit. It must be withdrawn before this process exits.
    blocking::wait(store.finish_withdrawals());
    reply?.map_err(|missing| CliError::no_such_run(&missing.0))
}

fn claim_through_gateway(
    gateway: &GatewayUrl,
    request: &ClaimRequest,
) -> Result<ClaimReply, CliError> {
    blocking::wait(client::claim(gateway, request)).map_err(|error| match error {
        CallError::Refused(ref refusal) if refusal.http_status < 500 => CliError::usage(error),
        CallError::Refused(_) => CliError::error(error),
        CallError::Unreachable(..) => CliError::error(format!(
            "{error}; start it, or unset CONTINUUM_URL to use the ledger file"
        )),
    })
}
