//! Declares and reads the fields with which a rule names tools or AWS operations, and a condition
//! names git refs.

use crate::config::Problem;
use crate::config::fields::Shape::{Flag, Text};
use crate::config::fields::{FieldSpec, TEXTS, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::mistake::Mistake;
use crate::policy::rules::names::NamePattern;
use crate::policy::rules::operations::{OperationNames, RefTest};
use crate::protocol::host::{HostPattern, OriginPattern, Scheme};
use crate::protocol::mcp;
use crate::protocol::path::PathPattern;

pub const OPERATION_FIELDS: &[FieldSpec] = &[
    field("tool", TEXTS, "The MCP tools that the rule is about; * stands for any text"),
    field("mcp_server", Text, "In place of `host`: a stdio server, by the name given to wrap-mcp"),
    field("aws_operation", TEXTS, "AWS operations, such as sqs:SendMessage or s3:Get*"),
];

/// The fields that mean nothing for a server that has no URL and is sent no HTTP.
const NOT_FOR_STDIO: [&str; 9] = [
    "host",
    "path",
    "prefix",
    "methods",
    "aws_operation",
    "set_headers",
    "aws_sigv4",
    "client_cert",
    "idempotency_header",
];

/// The names that IAM or the SDKs give to services, each with the name that rules use.
const OTHER_SERVICE_NAMES: [(&str, &str); 6] = [
    ("cloudwatch", "monitoring"),
    ("elb", "elasticloadbalancing"),
    ("elbv2", "elasticloadbalancing"),
    ("eventbridge", "events"),
    ("sesv2", "ses"),
    ("stepfunctions", "states"),
];

/// Reads `host`, or the `mcp_server` that takes its place.
pub fn site(fields: &Fields<'_>) -> Result<OriginPattern, Problem> {
    let Some(server) = fields.get("mcp_server") else {
        return fields.required("host", "api.example.com")?.parse_with(OriginPattern::parse);
    };
    if let Some((name, node)) = fields.iter().find(|(name, _)| NOT_FOR_STDIO.contains(name)) {
        return Err(node.problem(
            format!("`mcp_server` names a stdio server, to which `{name}` does not apply"),
            "remove this; for a server at a URL, give `host` and `path` in place of `mcp_server`",
        ));
    }
    let host = mcp::stdio_host(server.text()?).ok_or_else(|| {
        server.problem("this is not a server's name", "write the name that `wrap-mcp` is given")
    })?;
    Ok(OriginPattern { scheme: Some(Scheme::Http), pattern: HostPattern::Exact(host), port: None })
}

/// Reads `tool` or `aws_operation`.
pub fn names(fields: &Fields<'_>) -> Result<Option<OperationNames>, Problem> {
    let (tool, aws) = (fields.get("tool"), fields.get("aws_operation"));
    if let Some(methods) = fields.get("methods").filter(|_| tool.or(aws).is_some()) {
        return Err(methods.problem("the operation decides the method", "remove `methods`"));
    }
    match (tool, aws) {
        (Some(_), Some(aws)) => {
            Err(aws.problem("a rule has `tool` or `aws_operation`, not both", "remove one"))
        }
        // Under a prefix, any GET or DELETE would pass for a message to the server.
        (Some(tool), None) if fields.get("mcp_server").or(fields.get("path")).is_none() => {
            Err(tool.problem(
                "a rule for tools needs the server's path",
                "give it whole, as in path = \"/mcp\"",
            ))
        }
        (Some(tool), None) => Ok(Some(OperationNames::Tools(patterns(tool, NamePattern::parse)?))),
        (None, Some(aws)) => Ok(Some(OperationNames::Aws(patterns(aws, aws_operation)?))),
        (None, None) => Ok(None),
    }
}

fn patterns(
    node: &Node,
    parse: fn(&str) -> Result<NamePattern, Mistake>,
) -> Result<Vec<NamePattern>, Problem> {
    let patterns = node.words(parse)?;
    if patterns.is_empty() {
        return Err(node.problem("this names nothing", "list some names, or write \"*\" for all"));
    }
    Ok(patterns)
}

fn aws_operation(word: &str) -> Result<NamePattern, Mistake> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ":*-".contains(c);
    if word != "*" && (word.matches(':').count() != 1 || !word.chars().all(is_plain)) {
        return Err(Mistake::new(
            format!("`{word}` is not a service and an operation"),
            "write it like \"sqs:SendMessage\" or \"s3:Get*\"",
        ));
    }
    let service = word.split(':').next().unwrap_or_default();
    if let Some((_, own)) =
        OTHER_SERVICE_NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(service))
    {
        return Err(Mistake::new(
            format!("no request would match, because `{service}` is `{own}` in its host name"),
            format!("write \"{own}:\" in place of \"{service}:\""),
        ));
    }
    NamePattern::parse(word)
}

pub const GIT_REF: FieldSpec =
    field("git_ref", TEXTS, "The refs of a push, such as main, agent/* or refs/tags/*");
pub const GIT_DELETE: FieldSpec = field("git_delete", Flag, "Whether the push deletes its refs");

/// Reads a condition's `git_ref` and `git_delete`. `path` is the rule's own.
pub fn ref_test(fields: &Fields<'_>, path: &PathPattern) -> Result<Option<RefTest>, Problem> {
    let Some(node) = fields.get("git_ref").or(fields.get("git_delete")) else { return Ok(None) };
    let (kind, written) = path.as_field();
    if kind == "path" && !written.ends_with("/git-receive-pack") && !written.ends_with('}') {
        return Err(node.problem(
            "no push goes to this rule's path, so this could never hold",
            "end the path with /git-receive-pack",
        ));
    }
    Ok(Some(RefTest {
        names: fields.read_or("git_ref", Vec::new(), |node| patterns(node, ref_pattern))?,
        is_deletion: fields.optional("git_delete", Node::flag)?,
    }))
}

/// A name that does not start with `refs/` is a branch's. A `*` alone is every ref.
fn ref_pattern(word: &str) -> Result<NamePattern, Mistake> {
    if word.contains([' ', ':', '~'])
        || ["heads/", "tags/"].iter().any(|kind| word.starts_with(kind))
    {
        return Err(Mistake::new(
            format!("`{word}` is not a branch or a whole ref"),
            "write it like \"main\", \"agent/*\" or \"refs/tags/v*\"",
        ));
    }
    if word == "*" || word.starts_with("refs/") {
        return NamePattern::parse(word);
    }
    NamePattern::parse(&format!("refs/heads/{word}"))
}
