//! An OTLP message in either encoding, read a field at a time. Decoded whole, a body of empty spans
//! would take fifty times its size.

use std::fmt;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::Deserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub type Tried<T> = Result<T, String>;
/// Its number, and its name in JSON.
pub type Field = (u32, &'static str);
type Visit<'v, 'a> = &'v mut dyn FnMut(Node<'a>) -> Tried<()>;

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Protobuf(&'a [u8]),
    Varint(u64),
    Json(&'a [u8]),
}

impl<'a> Node<'a> {
    /// Visits each value that this message has for a field.
    pub fn each(self, field: Field, visit: Visit<'_, 'a>) -> Tried<()> {
        match self {
            Self::Protobuf(bytes) => each_in_protobuf(bytes, field.0, visit),
            Self::Varint(_) => Err("a number stands where a message should".into()),
            Self::Json(bytes) => {
                let mut json = serde_json::Deserializer::from_slice(bytes);
                let visited = json.deserialize_map(Members { name: field.1, visit });
                visited
                    .and_then(|()| json.end())
                    .map_err(|why| why.to_string().chars().take(200).collect())
            }
        }
    }

    pub fn last(self, field: Field) -> Tried<Option<Self>> {
        let mut last = None;
        self.each(field, &mut |node| {
            last = Some(node);
            Ok(())
        })?;
        Ok(last)
    }

    pub fn text(self) -> Option<String> {
        match self {
            Self::Protobuf(bytes) => str::from_utf8(bytes).ok().map(Into::into),
            Self::Json(bytes) => serde_json::from_slice(bytes).ok(),
            Self::Varint(_) => None,
        }
    }

    /// JSON has ids in hex. One of all zeros is none.
    pub fn id<const N: usize>(self) -> Option<[u8; N]> {
        let bytes = match self {
            Self::Protobuf(bytes) => bytes.into(),
            _ => hex::decode(self.text()?).ok()?,
        };
        bytes.try_into().ok().filter(|id| *id != [0; N])
    }

    /// Whether it is this value of an enum.
    pub fn is(self, number: u64, name: &str) -> bool {
        match self {
            Self::Varint(own) => own == number,
            Self::Json(bytes) => {
                bytes == number.to_string().as_bytes() || self.text().is_some_and(|it| it == name)
            }
            Self::Protobuf(_) => false,
        }
    }
}

fn each_in_protobuf<'a>(mut rest: &'a [u8], wanted: u32, visit: Visit<'_, 'a>) -> Tried<()> {
    let words = |error: prost::DecodeError| error.to_string();
    while !rest.is_empty() {
        match decode_key(&mut rest).map_err(words)? {
            (number, WireType::Varint) if number == wanted => {
                visit(Node::Varint(decode_varint(&mut rest).map_err(words)?))?
            }
            (number, WireType::LengthDelimited) if number == wanted => {
                let length = prost::decode_length_delimiter(&mut rest).map_err(words)?;
                visit(Node::Protobuf(rest.split_off(..length).ok_or("it is cut off")?))?
            }
            (number, kind) => {
                skip_field(kind, number, &mut rest, DecodeContext::default()).map_err(words)?
            }
        }
    }
    Ok(())
}

struct Members<'v, 'a> {
    name: &'static str,
    visit: Visit<'v, 'a>,
}

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        // Some exporters write the field's name as the .proto file has it.
        let is_wanted = |name: &str| name.replace('_', "").eq_ignore_ascii_case(self.name);
        while let Some((name, value)) = map.next_entry::<String, &'a RawValue>()? {
            match value.get() {
                json if json == "null" || !is_wanted(&name) => Ok(()),
                json if json.starts_with('[') => {
                    let items = Members { name: self.name, visit: &mut *self.visit };
                    value.deserialize_seq(items).map_err(|why| why.to_string())
                }
                json => (self.visit)(Node::Json(json.as_bytes())),
            }
            .map_err(Error::custom)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&'a RawValue>()? {
            (self.visit)(Node::Json(item.get().as_bytes())).map_err(Error::custom)?;
        }
        Ok(())
    }
}
