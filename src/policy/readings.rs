//! Where a server could read a request's fields otherwise than the gateway does.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderValue, header};

use super::coding;
use super::condition::Condition;
use super::document::Document;
use super::field::{bare, folded};
use super::json::Json;
use super::limits::Limits;
use super::path::form_pairs;
use crate::model::digest::{Digest, Parts};

/// A request's body, with the fields that a server could find elsewhere in the request.
pub(super) struct Readings<'a> {
    pub document: &'a Document,
    query: &'a str,
    headers: &'a HeaderMap,
    body: &'a [u8],
    /// The fields of JSON that is labelled a form, if it is read as one.
    pub as_form: Vec<(String, String)>,
    elsewhere: HashSet<String>,
    has_semicolons: bool,
}

impl<'a> Readings<'a> {
    pub fn new(
        document: &'a Document,
        query: &'a str,
        headers: &'a HeaderMap,
        body: &'a [u8],
        limits: &Limits,
    ) -> Self {
        let is_form = |value: &HeaderValue| {
            value.as_bytes().to_ascii_lowercase().starts_with(b"application/x-www-form")
        };
        let decoded = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(is_form)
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
        Self { document, query, headers, body, as_form, elsewhere, has_semicolons }
    }

    /// `None` if it cannot be told, or a server could read the request otherwise.
    pub fn holds(&self, condition: &Condition) -> Option<bool> {
        let is_plain = condition.fields().all(|field| {
            !self.elsewhere.contains(&first_step(field.as_str()))
                && self.document.spells_plainly(&field)
        });
        condition.holds_in(self.document).filter(|_| is_plain)
    }

    /// What a fingerprint leaves out, and a server may yet go by: the body's label, and the exact
    /// text wherever its order or its punctuation could decide a field.
    pub fn particulars(&self) -> Digest {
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

/// Whether two names differ only in what some server ignores.
fn has_lookalikes<'n>(mut names: impl Iterator<Item = &'n str>) -> bool {
    let mut seen = HashMap::new();
    names.any(|name| *seen.entry(bare(name)).or_insert(name) != name)
}

fn first_step(name: &str) -> String {
    bare(folded(name).trim_start_matches([' ', '.']).split('.').next().unwrap_or_default())
}
