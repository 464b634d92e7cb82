//! Where a server could read a request's fields otherwise than the gateway does.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderName, header};

use super::condition::{Condition, Test, all_hold};
use crate::model::digest::{Digest, Parts};
use crate::model::limits::Limits;
use crate::policy::keys::template::Source;
use crate::protocol::body::coding;
use crate::protocol::body::document::{Document, Scalar, Unusable, is_given, sole};
use crate::protocol::body::field::{FieldPath, bare, folded};
use crate::protocol::body::json::Json;
use crate::protocol::graphql;
use crate::protocol::path::{PathPattern, RequestPath, form_pairs};

fn is_labelled(headers: &HeaderMap, media_type: &[u8]) -> bool {
    let label =
        headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    label.is_some_and(|label| label.starts_with(media_type))
}

fn is_labelled_form(headers: &HeaderMap) -> bool {
    is_labelled(headers, b"application/x-www-form")
}

/// Whether the body is of a kind whose fields many servers merge with the query's.
pub fn may_add_to_query(headers: &HeaderMap) -> bool {
    is_labelled_form(headers) || is_labelled(headers, b"multipart/form-data")
}

/// A request's body, with the fields that a server could find elsewhere in the request.
pub struct Readings<'a> {
    pub document: &'a Document,
    query: &'a str,
    headers: &'a HeaderMap,
    body: &'a [u8],
    /// The fields of JSON that is labelled a form, if it is read as one.
    pub as_form: Vec<(String, String)>,
    elsewhere: HashSet<String>,
    has_semicolons: bool,
    /// The body's GraphQL selection is parsed once, however many rules ask about it.
    selection: OnceCell<Option<graphql::Selection>>,
}

