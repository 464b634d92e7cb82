//! Reads the fields that look into a response: `settle`, its conditions, receipts and probes.

use super::Problem;
use super::conditions::on_response;
use super::fields::PROBE;
use super::read::Fields;
use super::tree::Node;
use crate::model::action::GrpcStatus;
use crate::model::mistake::Mistake;
use crate::model::text::WireName;
use crate::policy::keys::template::{Dialect, Source, Template};
use crate::policy::outcomes::probe::{DEFAULT_TIMEOUT, HttpProbe, ProbeUrl};
use crate::policy::outcomes::settlement::Outcomes;
use crate::policy::rules::condition::Statuses;

pub fn outcomes(fields: &Fields<'_>) -> Result<Outcomes, Problem> {
    let mut outcomes = Outcomes {
        retry_when: fields.maybe("retry_when", on_response)?,
        failure_when: fields.maybe("failure_when", on_response)?,
        success_when: fields.maybe("success_when", on_response)?,
        external_id: fields.maybe("external_id", receipt)?,
        ..Outcomes::default()
    };
    for entry in fields.or("settle", &[][..], |node| node.entries("`settle`"))? {
        let settlement = entry.node.choice()?;
        let earlier = match (GrpcStatus::from_wire_name(&entry.name), Statuses::parse(&entry.name))
        {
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
