//! Reads `[[routes]]`, `[[allow]]` and `[[deny]]`, and lowers `upstreams` to routes.

use std::time::Duration;

use http::{HeaderName, Method};

use super::egress::{header_name, passage};
use super::fields::{ALLOW, DENY, ROUTE};
use super::read::Fields;
use super::tree::Node;
use super::{Lines, Problem, conditions, outcomes};
use crate::model::action::Scope;
use crate::model::approval::Risk;
use crate::model::ids::{AgentName, BadId};
use crate::model::mistake::Mistake;
use crate::model::text::closest;
use crate::policy::access::approvals::Stakes;
use crate::policy::keys::template::{Dialect, Source, Template, is_credential};
use crate::policy::rules::rule::{
    Allow, ClaimMode, Idempotency, Methods, OnDuplicate, Route, Rule,
};
use crate::policy::rules::when::When;
use crate::protocol::body::field::FieldPath;
use crate::protocol::host::{Scheme, Site};
use crate::protocol::path::PathPattern;

const ACCOUNT_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// Just inside the 24 hours for which Stripe and Resend keep a key.
const DEFAULT_IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(23 * 3600);

/// What a route gets for the fields that it leaves out.
struct Defaults {
    scope: Scope,
    on_duplicate: OnDuplicate,
    allow_private: bool,
}

pub fn deny(node: &Node, lines: &Lines) -> Result<Rule, Problem> {
    rule(node, &Fields::of(node, "a deny rule")?.only(&DENY.names())?, Methods::Any, lines)
}

pub fn allow(node: &Node, lines: &Lines) -> Result<Allow, Problem> {
    let fields = Fields::of(node, "an allow rule")?.only(&ALLOW.names())?;
    let tunnel = fields.or("tunnel", false, Node::flag)?;
    let methods =
        if tunnel { Methods::Any } else { Methods::Only(vec![Method::GET, Method::HEAD]) };
    let rule = outbound(rule(node, &fields, methods, lines)?);
    if tunnel && !rule.is_whole_host() {
        return Err(node.wrong(
            "the gateway cannot see paths or methods inside a tunnel",
            "remove `tunnel`, or `path`, `prefix`, `methods` and `when`",
        ));
    }
    if let Some(node) = fields.get("set_headers").filter(|_| tunnel) {
        return Err(node
            .wrong("the gateway cannot set headers inside a tunnel", "remove this, or `tunnel`"));
    }
    let websocket = fields.or("websocket", false, Node::flag)?;
    if websocket && !rule.methods.has(&Method::GET) {
        return Err(node
            .wrong("a WebSocket begins with a GET", "add it to `methods`, or remove `websocket`"));
    }
    Ok(Allow { rule, passage: passage(&fields, false)?, tunnel, websocket })
}

pub fn route(node: &Node, lines: &Lines, warnings: &mut Vec<Problem>) -> Result<Route, Problem> {
    let fields = Fields::of(node, "a route")?.only(&ROUTE.names())?;
    let rule = rule(node, &fields, Methods::Only(vec![Method::POST]), lines)?;
    let template = key_template(&fields, &rule, Dialect::Native)?;
    let defaults =
        Defaults { scope: Scope::Global, on_duplicate: OnDuplicate::Replay, allow_private: false };
    finish_route(&fields, rule, template, &defaults, warnings)
}

/// A route in the Python CONTINUUM's spelling, with the meaning that it has there.
pub fn upstream(node: &Node, lines: &Lines, warnings: &mut Vec<Problem>) -> Result<Route, Problem> {
    let fields = Fields::of(node, "an upstream")?;
    warnings.extend(fields.unknown(&[ROUTE.names(), vec!["scheme"]].concat()));
    let mut rule = rule(node, &fields, Methods::Only(vec![Method::POST]), lines)?;
    if let Some(node) = fields.get("scheme") {
        let scheme: Scheme = node.choice()?;
        if *rule.site.scheme.get_or_insert(scheme) != scheme {
            return Err(
                node.wrong("`scheme` disagrees with the scheme in `host`", "keep one of the two")
            );
        }
    }
    let template = key_template(&fields, &rule, Dialect::Python)?;
    if template.is_memory() {
        let has = |name: &str| template.body_fields().any(|field| field.as_str() == name);
        let lacks_namespace = template.to_string().starts_with("memory:") && !has("namespace");
        if !has("store_id")
            || !has("record_key")
            || !(has("tenant") || has("tenant_id"))
            || lacks_namespace
        {
            return Err(fields.get("key_template").unwrap_or(node).wrong(
                "a memory key lacks a placeholder that it needs",
                "write mem:{store_id}:{tenant}:{record_key} or memory:{store_id}:{tenant_id}:{namespace}:{record_key}",
            ));
        }
    }
    let scope = if template.is_memory() { Scope::Global } else { Scope::Run };
    finish_route(
        &fields,
        rule,
        template,
        &Defaults { scope, on_duplicate: OnDuplicate::Refuse, allow_private: true },
        warnings,
    )
}

