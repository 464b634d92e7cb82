//! Rules that are each well formed but cannot stand together.

use std::collections::{BTreeMap, HashMap};

use super::{Lines, Problem};
use crate::model::action::Keying;
use crate::model::ids::ActionType;
use crate::model::text::closest;
use crate::policy::Policy;
use crate::policy::rules::rule::Rule;
use crate::protocol::host::{Endpoint, HostPattern, Scheme};

pub fn check(policy: &Policy, lines: &Lines) -> Result<(), Problem> {
    let wrong = |rule: &Rule, cause: String, fix: &str| {
        Err(Problem::new(lines.start_of(rule.line), cause, fix))
    };

    let mut alike = HashMap::<_, Vec<&Rule>>::new();
    for route in policy.routes.iter() {
        let rule = &route.rule;
        let earlier =
            alike.entry((&rule.site.pattern, rule.site.outbound(), rule.path.shape())).or_default();
        if let Some(twin) = earlier
            .iter()
            .find(|other| other.methods.overlaps(&rule.methods) && !are_told_apart(rule, other))
        {
            let cause =
                format!("this route and the one on line {} take the same requests", twin.line);
            return wrong(
                rule,
                cause,
                "remove one, or give them different paths, methods, agents or `when` values",
            );
        }
        earlier.push(rule);
    }

    for tunnel in policy.allows.iter().filter(|allow| allow.tunnel).map(|allow| &allow.rule) {
        let port = tunnel.site.outbound().1;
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
            return wrong(tunnel, cause, "remove `tunnel`, or narrow its host");
        }
    }

    for rule in policy.denies.iter().chain(policy.exits()) {
        if let Some(name) = rule.agents.iter().find(|name| policy.agent(name.as_str()).is_none()) {
            let fix = match closest(name.as_str(), policy.agents.iter().map(|it| it.name.as_str()))
            {
                Some(meant) => format!("did you mean '{meant}'?"),
                None => format!("add an [agents.{name}] table"),
            };
            return wrong(rule, format!("this rule names '{name}', which is not an agent"), &fix);
        }
    }

    for (rule, _) in policy.passages().filter(|(_, passage)| !passage.set_headers.is_empty()) {
        if rule.site.pattern == HostPattern::Any {
            let cause = "`set_headers` here would go to any host that an agent names".into();
            return wrong(rule, cause, "name the host");
        }
        if rule.site.outbound().0 == Scheme::Http && !stays_on_loopback(policy, rule) {
            let cause = "`set_headers` here would cross the network in cleartext".into();
            return wrong(rule, cause, "use https, or a host on loopback");
        }
    }
    Ok(())
}

fn stays_on_loopback(policy: &Policy, rule: &Rule) -> bool {
    let HostPattern::Exact(host) = &rule.site.pattern else { return false };
    let named = Endpoint { host: host.clone(), port: rule.site.outbound().1 };
    policy.connect_to.get(&named).unwrap_or(&named).host.is_loopback()
}

/// A rule with `agents` or a `when` goes before one without; two with them must not both hold.
fn are_told_apart(a: &Rule, b: &Rule) -> bool {
    let by_agents = a.agents != b.agents && !a.agents.iter().any(|agent| b.agents.contains(agent));
    by_agents
        || match (&a.when, &b.when) {
            (Some(a), Some(b)) => a.condition.excludes(&b.condition),
            (a, b) => a.is_some() || b.is_some(),
        }
}

/// How each action type is keyed. Routes may share a type, and so its keys, if they agree on its scope.
pub fn types(policy: &Policy, lines: &Lines) -> Result<BTreeMap<ActionType, Keying>, Problem> {
    let mut types = BTreeMap::new();
    for route in policy.routes.iter() {
        let keying = types
            .entry(route.action_type.clone())
            .or_insert(Keying { scope: route.scope, key_templates: Vec::new() });
        if keying.scope != route.scope {
            let cause = format!(
                "an earlier route gives `{}` the scope \"{}\"",
                route.action_type, keying.scope
            );
            return Err(Problem::new(
                lines.start_of(route.rule.line),
                cause,
                "use the same scope, or another action_type",
            ));
        }
        let recipe = route.key_recipe();
        if let Err(place) = keying.key_templates.binary_search(&recipe) {
            keying.key_templates.insert(place, recipe);
        }
    }
    Ok(types)
}
