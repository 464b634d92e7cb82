//! A parsed body, in which fields can be looked up and which can be hashed for comparison. The
//! gateway never sends the parsed form: it always forwards the bytes that it received.

use super::field::{FieldPath, dotted, folded, lenient_form_name};
use super::json::{Json, plain_decimal};
use super::xml::Xml;
use crate::model::digest::{Digest, PartsHasher};
use crate::model::text::normalise;

/// What is added to the name of a form's field if its value is not UTF-8. The value is then kept
/// percent-encoded, so that it counts when requests are compared and no rule can use it.
pub const NOT_UTF8: &str = "[not UTF-8]";

/// The body of a request or a response, or the arguments of a tool call.
#[derive(Clone, Debug)]
pub enum Document {
    Json(Json),
    /// A URL-encoded or multipart form, sorted by name. Repeated names keep the order they were
    /// sent in.
    Form(Vec<(String, String)>),
    /// XML is compared byte for byte through the digest, until [`Self::set_text`] shows that its
    /// key is made from its fields. Stored keys and fingerprints of other XML depend on that.
    Xml(Xml, Option<Digest>),
    /// Any other body. It has no fields, and is compared byte for byte through this digest.
    Opaque(Digest),
}

/// One plain value from a request, in the normal form that keys use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// Text that is trimmed, NFC-normalised and not empty.
    Text(String),
    /// A decimal with all of its digits except trailing zeros in the fraction: `1.50` is `1.5`.
    Number(String),
    Bool(bool),
}

impl Scalar {
    /// Normalises text, which must not be blank.
    pub fn text(text: &str) -> Result<Self, FieldError> {
        Some(normalise(text))
            .filter(|text| !text.is_empty())
            .map(Self::Text)
            .ok_or(FieldError::Empty)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FieldError> {
        Self::text(str::from_utf8(bytes).map_err(|_| FieldError::NotText)?)
    }

    /// Normalises the digits of a JSON number, which must have no exponent.
    pub fn number(digits: &str) -> Result<Self, FieldError> {
        plain_decimal(digits).map(|digits| Self::Number(digits.into())).ok_or(FieldError::Exponent)
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) | Self::Number(text) => text,
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
        }
    }

    /// Returns the text to compare when the value's type must not matter. Forms and command lines
    /// have only text, so text that looks like a number is normalised as one: `"1.50"` gives `1.5`.
    pub fn comparable_text(&self) -> &str {
        plain_decimal(self.as_str()).unwrap_or(self.as_str())
    }
}

/// Why a field has no single plain value. Each message follows the field's name, as in "`id` is
/// null".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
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
    #[error("cannot be read, as the body is neither JSON nor a form, nor plain XML with that root")]
    OpaqueBody,
}

/// Whether the sender supplied a value, even one that cannot be used. A missing, null or empty
/// value was not supplied. A repeated value or a list was.
pub fn is_given(value: &Result<Scalar, FieldError>) -> bool {
    !matches!(value, Err(FieldError::Missing | FieldError::Null | FieldError::Empty))
}

/// Returns the only item. Having none is `Missing`, and having several is `Repeated`.
pub fn sole<T>(mut items: impl Iterator<Item = T>) -> Result<T, FieldError> {
    let first = items.next().ok_or(FieldError::Missing)?;
    items.next().map_or(Ok(first), |_| Err(FieldError::Repeated))
}

impl Document {
    /// Returns a field's value, which must appear exactly once and be text, a number or a boolean.
    pub fn scalar(&self, field: &FieldPath) -> Result<Scalar, FieldError> {
        match self {
            Self::Opaque(_) => Err(FieldError::OpaqueBody),
            Self::Xml(xml, _) => xml.scalar(field),
            Self::Form(pairs) => {
                let found: Vec<_> = pairs
                    .iter()
                    .filter_map(|(name, value)| Some((field.below(name)?, value)))
                    .collect();
                if found.iter().any(|(rest, _)| *rest == dotted(NOT_UTF8)) {
                    return Err(FieldError::NotText);
                }
                // A form field such as `a[b]` or `a[]` makes `a` an object or a list.
                if found.iter().any(|(rest, _)| !rest.is_empty()) {
                    return Err(FieldError::NotScalar);
                }
                let (_, value) = sole(found.iter())?;
                Scalar::text(value)
            }
            Self::Json(root) => match descend(root, field.steps())? {
                Json::Null => Err(FieldError::Null),
                Json::Bool(value) => Ok(Scalar::Bool(*value)),
                Json::Number(digits) => Scalar::number(digits),
                Json::Text(text) => Scalar::text(text),
                Json::BrokenText(_) => Err(FieldError::NotText),
                Json::List(_) | Json::Object(_) => Err(FieldError::NotScalar),
            },
        }
    }

