//! Chooses the fields of an operation's rule, and what a person must check about them.
//!
//! A document does not say what makes two calls the same effect. An id in the path or the body
//! often names only whom the effect is for, and as a key it would swallow every later effect for
//! them. So the key is always the fingerprint, and other fields are only listed as candidates.

use std::collections::BTreeSet;

use heck::ToSnakeCase;
use http::Method;
use serde_json::{Value, json};

use super::operations::{Operation, WriteDetails};
use super::parameters::Parameters;
use crate::policy::keys::template::ACCOUNT_HEADERS;
use crate::policy::rules::rule::OnDuplicate;
use crate::policy::suggest::candidates::{identifies_effect, is_id, is_safe_to_show, rank};
use crate::policy::suggest::host_field;
use crate::policy::suggest::names::{MAX_TYPE_BYTES, WriteShape, service};

/// These two are the presets' values. A job that runs daily is past the first one.
const REPEAT_AFTER: &str = "20h";
const LOOKALIKE_WITHIN_DURABLE: &str = "30d";
/// A document does not say how long the API keeps an idempotency key, and a resend after that time
/// would be a duplicate. This is long enough for a client's own retries.
const IDEMPOTENCY_WINDOW: &str = "5m";
const MAX_CANDIDATES: usize = 6;
const READ_VERBS: [&str; 7] = ["get", "list", "search", "query", "find", "lookup", "graphql"];
const WRITE_VERBS: [&str; 8] =
    ["create", "delete", "remove", "send", "cancel", "update", "trigger", "revoke"];

/// A drafted `[[allow]]` or `[[routes]]` table.
pub struct DraftRule {
    pub table: &'static str,
    /// The table's fields. A null field is left out.
    pub fields: Value,
    /// What a person must check, one paragraph each.
    pub checks: Vec<String>,
}

/// Drafts an operation's rule. A route gets an action type that is not yet in `used_types`, because
/// two routes with the same type would share their keys.
pub fn draft(operation: &Operation, used_types: &mut BTreeSet<String>) -> DraftRule {
    let host = host_field(&operation.server.base.origin);
    let fields = json!({
        "host": host,
        "path": operation.path.to_string(),
        "methods": [operation.method.as_str()],
    });
    let Some(write) = &operation.write else {
        return DraftRule { table: "[[allow]]", fields, checks: Vec::new() };
    };
    let mut route = DraftRule { table: "[[routes]]", fields, checks: Vec::new() };
    route.fields["action_type"] = action_type(operation, &host, used_types).into();
    route.fields["key_template"] = "{@fingerprint}".into();
    route.fields["claim"] = "auto".into();
    route.fields["external_id"] = json!(write.receipt);
    if matches!(operation.method, Method::PUT | Method::DELETE) {
        route.fields["on_duplicate"] = json!(OnDuplicate::Send);
        route
            .checks
            .push("every request is sent, even a repeat. Is twice the same as once?".into());
    } else {
        route.replay_repeats(operation, write);
        route.compare_headers(&write.parameters);
        route.use_idempotency_key(write);
    }
    route
}

impl DraftRule {
    fn replay_repeats(&mut self, operation: &Operation, write: &WriteDetails) {
        let same = Vec::from_iter(operation.path.parameters().map(|name| format!("@path.{name}")));
        self.fields["repeat_after"] = REPEAT_AFTER.into();
        self.fields["lookalike"] = json!({
            "same": (!same.is_empty()).then_some(same),
            "within": REPEAT_AFTER,
            "within_durable": LOOKALIKE_WITHIN_DURABLE,
        });
        let mut check = format!(
            "for {REPEAT_AFTER}, an identical request gets the first answer and is not sent."
        );
        // Some APIs update with POST, as in `POST /customers/{id}`.
        let ends_with_id = operation.path.masked_segments().last() == Some(&"*");
        if operation.method == Method::PATCH || ends_with_id {
            check.push_str(" If this sets a state, then A, B and A again ends at B.");
        }
        let candidates = candidates(write);
        if !candidates.is_empty() {
            check.push_str(&format!(" Candidates for the key: {{{}}}", candidates.join("} {")));
        }
        self.checks.push(check);
        if name_starts_with(operation, &READ_VERBS) {
            let check = "the name suggests a read, whose replayed answer would be stale. If it \
                only reads, make this an [[allow]] with the same host, path and methods.";
            self.checks.push(check.into());
        }
    }

