//! What the Python CONTINUUM's events say of each action, read so that nothing which may have been
//! performed comes over as free.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ledger::python::imported_keys::key_hash;
use crate::model::action::{Grant, Pinning, Status};
use crate::model::digest::Digest;
use crate::model::event::Carried;
use crate::model::ids::{ActionType, Key};
use crate::python::canonical_json::quoted;

const MAX_RECEIPT_BYTES: usize = 1024;

#[derive(Deserialize)]
pub struct Payload {
    pub key: Digest,
    pub status: String,
    action_type: String,
    action_id: Option<String>,
    external_id: Option<String>,
    rendered_key: Option<String>,
    #[serde(default)]
    grant: Value,
    #[serde(default)]
    pinning: Value,
    #[serde(default)]
    action: Detail,
}

#[derive(Default, Deserialize)]
struct Detail {
    last_error: Option<String>,
    arguments: Option<Box<RawValue>>,
}

/// One key in one run.
pub struct History {
    pub carried: Carried,
    /// The sequence of its latest event, and the status that it gave.
    pub last: (u64, String),
    /// It was completed or in doubt, and nobody who looked has said otherwise.
    may_be_done: bool,
    /// Its hash is of its arguments, so only a claim with no key can meet it.
    pub is_keyless: bool,
}

#[derive(Default)]
pub struct Actions(pub HashMap<Digest, History>);

/// Its gateway wrote `METHOD target -> status` there, and a target can hold a secret.
fn receipt(external_id: Option<String>) -> Option<String> {
    let is_request = |text: &str| {
        let method =
            text.split_once(' ').filter(|_| text.contains(" -> ")).map(|(method, _)| method);
        method.is_some_and(|method| method.bytes().all(|b| b.is_ascii_uppercase()))
    };
    external_id
        .filter(|text| !is_request(text) && text.len() <= MAX_RECEIPT_BYTES && !text.contains('\0'))
}

/// Where the key itself is known, the hash of its spelling here.
fn respelled(payload: &Payload, action_type: &ActionType, run: &str) -> Option<Digest> {
    let written = payload.rendered_key.as_ref()?;
    let scope = [None, Some(run)]
        .into_iter()
        .find(|it| key_hash(action_type, written, *it) == payload.key)?;
    Some(key_hash(action_type, written.parse::<Key>().ok()?.as_str(), scope))
}

fn is_keyless(payload: &Payload, run: &str) -> bool {
    let (arguments, action_type) = (
        payload.action.arguments.as_ref().map_or("{}", |it| it.get()),
        quoted(&payload.action_type),
    );
    ["null".into(), quoted(run)].iter().any(|scope| {
        Digest::of(
            format!(r#"{{"arguments":{arguments},"scope":{scope},"type":{action_type}}}"#)
                .as_bytes(),
        ) == payload.key
    })
}

impl Actions {
    /// The error says why it cannot be carried over.
    pub fn add(
        &mut self,
        run: &str,
        (sequence, kind): (u64, &str),
        payload: Payload,
    ) -> Result<(), String> {
        let action_type: ActionType =
            payload.action_type.parse().map_err(|error| format!("{error}"))?;
        let key_hash = respelled(&payload, &action_type, run);
        let is_keyless = is_keyless(&payload, run);
        let history = self.0.entry(payload.key).or_insert_with(|| History {
            carried: Carried {
                action_type,
                key_hash: payload.key,
                status: Status::Unknown,
                source_action_id: None,
                external_id: None,
                grants: Vec::new(),
                pinning: Pinning::new(),
            },
            last: (0, String::new()),
            may_be_done: false,
            is_keyless,
        });
        // Its gateway took these for certain failures, though the upstream may have acted.
        let error =
            payload.action.last_error.filter(|_| kind == "ACTION_RECORDED").unwrap_or_default();
        let is_unclear =
            ["408", "409", "499"].iter().any(|it| error == format!("upstream rejected: HTTP {it}"));
        let is_clear =
            matches!(payload.status.as_str(), "planned" | "started" | "failed" | "compensated");
        history.may_be_done =
            !is_clear || is_unclear || (history.may_be_done && kind == "ACTION_RECORDED");
        let carried = &mut history.carried;
        carried.status = match payload.status.as_str() {
            "completed" => Status::Completed,
            "failed" | "planned" if !history.may_be_done => Status::Failed,
            "compensated" => Status::Compensated,
            _ => Status::Unknown,
        };
        carried.key_hash = key_hash.unwrap_or(carried.key_hash);
        carried.source_action_id = payload.action_id.and_then(|id| id.parse().ok());
        carried.external_id =
            receipt(payload.external_id).filter(|_| carried.status == Status::Completed);
        let grant = serde_json::from_value::<Grant>(payload.grant).ok();
        carried.grants.extend(grant.filter(|grant| !carried.grants.contains(grant)));
        if let Ok(pinning) = serde_json::from_value(payload.pinning) {
            carried.pinning = pinning;
        }
        history.last = (sequence, payload.status);
        Ok(())
    }
}

/// A key with no scope can have a history in several runs. Each is given the one that blocks most.
pub fn agree<'a>(runs: impl Iterator<Item = &'a mut Actions>) {
    let mut all: Vec<_> =
        runs.flat_map(|run| run.0.values_mut().map(|it| &mut it.carried)).collect();
    all.sort_by_key(|carried| (carried.key_hash.0, std::cmp::Reverse(carried.status.weight())));
    for same in all.chunk_by_mut(|a, b| a.key_hash == b.key_hash) {
        let Some((first, others)) = same.split_first_mut() else { continue };
        for other in others {
            (other.status, other.external_id) = (first.status, first.external_id.clone());
        }
    }
}
