//! The parts of the effective config that say what comes of an effect: its outcome, its example, its
//! undo and its caps.

use serde_json::{Map, Value, json};

use super::effective::{duration, merge, texts_or_null};
use crate::policy::caps::Cap;
use crate::policy::keys::template::{JsonTemplate, ValueSource};
use crate::policy::outcomes::example::Example;
use crate::policy::outcomes::settlement::SettlementRules;
use crate::policy::outcomes::undo::{Undo, UndoBody};
use crate::policy::rules::condition::Condition;

pub fn outcomes_json(outcomes: &SettlementRules) -> Value {
    let SettlementRules {
        by_status,
        by_grpc_status,
        retry_when,
        failure_when,
        success_when,
        external_id,
    } = outcomes;
    let by_status =
        by_status.iter().map(|(statuses, settlement)| (statuses.to_string(), settlement));
    let by_grpc_status =
        by_grpc_status.iter().map(|(status, settlement)| (status.to_string(), settlement));
    json!({
        "settle": table_or_null(by_status.chain(by_grpc_status)),
        "retry_when": retry_when.as_ref().map(Condition::to_json),
        "failure_when": failure_when.as_ref().map(Condition::to_json),
        "success_when": success_when.as_ref().map(Condition::to_json),
        "external_id": external_id.as_ref().map(ToString::to_string),
    })
}

pub fn example_json(example: &Example) -> Value {
    let Example { status, headers, json, text } = example;
    let headers =
        headers.iter().map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
    json!({
        "status": status.as_u16(),
        "headers": table_or_null(headers),
        "json": json.as_ref().map(JsonTemplate::to_json),
        "text": text,
    })
}

pub fn undo_json(undo: &Undo) -> Value {
    let Undo {
        when,
        method,
        url,
        command,
        tool,
        body,
        set_headers,
        copy_headers,
        outcomes,
        already_undone_when,
    } = undo;
    let body = match body {
        UndoBody::Empty => Value::Null,
        UndoBody::Form(pairs) => {
            json!({"form": table_or_null(pairs.iter().map(|(name, value)| (name, value)))})
        }
        UndoBody::Json(json) if tool.is_some() => json!({"arguments": json.to_json()}),
        UndoBody::Json(json) => json!({"json": json.to_json()}),
    };
    let own = json!({
        "when": when.as_ref().map(Condition::to_json),
        "method": tool.is_none().then_some(method.as_str()),
        "url": url.as_ref().map(ToString::to_string),
        "command": texts_or_null(command),
        "tool": tool,
        "set_headers": table_or_null(set_headers.iter().map(|(name, secret)| (name, secret))),
        "already_undone_when": already_undone_when.as_ref().map(Condition::to_json),
        "copy_headers": texts_or_null(copy_headers),
    });
    merge([own, body, outcomes_json(outcomes)])
}

pub fn cap_json(cap: &Cap) -> Value {
    let Cap { name, action_types, calls, sum, by, max, warn_at, per, window, over } = cap;
    json!({
        "name": name,
        "action_types": texts_or_null(action_types),
        "calls": texts_or_null(calls),
        "sum": sum.as_ref().map(ValueSource::name),
        "by": by.as_ref().map(ValueSource::name),
        "max": max,
        "warn_at": warn_at,
        "per": per,
        "window": window.map(duration),
        "over": over,
    })
}

/// Returns the pairs as an object of strings, or null if there are none.
pub fn table_or_null(pairs: impl Iterator<Item = (impl ToString, impl ToString)>) -> Value {
    let table: Map<_, _> =
        pairs.map(|(name, value)| (name.to_string(), json!(value.to_string()))).collect();
    if table.is_empty() { Value::Null } else { Value::Object(table) }
}
