//! TOML or JSON as one tree in which every value knows where it was written.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    Json,
}

#[derive(Debug)]
pub struct Node {
    /// A byte offset in the file.
    pub at: usize,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Table(Vec<Entry>),
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub at: usize,
    pub node: Node,
}

pub fn parse(text: &str, format: Format) -> Result<Node, Problem> {
    if let Some(at) = text.find("```").filter(|at| text[..*at].trim().is_empty()) {
        return Err(Problem::new(
            at,
            "this is a Markdown code fence",
            "remove it and the one at the end",
        ));
    }
    match format {
        Format::Toml => match DeTable::parse(text) {
            Ok(table) => Ok(Node { at: 0, value: toml_table(table.into_inner()) }),
            Err(error) => Err(Problem::new(
                error.span().map_or(0, |span| span.start),
                format!("this is not TOML: {}", error.message()),
                "write name = \"value\" with straight quotes, one to a line, and start each rule with [[routes]], [[allow]] or [[deny]]",
            )),
        },
        Format::Json => {
            let options =
                jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
            match jsonc_parser::parse_to_ast(text, &Default::default(), &options) {
                Ok(parsed) => Ok(parsed
                    .value
                    .map_or(Node { at: 0, value: Value::Table(Vec::new()) }, json_node)),
                Err(error) => Err(Problem::new(
                    error.range().start,
                    format!("this is not JSON: {}", error.kind()),
                    "check the quotes, commas and brackets here and just before",
                )),
            }
        }
    }
}

fn toml_table(table: DeTable<'_>) -> Value {
    let mut entries: Vec<_> = (table.into_iter())
        .map(|(name, value)| Entry {
            at: name.span().start,
            name: name.into_inner().into(),
            node: toml_node(value),
        })
        .collect();
    entries.sort_by_key(|entry| entry.at);
    Value::Table(entries)
}

fn toml_node(value: Spanned<DeValue<'_>>) -> Node {
    let at = value.span().start;
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into()),
        DeValue::Integer(number) => Value::Number(number.to_string()),
        DeValue::Float(number) => Value::Number(number.to_string()),
        DeValue::Boolean(flag) => Value::Bool(flag),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => Value::List(items.into_iter().map(toml_node).collect()),
        DeValue::Table(table) => toml_table(table),
    };
    Node { at, value }
}

fn json_node(value: ast::Value<'_>) -> Node {
    let at = value.start();
    let entry = |member: ast::ObjectProp<'_>| Entry {
        at: member.start(),
        name: member.name.into_string(),
        node: json_node(member.value),
    };
    let value = match value {
        ast::Value::StringLit(text) => Value::Text(text.value.into()),
        ast::Value::NumberLit(number) => Value::Number(number.value.into()),
        ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::Array(array) => {
            Value::List(array.elements.into_iter().map(json_node).collect())
        }
        ast::Value::Object(object) => {
            Value::Table(object.properties.into_iter().map(entry).collect())
        }
    };
    Node { at, value }
}
