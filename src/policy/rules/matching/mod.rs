//! Finds the rule that a request matches, and where the request then goes. Denies come first, then
//! routes, then allows. Start at [`Policy::rule_on`].

mod destination;
mod host_rules;
mod refusals;
mod request_head;

use std::sync::Arc;

use super::rule::{Allow, EgressOptions, Route, Rule};
use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::protocol::host::{Endpoint, Host, HostPattern, Scheme, WebOrigin};
use crate::protocol::path::{PathReading, ambiguous};
use host_rules::{HostRules, RuleMatch};
use refusals::{denied, near_miss, unknown_host};

pub use destination::Destination;
pub use request_head::{METHOD_OVERRIDES, RequestHead};

/// What to do with a request that is not refused.
#[derive(Debug)]
pub enum Ruling<'p> {
    /// The request matches a route, so it is a side effect and goes through the ledger.
    Guard(&'p Arc<Route>, Destination),
    /// The request matches an allow, and is forwarded unguarded.
    Pass(&'p Arc<Allow>, Destination),
    /// The request is a handshake or the like, and is forwarded with this rule's credentials.
    Preliminary(&'p Rule, &'p EgressOptions, Destination),
    /// The request matches no rule, and is forwarded because the gateway runs with `--learn`.
    Learn(Destination),
}

/// What to do with a CONNECT that is not refused.
#[derive(Debug)]
pub enum ConnectRuling<'p> {
    /// Accept the connection, and match each request inside it against the rules.
    Intercept,
    /// Relay the bytes without reading them, as this allow's `tunnel = true` asks.
    Tunnel(&'p Arc<Allow>, Destination),
}

impl Policy {
    /// Returns the rules whose host pattern matches `host`.
    pub fn rules_on_host(&self, host: &Host) -> HostRules<'_> {
        HostRules {
            denies: self.denies.on(host),
            routes: self.routes.on(host),
            allows: self.allows.on(host),
        }
    }

    /// Returns the rules on the request's host, without most of those that are for other paths.
    pub fn rules_near(&self, head: &RequestHead) -> HostRules<'_> {
        let host = &head.origin.endpoint.host;
        HostRules {
            denies: self.denies.near(host, &head.path),
            routes: self.routes.near(host, &head.path),
            allows: self.allows.near(host, &head.path),
        }
    }

    /// Decides what to do with a request. It is matched once for each method and each reading of
    /// its path that a server could act on, and is refused if the results disagree.
    pub fn rule_on(&self, head: &RequestHead) -> Result<Ruling<'_>, Refusal> {
        let mut others = self.match_every_way(head);
        let as_sent = others.next().unwrap_or(RuleMatch::Nothing);
        let is_ambiguous = match as_sent {
            // A request is let out only if every reading chooses the very same rule.
            RuleMatch::Route(_) | RuleMatch::Allow(_) | RuleMatch::Preliminary(..) => {
                others.any(|other| !as_sent.has_same_egress_rule(&other))
            }
            RuleMatch::Deny(_) | RuleMatch::Shadowed(_) => false,
            // Learning must not let out a request that some reading shows to be guarded or denied.
            RuleMatch::Nothing if self.is_learning => {
                others.any(|other| !matches!(other, RuleMatch::Nothing))
            }
            // The request is refused in any case. This only chooses the more helpful message.
            RuleMatch::Nothing => others.any(|other| other.egress_rule().is_some()),
        };
        if is_ambiguous {
            return Err(ambiguous());
        }
        let applies = |deny: &Rule| head.could_match_deny(deny);
        let destination = |rule: &Rule, egress| {
            self.destination(head.upstream_origin(rule), &rule.site.pattern, Some(egress), applies)
        };
        match as_sent {
            RuleMatch::Route(route) => {
                Ok(Ruling::Guard(route, destination(&route.rule, &route.egress)))
            }
            RuleMatch::Allow(allow) => {
                Ok(Ruling::Pass(allow, destination(&allow.rule, &allow.egress)))
            }
            RuleMatch::Preliminary(rule, egress) => {
                Ok(Ruling::Preliminary(rule, egress, destination(rule, egress)))
            }
            RuleMatch::Nothing if self.is_learning => Ok(Ruling::Learn(self.destination(
                head.origin.clone(),
                &HostPattern::Any,
                None,
                applies,
            ))),
            RuleMatch::Deny(rule) => Err(denied(rule, &head.origin.endpoint)),
            RuleMatch::Shadowed(rule) => Err(near_miss(head, rule)),
            RuleMatch::Nothing => Err(self.unmatched(head)),
        }
    }

    /// Whether no rule matches the request, however it is read.
    pub fn matches_no_rule(&self, head: &RequestHead) -> bool {
        self.match_every_way(head).all(|found| matches!(found, RuleMatch::Nothing))
    }

    /// Lists the match for each method and each reading. The first is for the request as it was
    /// sent.
    fn match_every_way(&self, head: &RequestHead) -> impl Iterator<Item = RuleMatch<'_>> {
        let rules = self.rules_near(head);
        head.methods()
            .flat_map(|method| PathReading::ALL.map(|reading| (method, reading)))
            .map(move |(method, reading)| rules.find_match(head, method, reading))
    }

    /// Decides what to do with a CONNECT, of which only the host and the port are known.
    pub fn rule_on_connect(
        &self,
        target: &Endpoint,
        agent: Option<&AgentName>,
    ) -> Result<ConnectRuling<'_>, Refusal> {
        let rules = self.rules_on_host(&target.host);
        let is_for_agent = |rule: &Rule| rule.is_for(agent);
        let deny_for = |scheme: Scheme| {
            rules.denies.iter().copied().find(|deny| {
                is_for_agent(deny) && deny.is_whole_host() && deny.site.covers(scheme, target.port)
            })
        };
        let is_tunnel = |allow: &&Arc<Allow>| {
            allow.tunnel && is_for_agent(&allow.rule) && allow.rule.site.outbound().1 == target.port
        };
        let tunnel = rules
            .allows
            .iter()
            .copied()
            .filter(is_tunnel)
            .max_by(|a, b| a.rule.specificity(&b.rule));
        match (deny_for(Scheme::Https), deny_for(Scheme::Http), tunnel) {
            // An intercepted connection is refused here only if both schemes are denied. A tunnel
            // could carry either scheme unseen, so one deny is enough to refuse it.
            (Some(deny), Some(_), _) | (Some(deny), _, Some(_)) | (_, Some(deny), Some(_)) => {
                Err(denied(deny, target))
            }
            (None, None, Some(allow)) => {
                let origin =
                    WebOrigin { scheme: allow.rule.site.outbound().0, endpoint: target.clone() };
                let destination = self.destination(
                    origin,
                    &allow.rule.site.pattern,
                    Some(&allow.egress),
                    |deny| deny.is_for(agent),
                );
                Ok(ConnectRuling::Tunnel(allow, destination))
            }
            _ if self.is_learning => Ok(ConnectRuling::Intercept),
            _ if rules
                .egress_rules()
                .any(|rule| is_for_agent(rule) && rule.site.serves_connect(target.port)) =>
            {
                Ok(ConnectRuling::Intercept)
            }
            _ => Err(unknown_host(
                &target.to_string(),
                &WebOrigin { scheme: Scheme::Https, endpoint: target.clone() },
            )),
        }
    }

    /// Returns where to make a TLS handshake with `target` before any request has come. A rule must
    /// name the host exactly, since a name that an agent chose would itself be a message.
    pub fn handshake_destination(
        &self,
        target: &Endpoint,
        agent: Option<&AgentName>,
    ) -> Option<Destination> {
        let rules = self.rules_on_host(&target.host);
        let is_denied =
            |deny: &&Rule| deny.is_whole_host() && deny.site.covers(Scheme::Https, target.port);
        if rules.denies.iter().any(is_denied) {
            return None;
        }
        let (rule, egress) = rules.egress_options().find(|(rule, _)| {
            matches!(rule.site.pattern, HostPattern::Exact(_))
                && rule.is_for(agent)
                && rule.site.outbound() == (Scheme::Https, target.port)
        })?;
        let origin = WebOrigin { scheme: Scheme::Https, endpoint: target.clone() };
        Some(self.destination(origin, &rule.site.pattern, Some(egress), |_| true))
    }

    /// Returns where to send a request that the gateway makes itself, such as a probe or a webhook.
    /// The config gives its URL, so it needs no allow. Deny rules still apply.
    pub fn own_destination(
        &self,
        head: &RequestHead,
        egress: &EgressOptions,
    ) -> Result<Destination, Refusal> {
        let WebOrigin { scheme, endpoint } = &head.origin;
        let covers = |deny: &&Rule| {
            deny.site.pattern.matches(&endpoint.host)
                && deny.site.covers(*scheme, endpoint.port)
                && head.could_match_deny(deny)
        };
        if let Some(deny) = self.denies.iter().find(covers) {
            return Err(denied(deny, endpoint));
        }
        let host_pattern = HostPattern::Exact(endpoint.host.clone());
        Ok(self.destination(head.origin.clone(), &host_pattern, Some(egress), |deny| {
            head.could_match_deny(deny)
        }))
    }

    /// Lists the routes and then the allows, each with its egress options.
    pub fn egress_options(&self) -> impl Iterator<Item = (&Rule, &EgressOptions)> {
        let routes = self.routes.iter().map(|route| (&route.rule, &route.egress));
        routes.chain(self.allows.iter().map(|allow| (&allow.rule, &allow.egress)))
    }

    /// Lists the rules that let requests out: the routes and then the allows.
    pub fn egress_rules(&self) -> impl Iterator<Item = &Rule> {
        self.egress_options().map(|(rule, _)| rule)
    }
}

#[cfg(test)]
mod tests;
