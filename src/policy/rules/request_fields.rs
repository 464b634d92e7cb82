//! Tests conditions against a request, and notices where a server could read a field differently.
//!
//! A rule such as `when = { field = "op", equals = "read" }` is safe only if the server sees the
//! same `op` as the gateway. If the request also has `Op`, or `?op=write`, some servers would act
//! on that value. The condition is then reported as undecided.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderName, header};

use super::condition::{Condition, FieldTest, all_hold};
use super::matching::RequestHead;
use super::rule::Rule;
use crate::model::digest::{Digest, PartsHasher};
use crate::model::limits::Limits;
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::coding;
use crate::protocol::body::document::{Document, FieldError, Scalar, is_given, sole};
use crate::protocol::body::field::{FieldPath, folded, lenient_form_name};
use crate::protocol::body::json::Json;
use crate::protocol::graphql;
use crate::protocol::operation::Operation;
use crate::protocol::path::{PathPattern, form_pairs};

/// Whether the `Content-Type` starts with `media_type`, which must be in lower case.
fn has_content_type(headers: &HeaderMap, media_type: &[u8]) -> bool {
    let label =
        headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    label.is_some_and(|label| label.starts_with(media_type))
}

fn is_labelled_form(headers: &HeaderMap) -> bool {
    has_content_type(headers, b"application/x-www-form")
}

/// Whether the body is of a kind whose fields many servers merge with the query's.
pub fn may_add_to_query(headers: &HeaderMap) -> bool {
    is_labelled_form(headers) || has_content_type(headers, b"multipart/form-data")
}

/// A request's body, query and headers, prepared for testing conditions.
pub struct RequestFields<'a> {
    pub document: &'a Document,
    query: &'a str,
    headers: &'a HeaderMap,
    body: &'a [u8],
    /// If the body is labelled as a form but was not read as one, these are the fields that a server would find
    /// by believing the label. Otherwise this is empty.
    pub as_form: Vec<(String, String)>,
    /// The top-level names that a server could also find outside the parsed body: in the query,
    /// after a `;`, or in `as_form`.
    names_elsewhere: HashSet<String>,
    /// Whether a body that is labelled as a form contains `;`.
    has_semicolons: bool,
    /// The body's GraphQL selection is parsed once, however many rules ask about it.
    selection: OnceCell<Option<graphql::Selection>>,
}

impl<'a> RequestFields<'a> {
    /// Prepares a request for testing. `document` is the parsed form of `body`.
    pub fn new(
        document: &'a Document,
        query: &'a str,
        headers: &'a HeaderMap,
        body: &'a [u8],
        limits: &Limits,
    ) -> Self {
        let decoded = is_labelled_form(headers)
            .then(|| coding::decode(headers, body, limits.decompressed_body).ok())
            .flatten();
        let form_text = String::from_utf8_lossy(decoded.as_deref().unwrap_or_default());
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let is_mislabelled = matches!(document, Document::Json(_) | Document::Opaque(_));
        let as_form: Vec<_> = form_pairs(if is_mislabelled { &form_text } else { "" })
            .map(|(name, value)| (text(name), text(value)))
            .collect();
        // Some servers prefer a query parameter to the body's field, and some end a field at `;`.
        let after_semicolons = [query, &form_text]
            .into_iter()
            .flat_map(|text| text.split('&'))
            .flat_map(|pair| pair.split(';').skip(1));
        let names_elsewhere = [query]
            .into_iter()
            .chain(after_semicolons)
            .flat_map(form_pairs)
            .map(|(name, _)| Cow::Owned(text(name)))
            .chain(as_form.iter().map(|(name, _)| Cow::Borrowed(name.as_str())))
            .map(|name| first_step(&name))
            .collect();
        let has_semicolons = form_text.contains(';');
        let selection = OnceCell::new();
        Self { document, query, headers, body, as_form, names_elsewhere, has_semicolons, selection }
    }

