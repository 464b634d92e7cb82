//! Writes rules as TOML, for `continuum suggest`, `continuum check` and the dashboard.
//!
//! The result is a list of lines, and the caller escapes control characters in each line as it shows
//! it. Comments quote what agents sent, so they are never split into lines here: a line break in
//! that text must not end the comment and start a rule.

use serde_json::{Value as JsonValue, json};
use toml_edit::{Array, InlineTable, Item, Key, Table, Value};

use super::names::OPERATION_HEADER;
use super::{AllowDraft, Occurrences, RouteDraft, Suggestions, UnguardedWrite};
use crate::model::text::counted;
use crate::policy::rules::rule::OnDuplicate;

/// Returns the lines of a table: `heading`, each of the object's fields that is not null, and a
/// blank line.
pub fn table(heading: String, fields: &JsonValue) -> Vec<String> {
    let mut table = Table::new();
    for (key, value) in entries(fields) {
        table.insert_formatted(&key, Item::Value(value));
    }
    let mut lines = vec![heading];
    lines.extend(table.to_string().lines().map(String::from));
    lines.push(String::new());
    lines
}

/// Converts the fields of a JSON object. TOML has no null, so null fields are left out.
fn entries(object: &JsonValue) -> impl Iterator<Item = (Key, Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter_map(|(name, value)| Some((to_key(name), to_value(value)?)))
}

fn to_key(name: &str) -> Key {
    if name.contains(['"', '\\']) { double_quoted(name) } else { Key::new(name) }
}

fn to_value(json: &JsonValue) -> Option<Value> {
    Some(match json {
        JsonValue::Null => return None,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64()?.into(),
        },
        JsonValue::String(text) => double_quoted(text),
        JsonValue::Array(items) => {
            let mut array = Array::new();
            for item in items.iter().filter_map(to_value) {
                array.push_formatted(item.decorated("", ""));
            }
            array.into()
        }
        JsonValue::Object(_) => entries(json).collect::<InlineTable>().into(),
    })
}

/// Makes a key or a string that is written in double quotes and on one line. Left to itself,
/// `toml_edit` may choose single quotes or several lines, but it keeps the style of what it parses.
fn double_quoted<T: std::str::FromStr + for<'a> From<&'a str>>(text: &str) -> T {
    // A JSON string is a TOML string too, except that TOML wants DEL escaped.
    let literal = json!(text).to_string().replace('\u{7f}', "\\u007f");
    literal.parse().unwrap_or_else(|_| text.into())
}

/// Returns the suggestions as lines. Each is TOML or a comment, so they can be appended to a config.
pub fn lines(suggestions: &Suggestions) -> Vec<String> {
    let mut lines = Vec::new();
    for allow in &suggestions.allow {
        if allow.connect_only {
            lines.push("# Only a refused tunnel was seen. --learn shows what is inside; if it is not HTTP, it needs tunnel = true.".into());
        }
        lines.extend(allow_table(allow));
    }
    for route in &suggestions.routes {
        lines.extend(cautions(route));
        lines.extend(route_table(route));
    }
    if !suggestions.unguarded_writes.is_empty() {
        lines.push(
            "# An allow let these by unguarded. Give a route to any that has a side effect.".into(),
        );
    }
    for UnguardedWrite { method, host, path, count } in &suggestions.unguarded_writes {
        lines.push(format!("#   {method} {host}{path}  ({})", counted(*count, "time")));
    }
    lines
}

/// Writes an `[[allow]]` table, without the fields that have their default values.
fn allow_table(allow: &AllowDraft) -> Vec<String> {
    // A draft always has GET and HEAD, which are the default methods.
    let has_more_methods = allow.methods.len() > 2;
    let fields = json!({
        "host": allow.host,
        "prefix": (allow.prefix != "/").then_some(&allow.prefix),
        "methods": has_more_methods.then_some(&allow.methods),
        "websocket": allow.websocket.then_some(true),
        "agents": agents(&allow.seen),
    });
    table(format!("[[allow]]  # {}", counted(allow.seen.count, "request")), &fields)
}

fn route_table(route: &RouteDraft) -> Vec<String> {
    let when = route
        .operation
        .as_ref()
        .map(|name| json!({"field": format!("@header.{OPERATION_HEADER}"), "equals": name}));
    let fields = json!({
        "host": route.host,
        "path": route.path_field.get("path"),
        "prefix": route.path_field.get("prefix"),
        "methods": route.methods,
        "agents": agents(&route.seen),
        "when": when,
        "action_type": route.action_type,
        "key_template": route.key_template,
        "claim": "auto",
        "on_duplicate": (route.on_duplicate == OnDuplicate::Send).then_some(route.on_duplicate),
    });
    table(format!("[[routes]]  # {}", counted(route.seen.count, "request")), &fields)
}

/// Returns the comments above a route, which warn how it could drop or repeat a write.
fn cautions(route: &RouteDraft) -> Vec<String> {
    let RouteDraft { key_template, on_duplicate, candidates, .. } = route;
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

/// Returns the agents that sent the requests, or null if there are none to name.
fn agents(seen: &Occurrences) -> JsonValue {
    json!((!seen.agents.is_empty()).then_some(&seen.agents))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_is_one_line_and_text_stays_text() {
        let fields = json!({
            "absent": null,
            "a.b:1": "x\"\n[[allow]]\\\u{7f}",
            "a\"b": [1, true, "'", []],
            "when": {"field": "é", "one_of": [{"a": 1}, {"b": 2}], "exists": null},
        });
        assert_eq!(
            table("[t]".into(), &fields),
            [
                "[t]",
                r#""a.b:1" = "x\"\n[[allow]]\\\u007f""#,
                r#""a\"b" = [1,true,"'",[]]"#,
                r#"when = { field = "é", one_of = [{ a = 1 },{ b = 2 }] }"#,
                "",
            ]
        );
    }
}
