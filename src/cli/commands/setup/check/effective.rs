//! The effective config: a compiled policy, written back in the config's own terms with every
//! default filled in. A secret shows only as its source, such as `${STRIPE_KEY}`.
//!
//! The rule types are destructured with no `..`, so that a new field does not compile until it is
//! printed here.

use std::io;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::effective_parts::{cap_json, example_json, outcomes_json, table_or_null, undo_json};
use crate::cli::output::Output;
use crate::model::approval::Risk;
use crate::model::limits::LimitSlot;
use crate::model::recording::RecordingKind;
use crate::policy::Policy;
use crate::policy::keys::template::ValueSource;
use crate::policy::outcomes::budget::UNLIMITED;
use crate::policy::plans::PlanSettings;
use crate::policy::pruning::PruneSettings;
use crate::policy::revalidation::RevalidateSettings;
use crate::policy::rules::condition::Condition;
use crate::policy::rules::credentials::{AwsSigning, ClientCert};
use crate::policy::rules::operations::OperationNames;
use crate::policy::rules::rule::{Allow, EgressOptions, Methods, Route, Rule};
use crate::policy::watch::WatchSettings;

/// The tables that are printed after the rules, if they are not empty.
const OTHER_TABLES: [&str; 11] = [
    "agents",
    "connect_to",
    "upstream_proxy",
    "ca",
    "operators",
    "approvals",
    "gated_tools",
    "prune",
    "plans",
    "revalidate",
    "watch",
];

/// Prints the effective config as TOML, with the rules in the order in which they are tried.
pub fn print_toml(policy: &Policy, out: &mut Output) -> io::Result<()> {
    let effective = to_json(policy);
    let rules_by_table: [(&str, Vec<&Rule>); 3] = [
        ("deny", policy.denies.iter().collect()),
        ("routes", policy.routes.iter().map(|route| &route.rule).collect()),
        ("allow", policy.allows.iter().map(|allow| &allow.rule).collect()),
    ];
    for (table, rules) in rules_by_table {
        for (index, rule) in rules.into_iter().enumerate() {
            out.toml_table(format!("[[{table}]]  # line {}", rule.line), &effective[table][index])?;
        }
    }
    for cap in effective["caps"].as_array().into_iter().flatten() {
        out.toml_table("[[caps]]", cap)?;
    }
    for table in OTHER_TABLES {
        if effective[table].as_object().is_some_and(|fields| !fields.is_empty()) {
            out.toml_table(format!("[{table}]"), &effective[table])?;
        }
    }
    Ok(())
}

/// Returns the effective config as JSON. A setting that is absent is null.
pub fn to_json(policy: &Policy) -> Value {
    let denies: Value = policy.denies.iter().map(rule_json).collect();
    let routes: Value = policy.routes.iter().map(|route| route_json(policy, route)).collect();
    let allows: Value = policy.allows.iter().map(|allow| allow_json(allow)).collect();
    let connect_to: Value =
        policy.connect_to.iter().map(|(from, to)| (from.to_string(), to.to_string())).collect();
    let upstream_ca: Value = policy.upstream_ca.iter().map(|path| path.to_string_lossy()).collect();
    let upstream_proxy = policy.upstream_proxy.as_ref().map(|proxy| {
        json!({
            "url": proxy.origin.to_string(),
            "credentials": proxy.credentials.as_ref().map(ToString::to_string),
            "except": texts_or_null(&proxy.except),
            "check_addresses": proxy.check_addresses,
        })
    });
    let ca = policy.ca.as_ref().map(|ca| {
        json!({"certificate": ca.certificate.to_string_lossy(), "key": ca.key.to_string_lossy()})
    });
    let operators: Value = policy
        .operators
        .iter()
        .map(|operator| (operator.name.to_string(), json!({"roles": operator.roles})))
        .collect();
    json!({
        "deny": denies,
        "routes": routes,
        "allow": allows,
        "caps": policy.caps.iter().map(|cap| cap_json(cap)).collect::<Value>(),
        "connect_to": connect_to,
        "upstream_ca": upstream_ca,
        "agents": agents_json(policy),
        "upstream_proxy": upstream_proxy,
        "ca": ca,
        "bound_tenant": policy.bound_tenant,
        "operators": operators,
        "approvals": approvals_json(policy),
        "dashboard_url": policy.dashboard_url.as_ref().map(url::Url::as_str),
        "gated_tools": gates_json(policy),
        "limits": limits_json(policy),
        "prune": prune_json(&policy.prune),
        "plans": plans_json(&policy.plans),
        "revalidate": policy.revalidate.as_ref().map(revalidate_json),
        "watch": policy.watch.as_ref().map(watch_json),
    })
}

/// Returns null if nothing in the config concerns plans.
fn plans_json(settings: &PlanSettings) -> Value {
    let PlanSettings { commands, roles, lease, timeout, publishing_types: _ } = settings;
    if *settings == PlanSettings::default() {
        return Value::Null;
    }
    json!({"commands": commands, "roles": roles, "lease": duration(*lease), "timeout": duration(*timeout)})
}