    /// Tests the request against a condition of the rule whose path is `pattern`. Returns `None` if
    /// the condition cannot be decided, or if a server could read the request differently.
    pub fn holds(
        &self,
        condition: &Condition,
        pattern: &PathPattern,
        head: &RequestHead,
    ) -> Option<bool> {
        let push = head.push();
        let refs_hold = condition
            .refs
            .as_ref()
            .map_or(Some(true), |test| push.map_or(Some(false), |push| test.passes(push)));
        let kind_holds = condition.graphql.map_or(Some(true), |kind| {
            Some(
                graphql::operation(self.unambiguous_value(graphql::DOCUMENT).ok()?.as_str())?
                    == kind,
            )
        });
        if kind_holds == Some(false) {
            return kind_holds;
        }
        let selection_holds = match condition.graphql_fields.as_slice() {
            [] => Some(true),
            names => self.selection().and_then(|selection| selection.is_within(names)),
        };
        let field_holds =
            condition.field.as_ref().map_or(Some(true), |(source, test)| match source {
                // A field that lists several refs equals none of them.
                ValueSource::Body(field) if push.is_some_and(|push| push.lists_several(field)) => {
                    None
                }
                ValueSource::Body(field) => {
                    test.passes_in(self.document, field).filter(|_| self.is_unambiguous(field))
                }
                ValueSource::Header(name) => passes_strictly(test, self.header(name)),
                ValueSource::Query(name) => passes_strictly(test, self.query_parameter(name)),
                ValueSource::Path(name) => {
                    passes_strictly(test, Scalar::from_bytes(pattern.parameter(name, &head.path)?))
                }
                ValueSource::Operation | ValueSource::Fingerprint => None,
            });
        all_hold([refs_hold, kind_holds, selection_holds, field_holds])
    }

    /// Returns a value of a request that matched `rule`, unless a server could find another.
    pub fn value(
        &self,
        source: &ValueSource,
        rule: &Rule,
        head: &RequestHead,
    ) -> Result<Scalar, FieldError> {
        match source {
            ValueSource::Body(field) => {
                let value = self.document.scalar(field)?;
                self.is_unambiguous(field).then_some(value).ok_or(FieldError::Ambiguous)
            }
            ValueSource::Header(name) => self.header(name),
            ValueSource::Query(name) => self.query_parameter(name),
            ValueSource::Path(name) => Scalar::from_bytes(
                rule.path.parameter(name, &head.path).ok_or(FieldError::Missing)?,
            ),
            ValueSource::Operation => {
                let name = head.operation_for(rule).and_then(Operation::name);
                Scalar::text(name.ok_or(FieldError::Missing)?)
            }
            ValueSource::Fingerprint => Err(FieldError::Missing),
        }
    }

    /// Whether every server would find the body field where the gateway does.
    fn is_unambiguous(&self, field: &FieldPath) -> bool {
        !self.names_elsewhere.contains(&first_step(field.as_str()))
            && self.document.is_unambiguous(field)
    }

    fn unambiguous_value(&self, name: &str) -> Result<Scalar, FieldError> {
        let field = FieldPath::parse(name).ok().filter(|field| self.is_unambiguous(field));
        self.document.scalar(&field.ok_or(FieldError::Ambiguous)?)
    }

    fn selection(&self) -> Option<&graphql::Selection> {
        let read = || {
            let document = self.unambiguous_value(graphql::DOCUMENT).ok()?;
            let chosen = Some(self.unambiguous_value(graphql::OPERATION_NAME)).filter(is_given);
            let chosen = chosen.transpose().ok()?;
            graphql::Selection::of(document.as_str(), chosen.as_ref().map(Scalar::as_str))
        };
        self.selection.get_or_init(read).as_ref()
    }

    /// Returns a header's value. A server that follows CGI reads `X_Op` as `X-Op`, so a header with
    /// such a lookalike name makes the value unusable.
    fn header(&self, name: &HeaderName) -> Result<Scalar, FieldError> {
        let dashed = |name: &HeaderName| name.as_str().replace(['_', '.'], "-");
        let (sent_name, value) =
            sole(self.headers.iter().filter(|(sent_name, _)| dashed(sent_name) == dashed(name)))?;
        if sent_name == name {
            Scalar::from_bytes(value.as_bytes())
        } else {
            Err(FieldError::Ambiguous)
        }
    }

