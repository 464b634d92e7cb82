//! Declares and reads what concerns people: `[operators]`, `[approvals]` and `dashboard_url`.

use url::Url;

use super::Problem;
use super::fields::Shape::{Duration, Either, Number, Text};
use super::fields::{Shape, TEXTS, TableSpec, field};
use super::read::Fields;
use super::tree::Node;
use crate::model::approval::Risk;
use crate::model::digest::Digest;
use crate::model::ids::{BadId, Role};
use crate::model::mistake::Mistake;
use crate::model::text::WireName;
use crate::policy::access::approvals::{ANYONE, Approvals, Operator};
use crate::policy::rules::secret::Secret;
use crate::protocol::body::field::folded;

/// The most approvers that one request can need.
pub(super) const MAX_ROLES: usize = 8;

pub(super) const OPERATOR: TableSpec = TableSpec {
    noun: "an operator",
    groups: &[&[
        field("roles", TEXTS, "The roles in which this operator can approve"),
        field("token", Text, "The operator's secret, as ${VARIABLE} or ${file:PATH}"),
        field("token_sha256", Text, "In place of `token`: its SHA-256, in hex"),
    ]],
    required: &[],
};

pub(super) fn operators(node: &Node) -> Result<Vec<Operator>, Problem> {
    let mut operators: Vec<Operator> = Vec::new();
    for entry in node.entries("`operators`, as in [operators.NAME],")? {
        let fields = Fields::read(&entry.node, &OPERATOR)?;
        let operator = Operator {
            name: entry.parse_name()?,
            roles: fields.read_or("roles", Vec::new(), |node| node.words(role))?,
            secret: fields.optional("token", |node| node.parse_with(Secret::parse))?,
            token_sha256: fields.optional("token_sha256", |node| node.parse_with(sha256))?,
        };
        if operator.secret.is_some() == operator.token_sha256.is_some() {
            let cause = "an operator has `token` or `token_sha256`";
            return Err(Problem::new(entry.at, cause, "give one, as in token = \"${ADA_TOKEN}\""));
        }
        if operators.iter().any(|other| other.name == operator.name) {
            let cause = format!("the name '{}' is taken", operator.name);
            return Err(Problem::new(entry.at, cause, "choose another"));
        }
        operators.push(operator);
    }
    Ok(operators)
}

pub(super) fn role(word: &str) -> Result<Role, Mistake> {
    word.parse()
        .map_err(|why: BadId| Mistake::new(why.to_string(), "write it like \"project_lead\""))
}

fn sha256(text: &str) -> Result<Digest, Mistake> {
    Digest::from_hex(text).ok_or_else(|| {
        Mistake::new("this is not a SHA-256", "give what `printf %s TOKEN | sha256sum` prints")
    })
}

const APPROVERS: Shape = Either(&[Number, TEXTS]);

pub(super) const APPROVALS: TableSpec = TableSpec {
    noun: "`approvals`",
    groups: &[&[
        field("medium", APPROVERS, "The roles that must approve, or a number of operators"),
        field("high", APPROVERS, "The roles that must approve, or a number of operators"),
        field("critical", APPROVERS, "The roles that must approve, or a number of operators"),
        field("hold", Duration, "How long a request waits before it gets approval_required"),
        field("expires", Duration, "How long an approval lasts, from when it is asked for"),
        field("mask", TEXTS, "Fields that approvers are not shown"),
    ]],
    required: &[],
};

pub(super) fn approvals(node: &Node) -> Result<Approvals, Problem> {
    let fields = Fields::read(node, &APPROVALS)?;
    let mut approvals = Approvals::default();
    for risk in [Risk::Medium, Risk::High, Risk::Critical] {
        if let Some(node) = fields.get(risk.wire_name()) {
            approvals.roles[risk as usize] = approvers(node, risk)?;
        }
    }
    approvals.hold = fields.read_or("hold", approvals.hold, Node::duration)?;
    approvals.expires = fields.read_or("expires", approvals.expires, Node::positive_duration)?;
    // A mask applies to a field at any depth, so only the last part of `card.number` is kept.
    let last_part = |name: &str| Ok(folded(name).rsplit('.').next().unwrap_or_default().to_owned());
    approvals.mask = fields.read_or("mask", Vec::new(), |node| node.words(last_part))?;
    Ok(approvals)
}

/// Reads who must approve `risk`: a list of roles, or a number such as `2` for any two operators.
fn approvers(node: &Node, risk: Risk) -> Result<Vec<Role>, Problem> {
    let count = node.text().ok().and_then(|text| text.parse::<usize>().ok());
    let roles = match count {
        // One too many is enough to fail the check below, and a huge count allocates nothing more.
        Some(count) => vec![node.parse_with(|_| role(ANYONE))?; count.min(MAX_ROLES + 1)],
        None => node.words(role)?,
    };
    if roles.len() > MAX_ROLES || (roles.is_empty() && risk >= Risk::High) {
        let cause = format!("a {risk} risk needs from 1 to {MAX_ROLES} approvers");
        return Err(node.problem(cause, "list their roles, or write 1 for any one operator"));
    }
    Ok(roles)
}

/// Reads an HTTP or HTTPS URL that has no path and no password.
pub(super) fn dashboard_url(node: &Node) -> Result<Url, Problem> {
    let is_bare = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.password().is_none()
    };
    Url::parse(node.text()?).ok().filter(is_bare).ok_or_else(|| {
        node.problem(
            "this is not the dashboard's address",
            "write it like \"https://continuum.example.com\", with no path",
        )
    })
}
