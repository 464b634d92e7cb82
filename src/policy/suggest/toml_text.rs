//! Rules written out as TOML.

use serde_json::{Value, json};

use super::names::OPERATION_HEADER;
use super::{NewAllow, NewRoute, Sightings, Suggestions};
use crate::model::text::counted;
use crate::policy::rules::rule::OnDuplicate;

/// A table of the fields that are not null, and a blank line.
pub fn table(heading: String, fields: &Value) -> Vec<String> {
    [vec![heading], assignments(fields), vec![String::new()]].concat()
}

fn assignments(table: &Value) -> Vec<String> {
    let fields = table.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let assignment = |(name, value): (&String, &Value)| {
        let is_bare = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
        let name = if is_bare { name.clone() } else { json!(name).to_string() };
        format!("{name} = {}", inline(value))
    };
    fields.map(assignment).collect()
}

fn inline(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{ {} }}", assignments(value).join(", ")),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(",")),
        _ => value.to_string(),
    }
}

/// Each is TOML or a comment, so they can be appended to a config.
pub fn lines(Suggestions { allow, routes, unguarded_writes, .. }: &Suggestions) -> Vec<String> {
    let mut lines = Vec::new();
    for NewAllow { host, prefix, methods, websocket, connect_only, seen } in allow {
        if *connect_only {
            lines.push("# Only a refused tunnel was seen. --learn shows what is inside; if it is not HTTP, it needs tunnel = true.".into());
        }
        let fields = json!({
            "host": host,
            "prefix": Some(prefix).filter(|prefix| *prefix != "/"),
            "methods": Some(methods).filter(|methods| methods.len() > 2),
            "websocket": websocket.then_some(true),
            "agents": agents(seen),
        });
        lines.extend(table(format!("[[allow]]  # {}", counted(seen.count, "request")), &fields));
    }
    for route in routes {
        let NewRoute {
            host,
            place,
            methods,
            operation,
            action_type,
            key_template,
            on_duplicate,
            seen,
            ..
        } = route;
        lines.extend(cautions(route));
        let when = operation
            .as_ref()
            .map(|name| json!({"field": format!("@header.{OPERATION_HEADER}"), "equals": name}));
        let fields = json!({ "host": host, "path": place.get("path"),
            "prefix": place.get("prefix"),
            "methods": methods,
            "agents": agents(seen),
            "when": when,
            "action_type": action_type,
            "key_template": key_template,
            "claim": "auto",
            "on_duplicate": Some(on_duplicate).filter(|mode| **mode == OnDuplicate::Send),
        });
        lines.extend(table(format!("[[routes]]  # {}", counted(seen.count, "request")), &fields));
    }
    if !unguarded_writes.is_empty() {
        lines.push(
            "# An allow let these by unguarded. Give a route to any that has a side effect.".into(),
        );
    }
    for write in unguarded_writes {
        lines.push(format!(
            "#   {} {}{}  ({})",
            write.method,
            write.host,
            write.path,
            counted(write.count, "time")
        ));
    }
    lines
}

/// The comments above a route, which say how it could swallow or repeat a write.
fn cautions(NewRoute { key_template, on_duplicate, candidates, .. }: &NewRoute) -> Vec<String> {
    let mut lines = Vec::new();
    if *on_duplicate == OnDuplicate::Send {
        lines.push("# This reads or sets a state, so every request is sent and none is replayed. If a repeat would".into());
        lines.push("# do harm, as when it appends or charges, set on_duplicate = \"replay\" and check the key.".into());
        return lines;
    }
    lines.push(
        "# Check the key: two calls with one key are one effect, and the second is not sent."
            .into(),
    );
    if key_template == "{@fingerprint}" {
        lines.push("# This rule can swallow a write: a repeat that is meant, word for word, gets the first answer.".into());
        lines.push("# If the call sets a state, add on_duplicate = \"send\"; if it may recur, add repeat_after = \"20h\".".into());
    } else {
        lines.push(format!("# This rule can swallow a write: a second, equal call for the same {key_template} gets the first answer."));
    }
    if !candidates.is_empty() {
        lines.push(format!("# The key could be made from: {{{}}}", candidates.join("} {")));
    }
    if candidates.iter().any(|name| name == "query" || name == "jsonrpc") {
        lines.push(
            "# If reads go here too (GraphQL, JSON-RPC), add a `when`, or they will be replayed."
                .into(),
        );
    }
    lines
}

fn agents(seen: &Sightings) -> Value {
    json!(Some(&seen.agents).filter(|agents| !agents.is_empty()))
}
