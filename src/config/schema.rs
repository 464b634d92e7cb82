//! Builds the config's JSON Schema, which editors use to complete and check a config.
//!
//! The schema is stricter than the reader. It has only the canonical spelling of each name, such as
//! `key_template`, while the reader also takes `Key-Template`.

use serde_json::{Map, Value, json};

use super::fields::{Shape, TableSpec};
use super::top_level::TOP_LEVEL;
use crate::model::limits::{LimitSlot, Limits};

/// Returns what `continuum generate schema` prints.
pub fn schema() -> Value {
    of_file("continuum's gateway.toml or gateway.json", &TOP_LEVEL)
}

pub(super) fn of_file(title: &str, top_level: &'static TableSpec) -> Value {
    let mut schema = Map::new();
    schema.insert("$schema".into(), json!("http://json-schema.org/draft-07/schema#"));
    schema.insert("title".into(), json!(title));
    if let Value::Object(top_level) = of_shape(&Shape::Table(top_level)) {
        schema.extend(top_level);
    }
    Value::Object(schema)
}

fn of_shape(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Number => json!({"type": "integer", "minimum": 0}),
        Shape::Json => json!({}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Duration => json!({"type": ["string", "number"], "examples": ["30s", "5m"]}),
        Shape::Scalar => json!({"type": ["string", "number", "boolean"]}),
        Shape::Choice(names) => json!({"enum": names()}),
        Shape::List(item) => {
            json!({"anyOf": [{"type": "array", "items": of_shape(item)}, of_shape(item)]})
        }
        Shape::Map(value) => json!({"type": "object", "additionalProperties": of_shape(value)}),
        Shape::Either(shapes) => json!({"anyOf": shapes.iter().map(of_shape).collect::<Vec<_>>()}),
        Shape::Table(table) => {
            let properties = table.fields().map(|field| {
                let mut property = of_shape(&field.shape);
                property["description"] = json!(field.description);
                (field.name.into(), property)
            });
            of_table(properties.collect(), table.required)
        }
        Shape::Limits => {
            let mut defaults = Limits::default();
            let properties = defaults.slots().map(|(name, slot)| (name.into(), of_limit(slot)));
            of_table(properties.collect(), &[])
        }
    }
}

fn of_limit(slot: LimitSlot<'_>) -> Value {
    match slot {
        LimitSlot::Bytes(default, ..) => {
            json!({"type": ["string", "integer"], "default": default, "examples": ["64KiB"]})
        }
        LimitSlot::Count(default, least, most) => {
            json!({"type": "integer", "default": default, "minimum": least, "maximum": most})
        }
        LimitSlot::Time(default) => {
            json!({"type": ["string", "number"], "default": default.as_secs()})
        }
        LimitSlot::Rate(_) => json!({"type": "string", "examples": ["10/s"]}),
    }
}

fn of_table(properties: Map<String, Value>, required: &[&str]) -> Value {
    let mut table =
        json!({"type": "object", "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        table["required"] = json!(required);
    }
    table
}
