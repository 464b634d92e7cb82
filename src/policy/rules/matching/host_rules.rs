//! x

use std::sync::Arc;

use http::Method;

use super::RequestHead;
use crate::policy::rules::rule::{Allow, Route, Rule};
use crate::protocol::path::Reading;

/// What one reading of a request meets.
#[derive(Clone, Copy)]
pub(super) enum Met<'p> {
    Deny(&'p Rule),
    Route(&'p Arc<Route>),
    /// This route does not take the request, and hides a broader rule that would.
    Narrower(&'p Rule),
    Allow(&'p Allow),
    Nothing,
}

impl Met<'_> {
    /// The rule that lets the request out.
    pub(super) fn exit(&self) -> Option<&Rule> {
        match self {
            Met::Route(route) => Some(&route.rule),
            Met::Allow(allow) => Some(&allow.rule),
            _ => None,
        }
    }
}

/// The rules whose host pattern fits one host, in the config's order.
pub struct Near<'p> {
    pub(super) denies: Vec<&'p Rule>,
    pub(super) routes: Vec<&'p Arc<Route>>,
    pub(super) allows: Vec<&'p Allow>,
}

impl<'p> Near<'p> {
    pub(super) fn exits(&self) -> impl Iterator<Item = &'p Rule> {
        self.routes.iter().map(|it| &it.rule).chain(self.allows.iter().map(|it| &it.rule))
    }

    /// The denies, then the routes, then the allows.
    pub fn into_rules(self) -> impl Iterator<Item = &'p Rule> {
        let routes = self.routes.into_iter().map(|it| &it.rule);
        self.denies.into_iter().chain(routes).chain(self.allows.into_iter().map(|it| &it.rule))
    }

    pub(super) fn meet(&self, asked: &RequestHead, method: &Method, reading: Reading) -> Met<'p> {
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