fn rule(
    node: &Node,
    fields: &Fields<'_>,
    default_methods: Methods,
    lines: &Lines,
) -> Result<Rule, Problem> {
    let path = match (fields.get("path"), fields.get("prefix")) {
        (Some(_), Some(prefix)) => {
            return Err(prefix.wrong("a rule has `path` or `prefix`, not both", "remove one"));
        }
        (Some(path), None) => path.parsed(|text| PathPattern::parse(text, false))?,
        (None, Some(prefix)) => prefix.parsed(|text| PathPattern::parse(text, true))?,
        (None, None) => PathPattern::everything(),
    };
    let when = fields.maybe("when", |node| {
        Ok(When { id: node.at, condition: conditions::on_request(node, &path)? })
    })?;
    Ok(Rule {
        site: fields.need("host", "api.example.com")?.parsed(Site::parse)?,
        path,
        methods: fields.or("methods", default_methods, methods)?,
        when,
        agents: fields.or("agents", Vec::new(), agents)?,
        line: lines.number_at(node.at),
    })
}

fn agents(node: &Node) -> Result<Vec<AgentName>, Problem> {
    let wrong = |error: BadId| Mistake::new(error.to_string(), "name an [agents.NAME] table");
    let mut names = node.words(|word| word.parse().map_err(wrong))?;
    names.sort();
    names.dedup();
    Some(names).filter(|names| !names.is_empty()).ok_or_else(|| {
        node.wrong("`agents` is empty", "list some, or leave it out for every agent")
    })
}

/// Spells out the scheme that a route or an allow sends with.
fn outbound(mut rule: Rule) -> Rule {
    rule.site.scheme = Some(rule.site.outbound().0);
    rule
}

/// A slip here would leave a deny or a route silently unused, so near misses are errors.
fn method(word: &str) -> Result<Method, Mistake> {
    let name = word.to_uppercase();
    let wrong = |fix: String| Mistake::new(format!("`{word}` is not a method"), fix);
    if let Some(meant) = closest(&name, METHODS).filter(|meant| *meant != name) {
        return Err(wrong(format!("did you mean \"{meant}\"?")));
    }
    let is_word = name == "*" || name.bytes().all(|b| b.is_ascii_uppercase() || b == b'-');
    Method::from_bytes(name.as_bytes())
        .ok()
        .filter(|_| is_word)
        .ok_or_else(|| wrong("write them like [\"POST\", \"PUT\"]".into()))
}

fn methods(node: &Node) -> Result<Methods, Problem> {
    let methods = node.words(method)?;
    if methods.is_empty() {
        Err(node.wrong(
            "`methods` is empty, so the rule could never apply",
            "list some, or write \"*\" for all",
        ))
    } else if methods.iter().any(|method| method == "*") {
        Ok(Methods::Any)
    } else {
        Ok(Methods::Only(methods))
    }
}

fn key_template(fields: &Fields<'_>, rule: &Rule, dialect: Dialect) -> Result<Template, Problem> {
    let node = fields.need("key_template", "charge:{order_id}")?;
    if node.text()?.is_empty() {
        return Err(node.wrong(
            "`key_template` is empty",
            "name what makes two calls the same, as in \"charge:{order_id}\"",
        ));
    }
    let template = node.parsed(|text| Template::parse(text, dialect))?;
    for source in template.sources() {
        if let Source::Path(name) = source
            && rule.path.place(name).is_none()
        {
            return Err(node.wrong(
                format!("the route's path has no parameter {{{name}}}"),
                "put it in `path`, or correct the name",
            ));
        }
    }
    Ok(template)
}

fn idempotency(fields: &Fields<'_>) -> Result<Option<Idempotency>, Problem> {
    let window =
        fields.or("idempotency_window", DEFAULT_IDEMPOTENCY_WINDOW, Node::positive_duration)?;
    match (
        fields.maybe("idempotency_header", |node| node.parsed(header_name))?,
        fields.get("idempotency_window"),
    ) {
        (None, Some(node)) => {
            Err(node
                .wrong("there is a window but no `idempotency_header`", "add it, or remove this"))
        }
        (header, _) => Ok(header.map(|header| Idempotency { header, window })),
    }
}

