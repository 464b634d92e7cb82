//! A request on a route, reduced to what the ledger needs: its key and its fingerprint.

mod headers;

use std::sync::Arc;

use bytes::Bytes;
use headers::OPERATION_HEADERS;
pub use headers::deciding_headers;
use http::{HeaderMap, HeaderName};

use super::differences::FieldDigests;
use super::template::{Source, Template};
use crate::model::action::{Details, Expected, Signature};
use crate::model::approval::Risk;
use crate::model::digest::{Digest, Parts, Salt};
use crate::model::ids::{ActionId, Key, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::access::approvals::Stakes;
use crate::policy::access::preview;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::readings::Readings;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::{Document, Scalar, Unusable, is_given, sole};
use crate::protocol::body::field::FieldPath;
use crate::protocol::host::WebOrigin;
use crate::protocol::path::form_pairs;

/// A whole request on a route, with hop-by-hop headers removed.
pub struct Guarded<'a> {
    pub asked: &'a RequestHead,
    /// Where it will be sent.
    pub origin: &'a WebOrigin,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
    /// From `X-Continuum-Tenant`.
    pub tenant: Option<&'a Tenant>,
}

#[derive(Debug)]
pub struct Effect {
    pub route: Arc<Route>,
    pub key: Key,
    pub fingerprint: Digest,
    /// From `X-Continuum-Tenant`.
    pub stated_tenant: Option<Tenant>,
    /// A memory key's tenant field, or else its third segment.
    pub memory_tenant: Option<String>,
    /// `None` if it needs no approval.
    pub review: Option<Review>,
    /// Under `{a|b}`, this is `a` if the request lacked it. The caller could have named the effect with it.
    pub unused_name: Option<Source>,
    query: Vec<(String, String)>,
    /// The fingerprint so far, before the body.
    envelope: Parts,
    document: Document,
    headers: HeaderMap,
}

/// Why a request waits for people, and what they are shown.
#[derive(Debug)]
pub struct Review {
    pub risk: Risk,
    particulars: Digest,
    /// A [`Preview`](crate::model::approval::Preview), as JSON.
    pub preview: Bytes,
}

impl Review {
    fn of(
        policy: &Policy,
        route: &Route,
        request: &Guarded<'_>,
        document: &Document,
    ) -> Option<Self> {
        let Stakes { risk, raised } = &route.stakes;
        let needs_people = |risk| !policy.approvals.roles_for(risk).is_empty();
        if raised.is_empty() && !needs_people(*risk) {
            return None;
        }
        let Guarded { query, headers, body, .. } = *request;
        let readings = Readings::new(document, query, headers, body, &policy.limits);
        // What cannot be told counts as met.
        let met = raised.iter().filter(|(condition, _)| {
            readings.holds(condition, &route.rule.path, &request.asked.path) != Some(false)
                || condition.holds_in_any_case(document)
        });
        let risk = met.map(|(_, risk)| *risk).fold(*risk, Risk::max);
        needs_people(risk).then(|| Self {
            risk,
            particulars: readings.particulars(),
            preview: serde_json::json!(preview::of(policy, route, request, &readings))
                .to_string()
                .into(),
        })
    }
}

/// How a request compares with the one that was sent under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// One of the [`OPERATION_HEADERS`] differs, or may.
    OtherOperation,
    OtherPayload,
    OtherAccount,
}

