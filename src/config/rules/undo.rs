//! Declares and reads a route's `undo`: an HTTP request, or a call of one of the server's tools.

use http::{HeaderName, Method};

use super::conditions::{RESPONSE_CONDITION, on_response};
use super::egress::{header_name, set_headers};
use super::outcomes::{self, OUTCOME_FIELDS};
use super::{method, templates};
use crate::config::Problem;
use crate::config::fields::Shape::{Json, Map, Scalar, Table, Text};
use crate::config::fields::{TEXTS, TableSpec, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::policy::keys::template::{Dialect, JsonTemplate, Template, UrlTemplate};
use crate::policy::outcomes::undo::{Undo, UndoBody};
use crate::policy::recording::is_account_header;
use crate::policy::rules::rule::Rule;
use crate::protocol::headers::is_never_forwarded;

pub const UNDO: TableSpec = TableSpec {
    noun: "an undo",
    groups: &[
        &[
            field("when", Table(&RESPONSE_CONDITION), "What the first response must be like"),
            field("method", Text, "POST if left out"),
            field("url", Text, "Its path and query may read the first response, as {id}"),
            field("form", Map(&Scalar), "The body, as a form"),
            field("json", Json, "The body, as JSON"),
            field("tool", Text, "On a route for tools: the tool to call"),
            field("arguments", Json, "That tool's arguments"),
            field(
                "command",
                TEXTS,
                "For a stdio server: the program that starts it, and its arguments",
            ),
            field("set_headers", Map(&Text), "The undo's own credentials, over the route's"),
            field(
                "already_undone_when",
                Table(&RESPONSE_CONDITION),
                "An answer that means: reversed before",
            ),
            field("copy_headers", TEXTS, "Headers of the first request to send again"),
        ],
        OUTCOME_FIELDS,
    ],
    required: &[],
};

/// Reads one undo of the route that matches by `rule`.
pub fn read(node: &Node, rule: &Rule) -> Result<Undo, Problem> {
    let fields = Fields::read(node, &UNDO)?;
    let tool = fields.optional("tool", Node::text)?.map(String::from);
    let is_stdio = tool.is_some() && rule.stdio_server().is_some();
    let misplaced: &[&str] = match tool {
        None => &["arguments", "command"],
        Some(_) if is_stdio => &["method", "form", "json", "url", "set_headers", "copy_headers"],
        Some(_) => &["method", "form", "json", "command"],
    };
    if let Some((name, node)) = fields.iter().find(|(name, _)| misplaced.contains(name)) {
        let fix = "give a request `url` with `form` or `json`, a tool `arguments`, and a stdio tool `command` too";
        return Err(node.problem(format!("`{name}` does not apply to this kind of undo"), fix));
    }
    let command = fields.list("command", |word| word.text().map(String::from))?;
    if is_stdio && command.is_empty() {
        let fix = "add it, as in command = [\"python\", \"server.py\"]";
        return Err(node.problem("an undo needs `command` to start the stdio server", fix));
    }
    let own_headers = fields.read_or("set_headers", Vec::new(), set_headers)?;
    Ok(Undo {
        when: fields.optional("when", on_response)?,
        method: fields.read_or("method", Method::POST, |node| node.parse_with(method))?,
        url: (!is_stdio).then(|| url(&fields, rule)).transpose()?,
        command,
        body: body(&fields)?,
        tool,
        set_headers: own_headers
            .into_iter()
            .map(|(name, secret)| (name, secret.optional()))
            .collect(),
        copy_headers: fields.read_or("copy_headers", Vec::new(), copy_headers)?,
        already_undone_when: fields.optional("already_undone_when", on_response)?,
        outcomes: outcomes::read(&fields)?,
    })
}

/// A tool's URL is the route's own, if that has no wildcard and no parameter.
fn url(fields: &Fields<'_>, rule: &Rule) -> Result<UrlTemplate, Problem> {
    let parse = |text: &str| UrlTemplate::parse(text, Dialect::Undo);
    let own = parse(&format!("{}{}", rule.site, rule.path.as_field().1)).ok();
    let is_implied =
        fields.get("url").is_none() && fields.get("tool").is_some() && rule.is_for_tools();
    match own.filter(|own| is_implied && own.sources().next().is_none()) {
        Some(own) => Ok(own),
        None => fields.required("url", "https://api.example.com/v1/refunds")?.parse_with(parse),
    }
}

fn body(fields: &Fields<'_>) -> Result<UndoBody, Problem> {
    let json = |node| templates::json(node, Dialect::Undo).map(UndoBody::Json);
    match (fields.get("form"), fields.get("json"), fields.get("arguments")) {
        (Some(_), Some(node), _) => {
            Err(node.problem("an undo has `form` or `json`, not both", "remove one"))
        }
        (Some(form), ..) => {
            let mut pairs = Vec::new();
            for entry in form.entries("`form`")? {
                let text = entry
                    .node
                    .text()
                    .or(entry.node.flag().map(|on| if on { "true" } else { "false" }));
                let problem = |mistake| Problem { at: entry.node.at, mistake };
                let text = text.map_err(|_| {
                    entry
                        .node
                        .problem("a form's value must be text", "name a nested field like \"a[b]\"")
                })?;
                pairs.push((
                    entry.name.clone(),
                    Template::parse(text, Dialect::Undo).map_err(problem)?,
                ));
            }
            Ok(UndoBody::Form(pairs))
        }
        (_, Some(node), _) => json(node),
        (.., Some(node)) => node.entries("`arguments`").and_then(|_| json(node)),
        _ if fields.get("tool").is_some() => Ok(UndoBody::Json(JsonTemplate::Object(Vec::new()))),
        _ => Ok(UndoBody::Empty),
    }
}

fn copy_headers(node: &Node) -> Result<Vec<HeaderName>, Problem> {
    let names = node.words(header_name)?;
    let is_banned = |name: &&HeaderName| {
        is_account_header(name)
            || is_never_forwarded(name.as_str())
            || matches!(name.as_str(), "cookie" | "host")
            || name.as_str().starts_with("content-")
    };
    if let Some(name) = names.iter().find(is_banned) {
        let cause =
            format!("{name} is a credential or describes the first request, and is never kept");
        return Err(node.problem(cause, "give the undo its credentials in `set_headers`"));
    }
    Ok(names)
}
