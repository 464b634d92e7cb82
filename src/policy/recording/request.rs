//! Reduces a request on a recording rule to a digest.
//!
//! Everything counts unless it is known to make no difference to the reply, or the rule leaves it
//! out. A wrong hit would give the agent the answer to another question, which is worse than a miss.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, header};

use super::RecordRule;
use super::outline::{Outline, Part};
use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::{AgentName, Tenant};
use crate::policy::Policy;
use crate::policy::keys::effect::RoutedRequest;
use crate::policy::keys::template::{GOOGLE_KEY_HEADER, ValueSource, is_credential};
use crate::policy::rules::rule::Allow;
use crate::protocol::body::document::{Document, hash_json};
use crate::protocol::body::field::{ANY_STEP, FieldPath};
use crate::protocol::body::json::Json;
use crate::protocol::mcp;
use crate::protocol::operation::Operation;
use crate::protocol::path::form_pairs;

/// Headers that describe the transfer, trace the call or count its retries. The body is compared
/// in its parsed form, so its length, coding and multipart boundary do not matter.
const INCIDENTAL_HEADERS: [&str; 19] = [
    "accept-encoding",
    "b3",
    "baggage",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "host",
    "idempotency-key",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-amzn-trace-id",
    "x-client-request-id",
    "x-correlation-id",
    "x-goog-api-client",
    "x-request-id",
];
const INCIDENTAL_PREFIXES: [&str; 4] = ["x-b3-", "x-datadog-", "x-stainless-", "x-stripe-client-"];
/// Takes the place of masked text, so that a string with the text differs from one without.
const MASKED: &str = "\0";

/// Whether a header says whose account a request is for. No rule may leave one out.
pub fn is_account_header(name: &HeaderName) -> bool {
    name != header::COOKIE && (is_credential(name) || name == GOOGLE_KEY_HEADER)
}

/// A request on a recording rule, with the headers that the rule sets.
pub struct RecordedCall<'a> {
    pub allow: &'a Allow,
    pub record: &'a RecordRule,
    pub request: &'a RoutedRequest<'a>,
}

/// All that is kept in memory of a request on a recording rule. Nothing here is salted yet.
pub struct DigestedRequest {
    pub digest: Digest,
    pub outline: Outline,
}

