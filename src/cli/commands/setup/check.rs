//! `continuum check`: validates the config and prints the rules as they were read.

use serde_json::{Value, json};

use crate::app::home::Home;
use crate::cli::args::Check;
use crate::cli::commands::ping;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::gateway::ca::CertificateAuthority;
use crate::ledger::actions::types::{DeclareTypes, Rekeying, rekeyings};
use crate::model::approval::Risk;
use crate::model::limits::Slot;
use crate::model::text::counted;
use crate::ops::operator::tenants;
use crate::policy::Policy;
use crate::policy::outcomes::budget::UNLIMITED;
use crate::policy::rules::condition::Condition;
use crate::policy::rules::rule::{Allow, EgressOptions, Methods, Route, Rule};
use crate::store::{Access, Snapshot, Store};

pub async fn run(home: &Home, args: &Check, out: &mut Out) -> Outcome {
    let mut config = home.config(true)?;
    if !config.policy.is_configured {
        return Err(Failure::usage("there is no config here; run `continuum init`")
            .about(config.path.display()));
    }
    config.upstream_roots()?;
    home.mcp_allowlist()?;
    if let (Some(method), Some(url)) = (&args.method, &args.url) {
        args.agent.as_ref().map(|name| config.agent(name)).transpose()?;
        return super::explain::run(&config.policy, method, url, args, out);
    }
    // A config is often checked where its secrets are not.
    let unread = config.fill_secrets().err().map(|failure| failure.message);
    let unusable =
        config.users_ca().and_then(|files| CertificateAuthority::open_users(&files).err());
    let problems = unread.into_iter().chain(unusable.map(|error| error.to_string()));
    config.warnings.extend(problems.map(|why| format!("a gateway would not start here: {why}")));
    config.show_warnings();
    for address in ping::gateways(home).unwrap_or_default() {
        if let Some((fault, fix)) = ping::refused_config(&address).await {
            say(format!("warning: {fault}; {fix}"));
        }
    }
    let policy = &config.policy;

    let access = if args.accept_changes { Access::Write } else { Access::Read };
    match home.ledger_if_any(access)? {
        Some(file) if args.accept_changes => {
            let declare = DeclareTypes { types: policy.types.clone(), accept_changes: true };
            for change in Store::new(file, &policy.limits)?.run(declare).await? {
                say(format!("accepted: `{}` now has {}", change.action_type, change.configured));
            }
        }
        Some(file) => {
            let warning = check_against(policy, &*file.snapshot()?)?;
            warning.inspect(|warning| say(format!("warning: {warning}")));
        }
        None => {}
    }

    let effective = effective(policy);
    if out.is_json {
        out.json(&effective)?;
    } else {
        print(policy, &effective, out)?;
        out.line(format!(
            "# {} is valid: {}; everything else is denied",
            config.path.display(),
            counted(
                (policy.denies.len() + policy.routes.len() + policy.allows.len()) as u64,
                "rule"
            )
        ))?;
    }
    Ok(Exit::Fine)
}

/// Fails if a gateway would refuse `policy` on this ledger. There may be a warning.
pub fn check_against(policy: &Policy, snapshot: &Snapshot) -> Result<Option<String>, Failure> {
    rekeying_failure(&rekeyings(&policy.types, snapshot)?)?;
    tenants::check(policy, snapshot)?.map_err(Failure::error)
}

/// Fails if a config keys a type differently from the actions that the ledger has of it.
pub fn rekeying_failure(changes: &[Rekeying]) -> Result<(), Failure> {
    let describe = |change: &Rekeying| {
        format!(
            "  `{}` has actions under: {}\n  but the config gives it: {}\n",
            change.action_type, change.stored, change.configured
        )
    };
    match changes.iter().map(describe).collect::<String>() {
        list if list.is_empty() => Ok(()),
        list => Err(Failure::error(format!(
            "the config changes how effects are keyed, so one that was performed could be performed again\n{list}  \
             fix: undo the change or, once no old effect can be retried, run `continuum check --accept-changes`"
        ))),
    }
}

