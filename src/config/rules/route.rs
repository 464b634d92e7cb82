//! Declares and reads `[[routes]]`: the side effects that the gateway sends at most once.
//!
//! To add a field, declare it in [`ROUTE_FIELDS`], read it in [`build`], and hold it in [`Route`].
//! The JSON Schema and Python's `upstreams` follow from those.

use std::time::Duration;

use http::{HeaderName, Method};

use super::conditions::{self, RISK_CONDITION};
use super::durability::{self, LOOKALIKE};
use super::egress::{self, EGRESS_FIELDS, header_name};
use super::example::{self, EXAMPLE};
use super::outcomes::{self, OUTCOME_FIELDS, PROBE};
use super::undo::{self, UNDO};
use super::{MATCHING_FIELDS, OPERATION_FIELDS, with_outbound_scheme};
use crate::config::fields::Shape::{self, Choice, List, Number, Table, Text};
use crate::config::fields::{FieldSpec, TEXTS, TableSpec, field, names_of};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::config::{LineIndex, Problem, checks};
use crate::model::action::Scope;
use crate::model::approval::Risk;
use crate::policy::access::approvals::RiskRules;
use crate::policy::keys::template::{
    ACCOUNT_HEADERS, Dialect, GOOGLE_KEY_HEADER, Template, ValueSource, is_credential,
};
use crate::policy::rules::rule::{
    ClaimMode, EgressOptions, Idempotency, Methods, OnDuplicate, Route, Rule,
};
use crate::protocol::body::field::FieldPath;
use crate::protocol::host::HostPattern;

const ROUTE_FIELDS: &[FieldSpec] = &[
    field("action_type", Text, "The kind of effect; routes that share a type share its keys"),
    field("key_template", Text, "What makes two calls the same, such as charge:{order_id}"),
    field("conceal_key", Shape::Flag, "Whether keys are logged as salted digests"),
    field("claim", Choice(names_of::<ClaimMode>), "Whether a request claims its own key"),
    field("scope", Choice(names_of::<Scope>), "Whether a key is performed once, or once per run"),
    field("on_duplicate", Choice(names_of::<OnDuplicate>), "What a repeated request gets"),
    field("repeat_after", Shape::Duration, "How long until a completed key may be sent again"),
    field(
        "lookalike",
        Table(&LOOKALIKE),
        "When a new key may be a crashed launch's effect, reworded",
    ),
    field("timeout", Shape::Duration, "The longest time from the dispatch to the response"),
    field("settle_time", Shape::Duration, "How long after the timeout the upstream may still act"),
    field("account_headers", TEXTS, "Headers that a repeat must match to get the stored response"),
    field("match_fields", TEXTS, "The body fields that a repeat must match"),
    field("match_headers", TEXTS, "Headers that are part of the fingerprint"),
    field("max_attempts", Number, "How many times a key may be sent, if it keeps failing"),
    field("idempotency_header", Text, "The header in which the upstream takes a key of its own"),
    field("idempotency_window", Shape::Duration, "How long the upstream keeps its idempotency key"),
    field("probe", Table(&PROBE), "A lookup that settles an action whose outcome is unknown"),
    field("risk", Choice(names_of::<Risk>), "High and critical requests wait for approval"),
    field("risk_when", List(&Table(&RISK_CONDITION)), "Conditions that raise a request's risk"),
    field("publishes", Shape::Flag, "Whether the effect waits for a certified plan's evidence"),
    field("show", TEXTS, "Fields that are kept, masked, for listings and reports"),
    field("example", Table(&EXAMPLE), "The response that a dry run gives"),
    field("undo", List(&Table(&UNDO)), "The request that reverses the effect"),
];

pub const ROUTE: TableSpec = TableSpec {
    noun: "a route",
    groups: &[MATCHING_FIELDS, OPERATION_FIELDS, ROUTE_FIELDS, OUTCOME_FIELDS, EGRESS_FIELDS],
    required: &["action_type", "key_template"],
};