    /// Whether the field is `[]`, or an empty XML element.
    pub fn is_empty_list(&self, field: &FieldPath) -> bool {
        match self {
            Self::Json(root) => descend(root, field.steps()) == Ok(&Json::List(Vec::new())),
            Self::Xml(xml, _) => xml.scalar(field) == Err(FieldError::Empty),
            Self::Form(_) | Self::Opaque(_) => false,
        }
    }

    /// Returns the names of a form's fields, or of the members of the outermost JSON object.
    pub fn top_names(&self) -> Vec<&str> {
        match self {
            Self::Form(pairs) => pairs.iter().map(|(name, _)| &**name).collect(),
            Self::Json(Json::Object(members)) => members.iter().map(|(name, _)| &**name).collect(),
            Self::Json(_) | Self::Xml(..) | Self::Opaque(_) => Vec::new(),
        }
    }

    /// Whether the list or object that would hold the field exists. For `data.0`, that is `data`.
    pub fn has_parent_of(&self, field: &FieldPath) -> bool {
        match self {
            Self::Opaque(_) => false,
            Self::Form(_) => true,
            Self::Xml(xml, _) => xml.has_parent_of(field),
            Self::Json(root) => matches!(
                descend(root, field.steps().take(field.steps().count() - 1)),
                Ok(Json::List(_) | Json::Object(_))
            ),
        }
    }

    /// Returns the tree of a body that is JSON or XML.
    pub fn tree(&self) -> Option<&Json> {
        match self {
            Self::Json(root) => Some(root),
            Self::Xml(xml, _) => Some(xml.as_json()),
            Self::Form(_) | Self::Opaque(_) => None,
        }
    }

