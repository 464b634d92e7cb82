//! Finds rules that conflict with one another, or with the rest of the config.

use std::collections::{BTreeMap, HashMap};

use super::problem_with;
use crate::config::{LineIndex, Problem};
use crate::model::action::Keying;
use crate::model::ids::ActionType;
use crate::model::text::closest;
use crate::policy::Policy;
use crate::policy::rules::names::overlapping;
use crate::policy::rules::rule::Rule;
use crate::protocol::host::{Endpoint, HostPattern, Scheme};

/// Returns the first conflict in a policy whose fields have all been read.
pub fn check(policy: &Policy, lines: &LineIndex) -> Result<(), Problem> {
    check_routes_are_distinct(policy, lines)?;
    check_tunnels_hide_no_rule(policy, lines)?;
    check_agents_exist(policy, lines)?;
    check_secrets_stay_private(policy, lines)
}

/// Refuses two routes that match the same request equally well, since either might give its key.
fn check_routes_are_distinct(policy: &Policy, lines: &LineIndex) -> Result<(), Problem> {
    let mut by_host_and_path = HashMap::<_, Vec<&Rule>>::new();
    for route in policy.routes.iter() {
        let rule = &route.rule;
        let host_and_path = (&rule.site.pattern, rule.site.outbound(), rule.path.shape());
        let earlier = by_host_and_path.entry(host_and_path).or_default();
        let rival = earlier
            .iter()
            .find(|other| other.methods.overlaps(&rule.methods) && !are_told_apart(rule, other));
        if let Some(rival) = rival {
            let cause =
                format!("this route and the one on line {} take the same requests", rival.line);
            let fix = "remove one, or give them different paths, methods, agents, operations or `when` values";
            return Err(problem_with(rule, lines, cause, fix));
        }
        earlier.push(rule);
    }
    Ok(())
}

/// Whether `agents`, the operation or `when` decides between two rules. A rule that has such a
/// field is tried before one that lacks it. If both have it, no request may satisfy both equally.
fn are_told_apart(a: &Rule, b: &Rule) -> bool {
    let by_agents = a.agents != b.agents && !a.agents.iter().any(|agent| b.agents.contains(agent));
    let by_operations = match (&a.operations, &b.operations) {
        (Some(a), Some(b)) => {
            overlapping(a.as_field().1, b.as_field().1).all(|(a, b)| a.rank() != b.rank())
        }
        (a, b) => a.is_some() || b.is_some(),
    };
    by_agents
        || by_operations
        || match (&a.when, &b.when) {
            (Some(a), Some(b)) => a.condition.excludes(&b.condition),
            (a, b) => a.is_some() || b.is_some(),
        }
}

/// The gateway cannot read what passes through a tunnel, so a tunnel may not cover a host that has a
/// route, or that has a deny for only some of its requests.
fn check_tunnels_hide_no_rule(policy: &Policy, lines: &LineIndex) -> Result<(), Problem> {
    for tunnel in policy.allows.iter().filter(|allow| allow.tunnel).map(|allow| &allow.rule) {
        let (_scheme, port) = tunnel.site.outbound();
        let routes = policy
            .routes
            .iter()
            .map(|route| &route.rule)
            .filter(|rule| rule.site.serves_connect(port));
        let denies = policy
            .denies
            .iter()
            .filter(|deny| !deny.is_whole_host() && deny.site.port.is_none_or(|own| own == port));
        if let Some(hidden) =
            routes.chain(denies).find(|rule| rule.site.pattern.overlaps(&tunnel.site.pattern))
        {
            let cause =
                format!("this tunnel would hide requests from the rule on line {}", hidden.line);
            return Err(problem_with(tunnel, lines, cause, "remove `tunnel`, or narrow its host"));
        }
    }
    Ok(())
}

fn check_agents_exist(policy: &Policy, lines: &LineIndex) -> Result<(), Problem> {
    for rule in policy.denies.iter().chain(policy.egress_rules()) {
        if let Some(name) = rule.agents.iter().find(|name| policy.agent(name.as_str()).is_none()) {
            let known = policy.agents.iter().map(|agent| agent.name.as_str());
            let fix = match closest(name.as_str(), known) {
                Some(meant) => format!("did you mean '{meant}'?"),
                None => format!("add an [agents.{name}] table"),
            };
            let cause = format!("this rule names '{name}', which is not an agent");
            return Err(problem_with(rule, lines, cause, fix));
        }
    }
    Ok(())
}

/// A rule's credentials may go only to a named host, and not in cleartext.
fn check_secrets_stay_private(policy: &Policy, lines: &LineIndex) -> Result<(), Problem> {
    for (rule, egress) in policy.egress_options() {
        let credentials = [
            ("set_headers", !egress.set_headers.is_empty()),
            ("aws_sigv4", egress.aws_sigv4.is_some()),
            ("client_cert", egress.client_cert.is_some()),
        ];
        let Some((field, _)) = credentials.into_iter().find(|(_, is_set)| *is_set) else {
            continue;
        };
        if rule.site.pattern == HostPattern::Any {
            let cause = format!("`{field}` here would go to any host that an agent names");
            return Err(problem_with(rule, lines, cause, "name the host"));
        }
        let (scheme, _port) = rule.site.outbound();
        if scheme == Scheme::Http && egress.client_cert.is_some() {
            return Err(problem_with(rule, lines, "`client_cert` needs TLS", "use https"));
        }
        if scheme == Scheme::Http && !stays_on_loopback(policy, rule) {
            let cause = format!("`{field}` here would cross the network in cleartext");
            return Err(problem_with(rule, lines, cause, "use https, or a host on loopback"));
        }
    }
    Ok(())
}

/// Whether the rule's requests go to loopback, once `connect_to` has been applied.
fn stays_on_loopback(policy: &Policy, rule: &Rule) -> bool {
    let HostPattern::Exact(host) = &rule.site.pattern else { return false };
    let (_scheme, port) = rule.site.outbound();
    let named = Endpoint { host: host.clone(), port };
    policy.connect_to.get(&named).unwrap_or(&named).host.is_loopback()
}

/// Returns how the keys of each action type are made. Routes may share a type, and so its keys, but
/// it is an error if they disagree on its scope.
pub fn keying_by_type(
    policy: &Policy,
    lines: &LineIndex,
) -> Result<BTreeMap<ActionType, Keying>, Problem> {
    let mut types = BTreeMap::new();
    for route in policy.routes.iter() {
        let keying = types.entry(route.action_type.clone()).or_insert(Keying {
            scope: route.scope,
            key_templates: Vec::new(),
            concealed: route.conceal_key,
        });
        if keying.scope != route.scope {
            let cause = format!(
                "an earlier route gives `{}` the scope \"{}\"",
                route.action_type, keying.scope
            );
            let fix = "use the same scope, or another action_type";
            return Err(problem_with(&route.rule, lines, cause, fix));
        }
        if keying.concealed != route.conceal_key {
            let cause = format!("the routes of `{}` differ in `conceal_key`", route.action_type);
            return Err(problem_with(
                &route.rule,
                lines,
                cause,
                "set it on all of them, or on none",
            ));
        }
        if route.conceal_key && route.probe.as_ref().is_some_and(|probe| probe.url.uses(&["key"])) {
            let cause = "a concealed key is not kept, so a probe cannot ask about {key}";
            return Err(problem_with(
                &route.rule,
                lines,
                cause,
                "use {upstream_key}, or remove the probe",
            ));
        }
        let recipe = route.key_recipe();
        if let Err(index) = keying.key_templates.binary_search(&recipe) {
            keying.key_templates.insert(index, recipe);
        }
    }
    Ok(types)
}
