//! `continuum claim`.

use std::sync::Arc;

use crate::app::home::{Home, named_gateway, run_or_inherited};
use crate::cli::args;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::ledger::actions::claim::{ClaimReply, ClaimRequest};
use crate::model::action::{Grant, Status};
use crate::model::text::closest;
use crate::ops::agent::claim::{claim, expected};
use crate::ops::agent::runs;
use crate::protocol::body::document::Scalar;
use crate::store::Access;
use crate::surfaces::api::client::{self, CallError, GatewayUrl};

pub async fn run(home: &Home, args: args::Claim, out: &mut Out) -> Outcome {
    let subject = format!("{} '{}'", args.action_type, args.key);
    let expect =
        expected(args.expect.iter().map(|(field, value)| (field.as_str(), Scalar::text(value))))
            .map_err(Failure::usage)?;
    let request = ClaimRequest {
        action_type: args.action_type,
        key: args.key,
        run: run_or_inherited(args.run_id)?,
        stated_tenant: args.tenant,
        expect: Some(expect).filter(|expect| !expect.is_empty()),
        grant: args.grant.zip(args.grant_scope).map(|(id, scope)| Grant { id, scope }),
        pinning: args.pinning,
        particulars: Default::default(),
    };

    let reply = match named_gateway()? {
        Some(gateway) => through_gateway(&gateway, &request).await?,
        None => in_store(home, request).await?,
    };
    let (exit, words) = match (&reply.reason, reply.status) {
        _ if reply.proceed => {
            let id = reply.action_id.map(|id| format!(" as {id}")).unwrap_or_default();
            (Exit::Fine, format!("{subject} is claimed in run '{}'{id}", reply.run_id))
        }
        (Some(reason), _) => (Exit::NeedsPerson, reason.clone()),
        (None, Some(Status::Completed)) => {
            let receipt =
                reply.external_id.as_ref().map(|id| format!(" as {id}")).unwrap_or_default();
            (Exit::AlreadyCompleted, format!("{subject} is already completed{receipt}"))
        }
        (None, Some(Status::InFlight)) => {
            (Exit::Wait, format!("{subject} is in flight; ask again shortly"))
        }
        (None, _) => (
            Exit::NeedsPerson,
            format!("the outcome of {subject} is unknown; see `continuum actions`"),
        ),
    };
    out.either(
        &reply,
        format!("{}: {words}", if reply.proceed { "proceed" } else { "do not proceed" }),
    )?;
    if reply.proceed && !reply.routed {
        say(
            "note: no route has this action type, so no gateway will perform it; unless a hook reports its outcome, use `continuum resolve`",
        );
    }
    Ok(exit)
}

async fn in_store(home: &Home, mut request: ClaimRequest) -> Result<ClaimReply, Failure> {
    let policy = home.config(false)?.bound_to(request.stated_tenant.clone())?.policy;
    let types = policy.types.keys().map(|name| name.as_str());
    if let Some(meant) = closest(request.action_type.as_str(), types)
        .filter(|_| !policy.types.contains_key(&request.action_type))
    {
        say(format!("note: did you mean the action type `{meant}`?"));
    }
    let store = Arc::new(home.store(Access::Write, &policy.limits)?);
    if request.run.is_none() && policy.bound_tenant.is_some() {
        request.run = Some(runs::choose(&store, policy.bound_tenant.clone()).await?);
    }
    let reply = claim(&store, Arc::new(policy), request).await;
    store.finish_withdrawals().await;
    reply?.map_err(|missing| Failure::no_such_run(&missing.0))
}

async fn through_gateway(
    gateway: &GatewayUrl,
    request: &ClaimRequest,
) -> Result<ClaimReply, Failure> {
    client::claim(gateway, request).await.map_err(|error| match error {
        CallError::Refused(ref refusal) if refusal.http_status < 500 => Failure::usage(error),
        CallError::Refused(_) => Failure::error(error),
        CallError::Unreachable(..) => Failure::error(format!(
            "{error}; start it, or unset CONTINUUM_URL to use the ledger file"
        )),
    })
}
