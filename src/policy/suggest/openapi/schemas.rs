//! Reads an operation's bodies for the fields that could make its key and its receipt.

use std::collections::{HashSet, VecDeque};

use serde_json::Value;

use super::document::{Document, entries, items};
use super::limits::{MAX_FIELD_STEPS, MAX_NAME_BYTES, MAX_SCHEMA_VISITS};

/// The usual names for the id of what a request made, best first.
const RECEIPT_FIELDS: [&str; 5] = ["id", "uuid", "sid", "data.id", "result.id"];

/// Lists the text and number fields of the operation's request body.
pub fn request_fields(document: &Document, operation: &Value) -> Vec<String> {
    let body = document.resolve(&operation["requestBody"]).unwrap_or(&Value::Null);
    let has_fields = |media_type: &str| media_type.contains("json") || media_type.contains("form");
    scalar_fields(document, body, has_fields)
}

/// Returns an `external_id` template for the operation, if its first 2xx response has an id.
pub fn receipt(document: &Document, operation: &Value) -> Option<String> {
    let successes = entries(&operation["responses"]).filter(|(status, _)| status.starts_with('2'));
    let (_, response) = successes.min_by_key(|(status, _)| *status)?;
    let response = document.resolve(response)?;
    let fields = scalar_fields(document, response, |media_type| media_type.contains("json"));
    let field = RECEIPT_FIELDS.into_iter().find(|name| fields.iter().any(|field| field == name));
    let has_location =
        entries(&response["headers"]).any(|(name, _)| name.eq_ignore_ascii_case("location"));
    let source = field.or(has_location.then_some("@header.Location"))?;
    Some(format!("{{{source}}}"))
}

/// Lists the text and number fields of a request body or a response, in the first media type that
/// `is_readable` accepts.
///
/// The walk follows `$ref`, `allOf`, `oneOf` and `anyOf`. It finishes each level of fields before
/// the next, so that a large schema loses its nested fields first to [`MAX_SCHEMA_VISITS`].
fn scalar_fields(document: &Document, body: &Value, is_readable: fn(&str) -> bool) -> Vec<String> {
    let media = entries(&body["content"])
        .find(|(media_type, _)| media_type.len() <= MAX_NAME_BYTES && is_readable(media_type));
    let mut pending = VecDeque::from_iter(media.map(|(_, media)| (Vec::new(), &media["schema"])));
    let mut visited = HashSet::new();
    let mut fields = Vec::new();
    while let Some((steps, schema)) = pending.pop_front() {
        if visited.len() == MAX_SCHEMA_VISITS {
            break;
        }
        // A schema that includes itself comes up again at the same field.
        if !visited.insert((steps.clone(), std::ptr::from_ref(schema))) {
            continue;
        }
        if !steps.is_empty() && is_scalar(schema) {
            fields.push(steps.join("."));
        }
        let parts = ["allOf", "oneOf", "anyOf"].into_iter().flat_map(|name| items(&schema[name]));
        for part in parts.chain(document.target_of(schema)) {
            pending.push_front((steps.clone(), part));
        }
        if steps.len() < MAX_FIELD_STEPS {
            let properties = entries(&schema["properties"]).filter(|(name, _)| is_plain_name(name));
            pending.extend(properties.map(|(name, child)| ([&steps[..], &[name]].concat(), child)));
        }
        pending.truncate(MAX_SCHEMA_VISITS);
    }
    fields
}

/// Whether a schema is for text or a number. In OpenAPI 3.1, `type` can be a list.
fn is_scalar(schema: &Value) -> bool {
    let mut types = items(&schema["type"]).chain([&schema["type"]]);
    types.any(|name| matches!(name.as_str(), Some("string" | "integer" | "number")))
}

/// Whether a name can stand in a template's placeholder as it is.
pub fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