impl Effect {
    pub fn derive(
        policy: &Policy,
        route: &Arc<Route>,
        request: &Guarded<'_>,
    ) -> Result<Self, Refusal> {
        let mut document = Document::parse(request.headers, request.body, &policy.limits)?;
        let review = Review::of(policy, route, request, &document);
        let mut query: Vec<_> = form_pairs(request.query).collect();
        query.sort_by(|a, b| a.0.cmp(&b.0));
        let mut envelope = Parts::new("fingerprint");

        // The fingerprint has no value yet, since it depends on the others.
        let read = |source: &Source| {
            Some(match source {
                Source::Fingerprint => return None,
                Source::Body(field) => document.scalar(field),
                Source::Path(name) => (route.rule.path.parameter(name, &request.asked.path))
                    .ok_or(Unusable::Ambiguous)
                    .and_then(Scalar::from_bytes),
                Source::Query(name) => sole(query.iter().filter(|(own, _)| own == name.as_bytes()))
                    .and_then(|(_, value)| Scalar::from_bytes(value)),
                Source::Header(name) => sole(request.headers.get_all(name).iter())
                    .and_then(|value| Scalar::from_bytes(value.as_bytes())),
            })
        };
        let template =
            &*route.key_template.choose(|source| read(source).as_ref().is_none_or(is_given));
        let mut values = Vec::new();
        for source in template.sources() {
            let value = read(source).transpose();
            values.push(value.map_err(|why| unavailable(template, format!("{source} {why}")))?);
        }

        // Two spellings of one key must not look like two payloads; but "a:b"+"c" and "a"+"b:c" must.
        for (source, value) in template.sources().zip(&values) {
            let spelling = value.as_ref().map_or("", Scalar::as_str);
            match source {
                Source::Body(field) => document.respell(field, spelling),
                Source::Query(name) => query
                    .iter_mut()
                    .filter(|it| it.0 == name.as_bytes())
                    .for_each(|it| it.1 = spelling.into()),
                Source::Header(name) => {
                    envelope.add("header").add(name).add(spelling);
                }
                Source::Path(_) | Source::Fingerprint => {}
            }
        }
        hash_envelope(&mut envelope, request, &query);

        let fingerprint = fingerprint_of(
            &envelope,
            (&document, route.compared_fields.as_deref()),
            (request.headers, &route.match_headers),
        );
        let values: Vec<_> = values
            .into_iter()
            .map(|it| it.unwrap_or_else(|| Scalar::Text(fingerprint.to_string())))
            .collect();
        let memory_tenant =
            if template.is_memory() { check_memory_key(template, &values)? } else { None };
        let key = template
            .fill(&values)
            .map_err(|source| unavailable(template, format!("{source} does not fit its format")))?;
        let key = key.parse::<Key>().map_err(|error| unavailable(template, error.to_string()))?;
        let memory_tenant =
            memory_tenant.or_else(|| key.memory_tenant().map(|tenant| tenant.to_string()));
        Ok(Self {
            route: route.clone(),
            key,
            fingerprint,
            envelope,
            document,
            headers: request.headers.clone(),
            stated_tenant: request.tenant.cloned(),
            memory_tenant,
            review,
            unused_name: route.key_template.passed_over(template).cloned(),
            query: query
                .into_iter()
                .filter_map(|(name, value)| {
                    Some((String::from_utf8_lossy(&name).into(), String::from_utf8(value).ok()?))
                })
                .collect(),
        })
    }

    /// `tenant` counts as part of the account.
    pub fn signature(&self, tenant: Option<&Tenant>, salt: &Salt) -> Signature {
        let account_headers: Vec<_> =
            self.route.account_headers.iter().map(ToString::to_string).collect();
        Signature {
            fingerprint: salt.conceal(self.fingerprint),
            fields: self
                .route
                .compared_fields
                .as_ref()
                .map(|fields| fields.iter().map(ToString::to_string).collect()),
            whole: self
                .route
                .compared_fields
                .as_ref()
                .filter(|_| self.route.idempotency.is_some())
                .map(|_| self.whole(salt)),
            account: salt.conceal(self.account(&account_headers, tenant)),
            account_headers,
            headers: self.route.match_headers.iter().map(ToString::to_string).collect(),
            details: Some(Details {
                operation: self.operation(salt),
                fields: self
                    .field_digests(
                        self.route.compared_fields.as_deref(),
                        &self.route.match_headers,
                        salt,
                    )
                    .encode(),
            }),
        }
    }

    /// Measures this request as `sent` was measured, not as today's route would.
    pub fn compare(&self, sent: &Signature, tenant: Option<&Tenant>, salt: &Salt) -> Likeness {
        let (fields, headers) = coverage(sent);
        let fingerprint =
            match fields == self.route.compared_fields && headers == self.route.match_headers {
                true => self.fingerprint,
                false => fingerprint_of(
                    &self.envelope,
                    (&self.document, fields.as_deref()),
                    (&self.headers, &headers),
                ),
            };
        if self.may_be_other_operation(sent, salt) {
            Likeness::OtherOperation
        } else if salt.conceal(fingerprint) != sent.fingerprint {
            Likeness::OtherPayload
        } else if salt.conceal(self.account(&sent.account_headers, tenant)) != sent.account {
            Likeness::OtherAccount
        } else {
            Likeness::Same
        }
    }

