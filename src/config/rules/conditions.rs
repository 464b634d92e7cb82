//! Declares and reads conditions on requests and responses, such as `{ field = "amount", above = 100 }`.
//!
//! A condition that could never hold is an error, since a deny or a risk that depended on it would
//! silently stop nothing.

use std::cmp::Ordering;

use regex::Regex;

use super::operations::{self, GIT_DELETE, GIT_REF};
use crate::config::Problem;
use crate::config::fields::Shape::{self, Choice, Flag, List, Text};
use crate::config::fields::{FieldSpec, TEXTS, TableSpec, field, names_of};
use crate::config::read::Fields;
use crate::config::tree::{Node, NodeValue};
use crate::model::approval::Risk;
use crate::model::mistake::Mistake;
use crate::policy::keys::template::{ValueSource, is_credential};
use crate::policy::rules::condition::{Condition, FieldTest, StatusPattern};
use crate::protocol::body::document::Scalar;
use crate::protocol::graphql::OperationType;
use crate::protocol::headers::is_never_forwarded;
use crate::protocol::path::PathPattern;

/// A condition that has `field` has exactly one of these.
const TEST_FIELDS: &[FieldSpec] = &[
    field("equals", List(&Shape::Scalar), "The field has this value"),
    field("one_of", List(&Shape::Scalar), "The field has one of these values"),
    field("exists", Flag, "Whether the field is present and not null"),
    field("above", Shape::Scalar, "The field is a greater number than this"),
    field("below", Shape::Scalar, "The field is a smaller number than this"),
    field("matches", Text, "Some part of the field's text matches this regular expression"),
];

const SOURCE_FIELD: &[FieldSpec] = &[field(
    "field",
    Text,
    "A body field such as metadata.order_id, or @header.NAME, @query.NAME or @path.NAME",
)];

const REQUEST_FIELDS: &[FieldSpec] = &[
    field(
        "graphql",
        Choice(names_of::<OperationType>),
        "Every operation in `query` is of this kind",
    ),
    field("graphql_field", TEXTS, "The operation selects only these top-level fields"),
    GIT_REF,
    GIT_DELETE,
];

const RESPONSE_FIELDS: &[FieldSpec] = &[
    field("status", List(&Shape::Scalar), "Such as 200 or 4xx"),
    field("graphql_error", TEXTS, "The whole operation was rejected, with only these error types"),
];

const RISK_FIELD: &[FieldSpec] =
    &[field("risk", Choice(names_of::<Risk>), "The risk of a matching request; high by default")];

pub const REQUEST_CONDITION: TableSpec = TableSpec {
    noun: "a condition",
    groups: &[TEST_FIELDS, SOURCE_FIELD, REQUEST_FIELDS],
    required: &[],
};

pub const RISK_CONDITION: TableSpec = TableSpec {
    noun: "a condition",
    groups: &[TEST_FIELDS, SOURCE_FIELD, REQUEST_FIELDS, RISK_FIELD],
    required: &[],
};

pub const RESPONSE_CONDITION: TableSpec = TableSpec {
    noun: "a condition",
    groups: &[TEST_FIELDS, SOURCE_FIELD, RESPONSE_FIELDS],
    required: &[],
};

/// Reads a rule's `when`. `path` is the rule's path, whose parameters the condition may test.
pub fn on_request(node: &Node, path: &PathPattern) -> Result<Condition, Problem> {
    request_condition(&Fields::read(node, &REQUEST_CONDITION)?, path)
}

/// Reads one item of `risk_when`: a condition on the request, and the risk if it holds.
pub fn with_risk(node: &Node, path: &PathPattern) -> Result<(Condition, Risk), Problem> {
    let fields = Fields::of(node, RISK_CONDITION.noun)?;
    let risk = fields.read_or("risk", Risk::High, Node::choice)?;
    let condition = request_condition(&fields.declared_by(&RISK_CONDITION)?, path)?;
    Ok((condition, risk))
}

fn request_condition(fields: &Fields<'_>, path: &PathPattern) -> Result<Condition, Problem> {
    Ok(Condition {
        field: field_test(fields, REQUEST_FIELDS, Some(path))?,
        graphql: fields.optional("graphql", Node::choice)?,
        graphql_fields: non_empty_words(fields, "graphql_field", graphql_name)?,
        refs: operations::ref_test(fields, path)?,
        statuses: Vec::new(),
        graphql_errors: Vec::new(),
    })
}

/// Reads a condition on a response, such as `success_when`.
pub fn on_response(node: &Node) -> Result<Condition, Problem> {
    let fields = Fields::read(node, &RESPONSE_CONDITION)?;
    Ok(Condition {
        field: field_test(&fields, RESPONSE_FIELDS, None)?,
        statuses: non_empty_words(&fields, "status", StatusPattern::parse)?,
        graphql_errors: non_empty_words(&fields, "graphql_error", |kind| Ok(kind.into()))?,
        refs: None,
        graphql: None,
        graphql_fields: Vec::new(),
    })
}