impl RecordedCall<'_> {
    pub fn digest(&self, policy: &Policy) -> DigestedRequest {
        let Allow { rule, egress, .. } = self.allow;
        // A body that cannot be parsed is still allowed traffic, and is compared byte for byte.
        let document = self
            .request
            .fields(rule, &policy.limits)
            .unwrap_or_else(|_| Document::Opaque(Digest::of(self.request.body)));
        let body = self.body(&document);
        let mut parts = vec![self.target(), self.account(policy)];
        parts.extend(self.request.tool_input(rule, &policy.limits).map(|input| {
            let mut answers = PartsHasher::new("input");
            input.hash_into(&mut answers, None);
            Part::leaf(format!("@{}", mcp::INPUT_RESPONSES), answers.finish())
        }));
        parts.extend(self.query());
        parts.extend(self.headers(&self.request.stable_headers(rule, egress)));

        let mut whole = PartsHasher::new("recorded request");
        whole.add(self.allow.rule.to_string()).add(body.digest.0);
        for part in &parts {
            whole.add(&part.name).add(part.digest.0);
        }
        // The body's fields go by their own names, such as `messages`, if it has any.
        parts.extend(if body.children.is_empty() { vec![body] } else { body.children });
        DigestedRequest { digest: whole.finish(), outline: Outline::of(parts) }
    }

    fn target(&self) -> Part {
        let head = self.request.head;
        let mut parts = PartsHasher::new("target");
        parts.add(head.method.as_str()).add(self.request.origin.to_string());
        for segment in head.path.decoded_once() {
            parts.add(segment);
        }
        if let Some(name) = head.operation_for(&self.allow.rule).and_then(Operation::name) {
            parts.add("operation").add(name);
        }
        Part::leaf("@path", parts.finish())
    }

    fn account(&self, policy: &Policy) -> Part {
        let mut parts = PartsHasher::new("account");
        parts.add(self.request.head.agent.as_ref().map_or("", AgentName::as_str));
        for tenant in [policy.bound_tenant.as_ref(), self.request.tenant] {
            parts.add(tenant.map_or("", Tenant::as_str));
        }
        self.allow.egress.hash_account_into(&mut parts);
        Part::leaf("@tenant", parts.finish())
    }

    fn query(&self) -> Vec<Part> {
        let pairs = form_pairs(self.request.query)
            .map(|(name, value)| (name.escape_ascii().to_string(), value))
            .filter(|(name, _)| !self.record.ignore.contains(&ValueSource::Query(name.clone())));
        self.by_name("@query.", pairs)
    }

    fn headers(&self, headers: &HeaderMap) -> Vec<Part> {
        let pairs = headers.iter().filter(|(name, _)| self.counts(name, headers));
        self.by_name(
            "@header.",
            pairs.map(|(name, value)| (name.to_string(), value.as_bytes().into())),
        )
    }

    fn counts(&self, name: &HeaderName, headers: &HeaderMap) -> bool {
        // A replay sets no cookie, so a client that keeps a CDN's cookies would never hit. A cookie
        // counts only where it may be the request's one credential.
        if name == header::COOKIE && headers.keys().any(is_account_header) {
            return false;
        }
        if self.allow.rule.is_for_tools() && mcp::is_transport_header(name) {
            return false;
        }
        !INCIDENTAL_HEADERS.contains(&name.as_str())
            && !INCIDENTAL_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
            && !self.record.ignore.contains(&ValueSource::Header(name.clone()))
    }

    /// Makes one part for each name, sorted. The values of a repeated name keep their order.
    fn by_name(&self, prefix: &str, pairs: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<Part> {
        let mut values = BTreeMap::new();
        for (name, value) in pairs {
            values.entry(name).or_insert_with(|| PartsHasher::new("values")).add(value);
        }
        let part = |(name, value): (String, PartsHasher)| {
            Part::leaf(format!("{prefix}{name}"), value.finish())
        };
        values.into_iter().map(part).collect()
    }

    fn body(&self, document: &Document) -> Part {
        let fields = self.record.ignore.iter().filter_map(|source| match source {
            ValueSource::Body(field) => Some(field),
            _ => None,
        });
        let fields: Vec<&FieldPath> = fields.collect();
        match document {
            Document::Opaque(digest) => Part::leaf("@body", *digest),
            Document::Xml(..) => Part::leaf("@body", Digest::of(self.request.body)),
            Document::Json(root) => {
                let ignored: Vec<Vec<&str>> =
                    fields.iter().map(|field| field.steps().collect()).collect();
                self.json("@body", root, &ignored.iter().map(Vec::as_slice).collect::<Vec<_>>())
            }
            Document::Form(pairs) => {
                let pairs = pairs
                    .iter()
                    .filter(|(name, _)| fields.iter().all(|field| field.below(name).is_none()))
                    .map(|(name, value)| (name.clone(), self.masked(value).as_bytes().into()));
                Part::branch("@body", "form", self.by_name("", pairs).into_iter())
            }
        }
    }

    /// Digests a JSON value. Each of `ignored` is the rest of a path that leads into this value.
    fn json(&self, name: &str, json: &Json, ignored: &[&[&str]]) -> Part {
        let child = |name: &str, value: &Json| {
            let leads_here =
                |steps: &&[&str]| steps.first().is_some_and(|step| [name, ANY_STEP].contains(step));
            let below: Vec<_> =
                ignored.iter().copied().filter(leads_here).map(|steps| &steps[1..]).collect();
            below.iter().all(|rest| !rest.is_empty()).then(|| self.json(name, value, &below))
        };
        let mut leaf = PartsHasher::new("value");
        match json {
            Json::Object(members) => {
                return Part::branch(
                    name,
                    "object",
                    members.iter().filter_map(|(name, member)| child(name, member)),
                );
            }
            Json::List(items) => {
                let items = items.iter().enumerate();
                return Part::branch(
                    name,
                    "list",
                    items.filter_map(|(index, item)| child(&index.to_string(), item)),
                );
            }
            Json::Text(text) => {
                leaf.add("text").add(&*self.masked(text));
            }
            Json::BrokenText(text) => {
                leaf.add("broken text").add(&*self.masked(&text.literal));
            }
            Json::Null | Json::Bool(_) | Json::Number(_) => hash_json(&mut leaf, json),
        }
        Part::leaf(name, leaf.finish())
    }

    fn masked<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for mask in &self.record.mask {
            if let Cow::Owned(changed) = mask.replace_all(&text, MASKED) {
                text = Cow::Owned(changed);
            }
        }
        text
    }
}
