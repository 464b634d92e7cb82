//! Works out the status of each action from the Python CONTINUUM's events.
//!
//! The reading is cautious: an action that may have been performed is never imported with a status
//! that would let its key be sent again.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::source::SourceEvent;
use crate::ledger::python::imported_keys::key_hash;
use crate::model::action::{Grant, Pinning, Status};
use crate::model::digest::Digest;
use crate::model::event::ImportPayload;
use crate::model::ids::{ActionType, BadId, Key};
use crate::python::canonical_json::quoted;

const MAX_RECEIPT_BYTES: usize = 1024;

/// Why an event about an action cannot be imported.
#[derive(Debug, thiserror::Error)]
pub enum ActionEventError {
    #[error(transparent)]
    Payload(#[from] serde_json::Error),
    #[error(transparent)]
    ActionType(#[from] BadId),
}

/// The payload of a Python event about an action. `expecting` is its name in a parse error.
#[derive(Deserialize)]
#[serde(expecting = "struct Payload")]
struct ActionPayload {
    /// The hash of the action's type, its scope, and its key or else its arguments.
    key: Digest,
    status: String,
    action_type: String,
    action_id: Option<String>,
    external_id: Option<String>,
    /// The key itself, which only later versions logged.
    rendered_key: Option<String>,
    #[serde(default)]
    grant: Value,
    #[serde(default)]
    pinning: Value,
    #[serde(default)]
    action: ActionDetail,
}

/// The payload's field `action`, which is the whole action as the Python CONTINUUM had it.
#[derive(Default, Deserialize)]
#[serde(expecting = "struct Detail")]
struct ActionDetail {
    last_error: Option<String>,
    arguments: Option<Box<RawValue>>,
}

/// What the events of one run say about one key.
pub struct ActionHistory {
    /// The action as it will be imported.
    pub carried: ImportPayload,
    /// The sequence of the latest event about the action.
    pub last_sequence: u64,
    /// The status that the latest event gave, in the Python CONTINUUM's words.
    pub last_status: String,
    /// Whether the action was ever completed or in doubt, and was not reconciled or compensated since.
    may_be_done: bool,
    /// Whether the hash is of the action's arguments. Only a claim with no key can then match it.
    pub is_keyless: bool,
}

/// The actions of one Python run, by the hash of their key.
#[derive(Default)]
pub struct ActionHistories(HashMap<Digest, ActionHistory>);

impl ActionHistories {
    pub fn iter(&self) -> impl Iterator<Item = &ActionHistory> {
        self.0.values()
    }

    pub fn get(&self, key_hash: &Digest) -> Option<&ActionHistory> {
        self.0.get(key_hash)
    }

    /// Applies the next event about an action. `run` is the run's name in the Python ledger.
    pub fn apply(&mut self, run: &str, event: &SourceEvent) -> Result<(), ActionEventError> {
        let payload: ActionPayload = serde_json::from_str(&event.payload)?;
        let action_type: ActionType = payload.action_type.parse()?;
        let normalized_hash = normalized_key_hash(&payload, &action_type, run);
        let is_keyless = is_keyless(&payload, run);
        let history = self.0.entry(payload.key).or_insert_with(|| ActionHistory {
            carried: ImportPayload {
                action_type,
                key_hash: payload.key,
                status: Status::Unknown,
                source_action_id: None,
                external_id: None,
                grants: Vec::new(),
                pinning: Pinning::new(),
            },
            last_sequence: 0,
            last_status: String::new(),
            may_be_done: false,
            is_keyless,
        });

        // The other events, a reconciliation or a compensation, come from someone who has looked.
        // Only those can clear an earlier doubt.
        let is_plain_record = event.kind == "ACTION_RECORDED";
        let is_completed_or_in_doubt =
            !matches!(payload.status.as_str(), "planned" | "started" | "failed" | "compensated");
        let is_ambiguous = payload.action.last_error.as_deref().is_some_and(is_ambiguous_failure);
        history.may_be_done =
            is_completed_or_in_doubt || (is_plain_record && (is_ambiguous || history.may_be_done));

        let carried = &mut history.carried;
        carried.status = match payload.status.as_str() {
            "completed" => Status::Completed,
            "failed" | "planned" if !history.may_be_done => Status::Failed,
            "compensated" => Status::Compensated,
            _ => Status::Unknown,
        };
        carried.key_hash = normalized_hash.unwrap_or(carried.key_hash);
        carried.source_action_id = payload.action_id.and_then(|id| id.parse().ok());
        carried.external_id = payload
            .external_id
            .filter(|id| carried.status == Status::Completed && is_usable_receipt(id));
        if let Ok(grant) = serde_json::from_value::<Grant>(payload.grant)
            && !carried.grants.contains(&grant)
        {
            carried.grants.push(grant);
        }
        if let Ok(pinning) = serde_json::from_value(payload.pinning) {
            carried.pinning = pinning;
        }
        history.last_sequence = event.head.sequence;
        history.last_status = payload.status;
        Ok(())
    }
}

/// Whether the Python gateway took this error for a certain failure, though the upstream may have acted.
fn is_ambiguous_failure(error: &str) -> bool {
    matches!(error.strip_prefix("upstream rejected: HTTP "), Some("408" | "409" | "499"))
}

/// Whether an external id may be imported. The Python gateway wrote `METHOD target -> status` in that
/// field, and such an id is dropped because the target can hold a secret.
fn is_usable_receipt(external_id: &str) -> bool {
    let starts_with_method = external_id
        .split_once(' ')
        .is_some_and(|(method, _)| method.bytes().all(|byte| byte.is_ascii_uppercase()));
    let describes_request = starts_with_method && external_id.contains(" -> ");
    !describes_request && external_id.len() <= MAX_RECEIPT_BYTES && !external_id.contains('\0')
}

/// Returns the hash that the action's key has once it is normalized as keys are here, so that a new
/// request finds it. Returns `None` unless the event has the key itself, and that key fits its hash.
fn normalized_key_hash(
    payload: &ActionPayload,
    action_type: &ActionType,
    run: &str,
) -> Option<Digest> {
    let written = payload.rendered_key.as_ref()?;
    let scope = [None, Some(run)]
        .into_iter()
        .find(|scope| key_hash(action_type, written, *scope) == payload.key)?;
    let normalized = written.parse::<Key>().ok()?;
    Some(key_hash(action_type, normalized.as_str(), scope))
}

/// Whether the action's hash is that of its arguments, with no scope or with the run as its scope.
fn is_keyless(payload: &ActionPayload, run: &str) -> bool {
    let arguments = payload.action.arguments.as_deref().map_or("{}", RawValue::get);
    let action_type = quoted(&payload.action_type);
    ["null".into(), quoted(run)].iter().any(|scope| {
        let hashed = format!(r#"{{"arguments":{arguments},"scope":{scope},"type":{action_type}}}"#);
        Digest::of(hashed.as_bytes()) == payload.key
    })
}

/// Makes the runs agree about each key. A key with no scope can have a history in several runs, and
/// each of them is given the status and receipt of the one that blocks a resend most surely.
pub fn unify_across_runs<'a>(runs: impl Iterator<Item = &'a mut ActionHistories>) {
    let mut actions: Vec<_> =
        runs.flat_map(|run| run.0.values_mut()).map(|history| &mut history.carried).collect();
    actions.sort_by_key(|action| (action.key_hash.0, Reverse(action.status.rank())));
    for same_key in actions.chunk_by_mut(|a, b| a.key_hash == b.key_hash) {
        let Some((strictest, others)) = same_key.split_first_mut() else { continue };
        for other in others {
            other.status = strictest.status;
            other.external_id = strictest.external_id.clone();
        }
    }
}
