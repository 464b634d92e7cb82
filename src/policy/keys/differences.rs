//! Names the fields in which a request differs from an earlier one. The ledger keeps only short
//! digests of the earlier request's fields. The names are a hint in a refusal, and never decide
//! anything.

use std::collections::BTreeMap;

use crate::model::digest::{PartsHasher, Salt};
use crate::model::text::clipped;
use crate::protocol::body::document::{Document, hash_json};
use crate::protocol::body::field::FieldPath;
use crate::protocol::body::json::Json;

/// No digests are kept for a request that has more fields than this.
const MAX_FIELDS: usize = 32;
const MAX_NAME_CHARS: usize = 64;
/// Each field is stored as this many bytes of its name's digest, and as many of its value's digest.
const DIGEST_BYTES: usize = 3;

type ShortDigest = [u8; DIGEST_BYTES];

/// A digest of each of a request's fields.
pub struct FieldDigests {
    salt: Salt,
    /// The unfinished hash of each field's values, by name. One entry beyond [`MAX_FIELDS`] is
    /// accepted, to mark the set as incomplete.
    values: BTreeMap<String, PartsHasher>,
}

impl FieldDigests {
    pub fn new(salt: &Salt) -> Self {
        Self { salt: *salt, values: BTreeMap::new() }
    }

    fn is_overfull(&self) -> bool {
        self.values.len() > MAX_FIELDS
    }

    /// Returns the hash to add a field's value to, or `None` if there are too many fields.
    fn entry(&mut self, name: String) -> Option<&mut PartsHasher> {
        let is_overfull = self.is_overfull();
        (!is_overfull).then(|| self.values.entry(name).or_insert_with(|| PartsHasher::new("field")))
    }

    /// Adds a field. The values of a repeated name go into one digest, in order.
    pub fn add(&mut self, name: String, value: &[u8]) {
        if let Some(parts) = self.entry(name) {
            parts.add(value);
        }
    }

    /// Adds a body's fields: those under `compared` if it is given, or else all. A list counts as
    /// one field.
    pub fn add_body(&mut self, body: &Document, compared: Option<&[FieldPath]>) {
        let is_compared = |name: &str| {
            compared.is_none_or(|fields| fields.iter().any(|field| field.below(name).is_some()))
        };
        match body {
            Document::Opaque(_) | Document::Xml(_, Some(_)) => {}
            Document::Xml(xml, None) => self.add_json(xml.as_json(), "", &is_compared),
            Document::Form(pairs) => {
                for (name, value) in pairs.iter().filter(|(name, _)| is_compared(name)) {
                    self.add(name.clone(), value.as_bytes());
                }
            }
            Document::Json(root) => self.add_json(root, "", &is_compared),
        }
    }

    fn add_json(&mut self, json: &Json, name: &str, is_compared: &dyn Fn(&str) -> bool) {
        match json {
            _ if self.is_overfull() => {}
            Json::Object(members) => {
                let dot = if name.is_empty() { "" } else { "." };
                for (step, member) in members {
                    self.add_json(
                        member,
                        &format!("{name}{dot}{}", clipped(step, MAX_NAME_CHARS)),
                        is_compared,
                    );
                }
            }
            _ if name.is_empty() || !is_compared(name) => {}
            _ => {
                if let Some(parts) = self.entry(name.into()) {
                    hash_json(parts, json);
                }
            }
        }
    }

    /// Lists each field's name, with the short digests of that name and of its value.
    fn digests(&self) -> impl Iterator<Item = (&str, [ShortDigest; 2])> {
        let short = |parts: &PartsHasher| {
            let digest = self.salt.conceal(parts.finish());
            std::array::from_fn(|index| digest.0[index])
        };
        let values = self.values.iter().filter(|_| !self.is_overfull());
        values.map(move |(name, value)| {
            (
                name.as_str(),
                [short(PartsHasher::new("name").add(name)), short(value.clone().add(name))],
            )
        })
    }

    /// Returns the bytes that the ledger stores. They are empty if there were too many fields.
    pub fn encode(&self) -> Vec<u8> {
        self.digests().flat_map(|(_, digests)| digests).flatten().collect()
    }

    /// Names the fields that are new or changed. `earlier` is what [`Self::encode`] returned for
    /// the earlier request. A field that has disappeared cannot be named, because only its digest
    /// is known.
    pub fn differences(&self, earlier: &[u8]) -> Vec<String> {
        if earlier.is_empty() || self.is_overfull() {
            return Vec::new();
        }
        let pairs = earlier.as_chunks::<DIGEST_BYTES>().0.as_chunks::<2>().0;
        let mut unmatched: BTreeMap<_, _> =
            pairs.iter().map(|[name, value]| (*name, *value)).collect();
        let differing =
            self.digests().filter(|(_, [name, value])| unmatched.remove(name) != Some(*value));
        let mut names: Vec<_> =
            differing.map(|(name, _)| format!("`{}`", clipped(name, MAX_NAME_CHARS))).collect();
        if !unmatched.is_empty() {
            names.push("a field that only the first request had".into());
        }
        names
    }
}
