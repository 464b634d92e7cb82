//! Canonical JSON, as the Python CONTINUUM writes it before hashing or signing. Keys are sorted by
//! code point, there are no spaces, all but printable ASCII is escaped, and numbers stay as they
//! were written.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::protocol::body::json::Json;

const MAX_DEPTH: usize = 200;

/// What to do with half of a surrogate pair, such as `\ud800`. A Python string can hold one, and a
/// Rust string cannot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoneSurrogates {
    /// Writes the surrogate as Python did, so that hashes match.
    Kept,
    /// Writes U+FFFD in its place, so that the result can be parsed into Rust strings.
    Replaced,
}

/// Serialises a value as canonical JSON.
pub fn of(value: &impl Serialize) -> serde_json::Result<String> {
    canonicalise(&serde_json::to_string(value)?, LoneSurrogates::Kept)
}

/// Rewrites JSON text in canonical form.
pub fn canonicalise(json: &str, surrogates: LoneSurrogates) -> serde_json::Result<String> {
    let mut out = String::with_capacity(json.len());
    write_value(serde_json::from_str(json)?, surrogates, 0, &mut out)?;
    Ok(out)
}

/// Writes a parsed JSON tree in canonical form. Its members are sorted already.
pub fn of_tree(json: &Json) -> String {
    let mut out = String::new();
    write_tree(json, &mut out);
    out
}

/// Returns `text` as a canonical JSON string, with its quotes.
pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    write_text(text.as_bytes(), LoneSurrogates::Kept, &mut out);
    out
}

/// A string as UTF-8 that may also encode lone surrogates. Sorting the bytes sorts by code point.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PythonString(Vec<u8>);

impl<'de> Deserialize<'de> for PythonString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct BytesVisitor;
        impl Visitor<'_> for BytesVisitor {
            type Value = PythonString;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<PythonString, E> {
                Ok(PythonString(bytes.into()))
            }
        }
        deserializer.deserialize_bytes(BytesVisitor)
    }
}

fn write_value(
    value: &RawValue,
    surrogates: LoneSurrogates,
    depth: usize,
    out: &mut String,
) -> serde_json::Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::custom(format!("it is nested more than {MAX_DEPTH} deep")));
    }
    let json = value.get();
    match json.as_bytes().first() {
        Some(b'{') => {
            out.push('{');
            let members: BTreeMap<PythonString, &RawValue> = serde_json::from_str(json)?;
            for (index, (name, member)) in members.into_iter().enumerate() {
                out.push_str(separator(index));
                write_text(&name.0, surrogates, out);
                out.push(':');
                write_value(member, surrogates, depth + 1, out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            out.push('[');
            for (index, item) in serde_json::from_str::<Vec<_>>(json)?.into_iter().enumerate() {
                out.push_str(separator(index));
                write_value(item, surrogates, depth + 1, out)?;
            }
            out.push(']');
        }
        Some(b'"') => write_text(&serde_json::from_str::<PythonString>(json)?.0, surrogates, out),
        _ => out.push_str(json),
    }
    Ok(())
}

fn write_tree(json: &Json, out: &mut String) {
    match json {
        Json::Null => out.push_str("null"),
        Json::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Json::Number(digits) => out.push_str(digits),
        Json::Text(text) => out.push_str(&quoted(text)),
        Json::BrokenText(text) => out.push_str(&text.literal),
        Json::List(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(separator(index));
                write_tree(item, out);
            }
            out.push(']');
        }
        Json::Object(members) => {
            out.push('{');
            for (index, (name, member)) in members.iter().enumerate() {
                out.extend([separator(index), &quoted(name), ":"]);
                write_tree(member, out);
            }
            out.push('}');
        }
    }
}

/// Returns what goes before the item at `index` in a list or an object.
fn separator(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

/// Writes a quoted string. `bytes` is UTF-8, apart from lone surrogates.
fn write_text(mut bytes: &[u8], surrogates: LoneSurrogates, out: &mut String) {
    out.push('"');
    while let Some(chunk) = bytes.utf8_chunks().next() {
        for unit in chunk.valid().encode_utf16() {
            write_unit(unit, out);
        }
        // Whatever follows the valid part is a surrogate, encoded in three bytes that start with 0xED.
        let Some((&[_, high, low], rest)) = bytes[chunk.valid().len()..].split_first_chunk() else {
            break;
        };
        let surrogate = 0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f);
        write_unit(if surrogates == LoneSurrogates::Kept { surrogate } else { 0xfffd }, out);
        bytes = rest;
    }
    out.push('"');
}

/// Writes one UTF-16 code unit, escaped as Python's `json.dumps` escapes it.
fn write_unit(unit: u16, out: &mut String) {
    match u8::try_from(unit) {
        Ok(b'"') => out.push_str("\\\""),
        Ok(b'\\') => out.push_str("\\\\"),
        Ok(b'\n') => out.push_str("\\n"),
        Ok(b'\r') => out.push_str("\\r"),
        Ok(b'\t') => out.push_str("\\t"),
        Ok(0x08) => out.push_str("\\b"),
        Ok(0x0c) => out.push_str("\\f"),
        Ok(plain @ 0x20..=0x7e) => out.push(plain.into()),
        // Writing to a String cannot fail.
        _ => drop(write!(out, "\\u{unit:04x}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_spelled_as_python_spells_it() {
        let json = r#"{"é": [1.0, 1e-07, 123456789012345678901234567890], "b": "\ud800😀/\u007f\n", "a": {}}"#;
        assert_eq!(
            canonicalise(json, LoneSurrogates::Kept).unwrap(),
            r#"{"a":{},"b":"\ud800\ud83d\ude00/\u007f\n","\u00e9":[1.0,1e-07,123456789012345678901234567890]}"#
        );
        assert_eq!(
            canonicalise(r#""a\udfffb""#, LoneSurrogates::Replaced).unwrap(),
            r#""a\ufffdb""#
        );
        assert!(canonicalise(&("[".repeat(300) + &"]".repeat(300)), LoneSurrogates::Kept).is_err());
    }
}