const MAX_SHOWN: usize = 16;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A tool may work for minutes, or wait for its user's answer.
const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A push's time includes the upload of its pack.
const DEFAULT_PUSH_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const DEFAULT_SETTLE_TIME: Duration = Duration::from_secs(30);
/// Just inside the 24 hours for which Stripe and Resend keep an idempotency key.
const DEFAULT_IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(23 * 3600);

/// The only defaults that differ between `[[routes]]` and Python's `upstreams`.
pub struct RouteDefaults {
    pub scope: Scope,
    pub on_duplicate: OnDuplicate,
    pub allow_private: bool,
}

pub fn read(node: &Node, lines: &LineIndex, warnings: &mut Vec<Problem>) -> Result<Route, Problem> {
    let fields = Fields::read(node, &ROUTE)?;
    let rule = matching(&fields, lines)?;
    let template = key_template(&fields, &rule, Dialect::Native)?;
    let defaults = RouteDefaults {
        scope: Scope::Global,
        // A push names the commit that each ref must be at, so the server turns down a repeat.
        on_duplicate: if rule.is_for_refs() { OnDuplicate::Send } else { OnDuplicate::Replay },
        allow_private: false,
    };
    build(&fields, rule, template, &defaults, warnings)
}

/// Reads the rest of a route, once the caller has read its [`matching`] fields and [`key_template`].
pub fn build(
    fields: &Fields<'_>,
    rule: Rule,
    key_template: Template,
    defaults: &RouteDefaults,
    warnings: &mut Vec<Problem>,
) -> Result<Route, Problem> {
    let compared_fields =
        fields.optional("match_fields", |node| compared_fields(node, &key_template))?;
    let egress = egress::read(fields, defaults.allow_private)?;
    let raised = fields.list("risk_when", |node| conditions::with_risk(node, &rule.path))?;
    let lookalike = fields.optional("lookalike", |node| durability::lookalike(node, &rule.path))?;
    let default_timeout = match &rule {
        rule if rule.is_for_tools() => DEFAULT_TOOL_TIMEOUT,
        rule if rule.is_for_refs() => DEFAULT_PUSH_TIMEOUT,
        _ => DEFAULT_TIMEOUT,
    };
    let rule = with_outbound_scheme(rule);
    let usual_account_headers = default_account_headers(&rule, &egress);
    let route = Route {
        show: fields.read_or("show", Vec::new(), |node| show(node, &rule))?,
        example: fields.optional("example", example::read)?,
        undos: fields.list("undo", |node| undo::read(node, &rule))?,
        rule,
        action_type: fields.required("action_type", "charge")?.name()?,
        key_template,
        publishes: fields.read_or("publishes", false, Node::flag)?,
        conceal_key: fields.read_or("conceal_key", false, Node::flag)?,
        claim: fields.read_or("claim", ClaimMode::Required, Node::choice)?,
        scope: fields.read_or("scope", defaults.scope, Node::choice)?,
        on_duplicate: fields.read_or("on_duplicate", defaults.on_duplicate, Node::choice)?,
        repeat_after: fields.optional("repeat_after", Node::positive_duration)?,
        lookalike,
        timeout: fields.read_or("timeout", default_timeout, Node::positive_duration)?,
        settle_time: fields.read_or("settle_time", DEFAULT_SETTLE_TIME, Node::duration)?,
        account_headers: fields
            .optional("account_headers", |node| node.words(header_name))?
            .unwrap_or(usual_account_headers),
        compared_fields,
        match_headers: fields.read_or("match_headers", Vec::new(), match_headers)?,
        egress,
        max_attempts: fields.optional("max_attempts", Node::attempts)?,
        idempotency: idempotency(fields)?,
        outcomes: outcomes::read(fields)?,
        probe: fields.optional("probe", outcomes::probe)?,
        risk_rules: RiskRules { risk: fields.read_or("risk", Risk::Low, Node::choice)?, raised },
    };
    checks::route::check(fields, &route, warnings)?;
    Ok(route)
}