fn revalidate_json(RevalidateSettings { every, interval, versions }: &RevalidateSettings) -> Value {
    let versions = versions.as_ref().map(|path| path.to_string_lossy());
    json!({"every": every.unwrap_or(0), "interval": interval.map(duration), "versions": versions})
}

fn watch_json(settings: &WatchSettings) -> Value {
    let WatchSettings {
        gateways,
        interval,
        cooldown,
        failures,
        repeats,
        stall_after,
        ignore,
        freeze,
        judge,
        judge_interval,
    } = settings;
    json!({
        "gateways": gateways,
        "interval": duration(*interval),
        "cooldown": duration(*cooldown),
        "failures": failures,
        "repeats": repeats,
        "stall_after": duration(*stall_after),
        "ignore": ignore,
        "freeze": freeze,
        "judge": judge.as_ref().map(|judge| &judge.command),
        "judge_interval": judge.as_ref().map(|_| duration(*judge_interval)),
        "judge_timeout": judge.as_ref().map(|judge| duration(judge.timeout)),
    })
}

fn prune_json(PruneSettings { older_than, archive }: &PruneSettings) -> Value {
    if older_than.is_none() && archive.is_none() {
        return Value::Null;
    }
    json!({"older_than": older_than.map(duration), "archive": archive.as_ref().map(|path| path.to_string_lossy())})
}

/// Returns the fields that every kind of rule has: those that say which requests it matches.
fn rule_json(rule: &Rule) -> Value {
    // The line is printed in the table's heading.
    let Rule { site, path, methods, operations, when, agents, line: _ } = rule;
    let methods = match methods {
        Methods::Any => vec!["*"],
        Methods::Only(methods) => methods.iter().map(http::Method::as_str).collect(),
    };
    let (path_field, path) = path.as_field();
    let target = match rule.stdio_server() {
        Some(server) => json!({"mcp_server": server}),
        None => json!({
            "host": site.to_string(),
            path_field: path,
            "methods": operations.is_none().then_some(methods),
        }),
    };
    let operations = operations.as_ref().map(OperationNames::as_field);
    let operations = operations.map(|(field, patterns)| json!({field: texts_or_null(patterns)}));
    let conditions = json!({
        "when": when.as_ref().map(|when| when.condition.to_json()),
        "agents": texts_or_null(agents),
    });
    merge([target, operations.unwrap_or_default(), conditions])
}

fn egress_json(egress: &EgressOptions) -> Value {
    let EgressOptions { allow_private, set_headers, aws_sigv4, client_cert, rate, capabilities } =
        egress;
    let aws_sigv4 = aws_sigv4.as_deref().map(|signing| {
        let AwsSigning {
            access_key_id,
            secret_access_key,
            session_token,
            region,
            service,
            account,
        } = signing;
        json!({
            "access_key_id": access_key_id.to_string(),
            "secret_access_key": secret_access_key.to_string(),
            "session_token": session_token.as_ref().map(ToString::to_string),
            "region": region,
            "service": service,
            "account": account,
        })
    });
    let client_cert = client_cert.as_deref().map(|ClientCert { certificate, key }| {
        json!({"certificate": certificate.to_string_lossy(), "key": key.to_string_lossy()})
    });
    json!({
        "allow_private": allow_private,
        "set_headers": table_or_null(set_headers.iter().map(|(name, secret)| (name, secret))),
        "aws_sigv4": aws_sigv4,
        "client_cert": client_cert,
        "rate": rate.map(|rate| rate.to_string()),
        "capability": texts_or_null(capabilities),
    })
}

fn allow_json(allow: &Allow) -> Value {
    let Allow { rule, egress: passage, tunnel, websocket, record } = allow;
    let kind = record.as_ref().map(|record| match record.kind {
        RecordingKind::Model => json!(true),
        other => json!(other),
    });
    let ignore: Vec<_> =
        record.iter().flat_map(|record| &record.ignore).map(ValueSource::name).collect();
    let own = json!({
        "tunnel": tunnel,
        "websocket": websocket,
        "record": kind,
        "record_ignore": texts_or_null(&ignore),
        "record_mask": record.as_ref().map(|record| texts_or_null(&record.mask)),
    });
    merge([rule_json(rule), own, egress_json(passage)])
}

