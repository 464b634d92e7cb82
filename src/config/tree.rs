//! Decodes and parses TOML or JSON into one tree, in which every value knows where it was written.
//! The rest of the config code reads this tree, and so is the same for both formats.

use std::path::Path;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Problem;

/// The syntax of a file. JSON may have comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    Json,
}

impl Format {
    /// Tells JSON from TOML by the extension or, failing that, by an opening brace.
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "toml" => Self::Toml,
            Some(extension) if extension == "json" => Self::Json,
            _ if bytes.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'{') => Self::Json,
            _ => Self::Toml,
        }
    }
}

/// A value and its position.
#[derive(Debug)]
pub struct Node {
    /// The byte offset of the value in the decoded file.
    pub at: usize,
    pub value: NodeValue,
}

/// What a [`Node`] holds.
#[derive(Debug)]
pub enum NodeValue {
    Null,
    Bool(bool),
    /// A number is kept as text, so that no digit is lost before its reader sees it.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// The entries are in the order in which they were written.
    Table(Vec<TableEntry>),
}

/// One name and value of a table.
#[derive(Debug)]
pub struct TableEntry {
    pub name: String,
    /// The byte offset of the name in the decoded file.
    pub at: usize,
    pub node: Node,
}

impl TableEntry {
    /// Returns a warning if the entry is a comment as people write one in JSON: text under a name such
    /// as `_comment`, `//` or `$schema`.
    pub fn as_comment(&self) -> Option<Problem> {
        let is_text = |node: &Node| matches!(node.value, NodeValue::Text(_));
        let has_only_text = match &self.node.value {
            NodeValue::List(lines) => lines.iter().all(is_text),
            _ => is_text(&self.node),
        };
        let name = self.name.trim().to_lowercase();
        let is_marked = name.starts_with(['_', '/', '#', '$'])
            || ["comment", "comments", "description", "note"].contains(&name.as_str());
        (has_only_text && is_marked).then(|| {
            let cause = format!("`{}` is taken for a comment, and ignored", self.name);
            Problem::new(self.at, cause, "remove it, or write it as a // comment")
        })
    }
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it. Every line ending
/// becomes `\n`, and a no-break space becomes a space.
///
/// Returns the text, and the offset of the first NUL or undecodable character if there is one.
pub fn decode(bytes: &[u8]) -> (String, Option<usize>) {
    let utf16 = |rest: &[u8], read_unit: fn([u8; 2]) -> u16| {
        let (pairs, _odd_byte) = rest.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(read_unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    let undecodable_at = text.find([char::REPLACEMENT_CHARACTER, '\0']);
    (text, undecodable_at)
}

/// Whether a file holds only white space and JSON comments.
pub fn is_blank(bytes: &[u8]) -> bool {
    let (text, _) = decode(bytes);
    jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default())
        .is_ok_and(|parsed| parsed.value.is_none())
}

/// Parses decoded text. A blank text is an empty table.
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
                    .map_or(Node { at: 0, value: NodeValue::Table(Vec::new()) }, json_node)),
                Err(error) => Err(Problem::new(
                    error.range().start,
                    format!("this is not JSON: {}", error.kind()),
                    "check the quotes, commas and brackets here and just before",
                )),
            }
        }
    }
}

fn toml_table(table: DeTable<'_>) -> NodeValue {
    let mut entries: Vec<_> = table
        .into_iter()
        .map(|(name, value)| TableEntry {
            at: name.span().start,
            name: name.into_inner().into(),
            node: toml_node(value),
        })
        .collect();
    entries.sort_by_key(|entry| entry.at);
    NodeValue::Table(entries)
}

fn toml_node(value: Spanned<DeValue<'_>>) -> Node {
    let at = value.span().start;
    let value = match value.into_inner() {
        DeValue::String(text) => NodeValue::Text(text.into()),
        DeValue::Integer(number) => NodeValue::Number(number.to_string()),
        DeValue::Float(number) => NodeValue::Number(number.to_string()),
        DeValue::Boolean(flag) => NodeValue::Bool(flag),
        DeValue::Datetime(time) => NodeValue::Text(time.to_string()),
        DeValue::Array(items) => NodeValue::List(items.into_iter().map(toml_node).collect()),
        DeValue::Table(table) => toml_table(table),
    };
    Node { at, value }
}

fn json_node(value: ast::Value<'_>) -> Node {
    let at = value.start();
    let entry = |member: ast::ObjectProp<'_>| TableEntry {
        at: member.start(),
        name: member.name.into_string(),
        node: json_node(member.value),
    };
    let value = match value {
        ast::Value::StringLit(text) => NodeValue::Text(text.value.into()),
        ast::Value::NumberLit(number) => NodeValue::Number(number.value.into()),
        ast::Value::BooleanLit(flag) => NodeValue::Bool(flag.value),
        ast::Value::NullKeyword(_) => NodeValue::Null,
        ast::Value::Array(array) => {
            NodeValue::List(array.elements.into_iter().map(json_node).collect())
        }
        ast::Value::Object(object) => {
            NodeValue::Table(object.properties.into_iter().map(entry).collect())
        }
    };
    Node { at, value }
}
