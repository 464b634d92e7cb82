//! A call's parameters, from the JSON that a caller sent to the call's own struct.

use std::collections::BTreeMap;
use std::fmt;

use schemars::Schema;
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::error::invalid_params;
use super::python;
use crate::model::refusal::Refusal;
use crate::model::text::{closest, without_bom};

const MAX_PARAMS: usize = 64;

/// The parameters of a call, by name. A parameter that is null counts as absent.
///
/// Each value stays as JSON text until the call gives it a type, so that no number loses a digit.
#[derive(Clone, Default, Serialize)]
pub struct Params(BTreeMap<String, Box<RawValue>>);

/// Why a call's parameters do not have the names and types that the call takes.
#[derive(Debug, thiserror::Error)]
pub enum MalformedParams {
    #[error("Send one JSON object: {0}")]
    NotAnObject(#[source] serde_json::Error),
    #[error("There is no `{name}`; you may have meant `{suggestion}`")]
    Misspelt { name: String, suggestion: String },
    #[error("There is no `{name}`; use {}", known.join(", "))]
    Unknown { name: String, known: Vec<String> },
    #[error("{}", describe_mismatch(.0))]
    Mismatch(#[source] serde_path_to_error::Error<serde_json::Error>),
}

/// Says which parameter is missing or has the wrong type.
fn describe_mismatch(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    // The line and column are dropped, because they are in re-encoded JSON that the caller never saw.
    let cause = error.inner().to_string();
    let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
    match error.path().to_string().as_str() {
        "." if cause.contains("`run_id`") => {
            "Give the `run_id`; call `resume` without one to find the newest run".into()
        }
        "." => format!("The call has a {cause}"),
        path => format!("`{path}`: {cause}"),
    }
}

impl Params {
    /// Reads a JSON object. Empty input, or `null`, is a call with no parameters.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        match without_bom(bytes).trim_ascii() {
            b"" | b"null" => Ok(Self::default()),
            json => serde_json::from_slice(json)
                .map_err(|error| invalid_params(MalformedParams::NotAnObject(error))),
        }
    }

    /// Gives a parameter a default, which is used only if the caller did not give that parameter.
    pub fn with_default(mut self, name: &str, default: impl Serialize) -> Self {
        if let Ok(default) = to_raw_value(&default)
            && default.get() != "null"
        {
            self.0.entry(name.into()).or_insert(default);
        }
        self
    }

    /// Removes a parameter, and returns it if it is a string.
    pub fn take_text(&mut self, name: &str) -> Option<String> {
        serde_json::from_str(self.0.remove(name)?.get()).ok()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Checks that `schema` has every parameter's name, and returns the parameters as JSON.
    ///
    /// Models often put a number or an object in quotes. So where the schema takes no string, the
    /// quotes are removed: `{"completed": "3"}` becomes `{"completed": 3}`.
    pub(super) fn fit_to(mut self, schema: &Schema) -> Result<String, MalformedParams> {
        let properties = schema.get("properties").and_then(Value::as_object);
        for (name, value) in &mut self.0 {
            let Some(property) = properties.and_then(|properties| properties.get(name)) else {
                let known = properties.into_iter().flat_map(|properties| properties.keys());
                return Err(unknown_param(name, known.cloned().collect()));
            };
            let takes_string =
                property.get("type").is_none_or(|types| types.to_string().contains("string"));
            if !takes_string
                && let Ok(text) = serde_json::from_str::<String>(value.get())
                && let Ok(unquoted) = serde_json::from_str(&text)
            {
                *value = unquoted;
            }
        }
        Ok(self.to_json())
    }
}

fn unknown_param(name: &str, known: Vec<String>) -> MalformedParams {
    let suggestion = closest(name, known.iter().map(String::as_str)).map(str::to_owned);
    let name = name.to_owned();
    match suggestion {
        Some(suggestion) => MalformedParams::Misspelt { name, suggestion },
        None => MalformedParams::Unknown { name, known },
    }
}

/// Reads the JSON from [`Params::fit_to`] into a call's struct.
pub(super) fn deserialize<T: DeserializeOwned>(json: &str) -> Result<T, MalformedParams> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(MalformedParams::Mismatch)
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ParamsVisitor)
    }
}

/// Reads an object as a map would be read, but refuses a repeated name and too many names.
struct ParamsVisitor;

impl<'de> Visitor<'de> for ParamsVisitor {
    type Value = Params;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Params, A::Error> {
        let mut params = BTreeMap::new();
        while let Some((name, value)) = map.next_entry::<String, Box<RawValue>>()? {
            if params.len() == MAX_PARAMS {
                return Err(Error::custom(format!("there are more than {MAX_PARAMS}")));
            }
            if params.insert(name.clone(), value).is_some() {
                return Err(Error::custom(format!("`{name}` is given twice")));
            }
        }
        params.retain(|name, value| value.get() != "null" && !python::is_ignored_param(name));
        Ok(Params(params))
    }
}