fn route_json(policy: &Policy, route: &Route) -> Value {
    let Route {
        rule,
        action_type,
        key_template,
        conceal_key,
        claim,
        scope,
        on_duplicate,
        repeat_after,
        lookalike,
        timeout,
        settle_time,
        account_headers,
        compared_fields,
        match_headers,
        egress: passage,
        // The budget that is in force is printed instead, which may come from budgets.json.
        max_attempts: _,
        idempotency,
        outcomes,
        probe,
        risk_rules: stakes,
        show,
        example,
        undos,
        publishes,
    } = route;
    let account_headers: Vec<_> = account_headers.iter().map(http::HeaderName::as_str).collect();
    let match_fields: Option<Vec<_>> =
        compared_fields.as_ref().map(|fields| fields.iter().map(ToString::to_string).collect());
    let budget = policy.route_budget(route);
    let show: Vec<_> = show.iter().map(ValueSource::name).collect();
    let probe = probe.as_ref().map(|probe| {
        json!({
            "url": probe.url.to_string(),
            "occurred_when": probe.occurred_when.as_ref().map(Condition::to_json),
            "absent_when": probe.absent_when.as_ref().map(Condition::to_json),
            "external_id": probe.external_id.as_ref().map(ToString::to_string),
            "timeout": duration(probe.timeout),
        })
    });
    let lookalike = lookalike.as_ref().map(|lookalike| {
        let same: Vec<_> = lookalike.same.iter().map(ValueSource::name).collect();
        json!({
            "same": same,
            "within": lookalike.within.map(duration),
            "within_durable": lookalike.within_durable.map(duration),
            "then": lookalike.then,
        })
    });
    let risk_when: Vec<_> = stakes
        .raised
        .iter()
        .map(|(condition, risk)| merge([condition.to_json(), json!({"risk": risk})]))
        .collect();
    let own = json!({
        "action_type": action_type,
        "key_template": key_template.to_string(),
        "conceal_key": conceal_key.then_some(true),
        "claim": claim,
        "scope": scope,
        "on_duplicate": on_duplicate,
        "repeat_after": repeat_after.map(duration),
        "lookalike": lookalike,
        "timeout": duration(*timeout),
        "settle_time": duration(*settle_time),
        "account_headers": account_headers,
        "match_fields": match_fields,
        "match_headers": texts_or_null(match_headers),
        "max_attempts": (budget != UNLIMITED).then_some(budget),
        "idempotency_header": idempotency.as_ref().map(|idempotency| idempotency.header.as_str()),
        "idempotency_window": idempotency.as_ref().map(|idempotency| duration(idempotency.window)),
    });
    let rest = json!({
        "probe": probe,
        "risk": stakes.risk,
        "risk_when": (!risk_when.is_empty()).then_some(risk_when),
        "publishes": publishes.then_some(true),
        "show": texts_or_null(&show),
        "example": example.as_ref().map(example_json),
        "undo": (!undos.is_empty()).then(|| undos.iter().map(undo_json).collect::<Value>()),
    });
    merge([rule_json(rule), own, outcomes_json(outcomes), rest, egress_json(passage)])
}

fn agents_json(policy: &Policy) -> Value {
    let agents = policy.agents.iter().map(|agent| {
        let fields = json!({
            "token": agent.token.as_ref().map(ToString::to_string),
            "networks": texts_or_null(&agent.networks),
            "tenant": policy.caller(agent).tenant,
        });
        (agent.name.to_string(), fields)
    });
    agents.collect()
}

/// Returns the approval settings, or null if no route can ever need an approval.
fn approvals_json(policy: &Policy) -> Value {
    let approvals = &policy.approvals;
    let mut possible_risks =
        policy.routes.iter().flat_map(|route| route.risk_rules.possible_risks());
    if possible_risks.all(|risk| approvals.roles_for(risk).is_empty()) {
        return Value::Null;
    }
    json!({
        "medium": approvals.roles_for(Risk::Medium),
        "high": approvals.roles_for(Risk::High),
        "critical": approvals.roles_for(Risk::Critical),
        "hold": duration(approvals.hold),
        "expires": duration(approvals.expires),
        "mask": approvals.mask,
    })
}

fn gates_json(policy: &Policy) -> Value {
    let gates = policy.gates.iter().map(|(tool, gate)| {
        let fields = json!({
            "action_type": gate.action_type,
            "key_template": gate.key_template.to_string(),
            "timeout": duration(gate.timeout),
            "similarity": gate.similarity.map(|percent| f64::from(percent) / 100.0),
        });
        (tool.to_string(), fields)
    });
    gates.collect()
}

fn limits_json(policy: &Policy) -> Value {
    let mut limits = policy.limits.clone();
    let fields = limits.slots().map(|(name, slot)| match slot {
        LimitSlot::Bytes(number, ..) | LimitSlot::Count(number, ..) => (name, json!(number)),
        LimitSlot::Time(span) => (name, duration(*span)),
        LimitSlot::Rate(rate) => (name, json!(rate.map(|rate| rate.to_string()))),
    });
    fields.collect()
}

/// Joins JSON objects into one, keeping the order of their fields.
pub(super) fn merge<const N: usize>(objects: [Value; N]) -> Value {
    let mut merged = Map::new();
    for object in objects {
        if let Value::Object(fields) = object {
            merged.extend(fields);
        }
    }
    Value::Object(merged)
}

/// Returns the items as an array of strings, or null if there are none.
pub(super) fn texts_or_null(items: &[impl ToString]) -> Value {
    if items.is_empty() { Value::Null } else { items.iter().map(ToString::to_string).collect() }
}

pub(super) fn duration(span: Duration) -> Value {
    json!(humantime::format_duration(span).to_string())
}
