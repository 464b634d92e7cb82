//! Declares and reads the fields that routes and allows share, which say how a request is let out.

use std::sync::Arc;

use http::HeaderName;

use super::credentials::{self, AWS_SIGV4, CLIENT_CERT};
use crate::config::Problem;
use crate::config::fields::Shape::{Either, Flag, Map, Table, Text};
use crate::config::fields::{FieldSpec, TEXTS, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::ids::{BadId, Capability};
use crate::model::mistake::Mistake;
use crate::model::rate::Rate;
use crate::policy::rules::matching::METHOD_OVERRIDES;
use crate::policy::rules::rule::EgressOptions;
use crate::policy::rules::secret::Secret;
use crate::protocol::headers::is_never_forwarded;

pub const EGRESS_FIELDS: &[FieldSpec] = &[
    field("allow_private", Flag, "Let the host's name resolve to a private address"),
    field("set_headers", Map(&Text), "Headers to set; a value may use ${VARIABLE} or ${file:PATH}"),
    field(
        "aws_sigv4",
        Either(&[Flag, Table(&AWS_SIGV4)]),
        "Sign for AWS with the gateway's own keys",
    ),
    field(
        "client_cert",
        Either(&[Text, Table(&CLIENT_CERT)]),
        "The certificate and key for mutual TLS",
    ),
    field("rate", Text, "The most requests to let through, such as 10/s or 600/min"),
    field("capability", TEXTS, "What the request's run must have been granted"),
];

/// Reads [`EGRESS_FIELDS`].
pub fn read(fields: &Fields<'_>, default_allow_private: bool) -> Result<EgressOptions, Problem> {
    Ok(EgressOptions {
        allow_private: fields.read_or("allow_private", default_allow_private, Node::flag)?,
        set_headers: fields.read_or("set_headers", Vec::new(), set_headers)?,
        aws_sigv4: fields.optional("aws_sigv4", credentials::aws_sigv4)?.flatten().map(Arc::new),
        client_cert: fields.optional("client_cert", credentials::client_cert)?.map(Arc::new),
        rate: fields.optional("rate", |node| node.parse_with(Rate::parse))?,
        capabilities: fields.read_or("capability", Vec::new(), capabilities)?,
    })
}

fn capabilities(node: &Node) -> Result<Vec<Capability>, Problem> {
    let mistake = |why: BadId| Mistake::new(why.to_string(), "write it like \"network_access\"");
    let capabilities = node.words(|word| Capability::read(word).map_err(mistake))?;
    if capabilities.is_empty() {
        return Err(node.problem("`capability` is empty", "name one, or leave it out"));
    }
    Ok(capabilities)
}

pub fn header_name(word: &str) -> Result<HeaderName, Mistake> {
    HeaderName::try_from(word).map_err(|_| {
        Mistake::new(format!("`{word}` is not a header name"), "write it like \"X-Request-Id\"")
    })
}

pub fn set_headers(node: &Node) -> Result<Vec<(HeaderName, Secret)>, Problem> {
    let mut headers: Vec<(HeaderName, Secret)> = Vec::new();
    for entry in node.entries("`set_headers`")? {
        let name =
            header_name(entry.name.trim()).map_err(|mistake| Problem { at: entry.at, mistake })?;
        let shapes_the_request = is_never_forwarded(name.as_str())
            || name == "host"
            || name.as_str().starts_with("content-")
            || METHOD_OVERRIDES.contains(&name.as_str());
        if shapes_the_request {
            let cause = format!(
                "a rule cannot set {name}, which says where a request goes or how it is read"
            );
            return Err(Problem::new(entry.at, cause, "remove it"));
        }
        if headers.iter().any(|(other, _)| *other == name) {
            return Err(Problem::new(entry.at, format!("{name} is set twice"), "keep one"));
        }
        headers.push((name, entry.node.parse_with(Secret::parse)?));
    }
    Ok(headers)
}