    fn compare_headers(&mut self, parameters: &Parameters) {
        if !parameters.compared_headers.is_empty() {
            self.fields["match_headers"] = json!(parameters.compared_headers);
            let check = "remove from match_headers any header that changes when a call is retried.";
            self.checks.push(check.into());
        }
        // A route that sets `account_headers` loses the default ones, so they are listed again.
        let mut account_headers = Vec::from(ACCOUNT_HEADERS);
        for name in &parameters.account_headers {
            if !account_headers.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                account_headers.push(name);
            }
        }
        if account_headers.len() > ACCOUNT_HEADERS.len() {
            self.fields["account_headers"] = json!(account_headers);
        }
        if !parameters.per_try_headers.is_empty() {
            self.checks.push(format!(
                "requests that differ only in {} count as identical. Add to match_headers any \
                 that tells two effects apart.",
                parameters.per_try_headers.join(" or ")
            ));
        }
        if parameters.is_incomplete {
            let check = "some parameters could not be read. Add to match_headers any header that \
                tells two effects apart.";
            self.checks.push(check.into());
        }
    }

    fn use_idempotency_key(&mut self, write: &WriteDetails) {
        if let Some(header) = &write.parameters.idempotency_header {
            self.fields["idempotency_header"] = header.as_str().into();
            self.fields["idempotency_window"] = IDEMPOTENCY_WINDOW.into();
            self.checks.push(format!(
                "the gateway replaces {header}, so requests that differ only in it count as \
                 identical. If the agent chooses it, and not its SDK, use the key \
                 {{@header.{header}|@fingerprint}}. Set idempotency_window below the time for which \
                 the API keeps a key."
            ));
        }
        let mut names = write.body_fields.iter().chain(&write.parameters.query);
        if let Some(name) = names.find(|name| name.to_ascii_lowercase().contains("idempoten")) {
            self.checks.push(format!(
                "{name} is part of the fingerprint, so a retry with a new value is sent again. \
                 The agent must derive it from its task."
            ));
        }
    }
}

/// Lists the fields that look like ids, best first.
fn candidates(write: &WriteDetails) -> Vec<String> {
    let is_candidate =
        |name: &&String| (identifies_effect(name) || is_id(name)) && is_safe_to_show(name);
    let in_query = write.parameters.query.iter().filter(is_candidate);
    let mut names = Vec::from_iter(write.body_fields.iter().filter(is_candidate).cloned());
    names.extend(in_query.map(|name| format!("@query.{name}")));
    rank(&mut names);
    names.truncate(MAX_CANDIDATES);
    names
}

/// Names the action type after the `operationId` or, failing that, as `continuum suggest` does.
fn action_type(operation: &Operation, host: &str, used_types: &mut BTreeSet<String>) -> String {
    let segments = operation.path.masked_segments();
    let method = operation.method.as_str();
    let shape = WriteShape { host, method, segments: &segments, operation: None };
    let id = operation.id.to_snake_case();
    let by_id = format!("{}.{id}", service(host)).trim_start_matches('.').to_owned();
    let by_id = Some(by_id).filter(|name| name.is_ascii() && name.len() <= MAX_TYPE_BYTES);
    let [short, exact, with_host] = shape.type_names();
    let numbered = (used_types.len()..).map(|number| format!("{with_host}_{number}"));
    let names = by_id.into_iter().chain([short, exact, with_host.clone()]).chain(numbered);
    names
        .filter(|name| name.ends_with(|last: char| last.is_ascii_alphanumeric()))
        .find(|name| used_types.insert(name.clone()))
        .unwrap_or_default()
}

/// Whether a read is named like a write, as `GET /messages/send` and `deleteUser` are.
pub fn is_named_like_a_write(operation: &Operation) -> bool {
    operation.method == Method::GET && name_starts_with(operation, &WRITE_VERBS)
}

/// Whether the last segment of the path is one of `verbs`, or the `operationId` starts with one.
/// In an id such as `issues/create` or `issues.create`, only the last part counts.
fn name_starts_with(operation: &Operation, verbs: &[&str]) -> bool {
    let id = operation.id.rsplit(['/', '.']).next().unwrap_or_default().to_snake_case();
    let first_word = id.split('_').next().unwrap_or_default();
    let last_segment = operation.path.masked_segments().pop().unwrap_or_default();
    verbs.iter().any(|verb| first_word == *verb || last_segment.eq_ignore_ascii_case(verb))
}