    fn may_be_other_operation(&self, sent: &Signature, salt: &Salt) -> bool {
        let Some(details) = &sent.details else {
            // Format 1 recorded only the headers that a key is made of.
            let is_in_key = |name: &str| {
                self.route
                    .key_template
                    .sources()
                    .any(|source| matches!(source, Source::Header(own) if own == name))
            };
            return !self.operation_headers().into_iter().all(is_in_key);
        };
        details.operation != self.operation(salt)
    }

    /// Lists the [`OPERATION_HEADERS`] that the request has.
    pub fn operation_headers(&self) -> Vec<&'static str> {
        OPERATION_HEADERS.into_iter().filter(|name| self.headers.contains_key(*name)).collect()
    }

    /// Names what differs from the request that was sent, as far as its digests tell. Another
    /// account is told nothing, or it could test guesses at each field.
    pub fn differences(
        &self,
        sent: &Signature,
        tenant: Option<&Tenant>,
        salt: &Salt,
    ) -> Vec<String> {
        let is_same_account =
            salt.conceal(self.account(&sent.account_headers, tenant)) == sent.account;
        let Some(details) = sent.details.as_ref().filter(|_| is_same_account) else {
            return Vec::new();
        };
        let (fields, headers) = coverage(sent);
        self.field_digests(fields.as_deref(), &headers, salt).differences(&details.fields)
    }

    fn field_digests(
        &self,
        fields: Option<&[FieldPath]>,
        headers: &[HeaderName],
        salt: &Salt,
    ) -> FieldDigests {
        let mut digests = FieldDigests::new(salt);
        digests.add_body(&self.document, fields);
        for (name, value) in &self.query {
            digests.add(format!("@query.{name}"), value.as_bytes());
        }
        for (name, value) in &self.headers {
            if headers.contains(name) || OPERATION_HEADERS.contains(&name.as_str()) {
                digests.add(format!("@header.{name}"), value.as_bytes());
            }
        }
        digests
    }

    /// Returns a digest of the [`OPERATION_HEADERS`], if the request has any.
    fn operation(&self, salt: &Salt) -> Option<Digest> {
        (!self.operation_headers().is_empty()).then(|| {
            let mut parts = Parts::new("operation");
            hash_headers(&mut parts, &self.headers, &OPERATION_HEADERS);
            salt.conceal(parts.finish())
        })
    }

    /// Whether it is the request that was sent in every field, whatever `match_fields` leaves out.
    pub fn is_exactly(&self, sent: &Signature, tenant: Option<&Tenant>, salt: &Salt) -> bool {
        self.compare(sent, tenant, salt) == Likeness::Same
            && (sent.fields.is_none() || sent.whole == Some(self.whole(salt)))
    }

    /// What an approval is bound to: this action, with every field, under this account.
    pub fn binding(&self, action: ActionId, tenant: Option<&Tenant>, salt: &Salt) -> Digest {
        let account = self.signature(tenant, salt).account;
        let mut parts = Parts::new("approval");
        parts.add(action.0).add(self.whole(salt).0).add(account.0);
        if let Some(review) = &self.review {
            parts.add(salt.conceal(review.particulars).0);
        }
        for (name, value) in deciding_headers(&self.route, &self.headers) {
            parts.add(name).add(salt.conceal(Digest::of(value.as_bytes())).0);
        }
        parts.finish()
    }

    fn whole(&self, salt: &Salt) -> Digest {
        salt.conceal(fingerprint_of(&self.envelope, (&self.document, None), (&self.headers, &[])))
    }

    /// About how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        self.document.weight()
    }

    /// Its key, and every piece of text in its query and body.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .map(|(_, value)| value.as_str())
            .chain([self.key.as_str()])
            .chain(self.document.texts())
    }

    pub fn breaks<'p>(&self, pins: &'p Expected, salt: &Salt) -> Option<&'p str> {
        self.document.breaks(pins, salt)
    }

    /// The `match_fields` that the body lacks. A misspelt one would make different requests look the same.
    pub fn absent_fields(&self) -> Vec<&str> {
        let fields = self.route.compared_fields.iter().flatten();
        fields
            .filter(|field| self.document.scalar(field) == Err(Unusable::Missing))
            .filter(|field| !self.route.key_template.body_fields().any(|own| own == *field))
            .map(FieldPath::as_str)
            .collect()
    }

    fn account(&self, names: &[String], tenant: Option<&Tenant>) -> Digest {
        let mut parts = Parts::new("account");
        parts.add(tenant.map_or("", Tenant::as_str));
        hash_headers(&mut parts, &self.headers, names);
        parts.finish()
    }
}

