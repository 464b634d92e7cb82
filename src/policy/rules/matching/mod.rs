//! Which rule a request meets, and where it then goes: deny, then routes, then allow.

mod destination;
mod refusals;

use std::sync::Arc;

pub use destination::Destination;
use http::{HeaderMap, Method};
use refusals::{denied, near_miss, unknown_host};

use super::rule::{Allow, EgressOptions, Route, Rule};
use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::protocol::host::{Endpoint, Host, HostPattern, Scheme, WebOrigin};
use crate::protocol::path::{Reading, RequestPath, ambiguous};

pub const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// A request, as far as rules can see it.
#[derive(Clone, Debug)]
pub struct RequestHead {
    /// Where the client addressed it. `http` means that it arrived in cleartext.
    pub origin: WebOrigin,
    pub path: RequestPath,
    pub method: Method,
    /// What a lenient server could take the method to be.
    pub other_methods: Vec<Method>,
    /// The ids of the `when` conditions that it meets.
    pub holding: Vec<usize>,
    pub agent: Option<AgentName>,
    pub is_websocket: bool,
}

impl RequestHead {
    pub fn new(
        method: &Method,
        origin: WebOrigin,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Self, Refusal> {
        let overrides = METHOD_OVERRIDES
            .iter()
            .flat_map(|name| headers.get_all(*name))
            .map(|value| value.as_bytes());
        let mut other_methods = Vec::new();
        for spelling in overrides.chain([method.as_str().as_bytes()]) {
            let other =
                Method::from_bytes(&spelling.trim_ascii().to_ascii_uppercase()).map_err(|_| {
                    Refusal::bad_request("a method override names no method", "Remove the header.")
                })?;
            if other != *method && !other_methods.contains(&other) {
                other_methods.push(other);
            }
        }
        Ok(Self {
            origin,
            path: RequestPath::parse(path)?,
            method: method.clone(),
            other_methods,
            holding: Vec::new(),
            agent: None,
            is_websocket: false,
        })
    }

    /// Whether it fits a rule's path and `when`.
    fn fits(&self, rule: &Rule, reading: Reading) -> bool {
        rule.path.fits(&self.path, reading)
            && rule.when.as_ref().is_none_or(|when| self.holding.contains(&when.id))
    }

    /// Whether a deny would cover it under any reading, were it for the deny's host. A `when` is
    /// read only for that host, so for another name of the same address it counts as met.
    fn could_meet(&self, deny: &Rule) -> bool {
        let is_its_host = deny.site.pattern.fits(&self.origin.endpoint.host);
        let fits = |reading| {
            if is_its_host { self.fits(deny, reading) } else { deny.path.fits(&self.path, reading) }
        };
        deny.is_for(self.agent.as_ref())
            && self.methods().any(|method| deny.methods.has(method))
            && Reading::ALL.into_iter().any(fits)
    }

    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        [&self.method].into_iter().chain(&self.other_methods)
    }

    /// Where `rule` sends this request.
    fn sent_by(&self, rule: &Rule) -> WebOrigin {
        let (scheme, port) = rule.site.outbound();
        WebOrigin::new(scheme, self.origin.endpoint.host.clone(), Some(port))
    }
}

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

/// What one reading of a request meets.
#[derive(Clone, Copy)]
enum Met<'p> {
    Deny(&'p Rule),
    Route(&'p Arc<Route>),
    /// This route does not take the request, and hides a broader rule that would.
    Narrower(&'p Rule),
    Allow(&'p Allow),
    Nothing,
}

impl Met<'_> {
    /// The rule that lets the request out.
    fn exit(&self) -> Option<&Rule> {
        match self {
            Met::Route(route) => Some(&route.rule),
            Met::Allow(allow) => Some(&allow.rule),
            _ => None,
        }
    }
}

/// The rules whose host pattern fits one host, in the config's order.
pub struct Near<'p> {
    denies: Vec<&'p Rule>,
    routes: Vec<&'p Arc<Route>>,
    allows: Vec<&'p Allow>,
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

impl<'p> Near<'p> {
    fn exits(&self) -> impl Iterator<Item = &'p Rule> {
        self.routes.iter().map(|it| &it.rule).chain(self.allows.iter().map(|it| &it.rule))
    }

    /// The denies, then the routes, then the allows.
    pub fn into_rules(self) -> impl Iterator<Item = &'p Rule> {
        let routes = self.routes.into_iter().map(|it| &it.rule);
        self.denies.into_iter().chain(routes).chain(self.allows.into_iter().map(|it| &it.rule))
    }

    fn meet(&self, asked: &RequestHead, method: &Method, reading: Reading) -> Met<'p> {
        let deny_at = |(scheme, port)| {
            self.denies.iter().copied().find(|deny| {
                deny.site.covers(scheme, port)
                    && deny.is_for(asked.agent.as_ref())
                    && deny.methods.has(method)
                    && asked.fits(deny, reading)
            })
        };
        let met = self.best_exit(asked, method, reading);
        // Cleartext can leave over TLS on another port, so both ends are checked.
        let deny = deny_at((asked.origin.scheme, asked.origin.endpoint.port))
            .or_else(|| deny_at(met.exit()?.site.outbound()));
        deny.map_or(met, Met::Deny)
    }

    fn best_exit(&self, asked: &RequestHead, method: &Method, reading: Reading) -> Met<'p> {
        let on_path = |rule: &Rule| rule.site.serves(&asked.origin) && asked.fits(rule, reading);
        let nearness = |rule: &Rule| {
            let (scheme, port) = rule.site.outbound();
            (
                port == asked.origin.endpoint.port,
                scheme == asked.origin.scheme,
                !rule.agents.is_empty(),
            )
        };
        let order =
            |a: &Rule, b: &Rule| a.specificity(b).then_with(|| nearness(a).cmp(&nearness(b)));
        let is_ours = |rule: &Rule| rule.is_for(asked.agent.as_ref());

        let routes = || self.routes.iter().copied().filter(|route| on_path(&route.rule));
        // A side effect is one for every agent: a route that is another's never leaves it to an allow.
        let best = (routes().filter(|it| it.rule.methods.has(method))).max_by(|a, b| {
            is_ours(&a.rule).cmp(&is_ours(&b.rule)).then_with(|| order(&a.rule, &b.rule))
        });
        if let Some(route) = best {
            if !is_ours(&route.rule) || asked.is_websocket {
                return Met::Narrower(&route.rule);
            }
            let narrower = routes().find(|other| other.rule.specificity(&route.rule).is_gt());
            return narrower.map_or(Met::Route(route), |other| Met::Narrower(&other.rule));
        }
        let allows = self.allows.iter().copied().filter(|allow| {
            on_path(&allow.rule)
                && allow.rule.methods.has(method)
                && is_ours(&allow.rule)
                && (allow.websocket || !asked.is_websocket)
        });
        allows.max_by(|a, b| order(&a.rule, &b.rule)).map_or(Met::Nothing, Met::Allow)
    }
}

#[cfg(test)]
mod tests;
