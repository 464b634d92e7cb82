//! Names the fields in which a request differs from an earlier one, of which only digests are kept.
//! The names are advice for the caller, and decide nothing.

use std::collections::BTreeMap;

use crate::model::digest::{Parts, Salt};
use crate::model::text::clipped;
use crate::protocol::body::document::{Document, hash_json};
use crate::protocol::body::field::FieldPath;
use crate::protocol::body::json::Json;

/// A request with more fields keeps no digests.
const MAX_FIELDS: usize = 32;
const MAX_NAME_CHARS: usize = 64;
/// Each field is kept as this many bytes of its name's digest, and as many of its value's.
const DIGEST_BYTES: usize = 3;

type Short = [u8; DIGEST_BYTES];

pub struct FieldDigests {
    salt: Salt,
    /// Past [`MAX_FIELDS`] it takes one more, which marks it as incomplete.
    values: BTreeMap<String, Parts>,
}

impl FieldDigests {
    pub fn new(salt: &Salt) -> Self {
        Self { salt: *salt, values: BTreeMap::new() }
    }

    fn is_overfull(&self) -> bool {
        self.values.len() > MAX_FIELDS
    }

    fn entry(&mut self, name: String) -> Option<&mut Parts> {
        let is_overfull = self.is_overfull();
        (!is_overfull).then(|| self.values.entry(name).or_insert_with(|| Parts::new("field")))
    }

    pub fn add(&mut self, name: String, value: &[u8]) {
        self.entry(name).map(|parts| parts.add(value));
    }

    /// Adds the fields of a body: those under `compared`, or all. A list counts as one field.
    pub fn add_body(&mut self, body: &Document, compared: Option<&[FieldPath]>) {
        let counts = |name: &str| {
            compared.is_none_or(|fields| fields.iter().any(|field| field.below(name).is_some()))
        };
        match body {
            Document::Opaque(_) => {}
            Document::Form(pairs) => {
                for (name, value) in pairs.iter().filter(|(name, _)| counts(name)) {
                    self.add(name.clone(), value.as_bytes());
                }
            }
            Document::Json(root) => self.add_json(root, "", &counts),
        }
    }

    fn add_json(&mut self, json: &Json, name: &str, counts: &dyn Fn(&str) -> bool) {
        match json {
            _ if self.is_overfull() => {}
            Json::Object(members) => {
                let dot = if name.is_empty() { "" } else { "." };
                for (step, member) in members {
                    self.add_json(
                        member,
                        &format!("{name}{dot}{}", clipped(step, MAX_NAME_CHARS)),
                        counts,
                    );
                }
            }
            _ if name.is_empty() || !counts(name) => {}
            _ => self.entry(name.into()).into_iter().for_each(|parts| hash_json(parts, json)),
        }
    }

    /// Lists each name with its short digest and its value's.
    fn digests(&self) -> impl Iterator<Item = (&str, [Short; 2])> {
        let short = |parts: &Parts| {
            let digest = self.salt.conceal(parts.finish());
            std::array::from_fn(|place| digest.0[place])
        };
        let values = self.values.iter().filter(|_| !self.is_overfull());
        values.map(move |(name, value)| {
            (name.as_str(), [short(Parts::new("name").add(name)), short(value.clone().add(name))])
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        self.digests().flat_map(|(_, digests)| digests).flatten().collect()
    }

    /// Compares with what [`Self::encode`] gave for the earlier request.
    pub fn differences(&self, earlier: &[u8]) -> Vec<String> {
        if earlier.is_empty() || self.is_overfull() {
            return Vec::new();
        }
        let pairs = earlier.as_chunks::<DIGEST_BYTES>().0.as_chunks::<2>().0;
        let mut unmatched: BTreeMap<_, _> =
            pairs.iter().map(|[name, value]| (*name, *value)).collect();
        let differing =
            self.digests().filter(|(_, [name, value])| unmatched.remove(name) != Some(*value));
        let mut names = Vec::from_iter(
            differing.map(|(name, _)| format!("`{}`", clipped(name, MAX_NAME_CHARS))),
        );
        names.extend(
            (!unmatched.is_empty()).then(|| "a field that only the first request had".into()),
        );
        names
    }
}