impl Document {
    /// The first pinned field that it does not have with the pinned value.
    pub fn breaks<'p>(&self, pins: &'p Expected, salt: &Salt) -> Option<&'p str> {
        let carried = |name: &str| {
            let field = FieldPath::parse(name).ok()?;
            Some(pin(&field, &self.scalar(&field).ok()?, salt))
        };
        pins.iter()
            .find(|(name, pinned)| carried(name) != Some(**pinned))
            .map(|(name, _)| name.as_str())
    }
}

/// The digest under which a claim pins a field's value.
pub fn pin(field: &FieldPath, value: &Scalar, salt: &Salt) -> Digest {
    salt.conceal(Parts::new("expect").add(field.as_str()).add(value.loosely()).finish())
}

fn hash_envelope(parts: &mut Parts, request: &Guarded<'_>, query: &[(Vec<u8>, Vec<u8>)]) {
    let RequestHead { method, other_methods, path, .. } = request.asked;
    parts.add("request").count(1 + other_methods.len());
    for method in [method].into_iter().chain(other_methods) {
        parts.add(method.as_str());
    }
    parts.add(request.origin.endpoint.to_string()).count(path.decoded_once().len());
    for segment in path.decoded_once() {
        parts.add(segment);
    }
    parts.count(query.len());
    for (name, value) in query {
        parts.add(name).add(value);
    }
}

fn hash_headers(parts: &mut Parts, headers: &HeaderMap, names: &[impl AsRef<str>]) {
    for name in names.iter().map(AsRef::as_ref) {
        let values = headers.get_all(name);
        parts.add(name).count(values.iter().count());
        for value in values {
            parts.add(value);
        }
    }
}

/// The body comes with the fields that count, and the headers with the names that do.
fn fingerprint_of(
    envelope: &Parts,
    (document, fields): (&Document, Option<&[FieldPath]>),
    (headers, names): (&HeaderMap, &[HeaderName]),
) -> Digest {
    let mut parts = envelope.clone();
    document.hash_into(&mut parts, fields);
    hash_headers(&mut parts, headers, names);
    parts.finish()
}

/// Returns the body fields and the headers that a sent request's fingerprint covers.
fn coverage(sent: &Signature) -> (Option<Vec<FieldPath>>, Vec<HeaderName>) {
    let parse =
        |names: &Vec<String>| names.iter().filter_map(|name| FieldPath::parse(name).ok()).collect();
    let headers = sent.headers.iter().filter_map(|name| name.parse().ok());
    (sent.fields.as_ref().map(parse), headers.collect())
}

/// Gives the tenant that the key names.
pub fn check_memory_key(template: &Template, values: &[Scalar]) -> Result<Option<String>, Refusal> {
    let mut tenant = None;
    for (place, (source, value)) in template.sources().zip(values).enumerate() {
        if place + 1 < values.len() && value.as_str().contains(':') {
            return Err(Refusal::new(
                Code::KeyUnavailable,
                format!("malformed memory key: {source} holds a colon"),
                "Only the last part of a memory key may hold one.",
            ));
        }
        if matches!(source, Source::Body(field) if matches!(field.as_str(), "tenant" | "tenant_id"))
        {
            tenant = Some(value.as_str().to_owned());
        }
    }
    Ok(tenant)
}

fn unavailable(template: &Template, why: String) -> Refusal {
    Refusal::new(
        Code::KeyUnavailable,
        format!("the key template '{template}' cannot be filled: {why}"),
        "Send each part of the key once, as text or a plain number, or change the route's key_template.",
    )
}

#[cfg(test)]
mod tests;
