//! A body, parsed so that fields can be read and bodies compared.
//! What is sent is always the bytes that came.

use super::field::{FieldPath, bare, folded};
use super::json::{Json, plain_decimal};
use crate::model::digest::{Digest, Parts};
use crate::model::text::normalise;

#[derive(Debug)]
pub enum Document {
    Json(Json),
    /// Sorted by name; repeated names stay in the order they came.
    Form(Vec<(String, String)>),
    /// Anything else is compared byte for byte, and has no fields.
    Opaque(Digest),
}

/// A field's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// Trimmed and NFC-normalised.
    Text(String),
    /// Every digit, less trailing fractional zeros.
    Number(String),
    Bool(bool),
}

impl Scalar {
    pub fn text(text: &str) -> Result<Self, Unusable> {
        Some(normalise(text)).filter(|text| !text.is_empty()).map(Self::Text).ok_or(Unusable::Empty)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Unusable> {
        Self::text(str::from_utf8(bytes).map_err(|_| Unusable::NotText)?)
    }

    pub fn number(digits: &str) -> Result<Self, Unusable> {
        plain_decimal(digits).map(|digits| Self::Number(digits.into())).ok_or(Unusable::Exponent)
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) | Self::Number(text) => text,
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
        }
    }

    /// For comparing with a pinned value: forms and command lines have only text, so text that
    /// reads as a number counts as that number.
    pub fn loosely(&self) -> &str {
        plain_decimal(self.as_str()).unwrap_or(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("is missing")]
    Missing,
    #[error("is null")]
    Null,
    #[error("is empty")]
    Empty,
    #[error("is repeated")]
    Repeated,
    #[error("is a list or an object")]
    NotScalar,
    #[error("is a number with an exponent")]
    Exponent,
    #[error("holds a slash, a semicolon or an escaped escape, which servers read differently")]
    Ambiguous,
    #[error("is not UTF-8")]
    NotText,
    #[error("cannot be read, as the body is neither JSON nor a form")]
    OpaqueBody,
}

/// Tells a value that was not given from one that was given and cannot be used.
pub fn is_given(value: &Result<Scalar, Unusable>) -> bool {
    !matches!(value, Err(Unusable::Missing | Unusable::Null | Unusable::Empty))
}

/// The only item, if there is exactly one.
pub fn sole<T>(mut items: impl Iterator<Item = T>) -> Result<T, Unusable> {
    let first = items.next().ok_or(Unusable::Missing)?;
    items.next().map_or(Ok(first), |_| Err(Unusable::Repeated))
}

impl Document {
    pub fn scalar(&self, field: &FieldPath) -> Result<Scalar, Unusable> {
        match self {
            Self::Opaque(_) => Err(Unusable::OpaqueBody),
            Self::Form(pairs) => {
                let found: Vec<_> = pairs
                    .iter()
                    .filter_map(|(name, value)| Some((field.below(name)?, value)))
                    .collect();
                match found.iter().any(|(rest, _)| !rest.is_empty()) {
                    true => Err(Unusable::NotScalar),
                    false => Scalar::text(sole(found.iter())?.1),
                }
            }
            Self::Json(root) => match descend(root, field.steps())? {
                Json::Null => Err(Unusable::Null),
                Json::Bool(value) => Ok(Scalar::Bool(*value)),
                Json::Number(digits) => Scalar::number(digits),
                Json::Text(text) => Scalar::text(text),
                Json::List(_) | Json::Object(_) => Err(Unusable::NotScalar),
            },
        }
    }

    pub fn is_empty_list(&self, field: &FieldPath) -> bool {
        matches!(self, Self::Json(root) if descend(root, field.steps()) == Ok(&Json::List(Vec::new())))
    }

    /// Whether the list or object that would hold the field is there.
    pub fn has_parent_of(&self, field: &FieldPath) -> bool {
        let Self::Json(root) = self else { return matches!(self, Self::Form(_)) };
        matches!(
            descend(root, field.steps().take(field.steps().count() - 1)),
            Ok(Json::List(_) | Json::Object(_))
        )
    }

    /// False if a server could find the field where we do not: in a batch, or in another letter case.
    pub fn spells_plainly(&self, field: &FieldPath) -> bool {
        let is_variant = |name: &str, step: &str| name != step && folded(name) == folded(step);
        match self {
            Self::Opaque(_) => false,
            Self::Form(pairs) => !pairs
                .iter()
                .any(|(name, _)| field.below(name).is_none() && bare(name) == bare(field.as_str())),
            Self::Json(root) => field.steps().enumerate().all(|(depth, step)| {
                match descend(root, field.steps().take(depth)) {
                    Ok(Json::Object(members)) => {
                        !members.iter().any(|(name, _)| is_variant(name, step))
                    }
                    Ok(Json::List(_)) => step.parse::<usize>().is_ok(),
                    _ => depth > 0,
                }
            }),
        }
    }