fn match_headers(node: &Node) -> Result<Vec<HeaderName>, Problem> {
    let mut names = node.words(header_name)?;
    if let Some(name) = names.iter().find(|name| is_credential(name)) {
        return Err(node.wrong(
            format!("{name} is a credential, and a fingerprint can be logged with no salt"),
            "use `account_headers` to tell accounts apart",
        ));
    }
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

fn finish_route(
    fields: &Fields<'_>,
    rule: Rule,
    key_template: Template,
    defaults: &Defaults,
    warnings: &mut Vec<Problem>,
) -> Result<Route, Problem> {
    let compared_fields = fields.or("match_fields", None, |node| {
        let mut compared = node.words(FieldPath::parse)?;
        compared.extend(key_template.body_fields().cloned());
        compared.sort();
        compared.dedup();
        Ok(Some(compared))
    })?;
    let passage = passage(fields, defaults.allow_private)?;
    // Under another secret a resend would reach another account, where its key is new.
    let mut account_headers = Vec::from(ACCOUNT_HEADERS.map(HeaderName::from_static));
    for (name, _) in &passage.set_headers {
        if !account_headers.contains(name) {
            account_headers.push(name.clone());
        }
    }
    let raised = fields.or("risk_when", Vec::new(), |list| {
        list.items().iter().map(|node| conditions::raising(node, &rule.path)).collect()
    })?;
    let route = Route {
        rule: outbound(rule),
        action_type: fields.need("action_type", "charge")?.named()?,
        key_template,
        claim: fields.or("claim", ClaimMode::Required, Node::choice)?,
        scope: fields.or("scope", defaults.scope, Node::choice)?,
        on_duplicate: fields.or("on_duplicate", defaults.on_duplicate, Node::choice)?,
        repeat_after: fields.maybe("repeat_after", Node::positive_duration)?,
        timeout: fields.or("timeout", Duration::from_secs(60), Node::positive_duration)?,
        settle_time: fields.or("settle_time", Duration::from_secs(30), Node::duration)?,
        account_headers: fields
            .or("account_headers", account_headers, |node| node.words(header_name))?,
        compared_fields,
        match_headers: fields.or("match_headers", Vec::new(), match_headers)?,
        passage,
        max_attempts: fields.maybe("max_attempts", Node::attempts)?,
        idempotency: idempotency(fields)?,
        outcomes: outcomes::outcomes(fields)?,
        probe: fields.maybe("probe", outcomes::probe)?,
        stakes: Stakes { risk: fields.or("risk", Risk::Low, Node::choice)?, raised },
    };
    check_route(fields, &route, warnings)?;
    Ok(route)
}

/// Fields that are each fine but do not go together.
fn check_route(
    fields: &Fields<'_>,
    route: &Route,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let is_run_scoped = route.scope == Scope::Run;
    if let Some(node) =
        fields.get("scope").filter(|_| is_run_scoped && route.key_template.is_memory())
    {
        return Err(node.wrong("a memory key is one record in every run", "remove `scope`"));
    }
    let is_always_sent = route.on_duplicate == OnDuplicate::Send;
    if let Some(node) = fields.get("repeat_after").filter(|_| is_always_sent) {
        return Err(node
            .wrong("on_duplicate = \"send\" sends every repeat at once", "remove one of the two"));
    }
    let is_outside_body =
        |field: &FieldPath| !matches!(Source::of_condition(field.as_str()), Ok(Source::Body(_)));
    if let Some(node) = fields.get("match_fields")
        && route.compared_fields.iter().flatten().any(is_outside_body)
    {
        warnings.push(node.wrong(
            "`match_fields` reads only plain fields of the body, so one of these compares nothing",
            "list headers in `match_headers`; the path and the query are always compared",
        ));
    }
    if let (Some(node), Some(idempotency)) = (fields.get("idempotency_header"), &route.idempotency)
        && idempotency.window <= route.timeout + route.settle_time
    {
        warnings.push(node.wrong(
            "no resend fits in the idempotency window",
            "make it longer than `timeout` plus `settle_time`",
        ));
    }
    if let Some(node) = fields.get("risk_when")
        && route.stakes.raised.iter().any(|(_, risk)| *risk <= route.stakes.risk)
    {
        let cause = format!("this would not raise the risk, which is {} anyway", route.stakes.risk);
        return Err(node.wrong(cause, "give it a higher one, as in risk = \"critical\""));
    }
    if let Some(node) = fields.get("set_headers") {
        for (name, _) in &route.passage.set_headers {
            if route.key_template.sources().any(|it| *it == Source::Header(name.clone()))
                || route.match_headers.contains(name)
            {
                let cause = format!("the key reads {name}, which would put its value in the log");
                return Err(node.wrong(cause, "make the key from something else"));
            }
            if route.idempotency.as_ref().is_some_and(|it| it.header == name) {
                let cause = format!("{name} is the `idempotency_header`, which the gateway fills");
                return Err(node.wrong(cause, "remove it from `set_headers`"));
            }
        }
    }
    if let (Some(node), Some(probe)) = (fields.get("probe"), &route.probe) {
        if !route.passage.set_headers.is_empty() && !probe.url.is_at(&route.rule.site) {
            warnings.push(node.wrong(
                "the probe is not at the route's host, so it goes without `set_headers`",
                "if it needs them, use the route's scheme, host and port",
            ));
        }
        if probe.url.uses(&["upstream_key"]) && route.idempotency.is_none() {
            return Err(node.wrong(
                "the probe uses {upstream_key}, but the route sends none",
                "add `idempotency_header`",
            ));
        }
        let names_what_was_sent = probe.url.uses(&["upstream_key"])
            || (probe.url.uses(&["key"]) && !route.key_template.uses_fingerprint());
        if probe.absent_when.is_some() && !names_what_was_sent {
            let cause = "the upstream is never told an action's id or fingerprint, so this probe may call a performed effect absent";
            warnings.push(node.wrong(
                cause,
                "look it up by a {key} that the request carries, or by {upstream_key}",
            ));
        }
    }
    Ok(())
}