    /// Returns a query parameter's value, unless a server could find another. Many servers merge a
    /// form's fields with the query's, and some end a parameter at `;`.
    fn query_parameter(&self, name: &str) -> Result<Scalar, FieldError> {
        let is_alike = |other: &str| {
            first_step(other) == first_step(name) && {
                let other = lenient_form_name(other);
                let name = lenient_form_name(name);
                other == name || other.starts_with(&format!("{name}_"))
            }
        };
        let is_alike_pair =
            |(sent_name, _): &(Vec<u8>, Vec<u8>)| is_alike(&String::from_utf8_lossy(sent_name));
        let form = match self.document {
            Document::Form(pairs) => pairs,
            Document::Json(_) | Document::Xml(..) | Document::Opaque(_) => &self.as_form,
        };
        let as_sent: Vec<_> = form_pairs(self.query).filter(is_alike_pair).collect();
        let split_at_semicolons = self.query.split(';').flat_map(form_pairs).filter(is_alike_pair);
        if form.iter().any(|(sent_name, _)| is_alike(sent_name))
            || !split_at_semicolons.eq(as_sent.iter().cloned())
        {
            return Err(FieldError::Ambiguous);
        }
        let (sent_name, value) = sole(as_sent.into_iter())?;
        if sent_name == name.as_bytes() {
            Scalar::from_bytes(&value)
        } else {
            Err(FieldError::Ambiguous)
        }
    }

    /// Digests what a fingerprint ignores and a server may still act on, so that an approval covers
    /// it too. That is the `Content-Type` without its boundary, and the exact text of the query and
    /// the body if their order or punctuation could decide a field's value.
    pub fn spelling_digest(&self) -> Digest {
        let mut parts = PartsHasher::new("particulars");
        let labels = self.headers.get_all(header::CONTENT_TYPE).iter();
        for word in labels.flat_map(|label| label.as_bytes().split(|b| *b == b';')) {
            let word = word.trim_ascii().to_ascii_lowercase();
            if !word.starts_with(b"boundary=") {
                parts.add(word);
            }
        }
        if self.depends_on_spelling() {
            parts.add(self.query).add(self.body);
        }
        parts.finish()
    }

    /// Whether the order or the punctuation of the request's text could change what a server reads.
    fn depends_on_spelling(&self) -> bool {
        let query_names: Vec<_> = form_pairs(self.query).map(|(name, _)| name).collect();
        let query_names = query_names.iter().filter_map(|name| str::from_utf8(name).ok());
        if has_lookalikes(query_names) || self.query.contains(';') {
            return true;
        }
        match self.document {
            Document::Opaque(_) => false,
            // The parsed form has lost the namespaces, and the order of different elements.
            Document::Xml(..) => true,
            Document::Form(pairs) => {
                has_lookalikes(pairs.iter().map(|(name, _)| name.as_str())) || self.has_semicolons
            }
            Document::Json(root) => {
                let mut found = self.as_form.len() > 1;
                root.walk(&mut |json| {
                    if let Json::Object(members) = json {
                        found |= has_lookalikes(members.iter().map(|(name, _)| &**name));
                    }
                });
                found
            }
        }
    }
}

/// Tests a value, and treats a near miss as undecided. A near miss differs from a listed value only
/// in letter case or quotes, or is a list that contains it. Given `equals = "Wipe"`, a server may
/// well act on `wipe` or on `Read, Wipe`.
fn passes_strictly(test: &FieldTest, value: Result<Scalar, FieldError>) -> Option<bool> {
    let is_near_miss = value.as_ref().is_ok_and(|value| {
        let items = value.as_str().split(',').chain([value.as_str()]);
        items.map(|item| item.trim().trim_matches('"')).any(|item| test.lists_in_any_case(item))
    });
    test.passes(value).filter(|passes| *passes || !is_near_miss)
}

/// Whether two of the names are different, but equal to a lenient server, as `a.b` and `A_b` are.
fn has_lookalikes<'n>(mut names: impl Iterator<Item = &'n str>) -> bool {
    let mut seen = HashMap::new();
    names.any(|name| *seen.entry(lenient_form_name(name)).or_insert(name) != name)
}

/// Returns the top-level part of a field's name as a lenient server reads it. `Order[id]` gives
/// `order`.
fn first_step(name: &str) -> String {
    lenient_form_name(
        folded(name).trim_start_matches([' ', '.']).split('.').next().unwrap_or_default(),
    )
}
