//! An outline is a few short digests of a request's fields. It is stored with the reply, so that a
//! later request which misses can be told where it differs. It is a hint, and decides nothing.
//!
//! An outline has a fixed greatest size, so a long conversation costs no more than a short one.

use std::collections::{HashMap, VecDeque};

use crate::model::digest::{Digest, PartsHasher, Salt};

const MAX_ENTRIES: usize = 200;
/// A list or an object keeps this many children from its start, and as many from its end. That is
/// where a conversation has its system prompt and its newest messages.
const CHILDREN_AT_EACH_END: usize = 12;
const PATH_BYTES: usize = 3;
/// So few bytes tell two values apart, and are no use for guessing what a value was.
const VALUE_BYTES: usize = 2;
const MAX_NAME_BYTES: usize = 48;

/// A field of a request, with the digest of everything in it.
pub(super) struct Part {
    pub name: String,
    pub digest: Digest,
    /// The first and last few children. The digest covers all of them.
    pub children: Vec<Part>,
}

impl Part {
    pub fn leaf(name: impl Into<String>, digest: Digest) -> Self {
        Self { name: name.into(), digest, children: Vec::new() }
    }

    /// Makes the part for a list, an object or a form, which `shape` tells apart.
    pub fn branch(name: &str, shape: &str, children: impl Iterator<Item = Self>) -> Self {
        let mut parts = PartsHasher::new(shape);
        let mut first = Vec::new();
        let mut last = VecDeque::new();
        for child in children {
            parts.add(&child.name).add(child.digest.0);
            if first.len() < CHILDREN_AT_EACH_END {
                first.push(child);
                continue;
            }
            if last.len() == CHILDREN_AT_EACH_END {
                last.pop_front();
            }
            last.push_back(child);
        }
        first.extend(last);
        Self { name: name.into(), digest: parts.finish(), children: first }
    }
}

/// The fields of one request, level by level from the top.
#[derive(Default)]
pub struct Outline(Vec<Entry>);

struct Entry {
    /// The index of the entry that holds this field.
    parent: Option<usize>,
    path: String,
    digest: Digest,
}

/// How a field compares with the same field of a recorded request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldMatch {
    Same,
    Differs,
    /// The recorded request lacks the field, or its outline had no room for it.
    Absent,
}

impl Outline {
    pub(super) fn of(parts: Vec<Part>) -> Self {
        let mut queue: VecDeque<_> = parts.into_iter().map(|part| (None, part)).collect();
        let mut entries: Vec<Entry> = Vec::new();
        while entries.len() < MAX_ENTRIES
            && let Some((parent, Part { name, digest, children })) = queue.pop_front()
        {
            let name = loggable(&name);
            let path = match parent.and_then(|index: usize| entries.get(index)) {
                Some(holder) => format!("{}.{name}", holder.path),
                None => name.into(),
            };
            queue.extend(children.into_iter().map(|child| (Some(entries.len()), child)));
            entries.push(Entry { parent, path, digest });
        }
        Self(entries)
    }

    /// Returns the outline as it is stored: a short salted digest of each path and of its value.
    pub fn encode(&self, salt: &Salt) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Entry { path, digest, .. } in &self.0 {
            bytes.extend(&salt.conceal(Digest::of(path.as_bytes())).0[..PATH_BYTES]);
            bytes.extend(&salt.conceal(*digest).0[..VALUE_BYTES]);
        }
        bytes
    }

    /// Returns the path at which this request differs from the nearest of the `stored` outlines.
    pub fn difference_from_nearest(&self, stored: &[Vec<u8>], salt: &Salt) -> Option<String> {
        let own = self.encode(salt);
        let unlike = |matches: &Vec<FieldMatch>| {
            matches.iter().filter(|field| **field != FieldMatch::Same).count()
        };
        let matches = stored.iter().map(|other| compare(&own, other)).min_by_key(unlike)?;

        // The search goes down for as long as it can tell which child holds the difference.
        let mut found = None;
        loop {
            let first_child = |wanted: FieldMatch| {
                let mut fields = self.0.iter().zip(&matches);
                fields.position(|(entry, field)| entry.parent == found && *field == wanted)
            };
            if let Some(child) = first_child(FieldMatch::Differs) {
                found = Some(child);
                continue;
            }
            let new_child = first_child(FieldMatch::Same).and(first_child(FieldMatch::Absent));
            return Some(self.0.get(new_child.or(found)?)?.path.clone());
        }
    }
}

/// Compares each entry of one encoded outline with the entry for the same path in another.
fn compare(own: &[u8], other: &[u8]) -> Vec<FieldMatch> {
    fn entries(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        encoded.chunks_exact(PATH_BYTES + VALUE_BYTES).map(|entry| entry.split_at(PATH_BYTES))
    }
    let others: HashMap<_, _> = entries(other).collect();
    let field = |(path, value)| match others.get(path) {
        Some(other) if *other == value => FieldMatch::Same,
        Some(_) => FieldMatch::Differs,
        None => FieldMatch::Absent,
    };
    entries(own).map(field).collect()
}

/// Returns a field's name if it looks like one, and otherwise `*`. A path goes in the log, and an
/// object's keys can be a user's text.
fn loggable(name: &str) -> &str {
    let body = name.strip_prefix('@').unwrap_or(name);
    let is_plain = body.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$".contains(&byte));
    if is_plain && name.len() <= MAX_NAME_BYTES { name } else { "*" }
}
