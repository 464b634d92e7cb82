//! A JSON value whose strings are templates, as an `undo` and an `example` have. A filled value is
//! always written as one JSON string or number, so it cannot add a member.

use serde_json::Value;

use super::{Template, ValueSource};
use crate::protocol::body::document::Scalar;

/// Looks up the value of a placeholder.
pub type ValueLookup<'a> = &'a dyn Fn(&ValueSource) -> Option<Scalar>;

#[derive(Debug)]
pub enum JsonTemplate {
    /// A number, a flag or null.
    Fixed(Value),
    Text(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl JsonTemplate {
    /// Returns the filled JSON. A string that is only a placeholder takes its value's type. A string
    /// that lacks a value becomes `if_missing`, and without that there is no result.
    pub fn fill(&self, value_of: ValueLookup<'_>, if_missing: Option<&str>) -> Option<String> {
        let fill = |item: &Self| item.fill(value_of, if_missing);
        match self {
            Self::Fixed(value) => Some(value.to_string()),
            Self::Text(template) => match template.fill_from(value_of) {
                Some(Scalar::Text(text)) => Some(Value::from(text).to_string()),
                Some(other) => Some(other.as_str().into()),
                None => if_missing.map(String::from),
            },
            Self::List(items) => {
                Some(format!("[{}]", items.iter().map(fill).collect::<Option<Vec<_>>>()?.join(",")))
            }
            Self::Object(members) => {
                let member = |(name, value): &(String, Self)| {
                    Some(format!("{}:{}", Value::from(name.as_str()), fill(value)?))
                };
                let members = members.iter().map(member).collect::<Option<Vec<_>>>()?;
                Some(format!("{{{}}}", members.join(",")))
            }
        }
    }

    pub fn sources(&self) -> Vec<&ValueSource> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(template) => template.sources().collect(),
            Self::List(items) => items.iter().flat_map(Self::sources).collect(),
            Self::Object(members) => {
                members.iter().flat_map(|(_, value)| value.sources()).collect()
            }
        }
    }

    /// Returns the template as the config has it.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Fixed(value) => value.clone(),
            Self::Text(template) => template.to_string().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Object(members) => {
                members.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()
            }
        }
    }
}
