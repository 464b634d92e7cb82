//! Sorts an operation's parameters by what they mean for its key.
//!
//! A fingerprint covers the path, the query and the body, but only the headers that a route lists.
//! So two requests that differ only in an unlisted header, such as `X-Account`, would be one effect.

use heck::ToSnakeCase;
use http::HeaderName;
use serde_json::Value;

use super::document::{Document, entries, items};
use super::limits::{MAX_LIST_ITEMS, MAX_NAME_BYTES};
use super::schemas::is_plain_name;
use crate::policy::keys::template::is_credential;
use crate::protocol::headers::is_never_forwarded;

/// OpenAPI says to ignore parameters with the first two names. The rest describe the transport.
const IGNORED_HEADERS: [&str; 6] =
    ["accept", "content-type", "content-length", "accept-encoding", "host", "user-agent"];
/// A header with one of these words in its name usually changes on each try.
const PER_TRY_WORDS: [&str; 11] = [
    "request_id",
    "correlation",
    "trace",
    "traceparent",
    "tracestate",
    "span",
    "nonce",
    "signature",
    "timestamp",
    "date",
    "retry",
];
/// A header with one of these words in its name usually holds a credential.
const CREDENTIAL_WORDS: [&str; 9] = [
    "auth",
    "authorization",
    "token",
    "secret",
    "password",
    "session",
    "api_key",
    "apikey",
    "subscription_key",
];

/// The names of an operation's parameters. Path parameters are in its `RulePath`.
#[derive(Default)]
pub struct Parameters {
    pub query: Vec<String>,
    /// The header in which the API takes an idempotency key.
    pub idempotency_header: Option<String>,
    /// Headers that say whose account a request is for. They must stay out of the key, which is
    /// logged.
    pub account_headers: Vec<String>,
    /// Headers that would give each retry a new key if they were compared.
    pub per_try_headers: Vec<String>,
    /// Every other header, since any of them may change what a request does.
    pub compared_headers: Vec<String>,
    /// Whether some parameter could not be read, so that these lists may lack a header.
    pub is_incomplete: bool,
}

impl Parameters {
    /// Reads the parameters in `lists`, which belong to an operation and to its path.
    /// `login_headers` are the document's [`login_headers`].
    pub fn read(document: &Document, lists: [&Value; 2], login_headers: &[String]) -> Self {
        let mut parameters = Self { account_headers: login_headers.into(), ..Self::default() };
        for list in lists {
            let is_whole = list.as_array().is_some_and(|all| all.len() <= MAX_LIST_ITEMS);
            parameters.is_incomplete |= !is_whole && !list.is_null();
            for parameter in items(list) {
                parameters.add(document.resolve(parameter).unwrap_or(&Value::Null));
            }
        }
        parameters
    }

    fn add(&mut self, parameter: &Value) {
        match (parameter["in"].as_str(), parameter["name"].as_str()) {
            (Some("query"), Some(name)) if is_plain_name(name) => self.query.push(name.into()),
            (Some("query" | "path"), _) => {}
            (Some("header"), Some(name)) => self.add_header(name),
            (Some("cookie"), _) => self.add_header("Cookie"),
            _ => self.is_incomplete = true,
        }
    }

    fn add_header(&mut self, name: &str) {
        let Some(header) = header_name(name) else {
            self.is_incomplete = true;
            return;
        };
        let lower_case = header.as_str();
        if IGNORED_HEADERS.contains(&lower_case) || is_never_forwarded(lower_case) || self.has(name)
        {
            return;
        }
        let words = format!("_{}_", name.to_snake_case());
        let has_any = |list: &[&str]| list.iter().any(|word| words.contains(&format!("_{word}_")));
        // `Idempotency-Key` and `X-Idempotency-Token` hold a key, and `Idempotency-Expiry` does not.
        let is_idempotency_key =
            lower_case.contains("idempoten") && has_any(&["key", "token", "id"]);
        if is_idempotency_key && self.idempotency_header.is_none() {
            self.idempotency_header = Some(name.into());
        } else if is_idempotency_key || has_any(&PER_TRY_WORDS) {
            self.per_try_headers.push(name.into());
        } else if is_credential(&header) || has_any(&CREDENTIAL_WORDS) {
            self.account_headers.push(name.into());
        } else {
            self.compared_headers.push(name.into());
        }
    }

    fn has(&self, header: &str) -> bool {
        let lists = [&self.account_headers, &self.per_try_headers, &self.compared_headers];
        let mut known = lists.into_iter().flatten().chain(&self.idempotency_header);
        known.any(|name| name.eq_ignore_ascii_case(header))
    }
}

/// Lists the headers in which the document's security schemes take an API key.
pub fn login_headers(document: &Document) -> Vec<String> {
    let schemes = entries(&document.root["components"]["securitySchemes"]);
    let names = schemes.filter_map(|(_, scheme)| {
        let scheme = document.resolve(scheme)?;
        match scheme["in"].as_str()? {
            "header" => scheme["name"].as_str().filter(|name| header_name(name).is_some()),
            "cookie" => Some("Cookie"),
            _ => None,
        }
    });
    names.map(String::from).collect()
}

fn header_name(name: &str) -> Option<HeaderName> {
    (name.len() <= MAX_NAME_BYTES).then(|| name.parse().ok())?
}