fn effective(policy: &Policy) -> Value {
    let mut limits = policy.limits.clone();
    let limits = limits.slots().map(|(name, slot)| match slot {
        Slot::Bytes(number, ..) | Slot::Count(number, ..) => (name.into(), json!(number)),
        Slot::Time(span) => (name.into(), duration(*span)),
        Slot::Rate(rate) => (name.into(), json!(rate.map(|rate| rate.to_string()))),
    });
    let connect_to =
        policy.connect_to.iter().map(|(from, to)| (from.to_string(), json!(to.to_string())));
    let agents = policy.agents.iter().map(|agent| {
        let fields = json!({
            "token": agent.token.as_ref().map(ToString::to_string),
            "networks": some_texts(&agent.networks),
            "tenant": policy.caller(agent).tenant,
        });
        (agent.name.to_string(), fields)
    });
    let operators =
        policy.operators.iter().map(|it| (it.name.to_string(), json!({"roles": it.roles})));
    let approvals = &policy.approvals;
    let gates = policy.gates.iter().map(|(tool, gate)| {
        let key_template = gate.key_template.to_string();
        (tool.to_string(), json!({"action_type": gate.action_type, "key_template": key_template, "timeout": duration(gate.timeout)}))
    });
    let upstream_proxy = policy.upstream_proxy.as_ref().map(|proxy| {
        json!({
            "url": proxy.origin.to_string(),
            "credentials": proxy.credentials.as_ref().map(ToString::to_string),
            "except": some_texts(&proxy.except),
            "check_addresses": proxy.check_addresses,
        })
    });
    json!({
        "deny": policy.denies.iter().map(|deny| rule(deny, [])).collect::<Vec<_>>(),
        "routes": policy.routes.iter().map(|it| rule(&it.rule, [route(policy, it), passage(&it.passage)])).collect::<Vec<_>>(),
        "allow": policy.allows.iter().map(|it| rule(&it.rule, [allow(it), passage(&it.passage)])).collect::<Vec<_>>(),
        "connect_to": Value::Object(connect_to.collect()),
        "upstream_ca": policy.upstream_ca.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "agents": Value::Object(agents.collect()),
        "upstream_proxy": upstream_proxy,
        "ca": policy.ca.as_ref().map(|ca| json!({"certificate": ca.certificate.to_string_lossy(), "key": ca.key.to_string_lossy()})),
        "bound_tenant": policy.bound_tenant,
        "operators": Value::Object(operators.collect()),
        "approvals": policy.routes.iter().flat_map(|it| it.stakes.possible()).any(|it| !approvals.roles_for(it).is_empty()).then(|| json!({
            "medium": approvals.roles_for(Risk::Medium),
            "high": approvals.roles_for(Risk::High),
            "critical": approvals.roles_for(Risk::Critical),
            "hold": duration(approvals.hold),
            "expires": duration(approvals.expires),
            "mask": approvals.mask,
        })),
        "dashboard_url": policy.dashboard_url.as_ref().map(url::Url::as_str),
        "gated_tools": Value::Object(gates.collect()),
        "limits": Value::Object(limits.collect()),
    })
}

