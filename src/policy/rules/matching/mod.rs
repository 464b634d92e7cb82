//! Which rule a request meets, and where it then goes: deny, then routes, then allow.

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
use crate::protocol::path::{Reading, ambiguous};
use host_rules::{Met, Near};
use refusals::{denied, near_miss, unknown_host};

pub use destination::Destination;
pub use request_head::{METHOD_OVERRIDES, RequestHead};

#[derive(Debug)]
pub enum Ruling<'p> {
    Guard(&'p Arc<Route>, Destination),
    Pass(&'p Allow, Destination),
    /// It meets no rule, and the gateway is learning.
    Learn(Destination),
}

#[derive(Debug)]
pub enum ConnectRuling<'p> {
    Intercept,
    Tunnel(&'p Allow, Destination),
}

impl Policy {
    pub fn near(&self, host: &Host) -> Near<'_> {
        Near {
            denies: self.denies.on(host),
            routes: self.routes.on(host),
            allows: self.allows.on(host),
        }
    }

    pub fn rule_on(&self, asked: &RequestHead) -> Result<Ruling<'_>, Refusal> {
        let mut others = self.meet_every_way(asked);
        let met = others.next().unwrap_or(Met::Nothing);
        let is_ambiguous = match met.exit() {
            Some(rule) => {
                others.any(|other| !other.exit().is_some_and(|its| std::ptr::eq(its, rule)))
            }
            None if !matches!(met, Met::Nothing) => false,
            None if self.is_learning => others.any(|other| !matches!(other, Met::Nothing)),
            None => others.any(|other| other.exit().is_some()),
        };
        if is_ambiguous {
            return Err(ambiguous());
        }
        let applies = |deny: &Rule| asked.could_meet(deny);
        let destination = |rule: &Rule, passage| {
            self.destination(asked.sent_by(rule), &rule.site.pattern, Some(passage), applies)
        };
        match met {
            Met::Route(route) => Ok(Ruling::Guard(route, destination(&route.rule, &route.passage))),
            Met::Allow(allow) => Ok(Ruling::Pass(allow, destination(&allow.rule, &allow.passage))),
            Met::Nothing if self.is_learning => Ok(Ruling::Learn(self.destination(
                asked.origin.clone(),
                &HostPattern::Any,
                None,
                applies,
            ))),
            Met::Deny(rule) => Err(denied(rule, &asked.origin.endpoint)),
            Met::Narrower(rule) => Err(near_miss(asked, rule)),
            Met::Nothing => Err(self.unmatched(asked)),
        }
    }

    /// Whether no rule has anything to say about the request, however it is read.
    pub fn is_silent_on(&self, asked: &RequestHead) -> bool {
        self.meet_every_way(asked).all(|met| matches!(met, Met::Nothing))
    }

    /// The first is the request as it was sent.
    fn meet_every_way(&self, asked: &RequestHead) -> impl Iterator<Item = Met<'_>> {
        let near = self.near(&asked.origin.endpoint.host);
        (asked.methods().flat_map(|method| Reading::ALL.map(|reading| (method, reading))))
            .map(move |(method, reading)| near.meet(asked, method, reading))
    }

    pub fn rule_on_connect(
        &self,
        target: &Endpoint,
        agent: Option<&AgentName>,
    ) -> Result<ConnectRuling<'_>, Refusal> {
        let (near, fits) = (self.near(&target.host), |rule: &Rule| rule.is_for(agent));
        let denies = |scheme: Scheme| {
            near.denies.iter().copied().find(|deny| {
                fits(deny) && deny.is_whole_host() && deny.site.covers(scheme, target.port)
            })
        };
        let is_tunnel = |allow: &&Allow| {
            allow.tunnel && fits(&allow.rule) && allow.rule.site.outbound().1 == target.port
        };
        let tunnel = near
            .allows
            .iter()
            .copied()
            .filter(is_tunnel)
            .max_by(|a, b| a.rule.specificity(&b.rule));
        match (denies(Scheme::Https), denies(Scheme::Http), tunnel) {
            // Nothing says which scheme a tunnel carries, so a deny of either closes it.
            (Some(deny), Some(_), _) | (Some(deny), _, Some(_)) | (_, Some(deny), Some(_)) => {
                Err(denied(deny, target))
            }
            (None, None, Some(allow)) => {
                let origin =
                    WebOrigin { scheme: allow.rule.site.outbound().0, endpoint: target.clone() };
                let (named, passage) = (&allow.rule.site.pattern, Some(&allow.passage));
                let destination =
                    self.destination(origin, named, passage, |deny| deny.is_for(agent));
                Ok(ConnectRuling::Tunnel(allow, destination))
            }
            _ if self.is_learning => Ok(ConnectRuling::Intercept),
            _ if near.exits().any(|rule| fits(rule) && rule.site.serves_connect(target.port)) => {
                Ok(ConnectRuling::Intercept)
            }
            _ => Err(unknown_host(
                &target.to_string(),
                &WebOrigin { scheme: Scheme::Https, endpoint: target.clone() },
            )),
        }
    }

    /// For a request of the gateway's own, which its config spells out: it needs no allow.
    pub fn rule_on_own(
        &self,
        asked: &RequestHead,
        passage: &EgressOptions,
    ) -> Result<Destination, Refusal> {
        let WebOrigin { scheme, endpoint } = &asked.origin;
        let covers = |deny: &&Rule| {
            deny.site.pattern.fits(&endpoint.host)
                && deny.site.covers(*scheme, endpoint.port)
                && asked.could_meet(deny)
        };
        if let Some(deny) = self.denies.iter().find(covers) {
            return Err(denied(deny, endpoint));
        }
        let named = HostPattern::Exact(endpoint.host.clone());
        Ok(self.destination(asked.origin.clone(), &named, Some(passage), |deny| {
            asked.could_meet(deny)
        }))
    }

    /// The routes, then the allows.
    pub fn passages(&self) -> impl Iterator<Item = (&Rule, &EgressOptions)> {
        let routes = self.routes.iter().map(|route| (&route.rule, &route.passage));
        routes.chain(self.allows.iter().map(|allow| (&allow.rule, &allow.passage)))
    }

    pub fn exits(&self) -> impl Iterator<Item = &Rule> {
        self.passages().map(|(rule, _)| rule)
    }
}

#[cfg(test)]
mod tests;
