//! Tells a GraphQL response that rejects the whole operation from one whose errors may have come
//! after the write took effect. Both usually have the status 200.

use crate::protocol::body::document::{Document, children};
use crate::protocol::body::json::Json;

/// The kind that a config uses for an error in the document or its variables. A server finds those
/// before it runs anything.
const INVALID: &str = "invalid";

/// Returns an object's member, or the last one if the name is repeated.
fn member<'a>(json: &'a Json, name: &str) -> Option<&'a Json> {
    children(json, name).pop()
}

/// Whether the response shows that the operation was rejected with one of these `kinds` of error.
///
/// It must have no result, and every error must be of a listed kind and not come from a field
/// inside a result. An error's kind is its `type`, or else its `extensions.code`. Returns `None` if
/// the body is not a JSON object.
pub fn is_rejected_with(kinds: &[String], body: &Document) -> Option<bool> {
    let Document::Json(root @ Json::Object(_)) = body else { return None };
    let Some(Json::List(errors)) = member(root, "errors") else { return Some(false) };
    let data = member(root, "data");
    let has_result = match data {
        None | Some(Json::Null) => false,
        Some(Json::Object(results)) => {
            results.iter().any(|(name, result)| &**name != "__typename" && *result != Json::Null)
        }
        Some(_) => true,
    };
    let is_listed = |kind: &str| kinds.iter().any(|listed| listed == kind);
    let is_rejection = |error: &Json| {
        // A response with no `data` member was either rejected before it ran, or the server
        // crashed. Only a rejection points at `locations` in the document.
        if data.is_none() && member(error, "locations").is_some() && is_listed(INVALID) {
            return true;
        }
        let is_inside_result =
            matches!(member(error, "path"), Some(Json::List(steps)) if steps.len() > 1);
        let kind = member(error, "type").or_else(|| member(member(error, "extensions")?, "code"));
        !is_inside_result && matches!(kind, Some(Json::Text(kind)) if is_listed(kind))
    };
    Some(!has_result && !errors.is_empty() && errors.iter().all(is_rejection))
}
