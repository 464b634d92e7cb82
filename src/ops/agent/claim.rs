//! Claiming an effect before it is performed, and the JSON in which a claim reaches a gateway.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::ledger::actions::claim::{Claim, ClaimReply, ClaimRequest};
use crate::ledger::actions::withdraw::Withdraw;
use crate::ledger::runs::NoSuchRun;
use crate::model::action::{Grant, Pinning};
use crate::model::ids::{ActionType, BadId, RunId, Tenant};
use crate::model::mistake::Mistake;
use crate::model::text::without_bom;
use crate::ops::recovery::revalidate::revalidate;
use crate::ops::recovery::workspace::Workspace;
use crate::policy::Policy;
use crate::protocol::body::document::{FieldError, Scalar};
use crate::protocol::body::field::FieldPath;
use crate::store::{AccessError, Store, new_nonce};

const MAX_EXPECTED_FIELDS: usize = 64;

/// Why a claim is not well formed.
#[derive(Debug, thiserror::Error)]
pub enum InvalidClaim {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("`key` {0}")]
    KeyNotScalar(#[source] FieldError),
    #[error(transparent)]
    Key(#[from] BadId),
    #[error("expect `{name}`: {source}")]
    ExpectedField { name: String, source: Mistake },
    #[error("expect `{name}` {source}; give text, a number or a boolean for a field like a.b")]
    ExpectedValue { name: String, source: FieldError },
    #[error("a claim can expect up to {MAX_EXPECTED_FIELDS} fields, each once")]
    TooManyOrRepeatedFields,
}

/// Claims an effect under the claimer's `policy`. The reply says whether the agent may proceed.
///
/// If the caller gives up waiting and the claim is committed anyway, the claim is withdrawn, since
/// the agent never heard that it could proceed.
pub async fn claim(
    store: &Arc<Store>,
    policy: Arc<Policy>,
    workspace: &Workspace,
    request: ClaimRequest,
) -> Result<Result<ClaimReply, NoSuchRun>, AccessError> {
    let permit_id = new_nonce()?;
    // A routed action can harmlessly be claimed again, so only a claim for an effect that the agent
    // performs itself needs withdrawing.
    let withdrawal = move |reply: Result<ClaimReply, NoSuchRun>| {
        let action_id = reply.ok().filter(|reply| reply.proceed && !reply.routed)?.action_id?;
        Some(Withdraw { action_id, permit_id })
    };
    let mut command = Claim::new(permit_id, request, policy);
    let deadline = Instant::now() + command.policy.limits.duplicate_wait;
    loop {
        let reply = store.run_or_withdraw(command.clone(), withdrawal).await?;
        let Ok(ClaimReply { revalidation: Some(due), .. }) = reply else { return Ok(reply) };
        if command.is_just_revalidated && Instant::now() >= deadline {
            return Err(AccessError::Overloaded);
        }
        revalidate(store, &command.policy, workspace, due).await?;
        command.is_just_revalidated = true;
    }
}

/// A claim as it is sent in JSON. `V` is a raw JSON value when reading, and a string when writing.
///
/// An unknown field is refused, so that a misspelt `expect` cannot pass for a claim that expects
/// nothing. This struct's name appears in the parse errors that a client is shown.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire<V> {
    action_type: ActionType,
    key: V,
    run_id: Option<RunId>,
    tenant: Option<Tenant>,
    expect: Option<BTreeMap<String, V>>,
    grant: Option<Grant>,
    pinning: Option<Pinning>,
}

/// Reads a claim that was posted to a gateway.
pub fn from_json(bytes: &[u8]) -> Result<ClaimRequest, InvalidClaim> {
    let wire: Wire<&RawValue> = serde_json::from_slice(without_bom(bytes))?;
    let key = scalar(wire.key).map_err(InvalidClaim::KeyNotScalar)?;
    let key = key.as_str().parse()?;
    let expect = wire
        .expect
        .map(|fields| {
            parse_expected_fields(fields.iter().map(|(name, value)| (name.as_str(), scalar(value))))
        })
        .transpose()?;
    Ok(ClaimRequest {
        action_type: wire.action_type,
        key,
        run: wire.run_id,
        stated_tenant: wire.tenant,
        expect,
        grant: wire.grant,
        pinning: wire.pinning,
        unrouted: Default::default(),
    })
}

/// Writes a claim as [`from_json`] reads it.
pub fn to_json(request: &ClaimRequest) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Wire {
        action_type: request.action_type.clone(),
        key: request.key.as_str(),
        run_id: request.run.clone(),
        tenant: request.stated_tenant.clone(),
        expect: request.expect.as_ref().map(|expect| {
            expect.iter().map(|(field, value)| (field.to_string(), value.as_str())).collect()
        }),
        grant: request.grant.clone(),
        pinning: request.pinning.clone(),
    })
}

/// Reads a JSON string, number or boolean. A number is read from its text, so it loses no digit.
pub(super) fn scalar(value: &RawValue) -> Result<Scalar, FieldError> {
    match value.get() {
        "null" => Err(FieldError::Null),
        "true" => Ok(Scalar::Bool(true)),
        "false" => Ok(Scalar::Bool(false)),
        text if text.starts_with('"') => {
            Scalar::text(&serde_json::from_str::<String>(text).map_err(|_| FieldError::NotText)?)
        }
        text if text.starts_with(['[', '{']) => Err(FieldError::NotScalar),
        digits => Scalar::number(digits),
    }
}

/// Checks a claim's `expect`: the fields that the request must have, each with its value.
pub fn parse_expected_fields<'a>(
    fields: impl Iterator<Item = (&'a str, Result<Scalar, FieldError>)>,
) -> Result<Vec<(FieldPath, Scalar)>, InvalidClaim> {
    let mut expected: Vec<(FieldPath, Scalar)> = Vec::new();
    for (name, value) in fields {
        let field = FieldPath::parse(name)
            .map_err(|source| InvalidClaim::ExpectedField { name: name.into(), source })?;
        let is_repeated = expected.iter().any(|(earlier, _)| *earlier == field);
        if is_repeated || expected.len() == MAX_EXPECTED_FIELDS {
            return Err(InvalidClaim::TooManyOrRepeatedFields);
        }
        let value =
            value.map_err(|source| InvalidClaim::ExpectedValue { name: name.into(), source })?;
        expected.push((field, value));
    }
    Ok(expected)
}