    /// Whether every server would look the field up as the gateway does. For the field `method`,
    /// that is not so in `{"Method": ..}`, which a lenient server accepts, nor in the batch
    /// `[{"method": ..}]`.
    pub fn is_unambiguous(&self, field: &FieldPath) -> bool {
        let is_variant = |name: &str, step: &str| name != step && folded(name) == folded(step);
        match self {
            Self::Opaque(_) => false,
            Self::Xml(xml, _) => xml.is_unambiguous(field),
            Self::Form(pairs) => !pairs.iter().any(|(name, _)| {
                field.below(name).is_none()
                    && lenient_form_name(name.trim_end_matches(NOT_UTF8))
                        == lenient_form_name(field.as_str())
            }),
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

    /// Lists every string value, at any depth.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = Vec::new();
        if let Self::Form(pairs) = self {
            texts.extend(pairs.iter().map(|(_, value)| value.as_str()));
        }
        if let Some(root) = self.tree() {
            root.walk(&mut |json| match json {
                Json::Text(text) => texts.push(text),
                Json::BrokenText(text) => texts.push(&text.lossy),
                _ => {}
            });
        }
        texts
    }

    /// Estimates how many bytes of memory the document takes.
    pub fn weight(&self) -> usize {
        const NODE_BYTES: usize = 64;
        let mut bytes = 0;
        if let Self::Form(pairs) = self {
            bytes = pairs.iter().map(|(name, value)| NODE_BYTES + name.len() + value.len()).sum();
        }
        if let Some(root) = self.tree() {
            root.walk(&mut |json| {
                bytes += NODE_BYTES
                    + match json {
                        Json::Text(text) | Json::Number(text) => text.len(),
                        Json::BrokenText(text) => text.literal.len() + text.lossy.len(),
                        Json::Object(members) => members.iter().map(|(name, _)| name.len()).sum(),
                        Json::Null | Json::Bool(_) | Json::List(_) => 0,
                    }
            });
        }
        bytes
    }

    /// Replaces a field's value with `text`, if the field exists. Giving a field the text that it
    /// has in the key makes `42` and `" 42"` compare equal.
    pub fn set_text(&mut self, field: &FieldPath, text: &str) {
        match self {
            Self::Opaque(_) => {}
            Self::Xml(_, bytes) => *bytes = None,
            Self::Form(pairs) => {
                for (_, value) in pairs.iter_mut().filter(|(name, _)| field.below(name).is_some()) {
                    text.clone_into(value);
                }
            }
            Self::Json(root) => {
                let found = field.steps().try_fold(root, |json, step| match json {
                    Json::List(items) => items.get_mut(step.parse::<usize>().ok()?),
                    Json::Object(members) => members
                        .iter_mut()
                        .find(|(name, _)| **name == *step)
                        .map(|(_, member)| member),
                    _ => None,
                });
                if let Some(json) = found {
                    *json = Json::Text(text.into());
                }
            }
        }
    }

    /// Adds the body to a digest: only `fields` if they are given, and otherwise all of it. An
    /// opaque body always counts whole.
    pub fn hash_into(&self, parts: &mut PartsHasher, fields: Option<&[FieldPath]>) {
        match (self, fields) {
            (Self::Opaque(digest) | Self::Xml(_, Some(digest)), _) => {
                parts.add("opaque").add(digest.0);
            }
            (Self::Xml(xml, None), None) => hash_json(parts.add("xml"), xml.as_json()),
            (Self::Xml(xml, None), Some(fields)) => {
                for field in fields {
                    // A field that cannot be told from its neighbours is compared with all of them.
                    let found = match xml.find(field) {
                        Err(FieldError::Missing) => Vec::new(),
                        found => found.unwrap_or(vec![xml.as_json()]),
                    };
                    parts.add("xml field").add(field.as_str()).count(found.len());
                    for json in found {
                        hash_json(parts, json);
                    }
                }
            }
            (Self::Json(root), None) => hash_json(parts.add("json"), root),
            (Self::Form(pairs), None) => hash_pairs(parts.add("form"), pairs.iter()),
            (Self::Json(root), Some(fields)) => {
                for field in fields {
                    let found = field.steps().fold(vec![root], |found, step| {
                        found.into_iter().flat_map(|json| children(json, step)).collect()
                    });
                    parts.add("json field").add(field.as_str()).count(found.len());
                    for json in found {
                        hash_json(parts, json);
                    }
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

/// Follows `steps` down from `root`. Each step must lead to exactly one value.
fn descend<'a, 's>(
    root: &'a Json,
    mut steps: impl Iterator<Item = &'s str>,
) -> Result<&'a Json, FieldError> {
    steps.try_fold(root, |json, step| sole(children(json, step).into_iter()))
}

/// Returns the values one step below `json`: a list's item at that index, or every member of an
/// object that has that name.
pub fn children<'a>(json: &'a Json, step: &str) -> Vec<&'a Json> {
    match json {
        Json::List(items) => {
            step.parse().ok().and_then(|index: usize| items.get(index)).into_iter().collect()
        }
        Json::Object(members) => {
            members.iter().filter(|(name, _)| **name == *step).map(|(_, member)| member).collect()
        }
        _ => Vec::new(),
    }
}

fn hash_pairs<'a>(
    parts: &mut PartsHasher,
    pairs: impl ExactSizeIterator<Item = &'a (String, String)>,
) {
    parts.count(pairs.len());
    for (name, value) in pairs {
        parts.add(name).add(value);
    }
}

/// Adds a JSON value to a digest. Whitespace, the order of members and trailing zeros in a fraction
/// make no difference. The value's type does, so `1` and `"1"` differ.
pub fn hash_json(parts: &mut PartsHasher, json: &Json) {
    match json {
        Json::Null => {
            parts.add("null");
        }
        Json::Bool(value) => {
            parts.add(if *value { "true" } else { "false" });
        }
        Json::Number(digits) => {
            parts.add("number").add(plain_decimal(digits).unwrap_or(digits));
        }
        Json::Text(text) => {
            parts.add("text").add(&**text);
        }
        Json::BrokenText(text) => {
            parts.add("broken text").add(&*text.literal);
        }
        Json::List(items) => {
            parts.add("list").count(items.len());
            for item in items {
                hash_json(parts, item);
            }
        }
        Json::Object(members) => {
            parts.add("object").count(members.len());
            for (name, value) in members {
                hash_json(parts.add(&**name), value);
            }
        }
    }
}
