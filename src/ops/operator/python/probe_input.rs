//! The JSON that a command probe reads on its stdin. It has the shape of the Python CONTINUUM's
//! action, so that probes which were written for that project work unchanged.

use serde_json::{Value, json};

use crate::ledger::refusals::evidence;
use crate::model::action::Action;

/// Describes an action to a command probe. An action's arguments and result are never given, so
/// their fields are empty, and the probe is given the action's key instead.
pub fn describe(action: &Action) -> Value {
    json!({
        "action_id": action.id,
        "run_id": action.run_id,
        "action_type": action.identity.action_type,
        "key": action.identity.key,
        "tenant": action.identity.tenant,
        "attempt": action.attempt,
        "upstream_key": action.upstream_key.as_ref().map(|key| key.value),
        "status": action.status,
        "external_id": action.external_id,
        "side_effect_uncertain": true,
        "last_error": action.cause.map(|cause| evidence(Some(cause), action.http_status)),
        "created_at": action.created_at,
        "started_at": action.created_at,
        "completed_at": null,
        "arguments": {},
        "arguments_hash": null,
        "dep_scope": null,
        "result": null,
        "result_hash": null,
        "compensated_by": [],
    })
}
