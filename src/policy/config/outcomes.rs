//! Reads the fields that look into a message: conditions, `settle`, receipts and probes.

use std::cmp::Ordering;

use super::Problem;
use super::fields::{ON_REQUEST, ON_RESPONSE, PROBE, RAISING, TESTS};
use super::read::Fields;
use super::tree::{Node, Value};
use crate::model::action::GrpcStatus;
use crate::model::approval::Risk;
use crate::model::text::Spelled;
use crate::policy::Mistake;
use crate::policy::condition::{Condition, Statuses, Test};
use crate::policy::document::Scalar;
use crate::policy::field::FieldPath;
use crate::policy::probe::{DEFAULT_TIMEOUT, HttpProbe, ProbeUrl};
use crate::policy::settlement::Outcomes;
use crate::policy::template::{Dialect, Source, Template};

pub fn outcomes(fields: &Fields<'_>) -> Result<Outcomes, Problem> {
    let mut outcomes = Outcomes {
        failure_when: fields.maybe("failure_when", on_response)?,
        success_when: fields.maybe("success_when", on_response)?,
        external_id: fields.maybe("external_id", receipt)?,
        ..Outcomes::default()
    };
    for entry in fields.or("settle", &[][..], |node| node.entries("`settle`"))? {
        let settlement = entry.node.choice()?;
        let earlier = match (GrpcStatus::from_word(&entry.name), Statuses::parse(&entry.name)) {
            (Ok(status), _) => outcomes.by_grpc_status.insert(status, settlement),
            (_, Ok(statuses)) => outcomes.by_status.insert(statuses, settlement),
            (_, Err(Mistake { cause, fix })) => {
                let fix = format!("{fix}, or a gRPC status like \"already_exists\"");
                return Err(Problem::new(entry.at, cause, fix));
            }
        };
        if earlier.is_some() {
            return Err(Problem::new(entry.at, "this status is settled twice", "keep one"));
        }
    }
    Ok(outcomes)
}

pub fn probe(node: &Node) -> Result<HttpProbe, Problem> {
    let fields = Fields::of(node, "a probe")?.only(&PROBE.names())?;
    let probe = HttpProbe {
        url: fields
            .need("url", "https://api.example.com/v1/charges?order={key}")?
            .parsed(ProbeUrl::parse)?,
        occurred_when: fields.maybe("occurred_when", on_response)?,
        absent_when: fields.maybe("absent_when", on_response)?,
        external_id: fields.maybe("external_id", receipt)?,
        timeout: fields.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration)?,
    };
    if probe.occurred_when.is_none() && probe.absent_when.is_none() {
        return Err(node.wrong(
            "a probe needs `occurred_when` or `absent_when`",
            "add one, as in occurred_when = { status = 200 }",
        ));
    }
    Ok(probe)
}

pub fn on_request(node: &Node) -> Result<Condition, Problem> {
    condition(node, "graphql", &ON_REQUEST.names())
}

/// One of `risk_when`, with the risk that it raises a request to.
pub fn raising(node: &Node) -> Result<(Condition, Risk), Problem> {
    let risk = Fields::of(node, "a condition")?.or("risk", Risk::High, Node::choice)?;
    Ok((condition(node, "graphql", &RAISING.names())?, risk))
}

fn on_response(node: &Node) -> Result<Condition, Problem> {
    condition(node, "status", &ON_RESPONSE.names())
}

/// `other` is the one thing besides a field that this condition may test.
fn condition(node: &Node, other: &str, known: &[&str]) -> Result<Condition, Problem> {
    let fields = Fields::of(node, "a condition")?.only(known)?;
    let tests: Vec<_> =
        TESTS.iter().filter_map(|(name, ..)| Some((*name, fields.get(name)?))).collect();
    let field = match (fields.get("field"), tests.as_slice()) {
        (None, []) if fields.get(other).is_some() => None,
        (Some(field), [(name, test)]) => {
            Some((field.parsed(FieldPath::parse)?, self::test(name, test)?))
        }
        _ => {
            let fix = format!(
                "give `field` with one of `equals`, `one_of`, `exists`, `above` and `below`, or give `{other}`"
            );
            return Err(node.wrong("this condition does not say one thing to test", fix));
        }
    };
    let statuses = fields.or("status", Vec::new(), |node| {
        Some(node.words(Statuses::parse)?)
            .filter(|it| !it.is_empty())
            .ok_or_else(|| node.wrong("`status` is empty", "list some"))
    })?;
    Ok(Condition { statuses, field, graphql: fields.maybe("graphql", Node::choice)? })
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

fn receipt(node: &Node) -> Result<Template, Problem> {
    let template = node.parsed(|text| Template::parse(text, Dialect::Native))?;
    if template.sources().next().is_none()
        || template.sources().any(|source| !matches!(source, Source::Body(_) | Source::Header(_)))
    {
        return Err(node.wrong(
            "`external_id` must read the response's body or headers",
            "write it like \"{id}\" or \"{@header.X-Message-Id}\"",
        ));
    }
    Ok(template)
}
