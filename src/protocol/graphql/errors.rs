//! Tells a GraphQL response that rejects the whole operation from one whose errors came after the write.

use crate::protocol::body::document::{Document, children};
use crate::protocol::body::json::Json;

/// The kind that stands for an error in the document or its variables, found before anything ran.
const INVALID: &str = "invalid";

fn member<'a>(json: &'a Json, name: &str) -> Option<&'a Json> {
    children(json, name).pop()
}

/// Whether the response has no result, and only errors of these `kinds`, none of them from inside a
/// result. An error's kind is its `type` or its `extensions.code`. Returns `None` if the body is no JSON object.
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
        // A response with no `data` at all never began to run, unless the server broke down, and
        // then it points at no place in the document.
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
