//! Reads conditions on requests and responses. A condition that could never hold is an error, since
//! a deny or a risk that rests on it would stop nothing.

use std::cmp::Ordering;

use super::Problem;
use super::fields::{ON_REQUEST, ON_RESPONSE, RAISING, TESTS};
use super::read::Fields;
use super::tree::{Node, Value};
use crate::model::approval::Risk;
use crate::model::mistake::Mistake;
use crate::policy::keys::template::{Source, is_credential};
use crate::policy::rules::condition::{Condition, Statuses, Test};
use crate::protocol::body::document::Scalar;
use crate::protocol::headers::stops_here;
use crate::protocol::path::PathPattern;

/// `path` is that of the rule which has the condition.
pub fn on_request(node: &Node, path: &PathPattern) -> Result<Condition, Problem> {
    condition(node, &ON_REQUEST.names(), Some(path))
}

/// Reads one of `risk_when`, with the risk that it raises a request to.
pub fn raising(node: &Node, path: &PathPattern) -> Result<(Condition, Risk), Problem> {
    let risk = Fields::of(node, "a condition")?.or("risk", Risk::High, Node::choice)?;
    Ok((condition(node, &RAISING.names(), Some(path))?, risk))
}

pub fn on_response(node: &Node) -> Result<Condition, Problem> {
    condition(node, &ON_RESPONSE.names(), None)
}

/// `path` is `None` for a condition on a response.
fn condition(
    node: &Node,
    known: &[&str],
    path: Option<&PathPattern>,
) -> Result<Condition, Problem> {
    let fields = Fields::of(node, "a condition")?.only(known)?;
    let others =
        if path.is_some() { ["graphql", "graphql_field"] } else { ["status", "graphql_error"] };
    let tests: Vec<_> =
        TESTS.iter().filter_map(|(name, ..)| Some((*name, fields.get(name)?))).collect();
    let field = match (fields.get("field"), tests.as_slice()) {
        (None, []) if others.iter().any(|other| fields.get(other).is_some()) => None,
        (Some(field), [(name, test)]) => {
            let (source, test) = (field.parsed(Source::of_condition)?, self::test(name, test)?);
            check_source(&source, &test, path)
                .map_err(|mistake| Problem { at: field.at, mistake })?;
            Some((source, test))
        }
        _ => {
            let fix = format!(
                "give `field` with one of `equals`, `one_of`, `exists`, `above` and `below`, or give `{}`",
                others.join("` or `")
            );
            return Err(node.wrong("this condition does not say one thing to test", fix));
        }
    };
    Ok(Condition {
        statuses: some_words(&fields, "status", Statuses::parse)?,
        field,
        graphql: fields.maybe("graphql", Node::choice)?,
        graphql_fields: some_words(&fields, "graphql_field", graphql_name)?,
        graphql_errors: some_words(&fields, "graphql_error", |kind| Ok(kind.into()))?,
    })
}

/// Reads a list that may be left out, but may not be empty.
fn some_words<T>(
    fields: &Fields<'_>,
    name: &str,
    parse: impl Fn(&str) -> Result<T, Mistake>,
) -> Result<Vec<T>, Problem> {
    fields.or(name, Vec::new(), |node| {
        let words = Some(node.words(parse)?).filter(|words| !words.is_empty());
        words.ok_or_else(|| node.wrong(format!("`{name}` is empty"), "list some"))
    })
}

fn graphql_name(name: &str) -> Result<String, Mistake> {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit());
    is_name.then(|| name.into()).ok_or_else(|| {
        Mistake::new(
            format!("no GraphQL field is named `{name}`, so this could never hold"),
            "give the whole name of a top-level field, such as mergePullRequest",
        )
    })
}

fn check_source(source: &Source, test: &Test, path: Option<&PathPattern>) -> Result<(), Mistake> {
    let (cause, fix) = match (source, test, path) {
        (Source::Body(_), ..) => return Ok(()),
        (_, Test::EmptyList, _) => (format!("{source} is never a list"), "use exists = false"),
        (Source::Path(_) | Source::Query(_), _, None) => {
            ("a response has no path and no query".into(), "test its body or @header.NAME")
        }
        (Source::Path(name), _, Some(path)) if path.place(name).is_none() => (
            format!("the rule's path has no parameter {{{name}}}"),
            "put it in `path`, or correct the name",
        ),
        (Source::Path(_), Test::Exists(false), _) => {
            (format!("{source} is always there"), "test its value")
        }
        (Source::Header(name), ..) if stops_here(name.as_str()) => {
            (format!("{name} stops at the gateway, before any rule sees it"), "test another header")
        }
        (Source::Header(name), _, Some(_)) if name == http::header::HOST => {
            ("an HTTP/2 request has no Host header".into(), "use the rule's `host`")
        }
        (Source::Header(name), Test::OneOf(_), Some(_)) if is_credential(name) => (
            format!("a rule is logged with its condition, which would put {name} in the log"),
            "use `exists`, or give each caller an [agents.NAME] table",
        ),
        _ => return Ok(()),
    };
    Err(Mistake::new(cause, fix))
}

fn test(name: &str, node: &Node) -> Result<Test, Problem> {
    let value = |node: &Node| match &node.value {
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Ok(Scalar::text(node.text()?)
            .map(|value| value.loosely().to_owned())
            .unwrap_or_default()),
    };
    match (name, node.items()) {
        ("exists", _) => node.flag().map(Test::Exists),
        ("above" | "below", _) => {
            let bound = Scalar::number(&node.text()?.replace('_', ""));
            let bound = bound.map_err(|_| {
                node.wrong("this must be a plain number", "write it like 10000 or 99.5")
            })?;
            let order = if name == "above" { Ordering::Greater } else { Ordering::Less };
            Ok(Test::Compares(order, bound.as_str().into()))
        }
        ("equals", []) => Ok(Test::EmptyList),
        ("equals", _) => Ok(Test::OneOf(vec![value(node)?])),
        (_, []) => Err(node.wrong("`one_of` is empty, so it could never hold", "list some values")),
        (_, items) => items.iter().map(value).collect::<Result<_, _>>().map(Test::OneOf),
    }
}
