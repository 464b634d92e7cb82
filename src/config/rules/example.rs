//! Declares and reads a route's `example`.

use http::{HeaderMap, HeaderValue, StatusCode};

use super::egress::header_name;
use super::templates;
use crate::config::Problem;
use crate::config::fields::Shape::{Json, Map, Number, Text};
use crate::config::fields::{TableSpec, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::policy::keys::template::Dialect;
use crate::policy::outcomes::example::Example;
use crate::protocol::headers::is_never_forwarded;

pub const EXAMPLE: TableSpec = TableSpec {
    noun: "an example",
    groups: &[&[
        field("status", Number, "A status from 200 to 299; 200 if left out"),
        field("headers", Map(&Text), "The response's headers"),
        field(
            "json",
            Json,
            "The body or the tool's result; a string may read the request, as {amount}",
        ),
        field("text", Text, "In place of `json`: a body with no placeholders"),
    ]],
    required: &[],
};

pub fn read(node: &Node) -> Result<Example, Problem> {
    let fields = Fields::read(node, &EXAMPLE)?;
    let status = fields.read_or("status", 200, |node| node.count(200, 299))?;
    let example = Example {
        status: u16::try_from(status)
            .ok()
            .and_then(|code| code.try_into().ok())
            .unwrap_or(StatusCode::OK),
        headers: fields.read_or("headers", HeaderMap::new(), headers)?,
        json: fields.optional("json", |node| templates::json(node, Dialect::Native))?,
        text: fields.optional("text", Node::text)?.map(String::from),
    };
    if example.json.is_some() && example.text.is_some() {
        return Err(node.problem("an example has `json` or `text`, not both", "remove one"));
    }
    Ok(example)
}

fn headers(node: &Node) -> Result<HeaderMap, Problem> {
    let mut headers = HeaderMap::new();
    for entry in node.entries("`headers`")? {
        let name =
            header_name(entry.name.trim()).map_err(|mistake| Problem { at: entry.at, mistake })?;
        let is_framing = is_never_forwarded(name.as_str()) || name == "content-length";
        let value = HeaderValue::try_from(entry.node.text()?).ok().filter(|_| !is_framing);
        let wrong =
            || entry.node.problem(format!("an example cannot have this {name}"), "remove it");
        headers.insert(&name, value.ok_or_else(wrong)?);
    }
    Ok(headers)
}
