//! A call's parameters. They stay text until they are typed, so that no number loses a digit.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::model::ids::Name;
use crate::model::refusal::Refusal;
use crate::model::text::{clipped, closest, without_bom};
use crate::ops::agent::claim::scalar;
use crate::protocol::body::document::Scalar;

const MAX_PARAMS: usize = 64;
const MAX_QUOTED_CHARS: usize = 300;
/// The Python CONTINUUM's callers may send it. Nothing here is decided by it.
const UNUSED: &str = "consumed_inputs";

/// A null counts as absent.
#[derive(Clone, Default, Serialize)]
pub struct Params(BTreeMap<String, Box<RawValue>>);

/// What the caller wrote goes in the advice, which is not logged.
pub fn invalid(why: impl fmt::Display) -> Refusal {
    let why = why.to_string();
    Refusal::bad_request(
        "the parameters are not valid",
        format!("{}.", clipped(&why, MAX_QUOTED_CHARS)),
    )
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Params;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Params, A::Error> {
                let mut members = BTreeMap::new();
                while let Some((name, value)) = map.next_entry::<String, Box<RawValue>>()? {
                    if members.len() == MAX_PARAMS {
                        return Err(Error::custom(format!("there are more than {MAX_PARAMS}")));
                    }
                    if members.insert(name.clone(), value).is_some() {
                        return Err(Error::custom(format!("`{name}` is given twice")));
                    }
                }
                members.retain(|name, value| value.get() != "null" && name != UNUSED);
                Ok(Params(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

impl Params {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        match without_bom(bytes).trim_ascii() {
            b"" | b"null" => Ok(Self::default()),
            json => serde_json::from_slice(json)
                .map_err(|why| invalid(format!("Send one JSON object: {why}"))),
        }
    }

    /// Adds a parameter, unless it is given.
    pub fn or(mut self, name: &str, value: impl Serialize) -> Self {
        if let Some(value) =
            serde_json::value::to_raw_value(&value).ok().filter(|it| it.get() != "null")
        {
            self.0.entry(name.into()).or_insert(value);
        }
        self
    }

    pub fn take_text(&mut self, name: &str) -> Option<String> {
        serde_json::from_str(self.0.remove(name)?.get()).ok()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Refuses a name that `schema` lacks. Models often quote a number or an object, so where no
    /// text can be meant, the quotes are taken off.
    pub(super) fn fitted(mut self, schema: &Schema) -> Result<String, Refusal> {
        let known = schema.get("properties").and_then(|it| it.as_object());
        let names = || known.into_iter().flat_map(|it| it.keys().map(String::as_str));
        for (name, value) in &mut self.0 {
            let Some(property) = known.and_then(|it| it.get(name)) else {
                return Err(invalid(match closest(name, names()) {
                    Some(meant) => format!("There is no `{name}`; you may have meant `{meant}`"),
                    None => {
                        format!("There is no `{name}`; use {}", Vec::from_iter(names()).join(", "))
                    }
                }));
            };
            let takes_text =
                property.get("type").is_none_or(|it| it.to_string().contains("string"));
            if !takes_text
                && let Ok(text) = serde_json::from_str::<String>(value.get())
                && let Ok(unquoted) = serde_json::from_str(&text)
            {
                *value = unquoted;
            }
        }
        Ok(self.to_json())
    }
}

pub(super) fn read<T: DeserializeOwned>(json: &str) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            // The place is in JSON that the caller never saw.
            let why = error.inner().to_string();
            let why = why.rsplit_once(" at line ").map_or(why.as_str(), |(why, _)| why);
            invalid(match error.path().to_string().as_str() {
                "." if why.contains("`run_id`") => {
                    "Give the `run_id`; resume with none names the newest".into()
                }
                "." => format!("The call has a {why}"),
                path => format!("`{path}`: {why}"),
            })
        },
    )
}

macro_rules! schema {
    ($name:ident, $schema:tt) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// Text, or a number as it would be in a key.
pub struct Word(pub Scalar);
schema!(Word, {"type": "string"});

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(deserializer)?;
        scalar(&value).map(Self).map_err(|why| Error::custom(format!("it {why}")))
    }
}

/// A JSON object, as it was written.
#[derive(Serialize)]
pub struct Object(pub Box<RawValue>);
schema!(Object, {"type": "object"});

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(deserializer)?;
        value
            .get()
            .starts_with('{')
            .then_some(Self(value))
            .ok_or_else(|| Error::custom("it must be an object"))
    }
}

/// `{"dataset": "v3"}`, or `["dataset=v3"]`.
#[derive(Default)]
pub struct Env(pub BTreeMap<Name, String>);
schema!(Env, {"type": "object", "additionalProperties": {"type": "string"}});

impl<'de> Deserialize<'de> for Env {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        // A version keeps its zeros: 1.10 is not 1.1.
        let version = |it: &RawValue| match it.get() {
            digits if digits.starts_with(|c: char| c.is_ascii_digit()) => Some(digits.to_owned()),
            quoted => serde_json::from_str::<String>(quoted).ok(),
        };
        let pairs: Option<Vec<(String, String)>> =
            match serde_json::from_str::<Vec<String>>(json.get()) {
                Ok(list) => list
                    .iter()
                    .map(|it| it.split_once('=').map(|(a, b)| (a.into(), b.into())))
                    .collect(),
                Err(_) => serde_json::from_str::<BTreeMap<String, &RawValue>>(json.get())
                    .ok()
                    .and_then(|all| {
                        all.into_iter().map(|(name, it)| Some((name, version(it)?))).collect()
                    }),
            };
        let mut env = BTreeMap::new();
        for (name, version) in
            pairs.ok_or_else(|| Error::custom(r#"write it like {"dataset": "v3"}"#))?
        {
            let version = version
                .parse::<Name>()
                .map_err(|it| Error::custom(format!("the version of '{name}': {it}")))?;
            let earlier = env.insert(name.parse().map_err(Error::custom)?, version.to_string());
            if earlier.is_some_and(|earlier| earlier != version.as_str()) {
                return Err(Error::custom(format!("it gives two versions of '{name}'")));
            }
        }
        Ok(Self(env))
    }
}