    /// Every piece of text among the values, at any depth.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = Vec::new();
        match self {
            Self::Opaque(_) => {}
            Self::Form(pairs) => texts.extend(pairs.iter().map(|(_, value)| value.as_str())),
            Self::Json(root) => root.walk(&mut |json| {
                if let Json::Text(text) = json {
                    texts.push(text);
                }
            }),
        }
        texts
    }

    /// About how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        const NODE_BYTES: usize = 64;
        let mut bytes = 0;
        match self {
            Self::Opaque(_) => {}
            Self::Form(pairs) => {
                bytes =
                    pairs.iter().map(|(name, value)| NODE_BYTES + name.len() + value.len()).sum()
            }
            Self::Json(root) => root.walk(&mut |json| {
                bytes += NODE_BYTES
                    + match json {
                        Json::Text(text) | Json::Number(text) => text.len(),
                        Json::Object(members) => members.iter().map(|(name, _)| name.len()).sum(),
                        Json::Null | Json::Bool(_) | Json::List(_) => 0,
                    }
            }),
        }
        bytes
    }

    /// Gives a field the spelling that it has in the key, so that `42` and `" 42"` compare equal.
    pub fn set_text(&mut self, field: &FieldPath, spelling: &str) {
        match self {
            Self::Opaque(_) => {}
            Self::Form(pairs) => {
                for (_, value) in pairs.iter_mut().filter(|(name, _)| field.below(name).is_some()) {
                    spelling.clone_into(value);
                }
            }
            Self::Json(root) => {
                let found = field.steps().try_fold(root, |json, step| match json {
                    Json::List(items) => items.get_mut(step.parse::<usize>().ok()?),
                    Json::Object(members) => {
                        members.iter_mut().find(|(name, _)| **name == *step).map(|(_, it)| it)
                    }
                    _ => None,
                });
                if let Some(json) = found {
                    *json = Json::Text(spelling.into());
                }
            }
        }
    }

    /// Adds the body to a digest: all of it, or only `fields`.
    pub fn hash_into(&self, parts: &mut Parts, fields: Option<&[FieldPath]>) {
        match (self, fields) {
            (Self::Opaque(digest), _) => {
                parts.add("opaque").add(digest.0);
            }
            (Self::Json(root), None) => hash_json(parts.add("json"), root),
            (Self::Form(pairs), None) => hash_pairs(parts.add("form"), pairs.iter()),
            (Self::Json(root), Some(fields)) => {
                for field in fields {
                    let found = field.steps().fold(vec![root], |found, step| {
                        found.into_iter().flat_map(|json| children(json, step)).collect()
                    });
                    parts.add("json field").add(field.as_str()).count(found.len());
                    found.into_iter().for_each(|json| hash_json(parts, json));
                }
            }
            (Self::Form(pairs), Some(fields)) => {
                for field in fields {
                    let found: Vec<_> =
                        pairs.iter().filter(|(name, _)| field.below(name).is_some()).collect();
                    hash_pairs(parts.add("form field").add(field.as_str()), found.into_iter());
                }
            }
        }
    }
}

fn descend<'a, 's>(
    root: &'a Json,
    mut steps: impl Iterator<Item = &'s str>,
) -> Result<&'a Json, Unusable> {
    steps.try_fold(root, |json, step| sole(children(json, step).into_iter()))
}

pub fn children<'a>(json: &'a Json, step: &str) -> Vec<&'a Json> {
    match json {
        Json::List(items) => {
            step.parse().ok().and_then(|index: usize| items.get(index)).into_iter().collect()
        }
        Json::Object(members) => {
            members.iter().filter(|(name, _)| **name == *step).map(|(_, it)| it).collect()
        }
        _ => Vec::new(),
    }
}

fn hash_pairs<'a>(parts: &mut Parts, pairs: impl ExactSizeIterator<Item = &'a (String, String)>) {
    parts.count(pairs.len());
    for (name, value) in pairs {
        parts.add(name).add(value);
    }
}

pub fn hash_json(parts: &mut Parts, json: &Json) {
    match json {
        Json::Null => parts.add("null"),
        Json::Bool(value) => parts.add(if *value { "true" } else { "false" }),
        Json::Number(digits) => parts.add("number").add(plain_decimal(digits).unwrap_or(digits)),
        Json::Text(text) => parts.add("text").add(&**text),
        Json::List(items) => {
            items.iter().fold(parts.add("list").count(items.len()), |parts, item| {
                hash_json(parts, item);
                parts
            })
        }
        Json::Object(members) => {
            members.iter().fold(parts.add("object").count(members.len()), |parts, (name, value)| {
                hash_json(parts.add(&**name), value);
                parts
            })
        }
    };
}