impl<'a> Readings<'a> {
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
        let labelled = String::from_utf8_lossy(decoded.as_deref().unwrap_or_default());
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let is_mislabelled = matches!(document, Document::Json(_));
        let as_form = form_pairs(if is_mislabelled { &labelled } else { "" })
            .map(|(name, value)| (text(name), text(value)));
        let as_form = Vec::from_iter(as_form);
        // Some servers prefer a query parameter to the body's field, and some end a field at `;`.
        let after_semicolons = [query, &labelled]
            .into_iter()
            .flat_map(|text| text.split('&'))
            .flat_map(|pair| pair.split(';').skip(1));
        let elsewhere = ([query].into_iter().chain(after_semicolons).flat_map(form_pairs))
            .map(|(name, _)| Cow::Owned(text(name)))
            .chain(as_form.iter().map(|(name, _)| Cow::Borrowed(name.as_str())))
            .map(|name| first_step(&name))
            .collect();
        let has_semicolons = labelled.contains(';');
        let selection = OnceCell::new();
        Self { document, query, headers, body, as_form, elsewhere, has_semicolons, selection }
    }

    /// Tests the request against a condition of the rule whose path is `pattern`. Returns `None` if
    /// the answer cannot be told, or a server could read the request otherwise.
    pub fn holds(
        &self,
        condition: &Condition,
        pattern: &PathPattern,
        path: &RequestPath,
    ) -> Option<bool> {
        let kind_holds = condition.graphql.map_or(Some(true), |kind| {
            Some(graphql::operation(self.plain_value(graphql::DOCUMENT).ok()?.as_str())? == kind)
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
                Source::Body(field) => {
                    test.passes_in(self.document, field).filter(|_| self.is_plain(field))
                }
                Source::Header(name) => passes_plainly(test, self.header(name)),
                Source::Query(name) => passes_plainly(test, self.query_parameter(name)),
                Source::Path(name) => {
                    passes_plainly(test, Scalar::from_bytes(pattern.parameter(name, path)?))
                }
                Source::Fingerprint => None,
            });
        all_hold([kind_holds, selection_holds, field_holds])
    }

    /// Whether every server would find the body field where the gateway does.
    fn is_plain(&self, field: &FieldPath) -> bool {
        !self.elsewhere.contains(&first_step(field.as_str())) && self.document.spells_plainly(field)
    }

    fn plain_value(&self, name: &str) -> Result<Scalar, Unusable> {
        let field = FieldPath::parse(name).ok().filter(|field| self.is_plain(field));
        self.document.scalar(&field.ok_or(Unusable::Ambiguous)?)
    }

    fn selection(&self) -> Option<&graphql::Selection> {
        let read = || {
            let document = self.plain_value(graphql::DOCUMENT).ok()?;
            let chosen = Some(self.plain_value(graphql::OPERATION_NAME)).filter(is_given);
            let chosen = chosen.transpose().ok()?;
            graphql::Selection::of(document.as_str(), chosen.as_ref().map(Scalar::as_str))
        };
        self.selection.get_or_init(read).as_ref()
    }

    /// A server that follows CGI reads `X_Op` as `X-Op`.
    fn header(&self, name: &HeaderName) -> Result<Scalar, Unusable> {
        let dashed = |name: &HeaderName| name.as_str().replace(['_', '.'], "-");
        let (own, value) =
            sole(self.headers.iter().filter(|(own, _)| dashed(own) == dashed(name)))?;
        if own == name { Scalar::from_bytes(value.as_bytes()) } else { Err(Unusable::Ambiguous) }
    }

    /// Many servers merge a form's fields with the query's, and some end a parameter at `;`.
    fn query_parameter(&self, name: &str) -> Result<Scalar, Unusable> {
        let is_alike = |other: &str| {
            first_step(other) == first_step(name) && {
                let (other, name) = (bare(other), bare(name));
                other == name || other.starts_with(&format!("{name}_"))
            }
        };
        let is_alike_pair = |(own, _): &(Vec<u8>, Vec<u8>)| is_alike(&String::from_utf8_lossy(own));
        let form = match self.document {
            Document::Form(pairs) => pairs,
            Document::Json(_) | Document::Opaque(_) => &self.as_form,
        };
        let as_sent = Vec::from_iter(form_pairs(self.query).filter(is_alike_pair));
        let split_at_semicolons = self.query.split(';').flat_map(form_pairs).filter(is_alike_pair);
        if form.iter().any(|(own, _)| is_alike(own))
            || !split_at_semicolons.eq(as_sent.iter().cloned())
        {
            return Err(Unusable::Ambiguous);
        }
        let (own, value) = sole(as_sent.into_iter())?;
        if own == name.as_bytes() { Scalar::from_bytes(&value) } else { Err(Unusable::Ambiguous) }
    }

    /// What a fingerprint leaves out, and a server may yet go by: the body's label, and the exact
    /// text wherever its order or its punctuation could decide a field.
    pub fn spelling_digest(&self) -> Digest {
        let mut parts = Parts::new("particulars");
        let labels = self.headers.get_all(header::CONTENT_TYPE).iter();
        for word in labels.flat_map(|it| it.as_bytes().split(|b| *b == b';')) {
            let word = word.trim_ascii().to_ascii_lowercase();
            if !word.starts_with(b"boundary=") {
                parts.add(word);
            }
        }
        let of_query = Vec::from_iter(form_pairs(self.query).map(|(name, _)| name));
        let is_in_doubt = has_lookalikes(of_query.iter().filter_map(|it| str::from_utf8(it).ok()))
            || self.query.contains(';')
            || match self.document {
                Document::Opaque(_) => false,
                Document::Form(pairs) => {
                    has_lookalikes(pairs.iter().map(|(name, _)| name.as_str()))
                        || self.has_semicolons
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
            };
        if is_in_doubt {
            parts.add(self.query).add(self.body);
        }
        parts.finish()
    }
}

/// A value that misses the listed ones only by its letter case, its quotes or being part of a list
/// cannot be told: against `equals = "Wipe"`, a server may well act on `wipe` or `Read, Wipe`.
fn passes_plainly(test: &Test, value: Result<Scalar, Unusable>) -> Option<bool> {
    let is_near_miss = value.as_ref().is_ok_and(|value| {
        let items = value.as_str().split(',').chain([value.as_str()]);
        items.map(|item| item.trim().trim_matches('"')).any(|item| test.lists_in_any_case(item))
    });
    test.passes(value).filter(|passes| *passes || !is_near_miss)
}

/// Whether two names differ only in what some server ignores.
fn has_lookalikes<'n>(mut names: impl Iterator<Item = &'n str>) -> bool {
    let mut seen = HashMap::new();
    names.any(|name| *seen.entry(bare(name)).or_insert(name) != name)
}

fn first_step(name: &str) -> String {
    bare(folded(name).trim_start_matches([' ', '.']).split('.').next().unwrap_or_default())
}