/// Reads the fields that say what requests a route matches. With no `methods`, it matches POST.
pub fn matching(fields: &Fields<'_>, lines: &LineIndex) -> Result<Rule, Problem> {
    super::matching(fields, Methods::Only(vec![Method::POST]), lines)
}

/// Reads `key_template`, and checks that the rule's path has each parameter that the template uses.
pub fn key_template(
    fields: &Fields<'_>,
    rule: &Rule,
    dialect: Dialect,
) -> Result<Template, Problem> {
    let node = fields.required("key_template", "charge:{order_id}")?;
    if node.text()?.is_empty() {
        return Err(node.problem(
            "`key_template` is empty",
            "name what makes two calls the same, as in \"charge:{order_id}\"",
        ));
    }
    let template = node.parse_with(|text| Template::parse(text, dialect))?;
    for source in template.sources() {
        if *source == ValueSource::Operation && rule.operations.is_none() {
            let cause = "only a route with `tool` or `aws_operation` has an {@operation}";
            return Err(node.problem(cause, "make the key from something else"));
        }
        if let ValueSource::Path(name) = source
            && rule.path.parameter_index(name).is_none()
        {
            return Err(node.problem(
                format!("the route's path has no parameter {{{name}}}"),
                "put it in `path`, or correct the name",
            ));
        }
    }
    Ok(template)
}

fn show(node: &Node, rule: &Rule) -> Result<Vec<ValueSource>, Problem> {
    let sources = node.words(|word| match word {
        "@operation" => Ok(ValueSource::Operation),
        _ => durability::field_in(word, &rule.path),
    })?;
    if sources.len() > MAX_SHOWN {
        return Err(
            node.problem(format!("`show` has more than {MAX_SHOWN} fields"), "choose fewer")
        );
    }
    if sources
        .iter()
        .any(|source| matches!(source, ValueSource::Header(name) if is_credential(name)))
    {
        return Err(node.problem("`show` names a credential, which is never kept", "remove it"));
    }
    Ok(sources)
}

/// Reads `match_fields`, and adds the body fields that the key is made from.
fn compared_fields(node: &Node, key_template: &Template) -> Result<Vec<FieldPath>, Problem> {
    let mut compared = node.words(FieldPath::parse)?;
    compared.extend(key_template.body_fields().cloned());
    compared.sort();
    compared.dedup();
    Ok(compared)
}

/// Returns the usual credential headers, and every header that the route sets. If such a header's
/// secret changed, a resend could reach another account, which has never seen its idempotency key.
fn default_account_headers(rule: &Rule, egress: &EgressOptions) -> Vec<HeaderName> {
    let mut names = Vec::from(ACCOUNT_HEADERS.map(HeaderName::from_static));
    // Stored approvals are bound to this list, so other routes keep the one that was released.
    if rule.site.pattern.overlaps(&HostPattern::Under(".googleapis.com".into())) {
        names.push(HeaderName::from_static(GOOGLE_KEY_HEADER));
    }
    for (name, _) in &egress.set_headers {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

fn match_headers(node: &Node) -> Result<Vec<HeaderName>, Problem> {
    let mut names = node.words(header_name)?;
    if let Some(name) = names.iter().find(|name| is_credential(name)) {
        return Err(node.problem(
            format!("{name} is a credential, and a fingerprint can be logged with no salt"),
            "use `account_headers` to tell accounts apart",
        ));
    }
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

fn idempotency(fields: &Fields<'_>) -> Result<Option<Idempotency>, Problem> {
    let window = fields.read_or(
        "idempotency_window",
        DEFAULT_IDEMPOTENCY_WINDOW,
        Node::positive_duration,
    )?;
    let header = fields.optional("idempotency_header", |node| node.parse_with(header_name))?;
    if header.is_none()
        && let Some(node) = fields.get("idempotency_window")
    {
        let cause = "there is a window but no `idempotency_header`";
        return Err(node.problem(cause, "add it, or remove this"));
    }
    Ok(header.map(|header| Idempotency { header, window }))
}