/// Reads `field` and its one test. A condition may leave both out if it has one of `alternatives`.
/// `path` is `None` for a condition on a response.
fn field_test(
    fields: &Fields<'_>,
    alternatives: &[FieldSpec],
    path: Option<&PathPattern>,
) -> Result<Option<(ValueSource, FieldTest)>, Problem> {
    let tests: Vec<_> =
        TEST_FIELDS.iter().filter_map(|test| Some((test.name, fields.get(test.name)?))).collect();
    let alternatives: Vec<_> = alternatives.iter().map(|field| field.name).collect();
    match (fields.get("field"), tests.as_slice()) {
        (None, []) if alternatives.iter().any(|name| fields.get(name).is_some()) => Ok(None),
        (Some(field), [(test_name, test_node)]) => {
            let source = field.parse_with(ValueSource::parse_condition_field)?;
            let test = test(test_name, test_node)?;
            check_source(&source, &test, path)
                .map_err(|mistake| Problem { at: field.at, mistake })?;
            Ok(Some((source, test)))
        }
        _ => {
            let fix = format!(
                "give `field` with one of `equals`, `one_of`, `exists`, `above`, `below` and `matches`, or give `{}`",
                alternatives.join("` or `")
            );
            Err(Problem::new(fields.at, "this condition does not say one thing to test", fix))
        }
    }
}

/// Reads a list that may be left out, but may not be empty.
fn non_empty_words<T>(
    fields: &Fields<'_>,
    name: &str,
    parse: impl Fn(&str) -> Result<T, Mistake>,
) -> Result<Vec<T>, Problem> {
    let Some(node) = fields.get(name) else { return Ok(Vec::new()) };
    let words = node.words(parse)?;
    if words.is_empty() {
        return Err(node.problem(format!("`{name}` is empty"), "list some"));
    }
    Ok(words)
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

/// Refuses a test that could never hold, or that would put a credential in the log. `path` is `None`
/// for a condition on a response.
fn check_source(
    source: &ValueSource,
    test: &FieldTest,
    path: Option<&PathPattern>,
) -> Result<(), Mistake> {
    let (cause, fix) = match (source, test, path) {
        (ValueSource::Body(_), ..) => return Ok(()),
        (_, FieldTest::EmptyList, _) => (format!("{source} is never a list"), "use exists = false"),
        (ValueSource::Path(_) | ValueSource::Query(_), _, None) => {
            ("a response has no path and no query".into(), "test its body or @header.NAME")
        }
        (ValueSource::Path(name), _, Some(path)) if path.parameter_index(name).is_none() => (
            format!("the rule's path has no parameter {{{name}}}"),
            "put it in `path`, or correct the name",
        ),
        (ValueSource::Path(_), FieldTest::Exists(false), _) => {
            (format!("{source} is always there"), "test its value")
        }
        (ValueSource::Header(name), ..) if is_never_forwarded(name.as_str()) => {
            (format!("{name} stops at the gateway, before any rule sees it"), "test another header")
        }
        (ValueSource::Header(name), _, Some(_)) if name == http::header::HOST => {
            ("an HTTP/2 request has no Host header".into(), "use the rule's `host`")
        }
        (ValueSource::Header(name), FieldTest::OneOf(_) | FieldTest::Matches(_), Some(_))
            if is_credential(name) =>
        {
            (
                format!("a rule is logged with its condition, which would put {name} in the log"),
                "use `exists`, or give each caller an [agents.NAME] table",
            )
        }
        _ => return Ok(()),
    };
    Err(Mistake::new(cause, fix))
}

/// Reads the value of one of [`TEST_FIELDS`]. `equals = []` tests for an empty list.
fn test(name: &str, node: &Node) -> Result<FieldTest, Problem> {
    let value = |node: &Node| match &node.value {
        NodeValue::Bool(flag) => Ok(flag.to_string()),
        _ => Ok(Scalar::text(node.text()?)
            .map(|value| value.comparable_text().to_owned())
            .unwrap_or_default()),
    };
    match (name, node.items()) {
        ("exists", _) => node.flag().map(FieldTest::Exists),
        ("matches", _) => node.parse_with(regex).map(FieldTest::Matches),
        ("above" | "below", _) => {
            let bound = Scalar::number(&node.text()?.replace('_', ""));
            let bound = bound.map_err(|_| {
                node.problem("this must be a plain number", "write it like 10000 or 99.5")
            })?;
            let order = if name == "above" { Ordering::Greater } else { Ordering::Less };
            Ok(FieldTest::Compares(order, bound.as_str().into()))
        }
        ("equals", []) => Ok(FieldTest::EmptyList),
        ("equals", _) => Ok(FieldTest::OneOf(vec![value(node)?])),
        (_, []) => {
            Err(node.problem("`one_of` is empty, so it could never hold", "list some values"))
        }
        (_, items) => items.iter().map(value).collect::<Result<_, _>>().map(FieldTest::OneOf),
    }
}

/// Reads a regular expression, which must not match every text.
pub fn regex(text: &str) -> Result<Regex, Mistake> {
    let regex = Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Mistake::new(
            format!("this is not a regular expression: {cause}"),
            r"write one like 'Today is \S+', with no look-around or back-reference",
        )
    })?;
    if regex.is_match("") {
        return Err(Mistake::new(
            "this matches even empty text",
            r"begin it with fixed words, as in 'Today is \S+'",
        ));
    }
    Ok(regex)
}
