//! Declares and reads the three kinds of rule: `[[routes]]`, `[[allow]]` and `[[deny]]`.
//!
//! This file has the fields that all three share, which say what requests a rule matches. A deny has
//! no other fields.

pub mod allow;
mod conditions;
mod credentials;
mod durability;
mod egress;
mod example;
mod operations;
mod outcomes;
pub mod route;
mod templates;
mod undo;

use http::Method;

use super::fields::Shape::{Table, Text};
use super::fields::{FieldSpec, TEXTS, TableSpec, field};
use super::read::Fields;
use super::tree::Node;
use super::{LineIndex, Problem};
use crate::model::ids::{AgentName, BadId};
use crate::model::mistake::Mistake;
use crate::model::text::closest;
use crate::policy::rules::rule::{Methods, Rule};
use crate::policy::rules::when::When;
use crate::protocol::path::PathPattern;
use conditions::REQUEST_CONDITION;
use operations::OPERATION_FIELDS;

const COMMON_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

const MATCHING_FIELDS: &[FieldSpec] = &[
    field("host", Text, "[scheme://]name[:port]; the name may be *.example.com or a range"),
    field("path", Text, "The whole path; {name} stands for one segment"),
    field("prefix", Text, "A path and everything below it"),
    field("methods", TEXTS, "Such as POST, or * for all"),
    field("when", Table(&REQUEST_CONDITION), "A condition on the request"),
    field("agents", TEXTS, "The agents that the rule applies to; all of them if left out"),
];

pub const DENY: TableSpec =
    TableSpec { noun: "a deny rule", groups: &[MATCHING_FIELDS, OPERATION_FIELDS], required: &[] };

pub fn deny(node: &Node, lines: &LineIndex) -> Result<Rule, Problem> {
    matching(&Fields::read(node, &DENY)?, Methods::Any, lines)
}

/// Reads [`MATCHING_FIELDS`] and [`OPERATION_FIELDS`].
pub fn matching(
    fields: &Fields<'_>,
    default_methods: Methods,
    lines: &LineIndex,
) -> Result<Rule, Problem> {
    let path = match (fields.get("path"), fields.get("prefix")) {
        (Some(_), Some(prefix)) => {
            return Err(prefix.problem("a rule has `path` or `prefix`, not both", "remove one"));
        }
        (Some(path), None) => path.parse_with(|text| PathPattern::parse(text, false))?,
        (None, Some(prefix)) => prefix.parse_with(|text| PathPattern::parse(text, true))?,
        (None, None) => PathPattern::everything(),
    };
    let when = fields.optional("when", |node| {
        Ok(When { id: node.at, condition: conditions::on_request(node, &path)? })
    })?;
    let mut rule = Rule {
        site: operations::site(fields)?,
        path,
        methods: default_methods,
        operations: operations::names(fields)?,
        when,
        agents: fields.read_or("agents", Vec::new(), agents)?,
        line: lines.number_at(fields.at),
    };
    if let Some(written) = fields.optional("methods", methods)? {
        rule.methods = written;
    } else if rule.operations.is_some() || rule.stdio_server().is_some() {
        rule.methods = Methods::Any;
    } else if rule.is_for_refs() {
        rule.methods = Methods::Only(vec![Method::POST]);
    }
    Ok(rule)
}

/// Fills in the scheme that a route or an allow sends with, in case `host` did not give one.
fn with_outbound_scheme(mut rule: Rule) -> Rule {
    let (scheme, _port) = rule.site.outbound();
    rule.site.scheme = Some(scheme);
    rule
}

fn agents(node: &Node) -> Result<Vec<AgentName>, Problem> {
    let mistake = |error: BadId| Mistake::new(error.to_string(), "name an [agents.NAME] table");
    let mut names = node.words(|word| word.parse().map_err(mistake))?;
    if names.is_empty() {
        return Err(node.problem("`agents` is empty", "list some, or leave it out for every agent"));
    }
    names.sort();
    names.dedup();
    Ok(names)
}

fn methods(node: &Node) -> Result<Methods, Problem> {
    let methods = node.words(method)?;
    if methods.is_empty() {
        return Err(node.problem(
            "`methods` is empty, so the rule could never apply",
            "list some, or write \"*\" for all",
        ));
    }
    if methods.iter().any(|method| method == "*") {
        return Ok(Methods::Any);
    }
    Ok(Methods::Only(methods))
}

/// Reads one method. HTTP allows any word as a method, but a typo such as `PSOT` would leave a deny
/// or a route silently unused, so a word that is close to a common method is an error.
fn method(word: &str) -> Result<Method, Mistake> {
    let name = word.to_uppercase();
    let mistake = |fix: String| Mistake::new(format!("`{word}` is not a method"), fix);
    if let Some(meant) = closest(&name, COMMON_METHODS).filter(|meant| *meant != name) {
        return Err(mistake(format!("did you mean \"{meant}\"?")));
    }
    let is_word = name == "*" || name.bytes().all(|b| b.is_ascii_uppercase() || b == b'-');
    match Method::from_bytes(name.as_bytes()) {
        Ok(method) if is_word => Ok(method),
        _ => Err(mistake("write them like [\"POST\", \"PUT\"]".into())),
    }
}
