//! Declares and reads the fields for durable runs: an allow's `record`, and a route's `lookalike`.

use super::conditions::regex;
use crate::config::Problem;
use crate::config::fields::Shape::{Choice, Duration, Either, Flag};
use crate::config::fields::{FieldSpec, TEXTS, TableSpec, field, names_of};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::mistake::Mistake;
use crate::model::recording::RecordingKind;
use crate::model::repeat::OnLookalike;
use crate::policy::keys::template::ValueSource;
use crate::policy::recording::{RecordRule, is_account_header};
use crate::policy::rules::lookalike::Lookalike;
use crate::policy::rules::rule::EgressOptions;
use crate::protocol::body::field::{ANY_STEP, FieldPath, dotted};
use crate::protocol::path::PathPattern;

const READ: &str = "read";

pub const RECORD_FIELDS: &[FieldSpec] = &[
    field(
        "record",
        Either(&[Flag, Choice(|| vec![READ])]),
        "In a durable run, record a model call (true) or a read",
    ),
    field("record_ignore", TEXTS, "Fields that are left out of a recorded request's digest"),
    field("record_mask", TEXTS, "Regular expressions for text that is left out of that digest"),
];

pub const LOOKALIKE: TableSpec = TableSpec {
    noun: "`lookalike`",
    groups: &[&[
        field("same", TEXTS, "The fields in which a reworded request would still agree"),
        field("within", Duration, "The greatest age of an effect that it could be repeating"),
        field("within_durable", Duration, "The same in a durable launch, if it should differ"),
        field("then", Choice(names_of::<OnLookalike>), "What is done with a possible repeat"),
    ]],
    required: &[],
};

/// Reads [`RECORD_FIELDS`]. Returns `None` if the rule does not record.
pub fn record(fields: &Fields<'_>, egress: &EgressOptions) -> Result<Option<RecordRule>, Problem> {
    let kind = fields.optional("record", recording_kind)?.flatten();
    let ignore = fields
        .read_or("record_ignore", Vec::new(), |node| node.words(|word| ignored(word, egress)))?;
    let mask = fields.list("record_mask", |node| node.parse_with(regex))?;
    let Some(kind) = kind else {
        return match fields.get("record_ignore").or(fields.get("record_mask")) {
            Some(node) => {
                Err(node.problem("this rule records nothing", "add record = true, or remove this"))
            }
            None => Ok(None),
        };
    };
    Ok(Some(RecordRule { kind, ignore, mask }))
}

fn recording_kind(node: &Node) -> Result<Option<RecordingKind>, Problem> {
    match (node.flag(), node.text()) {
        (Ok(is_on), _) => Ok(is_on.then_some(RecordingKind::Model)),
        (_, Ok(text)) if text.eq_ignore_ascii_case(READ) => Ok(Some(RecordingKind::Read)),
        _ => Err(node.problem(
            "`record` must be true, false or \"read\"",
            "write true for a model call, or \"read\" for a reply that depends on the world",
        )),
    }
}

fn ignored(word: &str, egress: &EgressOptions) -> Result<ValueSource, Mistake> {
    let source = field_pattern(word)?;
    let is_set_by_rule = |name| egress.set_headers.iter().any(|(set, _)| set == name);
    match &source {
        ValueSource::Header(name) if is_account_header(name) || is_set_by_rule(name) => {
            Err(Mistake::new(
                format!(
                    "{name} says whose account a request is for, and one account never gets another's reply"
                ),
                "remove it from this list",
            ))
        }
        ValueSource::Body(field) if field.steps().all(|step| step == ANY_STEP) => {
            Err(Mistake::new(
                "this would leave the whole body out, so every request would get the same reply",
                "name a field, as in input.*.id",
            ))
        }
        ValueSource::Path(_) => Err(Mistake::new(
            "the path cannot be left out",
            "name a body field, @header.NAME or @query.NAME",
        )),
        _ => Ok(source),
    }
}

/// Reads a route's `lookalike`. `path` is the route's own.
pub fn lookalike(node: &Node, path: &PathPattern) -> Result<Lookalike, Problem> {
    let fields = Fields::read(node, &LOOKALIKE)?;
    Ok(Lookalike {
        same: fields.read_or("same", Vec::new(), |node| node.words(|word| field_in(word, path)))?,
        within: fields.optional("within", Node::positive_duration)?,
        within_durable: fields.optional("within_durable", Node::positive_duration)?,
        then: fields.read_or("then", OnLookalike::Hold, Node::choice)?,
    })
}

/// Reads the name of a part of a request to a route that has this `path`.
pub fn field_in(word: &str, path: &PathPattern) -> Result<ValueSource, Mistake> {
    match field_pattern(word)? {
        ValueSource::Path(name) if path.parameter_index(&name).is_none() => Err(Mistake::new(
            format!("the route's path has no parameter {{{name}}}"),
            "put it in `path`, or correct the name",
        )),
        source => Ok(source),
    }
}

/// Reads the name of a part of a request, as a condition does, except that a step may be `*`.
fn field_pattern(word: &str) -> Result<ValueSource, Mistake> {
    let has_wildcard = dotted(word).split('.').any(|step| step == ANY_STEP);
    if has_wildcard && !word.starts_with(['@', '$', '{']) {
        return FieldPath::parse(word).map(ValueSource::Body);
    }
    ValueSource::parse_condition_field(word)
}
