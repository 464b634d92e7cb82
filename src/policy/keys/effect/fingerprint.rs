//! The digests of a request: its fingerprint, and the signature that the ledger stores when it is sent.
//!
//! These digests are stored and compared with later ones, so every hashed byte and its order is
//! part of the storage format.

use http::{HeaderMap, HeaderName};

use super::headers::OPERATION_HEADERS;
use super::{Effect, QueryPair, RoutedRequest};
use crate::model::action::{Signature, SignatureDetails};
use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::model::ids::Tenant;
use crate::policy::keys::differences::FieldDigests;
use crate::policy::rules::rule::Route;
use crate::protocol::aws;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::FieldPath;
use crate::protocol::operation::Operation;

/// The body fields and the headers that a fingerprint covers, besides the method and the URL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Coverage<'a> {
    /// `None` covers the whole body.
    pub fields: Option<&'a [FieldPath]>,
    pub headers: &'a [HeaderName],
}

impl<'a> Coverage<'a> {
    const WHOLE_BODY: Self = Self { fields: None, headers: &[] };

    /// Returns what the route's `match_fields` and `match_headers` cover.
    pub fn of(route: &'a Route) -> Self {
        Self { fields: route.compared_fields.as_deref(), headers: &route.match_headers }
    }
}

/// Starts a fingerprint with the parts that always count: the headers that are in the key, the
/// methods, the host and port, the path, the sorted query, and the tool or the AWS operation.
pub(super) fn envelope<'h>(
    route: &Route,
    request: &RoutedRequest<'_>,
    key_headers: impl Iterator<Item = (&'h HeaderName, &'h str)>,
    query: &[QueryPair],
) -> PartsHasher {
    let mut parts = PartsHasher::new("fingerprint");
    for (name, value) in key_headers {
        parts.add("header").add(name).add(value);
    }
    let head = request.head;
    parts.add("request").count(1 + head.other_methods.len());
    for method in head.methods() {
        parts.add(method.as_str());
    }
    parts.add(request.origin.endpoint.to_string()).count(head.path.decoded_once().len());
    for segment in head.path.decoded_once() {
        parts.add(segment);
    }
    parts.count(query.len());
    for (name, value) in query {
        parts.add(name).add(value);
    }
    if let Some(name) = head.operation_for(&route.rule).and_then(Operation::name) {
        parts.add("operation").add(name);
    }
    if route.egress.is_aws(&route.rule) {
        let parameters = request.headers.keys().filter(|name| aws::is_parameter_header(name));
        let mut names: Vec<_> = parameters.map(HeaderName::as_str).collect();
        names.sort_unstable();
        hash_headers(parts.count(names.len()), request.headers, &names);
    }
    parts
}

/// Completes the fingerprint that [`envelope`] started, with the covered fields and headers.
pub(super) fn finish(
    envelope: &PartsHasher,
    document: &Document,
    headers: &HeaderMap,
    coverage: Coverage<'_>,
) -> Digest {
    let mut parts = envelope.clone();
    document.hash_into(&mut parts, coverage.fields);
    hash_headers(&mut parts, headers, coverage.headers);
    parts.finish()
}

fn hash_headers(parts: &mut PartsHasher, headers: &HeaderMap, names: &[impl AsRef<str>]) {
    for name in names.iter().map(AsRef::as_ref) {
        let values = headers.get_all(name);
        parts.add(name).count(values.iter().count());
        for value in values {
            parts.add(value);
        }
    }
}

impl Effect {
    /// Returns what the ledger stores about this request, so that later ones can be compared with
    /// it: salted digests, and the names of what they cover. `tenant` counts as part of the account.
    pub fn signature(&self, tenant: Option<&Tenant>, salt: &Salt) -> Signature {
        let route = &self.route;
        let account_headers = to_strings(&route.account_headers);
        // A resend under an idempotency header must equal the first request in every field.
        let needs_whole = route.compared_fields.is_some() && route.idempotency.is_some();
        Signature {
            fingerprint: salt.conceal(self.fingerprint),
            fields: route.compared_fields.as_deref().map(to_strings),
            whole: needs_whole.then(|| self.whole_body_digest(salt)),
            account: self.account_digest(&account_headers, tenant, salt),
            account_headers,
            headers: to_strings(&route.match_headers),
            details: Some(SignatureDetails {
                operation: self.operation_digest(salt),
                fields: self.field_digests(Coverage::of(route), salt).encode(),
            }),
        }
    }

    /// Returns the unsalted fingerprint that this request has under `coverage`.
    pub(super) fn fingerprint_over(&self, coverage: Coverage<'_>) -> Digest {
        finish(&self.envelope, &self.document, &self.headers, coverage)
    }

    /// Returns the salted fingerprint over every body field, whatever `match_fields` says.
    pub(super) fn whole_body_digest(&self, salt: &Salt) -> Digest {
        salt.conceal(self.fingerprint_over(Coverage::WHOLE_BODY))
    }

    /// Returns a salted digest of whose account the request acts on: the tenant, and the values of
    /// the headers in `names`, such as `Authorization`.
    pub(super) fn account_digest(
        &self,
        names: &[String],
        tenant: Option<&Tenant>,
        salt: &Salt,
    ) -> Digest {
        let mut parts = PartsHasher::new("account");
        parts.add(tenant.map_or("", Tenant::as_str));
        hash_headers(&mut parts, &self.headers, names);
        self.route.egress.hash_account_into(&mut parts);
        salt.conceal(parts.finish())
    }

    /// Returns a salted digest of the [`OPERATION_HEADERS`], if the request has any.
    pub(super) fn operation_digest(&self, salt: &Salt) -> Option<Digest> {
        if self.operation_headers().is_empty() {
            return None;
        }
        let mut parts = PartsHasher::new("operation");
        hash_headers(&mut parts, &self.headers, &OPERATION_HEADERS);
        Some(salt.conceal(parts.finish()))
    }

    /// Lists the [`OPERATION_HEADERS`] that the request has.
    pub fn operation_headers(&self) -> Vec<&'static str> {
        OPERATION_HEADERS.into_iter().filter(|name| self.headers.contains_key(*name)).collect()
    }

    /// Digests each covered field on its own, so that a refusal can name the ones that differ.
    pub(super) fn field_digests(&self, coverage: Coverage<'_>, salt: &Salt) -> FieldDigests {
        let mut digests = FieldDigests::new(salt);
        digests.add_body(&self.document, coverage.fields);
        for (name, value) in &self.query {
            digests.add(format!("@query.{name}"), value.as_bytes());
        }
        for (name, value) in &self.headers {
            if coverage.headers.contains(name) || OPERATION_HEADERS.contains(&name.as_str()) {
                digests.add(format!("@header.{name}"), value.as_bytes());
            }
        }
        digests
    }
}

fn to_strings(names: &[impl ToString]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
