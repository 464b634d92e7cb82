//! Reads the fields of a route that decide whether its effect was performed: `settle`, the
//! conditions on a response, `external_id` and `probe`.

use super::conditions::{RESPONSE_CONDITION, on_response};
use crate::config::Problem;
use crate::config::fields::Shape::{Choice, Duration, Map, Table, Text};
use crate::config::fields::{FieldSpec, TableSpec, field, names_of};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::action::{GrpcStatus, Settlement};
use crate::model::mistake::Mistake;
use crate::model::text::WireName;
use crate::policy::keys::template::{Dialect, Template, ValueSource};
use crate::policy::outcomes::probe::{DEFAULT_TIMEOUT, HttpProbe, parse_url};
use crate::policy::outcomes::settlement::SettlementRules;
use crate::policy::rules::condition::StatusPattern;

pub const OUTCOME_FIELDS: &[FieldSpec] = &[
    field("external_id", Text, "The receipt, read from the response, such as {id}"),
    field("settle", Map(&Choice(names_of::<Settlement>)), "The outcome that each status means"),
    field("success_when", Table(&RESPONSE_CONDITION), "A response that means: performed"),
    field("failure_when", Table(&RESPONSE_CONDITION), "A response that means: not performed"),
    field("retry_when", Table(&RESPONSE_CONDITION), "A response that means: not done, try again"),
];

/// Reads how a route's responses are interpreted. `fields` are those of the route or of an undo.
pub fn read(fields: &Fields<'_>) -> Result<SettlementRules, Problem> {
    let mut outcomes = SettlementRules {
        retry_when: fields.optional("retry_when", on_response)?,
        failure_when: fields.optional("failure_when", on_response)?,
        success_when: fields.optional("success_when", on_response)?,
        external_id: fields.optional("external_id", receipt)?,
        ..SettlementRules::default()
    };
    let Some(settle) = fields.get("settle") else { return Ok(outcomes) };
    for entry in settle.entries("`settle`")? {
        let settlement = entry.node.choice()?;
        let earlier = if let Ok(status) = GrpcStatus::from_wire_name(&entry.name) {
            outcomes.by_grpc_status.insert(status, settlement)
        } else {
            let statuses =
                StatusPattern::parse(&entry.name).map_err(|Mistake { cause, fix }| {
                    let fix = format!("{fix}, or a gRPC status like \"already_exists\"");
                    Problem::new(entry.at, cause, fix)
                })?;
            outcomes.by_status.insert(statuses, settlement)
        };
        if earlier.is_some() {
            return Err(Problem::new(entry.at, "this status is settled twice", "keep one"));
        }
    }
    Ok(outcomes)
}

pub const PROBE: TableSpec = TableSpec {
    noun: "a probe",
    groups: &[&[
        field("url", Text, "What to GET; it may use {key} or {upstream_key}"),
        field("occurred_when", Table(&RESPONSE_CONDITION), "An answer that means: performed"),
        field("absent_when", Table(&RESPONSE_CONDITION), "An answer that means: not performed"),
        field("external_id", Text, "The receipt, read from the answer"),
        field("timeout", Duration, "How long to wait for the answer"),
    ]],
    required: &["url"],
};

pub fn probe(node: &Node) -> Result<HttpProbe, Problem> {
    let fields = Fields::read(node, &PROBE)?;
    let probe = HttpProbe {
        url: fields
            .required("url", "https://api.example.com/v1/charges?order={key}")?
            .parse_with(parse_url)?,
        occurred_when: fields.optional("occurred_when", on_response)?,
        absent_when: fields.optional("absent_when", on_response)?,
        external_id: fields.optional("external_id", receipt)?,
        timeout: fields.read_or("timeout", DEFAULT_TIMEOUT, Node::positive_duration)?,
    };
    if probe.occurred_when.is_none() && probe.absent_when.is_none() {
        return Err(node.problem(
            "a probe needs `occurred_when` or `absent_when`",
            "add one, as in occurred_when = { status = 200 }",
        ));
    }
    Ok(probe)
}

/// Reads `external_id`: a template that takes the upstream's own id for an effect from a response.
fn receipt(node: &Node) -> Result<Template, Problem> {
    let template = node.parse_with(|text| Template::parse(text, Dialect::Native))?;
    if template.sources().next().is_none()
        || template
            .sources()
            .any(|source| !matches!(source, ValueSource::Body(_) | ValueSource::Header(_)))
    {
        return Err(node.problem(
            "`external_id` must read the response's body or headers",
            "write it like \"{id}\" or \"{@header.X-Message-Id}\"",
        ));
    }
    Ok(template)
}
