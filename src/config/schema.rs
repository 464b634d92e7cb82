//! The config's JSON Schema, for editors. It has each name's plain spelling; the reader takes more.

use serde_json::{Map, Value, json};

use super::fields::{Shape, TOP};
use crate::model::limits::{Limits, Slot};

pub fn schema() -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "continuum's gateway.toml or gateway.json",
    });
    if let (Some(schema), Value::Object(top)) = (schema.as_object_mut(), of(&Shape::Table(&TOP))) {
        schema.extend(top);
    }
    schema
}

fn of(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Number => json!({"type": "integer", "minimum": 0}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Duration => json!({"type": ["string", "number"], "examples": ["30s", "5m"]}),
        Shape::Any => json!({"type": ["string", "number", "boolean"]}),
        Shape::Choice(words) => json!({"enum": words()}),
        Shape::List(item) => json!({"anyOf": [{"type": "array", "items": of(item)}, of(item)]}),
        Shape::Named(value) => json!({"type": "object", "additionalProperties": of(value)}),
        Shape::Either(shapes) => json!({"anyOf": Vec::from_iter(shapes.iter().map(of))}),
        Shape::Table(fields) => {
            let described = fields.each().map(|(name, shape, about)| {
                let mut property = of(shape);
                property["description"] = json!(about);
                (*name, property)
            });
            table(described, fields.required)
        }
        Shape::Limits => table(Limits::default().slots().map(|(name, it)| (name, limit(it))), &[]),
    }
}

fn limit(slot: Slot<'_>) -> Value {
    match slot {
        Slot::Bytes(default, ..) => {
            json!({"type": ["string", "integer"], "default": default, "examples": ["64KiB"]})
        }
        Slot::Count(default, least, most) => {
            json!({"type": "integer", "default": default, "minimum": least, "maximum": most})
        }
        Slot::Time(default) => json!({"type": ["string", "number"], "default": default.as_secs()}),
        Slot::Rate(_) => json!({"type": "string", "examples": ["10/s"]}),
    }
}

fn table(properties: impl Iterator<Item = (&'static str, Value)>, required: &[&str]) -> Value {
    let properties = Map::from_iter(properties.map(|(name, it)| (name.into(), it)));
    let mut table =
        json!({"type": "object", "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        table["required"] = json!(required);
    }
    table
}