/// Null if there are none.
fn some_texts(items: &[impl ToString]) -> Value {
    json!(
        Some(items.iter().map(ToString::to_string).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    )
}

fn duration(span: std::time::Duration) -> Value {
    json!(humantime::format_duration(span).to_string())
}

/// A rule in the config's own terms, with the fields in each of `more`.
fn rule<const N: usize>(rule: &Rule, more: [Value; N]) -> Value {
    let methods = match &rule.methods {
        Methods::Any => vec!["*"],
        Methods::Only(methods) => methods.iter().map(http::Method::as_str).collect(),
    };
    let (field, path) = rule.path.as_field();
    let when = rule.when.as_ref().map(|when| when.condition.to_json());
    let own = json!({"host": rule.site.to_string(), field: path, "methods": methods, "when": when, "agents": some_texts(&rule.agents)});
    let tables = [own].into_iter().chain(more).filter_map(|table| table.as_object().cloned());
    Value::Object(tables.flatten().collect())
}

fn passage(passage: &EgressOptions) -> Value {
    let headers =
        passage.set_headers.iter().map(|(name, it)| (name.to_string(), json!(it.to_string())));
    json!({
        "allow_private": passage.allow_private,
        "set_headers": Some(headers.collect::<serde_json::Map<_, _>>()).filter(|it| !it.is_empty()),
        "rate": passage.rate.map(|rate| rate.to_string()),
        "capability": some_texts(&passage.capabilities),
    })
}

fn route(policy: &Policy, route: &Route) -> Value {
    let (outcomes, idempotency) = (&route.outcomes, route.idempotency.as_ref());
    let settle: serde_json::Map<_, _> =
        outcomes.by_status.iter().map(|(statuses, it)| (statuses.to_string(), json!(it))).collect();
    let raised = route.stakes.raised.iter().map(|(condition, risk)| {
        let mut json = condition.to_json();
        json["risk"] = json!(risk);
        json
    });
    let probe = route.probe.as_ref().map(|probe| {
        json!({
            "url": probe.url.to_string(),
            "occurred_when": probe.occurred_when.as_ref().map(Condition::to_json),
            "absent_when": probe.absent_when.as_ref().map(Condition::to_json),
            "external_id": probe.external_id.as_ref().map(ToString::to_string),
            "timeout": duration(probe.timeout),
        })
    });
    json!({
        "action_type": route.action_type,
        "key_template": route.key_template.to_string(),
        "claim": route.claim,
        "scope": route.scope,
        "on_duplicate": route.on_duplicate,
        "repeat_after": route.repeat_after.map(duration),
        "timeout": duration(route.timeout),
        "settle_time": duration(route.settle_time),
        "account_headers": route.account_headers.iter().map(http::HeaderName::as_str).collect::<Vec<_>>(),
        "match_fields": route.compared_fields.as_ref().map(|fields| fields.iter().map(ToString::to_string).collect::<Vec<_>>()),
        "match_headers": some_texts(&route.match_headers),
        "max_attempts": Some(policy.route_budget(route)).filter(|budget| *budget != UNLIMITED),
        "idempotency_header": idempotency.map(|it| it.header.as_str()),
        "idempotency_window": idempotency.map(|it| duration(it.window)),
        "settle": Some(settle).filter(|settle| !settle.is_empty()),
        "retry_when": outcomes.retry_when.as_ref().map(Condition::to_json),
        "failure_when": outcomes.failure_when.as_ref().map(Condition::to_json),
        "success_when": outcomes.success_when.as_ref().map(Condition::to_json),
        "external_id": outcomes.external_id.as_ref().map(ToString::to_string),
        "probe": probe,
        "risk": route.stakes.risk,
        "risk_when": Some(Vec::from_iter(raised)).filter(|it| !it.is_empty()),
    })
}

fn allow(allow: &Allow) -> Value {
    json!({"tunnel": allow.tunnel, "websocket": allow.websocket})
}

/// The rules as TOML, in the order in which they are tried.
fn print(policy: &Policy, effective: &Value, out: &mut Out) -> std::io::Result<()> {
    let kinds: [(&str, Vec<&Rule>); 3] = [
        ("deny", policy.denies.iter().collect()),
        ("routes", policy.routes.iter().map(|route| &route.rule).collect()),
        ("allow", policy.allows.iter().map(|allow| &allow.rule).collect()),
    ];
    for (kind, rules) in kinds {
        for (place, rule) in rules.into_iter().enumerate() {
            out.table(format!("[[{kind}]]  # line {}", rule.line), &effective[kind][place])?;
        }
    }
    let names =
        ["agents", "connect_to", "upstream_proxy", "ca", "operators", "approvals", "gated_tools"]
            .into_iter();
    let is_given = |name: &&str| effective[*name].as_object().is_some_and(|it| !it.is_empty());
    names.filter(is_given).try_for_each(|name| out.table(format!("[{name}]"), &effective[name]))
}
