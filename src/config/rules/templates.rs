//! Reads the JSON with placeholders that an `undo` and an `example` have.

use serde_json::Value;

use crate::config::Problem;
use crate::config::tree::{Node, NodeValue};
use crate::policy::keys::template::{Dialect, JsonTemplate, Template};

pub fn json(node: &Node, dialect: Dialect) -> Result<JsonTemplate, Problem> {
    Ok(match &node.value {
        NodeValue::Null => JsonTemplate::Fixed(Value::Null),
        NodeValue::Bool(flag) => JsonTemplate::Fixed(Value::Bool(*flag)),
        NodeValue::Number(digits) => JsonTemplate::Fixed(Value::Number(
            digits
                .parse()
                .map_err(|_| node.problem("JSON has no such number", "write it like 10"))?,
        )),
        NodeValue::Text(text) => JsonTemplate::Text(
            Template::parse(text, dialect).map_err(|mistake| Problem { at: node.at, mistake })?,
        ),
        NodeValue::List(items) => JsonTemplate::List(
            items.iter().map(|item| json(item, dialect)).collect::<Result<_, _>>()?,
        ),
        NodeValue::Table(entries) => {
            let members =
                entries.iter().map(|entry| Ok((entry.name.clone(), json(&entry.node, dialect)?)));
            JsonTemplate::Object(members.collect::<Result<_, Problem>>()?)
        }
    })
}
