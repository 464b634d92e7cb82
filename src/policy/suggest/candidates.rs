//! Finds the fields of a write that a key could be made from. Only their names leave this module,
//! and never their values.

use http::HeaderMap;

use crate::model::limits::Limits;
use crate::model::text::reads_as_words;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::FieldPath;
use crate::protocol::body::json::Json;
use crate::protocol::path::form_pairs;

const MAX_CANDIDATES: usize = 12;
/// How many names are examined in one object, form or query.
const MAX_NAMES: usize = 64;
const MAX_DEPTH: usize = 3;
const MAX_STEP_BYTES: usize = 32;
/// A key is logged in clear, so a field with one of these in its name is never suggested for a key.
const CREDENTIAL_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "secret",
    "token",
    "apikey",
    "auth",
    "signature",
    "card",
    "cvc",
    "session",
];
/// Words for things that are usually done only once, whose ids therefore make good keys.
const ONE_OFF_WORDS: [&str; 6] =
    ["order", "invoice", "reference", "external", "transaction", "payment"];

/// Returns the names of the fields that could make a key, best first, as a template would write
/// them. `body` is `None` if it was not read.
pub fn candidates(
    query: &str,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    limits: &Limits,
) -> Vec<String> {
    let mut names = Vec::new();
    match body.and_then(|body| Document::parse(headers, body, limits).ok()) {
        Some(Document::Json(root)) => collect_scalar_names(&root, &mut Vec::new(), &mut names),
        Some(Document::Form(pairs)) => {
            let fields =
                pairs.iter().take(MAX_NAMES).filter_map(|(name, _)| FieldPath::parse(name).ok());
            names.extend(fields.map(|field| field.to_string()));
        }
        Some(Document::Xml(xml, _)) => {
            collect_scalar_names(xml.as_json(), &mut Vec::new(), &mut names)
        }
        Some(Document::Opaque(_)) | None => {}
    }
    names.retain(|name| is_safe_to_show(name));
    let in_query =
        form_pairs(query).take(MAX_NAMES).filter_map(|(name, _)| String::from_utf8(name).ok());
    names
        .extend(in_query.filter(|name| is_safe_to_show(name)).map(|name| format!("@query.{name}")));
    let in_headers = headers.keys().map(|name| name.as_str()).filter(|name| {
        is_safe_to_show(name) && (name.ends_with("-id") || name.contains("idempotency"))
    });
    names.extend(in_headers.map(|name| format!("@header.{name}")));
    rank(&mut names);
    names
}

/// Sorts the names with the best first, removes duplicates, and keeps at most [`MAX_CANDIDATES`].
pub fn rank(names: &mut Vec<String>) {
    names.sort_by_cached_key(|name| (!identifies_effect(name), !is_id(name), name.clone()));
    names.dedup();
    names.truncate(MAX_CANDIDATES);
}

/// Whether the name suggests a value that differs between effects and stays the same across
/// retries. `order_id` and `invoiceNumber` do, and `order_total` and `customer_id` do not.
pub fn identifies_effect(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
    ONE_OFF_WORDS.iter().any(|word| {
        last.split_once(word).is_some_and(|(_, rest)| {
            matches!(rest.trim_start_matches(['_', '-']), "" | "id" | "no" | "number" | "ref")
        })
    })
}

pub fn is_id(name: &str) -> bool {
    name == "id" || [".id", "_id", "-id", "Id", "-key"].iter().any(|end| name.ends_with(end))
}

/// Whether a name is made of ordinary words and does not suggest a credential. A name can be
/// private data too, as in an object whose keys are e-mail addresses.
pub fn is_safe_to_show(name: &str) -> bool {
    let squeezed = name.to_ascii_lowercase().replace(['_', '-'], "");
    let is_step = |step: &str| {
        step == "0" || (!step.is_empty() && step.len() <= MAX_STEP_BYTES && reads_as_words(step))
    };
    name.split('.').count() <= MAX_DEPTH
        && name.split('.').all(is_step)
        && name != "key"
        && !CREDENTIAL_WORDS.iter().any(|word| squeezed.contains(word))
}

/// Adds the path of each string and number in `json` to `names`. `steps` is the path to `json`
/// itself. Only the first item of a list is examined.
fn collect_scalar_names<'a>(json: &'a Json, steps: &mut Vec<&'a str>, names: &mut Vec<String>) {
    let children: Vec<(&str, &Json)> = match json {
        Json::Text(_) | Json::Number(_) => return names.push(steps.join(".")),
        _ if steps.len() == MAX_DEPTH => return,
        Json::Object(members) => members
            .iter()
            .take(MAX_NAMES)
            .filter(|(name, _)| !name.contains('.'))
            .map(|(name, member)| (&**name, member))
            .collect(),
        Json::List(items) => items.first().map(|first| ("0", first)).into_iter().collect(),
        Json::Null | Json::Bool(_) | Json::BrokenText(_) => return,
    };
    for (name, child) in children {
        steps.push(name);
        collect_scalar_names(child, steps, names);
        steps.pop();
    }
}
