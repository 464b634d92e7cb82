//! Parses JSON or YAML into one tree, within the [limits](super::limits).
//!
//! The tree is built here and not by `serde_json::Value`'s own reader, so that the limits are the
//! same for both formats and stop a YAML alias bomb while it expands. That reader would also keep
//! only the last of two equal keys, and so silently lose a path that is written twice.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;

use super::error::{Excess, OpenApiError};
use super::limits::{MAX_DEPTH, MAX_QUOTED_CHARS, MAX_TEXT_BYTES, MAX_VALUES};
use crate::model::text::clipped;

/// Parses decoded text. The format is told from the text, since a download may have any name.
pub fn parse(text: &str) -> Result<Value, OpenApiError> {
    if !text.trim_start().starts_with('{') {
        return parse_yaml(text);
    }
    match parse_json(text) {
        // YAML in flow style starts with a brace too.
        Err(error @ OpenApiError::Json(_)) => parse_yaml(text).map_err(|_| error),
        parsed => parsed,
    }
}

fn parse_json(text: &str) -> Result<Value, OpenApiError> {
    let usage = Usage::default();
    let mut reader = serde_json::Deserializer::from_str(text);
    let parsed = TreeBuilder { usage: &usage, depth: 0 }.deserialize(&mut reader);
    parsed
        .and_then(|root| reader.end().map(|()| root))
        .map_err(|error| usage.excess.get().map_or(OpenApiError::Json(error), Into::into))
}

fn parse_yaml(text: &str) -> Result<Value, OpenApiError> {
    // The parser has limits of its own, which also cover the copies that it keeps of anchors. A
    // value takes up to three events: its key, its start and its end.
    let max_events = 3 * MAX_VALUES;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_events: max_events,
            max_nodes: max_events,
            max_aliases: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            max_recorded_anchor_events: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            max_recorded_anchor_bytes: MAX_TEXT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_VALUES },
        strict_booleans: true,
        null_as_string: true,
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let usage = Usage::default();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |reader| {
        TreeBuilder { usage: &usage, depth: 0 }.deserialize(reader)
    });
    parsed.map_err(|error| match usage.excess.get().or_else(|| excess_in_parser(&error)) {
        Some(excess) => excess.into(),
        None => OpenApiError::Yaml(Box::new(error)),
    })
}

/// Returns the limit that stopped the YAML parser itself, if one did.
fn excess_in_parser(error: &serde_saphyr::Error) -> Option<Excess> {
    if matches!(error.original_error(), serde_saphyr::Error::AliasReplayLimitExceeded { .. }) {
        return Some(Excess::Values);
    }
    Some(match error.budget_breach()? {
        BudgetBreach::Depth { .. } => Excess::Depth,
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => Excess::Text,
        _ => Excess::Values,
    })
}

/// How much of each limit a document has used so far.
#[derive(Default)]
struct Usage {
    values: Cell<usize>,
    text_bytes: Cell<usize>,
    /// The limit that stopped the parse. A deserializer's own error can carry only a message.
    excess: Cell<Option<Excess>>,
}

impl Usage {
    fn stop_if<E: de::Error>(&self, is_exceeded: bool, excess: Excess) -> Result<(), E> {
        if is_exceeded {
            self.excess.set(Some(excess));
            return Err(E::custom(excess));
        }
        Ok(())
    }

    fn add_value<E: de::Error>(&self) -> Result<(), E> {
        self.values.set(self.values.get() + 1);
        self.stop_if(self.values.get() > MAX_VALUES, Excess::Values)
    }

    fn add_text<E: de::Error>(&self, text: &str) -> Result<(), E> {
        self.text_bytes.set(self.text_bytes.get() + text.len());
        self.stop_if(self.text_bytes.get() > MAX_TEXT_BYTES, Excess::Text)
    }
}

/// Builds one value. Numbers become text, because YAML's `port: 443` and `openapi: 3.1` are meant
/// as text, and nothing here does arithmetic.
#[derive(Clone, Copy)]
struct TreeBuilder<'u> {
    usage: &'u Usage,
    /// How many mappings and lists enclose the value.
    depth: usize,
}

impl TreeBuilder<'_> {
    fn for_children<E: de::Error>(self) -> Result<Self, E> {
        self.usage.stop_if(self.depth == MAX_DEPTH, Excess::Depth)?;
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for TreeBuilder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        self.usage.add_value()?;
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for TreeBuilder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        // Unlike `Display`, `Debug` keeps the fraction of 3.0.
        self.visit_str(&format!("{number:?}"))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.usage.add_text(text)?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let child = self.for_children()?;
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(child)? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let child = self.for_children()?;
        let mut mapping = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            self.usage.add_text(&key)?;
            if mapping.contains_key(&key) {
                let key = clipped(&key, MAX_QUOTED_CHARS);
                return Err(de::Error::custom(format_args!("the key `{key}` is repeated")));
            }
            mapping.insert(key, entries.next_value_seed(child)?);
        }
        Ok(mapping.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_that_json_could_not_hold_is_read_as_text() {
        let yaml = "{200: 3.0, null: no, big: 123456789012345678901234567890, n: .nan, a: ~}";
        let big = "123456789012345678901234567890";
        let expected = json!({"200": "3.0", "null": "no", "big": big, "n": ".nan", "a": null});
        assert_eq!(parse(yaml).unwrap(), expected);
    }
}
