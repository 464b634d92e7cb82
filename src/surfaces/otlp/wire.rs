//! Reads an OTLP message one field at a time, from either protobuf or JSON.
//!
//! The message is never decoded whole, because a body of empty spans would then take fifty times
//! its own size in memory.

use std::fmt;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::Deserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Why a body is not a valid OTLP message.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a number stands where a message should")]
    NumberForMessage,
    #[error("it is cut off")]
    Truncated,
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    /// The text is cut to 200 characters, because serde may quote a long value from the body.
    #[error("{:.200}", .0.to_string())]
    Json(#[from] serde_json::Error),
}

pub type WireResult<T> = Result<T, WireError>;

/// Identifies one field of a message, in both encodings.
#[derive(Clone, Copy)]
pub struct ProtoField {
    number: u32,
    json_name: &'static str,
}

impl ProtoField {
    pub const fn new(number: u32, json_name: &'static str) -> Self {
        Self { number, json_name }
    }
}

/// A function that is called with each value of a field.
type OnValue<'f, 'a> = &'f mut dyn FnMut(WireValue<'a>) -> WireResult<()>;

/// A message, or the value of a field, that has not been decoded yet.
#[derive(Clone, Copy)]
pub enum WireValue<'a> {
    /// A protobuf message, string or byte string. The encoding does not say which.
    Protobuf(&'a [u8]),
    /// A protobuf integer or enum.
    Varint(u64),
    /// The text of any JSON value.
    Json(&'a [u8]),
}

impl<'a> WireValue<'a> {
    /// Takes this value for a message, and calls `on_value` with each value that it has for `field`.
    pub fn for_each(self, field: ProtoField, on_value: OnValue<'_, 'a>) -> WireResult<()> {
        match self {
            Self::Protobuf(bytes) => for_each_in_protobuf(bytes, field.number, on_value),
            Self::Varint(_) => Err(WireError::NumberForMessage),
            Self::Json(bytes) => {
                let mut json = serde_json::Deserializer::from_slice(bytes);
                json.deserialize_map(JsonFieldVisitor { name: field.json_name, on_value })?;
                Ok(json.end()?)
            }
        }
    }

    /// Returns the value of a field that is not repeated. If it appears twice, the last one counts.
    pub fn get(self, field: ProtoField) -> WireResult<Option<Self>> {
        let mut last = None;
        self.for_each(field, &mut |value| {
            last = Some(value);
            Ok(())
        })?;
        Ok(last)
    }

    /// Returns the field `inner` of the message in the field `outer`.
    pub fn get_nested(self, outer: ProtoField, inner: ProtoField) -> WireResult<Option<Self>> {
        self.get(outer)?.map_or(Ok(None), |message| message.get(inner))
    }

    /// Returns this value as a string, or `None` if it is not one.
    pub fn text(self) -> Option<String> {
        match self {
            Self::Protobuf(bytes) => str::from_utf8(bytes).ok().map(Into::into),
            Self::Json(bytes) => serde_json::from_slice(bytes).ok(),
            Self::Varint(_) => None,
        }
    }

    /// Returns this value as a trace or span id of `N` bytes, which JSON writes in hex. An id of all
    /// zeros is invalid in OpenTelemetry, and gives `None`.
    pub fn id<const N: usize>(self) -> Option<[u8; N]> {
        let bytes = match self {
            Self::Protobuf(bytes) => bytes.into(),
            Self::Varint(_) | Self::Json(_) => hex::decode(self.text()?).ok()?,
        };
        bytes.try_into().ok().filter(|id| *id != [0; N])
    }

    /// Returns whether this is the given variant of an enum. JSON may have its number or its name.
    pub fn is_variant(self, number: u64, name: &str) -> bool {
        match self {
            Self::Varint(value) => value == number,
            Self::Json(bytes) => {
                bytes == number.to_string().as_bytes() || self.text().as_deref() == Some(name)
            }
            Self::Protobuf(_) => false,
        }
    }
}

fn for_each_in_protobuf<'a>(
    mut rest: &'a [u8],
    wanted: u32,
    on_value: OnValue<'_, 'a>,
) -> WireResult<()> {
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest)?;
        match wire_type {
            WireType::Varint if number == wanted => {
                on_value(WireValue::Varint(decode_varint(&mut rest)?))?;
            }
            WireType::LengthDelimited if number == wanted => {
                let length = prost::decode_length_delimiter(&mut rest)?;
                let bytes = rest.split_off(..length).ok_or(WireError::Truncated)?;
                on_value(WireValue::Protobuf(bytes))?;
            }
            _ => skip_field(wire_type, number, &mut rest, DecodeContext::default())?,
        }
    }
    Ok(())
}

/// Walks a JSON object, and calls `on_value` with the member `name`. If that member is an array, it
/// is a repeated field, and `on_value` is called with each element.
struct JsonFieldVisitor<'f, 'a> {
    name: &'static str,
    on_value: OnValue<'f, 'a>,
}

impl<'a> Visitor<'a> for JsonFieldVisitor<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        // Some exporters write `trace_id`, as the .proto file does, in place of `traceId`.
        let is_wanted = |name: &str| name.replace('_', "").eq_ignore_ascii_case(self.name);
        while let Some((name, value)) = map.next_entry::<String, &'a RawValue>()? {
            let json = value.get();
            if json == "null" || !is_wanted(&name) {
                continue;
            }
            if json.starts_with('[') {
                let elements = JsonFieldVisitor { name: self.name, on_value: &mut *self.on_value };
                value.deserialize_seq(elements).map_err(Error::custom)?;
            } else {
                (self.on_value)(WireValue::Json(json.as_bytes())).map_err(Error::custom)?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<&'a RawValue>()? {
            (self.on_value)(WireValue::Json(element.get().as_bytes())).map_err(Error::custom)?;
        }
        Ok(())
    }
}
