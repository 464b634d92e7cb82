//! The types of those parameters that are read more leniently or more exactly than serde would.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::python;
use crate::model::ids::Name;
use crate::ops::agent::claim::scalar;
use crate::protocol::body::document::Scalar;

/// Implements `JsonSchema` for a type, with the given schema.
macro_rules! json_schema_for {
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

/// A parameter that the schema calls a string, but that may also be a number or a boolean. A number
/// is written as it would be in a key, so `42` and `"42"` are the same.
pub struct ScalarParam(pub Scalar);
json_schema_for!(ScalarParam, {"type": "string"});

impl<'de> Deserialize<'de> for ScalarParam {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(deserializer)?;
        scalar(&value).map(Self).map_err(|error| Error::custom(format!("it {error}")))
    }
}

/// A JSON object, kept as the text that the caller wrote.
pub struct RawObject(Box<RawValue>);
json_schema_for!(RawObject, {"type": "object"});

impl RawObject {
    pub fn json(&self) -> &str {
        self.0.get()
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(deserializer)?;
        if !value.get().starts_with('{') {
            return Err(Error::custom("it must be an object"));
        }
        Ok(Self(value))
    }
}

/// The version of each thing that a run depends on, such as `{"dataset": "v3"}`.
#[derive(Default)]
pub struct DependencyVersions(pub BTreeMap<Name, String>);
json_schema_for!(DependencyVersions, {"type": "object", "additionalProperties": {"type": "string"}});

impl<'de> Deserialize<'de> for DependencyVersions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let pairs = env_from_object(json.get())
            .or_else(|| python::env_from_list(json.get()))
            .ok_or_else(|| Error::custom(r#"write it like {"dataset": "v3"}"#))?;
        let mut versions = BTreeMap::new();
        for (name, version) in pairs {
            let version = version
                .parse::<Name>()
                .map_err(|error| Error::custom(format!("the version of '{name}': {error}")))?;
            let earlier =
                versions.insert(name.parse().map_err(Error::custom)?, version.to_string());
            if earlier.is_some_and(|earlier| earlier != version.as_str()) {
                return Err(Error::custom(format!("it gives two versions of '{name}'")));
            }
        }
        Ok(Self(versions))
    }
}

/// Reads an object as pairs of a name and a version. Returns `None` if `json` is not an object, or if
/// a version is neither a string nor a number.
fn env_from_object(json: &str) -> Option<Vec<(String, String)>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    members.into_iter().map(|(name, version)| Some((name, version_text(version)?))).collect()
}

/// A version that is a JSON number is kept as it was written, because 1.10 is not 1.1.
fn version_text(version: &RawValue) -> Option<String> {
    match version.get() {
        number if number.starts_with(|c: char| c.is_ascii_digit()) => Some(number.to_owned()),
        quoted => serde_json::from_str(quoted).ok(),
    }
}
