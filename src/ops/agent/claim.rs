//! Claiming an effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::ledger::actions::claim::{Claim, ClaimReply, ClaimRequest};
use crate::ledger::actions::withdraw::Withdraw;
use crate::ledger::runs::NoSuchRun;
use crate::model::action::{Grant, Pinning};
use crate::model::ids::{ActionType, RunId, Tenant};
use crate::model::text::without_bom;
use crate::policy::Policy;
use crate::protocol::body::document::{Scalar, Unusable};
use crate::protocol::body::field::FieldPath;
use crate::store::{AccessError, Store, new_nonce};

const MAX_EXPECTED: usize = 64;

/// A claim in JSON. An unknown field is refused: a misspelt `expect` must not pass for none.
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

pub fn from_json(bytes: &[u8]) -> Result<ClaimRequest, String> {
    let bytes = without_bom(bytes);
    let wire: Wire<&RawValue> = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    let key = scalar(wire.key).map_err(|why| format!("`key` {why}"))?;
    let expect = wire
        .expect
        .as_ref()
        .map(|expect| expected(expect.iter().map(|(name, value)| (name.as_str(), scalar(value)))));
    Ok(ClaimRequest {
        action_type: wire.action_type,
        key: key.as_str().parse().map_err(|error| format!("{error}"))?,
        run: wire.run_id,
        stated_tenant: wire.tenant,
        expect: expect.transpose()?,
        grant: wire.grant,
        pinning: wire.pinning,
        particulars: Default::default(),
    })
}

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

pub fn scalar(value: &RawValue) -> Result<Scalar, Unusable> {
    match value.get() {
        "null" => Err(Unusable::Null),
        "true" => Ok(Scalar::Bool(true)),
        "false" => Ok(Scalar::Bool(false)),
        text if text.starts_with('"') => {
            Scalar::text(&serde_json::from_str::<String>(text).map_err(|_| Unusable::NotText)?)
        }
        text if text.starts_with(['[', '{']) => Err(Unusable::NotScalar),
        digits => Scalar::number(digits),
    }
}

/// Checks the fields and values that a claim expects.
pub fn expected<'a>(
    given: impl Iterator<Item = (&'a str, Result<Scalar, Unusable>)>,
) -> Result<Vec<(FieldPath, Scalar)>, String> {
    let mut expected: Vec<(FieldPath, Scalar)> = Vec::new();
    for (name, value) in given {
        let field =
            FieldPath::parse(name).map_err(|mistake| format!("expect `{name}`: {mistake}"))?;
        if expected.len() == MAX_EXPECTED || expected.iter().any(|(other, _)| *other == field) {
            return Err(format!("a claim can expect up to {MAX_EXPECTED} fields, each once"));
        }
        expected.push((
            field,
            value.map_err(|why| {
                format!(
                    "expect `{name}` {why}; give text, a number or a boolean for a field like a.b"
                )
            })?,
        ));
    }
    Ok(expected)
}

/// `policy` is the claimer's.
pub async fn claim(
    store: &Arc<Store>,
    policy: Arc<Policy>,
    request: ClaimRequest,
) -> Result<Result<ClaimReply, NoSuchRun>, AccessError> {
    let permit_id = new_nonce()?;
    // Claiming a routed action again is harmless, so only one that the agent performs is withdrawn.
    let withdrawal = move |reply: Result<ClaimReply, NoSuchRun>| {
        let action_id = reply.ok().filter(|reply| reply.proceed && !reply.routed)?.action_id?;
        Some(Withdraw { action_id, permit_id })
    };
    store.run_or_withdraw(Claim { id: permit_id, request, policy }, withdrawal).await
}
