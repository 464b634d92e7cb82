//! A parsed document of a supported version, and its local `$ref`s.
//!
//! The document is not validated. Published ones often break the specification in parts that rules
//! do not depend on, so a part of the wrong type reads as absent.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::error::OpenApiError;
use super::limits::{MAX_LIST_ITEMS, MAX_PATH_BYTES, MAX_QUOTED_CHARS, MAX_REFERENCE_HOPS};
use super::parse::parse;
use crate::model::text::clipped;

pub struct Document {
    pub root: Value,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, OpenApiError> {
        let root = parse(text)?;
        let Some(version) = root["openapi"].as_str() else {
            let is_swagger = root.get("swagger").or(root.get("swaggerVersion")).is_some();
            return Err(if is_swagger { OpenApiError::Swagger } else { OpenApiError::NotOpenApi });
        };
        let mut numbers = version.trim().split('.');
        if !matches!((numbers.next(), numbers.next()), (Some("3"), Some("0" | "1"))) {
            return Err(OpenApiError::Version(excerpt(version)));
        }
        Ok(Self { root })
    }

    /// Returns what the `$ref` of `value` points to. Returns `None` if there is no `$ref`, or if it
    /// is broken or names another file. Other files and URLs are never opened.
    pub fn target_of(&self, value: &Value) -> Option<&Value> {
        let reference = value["$ref"].as_str().filter(|text| text.len() <= MAX_PATH_BYTES)?;
        let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        self.root.pointer(&pointer)
    }

    /// Returns `value` followed by everything that its `$ref`s lead through. Returns `None` if one
    /// of them cannot be followed, or if they form a cycle.
    pub fn reference_chain<'d>(&'d self, mut value: &'d Value) -> Option<Vec<&'d Value>> {
        let mut chain = vec![value];
        while value.get("$ref").is_some() {
            value = self.target_of(value).filter(|_| chain.len() <= MAX_REFERENCE_HOPS)?;
            chain.push(value);
        }
        Some(chain)
    }

    /// Returns the end of the [chain](Self::reference_chain) that starts at `value`.
    pub fn resolve<'d>(&'d self, value: &'d Value) -> Option<&'d Value> {
        self.reference_chain(value)?.pop()
    }
}

/// Lists the first [`MAX_LIST_ITEMS`] items of a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().take(MAX_LIST_ITEMS)
}

/// Lists the first [`MAX_LIST_ITEMS`] entries of a mapping.
pub fn entries(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = mapping.as_object().into_iter().flatten();
    all.take(MAX_LIST_ITEMS).map(|(name, value)| (name.as_str(), value))
}

/// Shortens a piece of the document so that it can be quoted, and joins its lines.
pub fn excerpt(text: &str) -> String {
    clipped(text, MAX_QUOTED_CHARS).split_whitespace().collect::<Vec<_>>().join(" ")
}
