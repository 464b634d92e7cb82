//! Chooses among the rules for one host, given one method and one reading of the path.

use std::sync::Arc;

use http::Method;

use super::RequestHead;
use crate::policy::rules::rule::{Allow, EgressOptions, Route, Rule};
use crate::protocol::operation::Operation;
use crate::protocol::path::PathReading;

/// The rule that a request matches in one reading.
#[derive(Clone, Copy)]
pub(super) enum RuleMatch<'p> {
    Deny(&'p Rule),
    Route(&'p Arc<Route>),
    /// This route covers the request's path but does not accept the request, for example because of
    /// its method. It keeps a broader rule from taking the request, which is therefore refused.
    Shadowed(&'p Rule),
    Allow(&'p Arc<Allow>),
    /// The request only prepares for those that this route or allow is about.
    Preliminary(&'p Rule, &'p EgressOptions),
    Nothing,
}

impl RuleMatch<'_> {
    /// Returns the rule that lets the request out, if the match is a route or an allow.
    pub(super) fn egress_rule(&self) -> Option<&Rule> {
        match self {
            RuleMatch::Route(route) => Some(&route.rule),
            RuleMatch::Allow(allow) => Some(&allow.rule),
            RuleMatch::Preliminary(rule, _) => Some(rule),
            _ => None,
        }
    }

    /// Whether both matches let the request out under the very same rule.
    pub(super) fn has_same_egress_rule(&self, other: &Self) -> bool {
        self.egress_rule().zip(other.egress_rule()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }
}

/// The rules whose host pattern matches one host, in the config's order.
pub struct HostRules<'p> {
    pub(super) denies: Vec<&'p Rule>,
    pub(super) routes: Vec<&'p Arc<Route>>,
    pub(super) allows: Vec<&'p Arc<Allow>>,
}

impl<'p> HostRules<'p> {
    /// Lists the routes and then the allows, each with its egress options.
    pub(super) fn egress_options(&self) -> impl Iterator<Item = (&'p Rule, &'p EgressOptions)> {
        let routes = self.routes.iter().map(|route| (&route.rule, &route.egress));
        routes.chain(self.allows.iter().map(|allow| (&allow.rule, &allow.egress)))
    }

    /// Lists the routes and then the allows.
    pub fn egress_rules(&self) -> impl Iterator<Item = &'p Rule> {
        self.egress_options().map(|(rule, _)| rule)
    }

    /// Lists the denies, then the routes, then the allows.
    pub fn into_rules(self) -> impl Iterator<Item = &'p Rule> {
        let routes = self.routes.into_iter().map(|route| &route.rule);
        self.denies
            .into_iter()
            .chain(routes)
            .chain(self.allows.into_iter().map(|allow| &allow.rule))
    }

    /// Returns a deny that covers the request, or else the best route or allow.
    pub(super) fn find_match(
        &self,
        head: &RequestHead,
        method: &Method,
        reading: PathReading,
    ) -> RuleMatch<'p> {
        let deny_at = |(scheme, port)| {
            self.denies.iter().copied().find(|deny| {
                deny.site.covers(scheme, port)
                    && deny.is_for(head.agent.as_ref())
                    && deny.methods.has(method)
                    && head.fits(deny, reading)
            })
        };
        // A request can be made to look like MCP's handshake, and that must not get it past a route.
        let found = match self.best_egress_rule(head, method, reading) {
            routed @ (RuleMatch::Route(_) | RuleMatch::Shadowed(_)) if head.push().is_none() => {
                routed
            }
            best => self.rule_for_preliminary(head, reading).unwrap_or(best),
        };
        // A cleartext request may be sent on over TLS to another port, so denies are checked for
        // both where it was addressed and where it would go.
        let deny = deny_at((head.origin.scheme, head.origin.endpoint.port))
            .or_else(|| deny_at(found.egress_rule()?.site.outbound()));
        deny.map_or(found, RuleMatch::Deny)
    }

    /// Finds a rule under which MCP's handshake, or git's test of its credentials, may pass. That is
    /// any rule for the agent that lets a real call out at the same URL. One with credentials is
    /// preferred, since the server may want them from the start.
    fn rule_for_preliminary(
        &self,
        head: &RequestHead,
        reading: PathReading,
    ) -> Option<RuleMatch<'p>> {
        let operation = head.operation.as_deref().filter(|operation| operation.is_preliminary())?;
        let is_push = matches!(operation, Operation::Push(_));
        let routes = self.routes.iter().map(|route| (&route.rule, &route.egress, true));
        let allows = self.allows.iter().map(|allow| (&allow.rule, &allow.egress, false));
        let fitting = routes.chain(allows).filter(|(rule, _, is_route)| {
            let is_in_protocol = if is_push {
                (*is_route || rule.is_for_refs()) && rule.methods.has(&head.method)
            } else {
                rule.is_for_tools()
            };
            is_in_protocol
                && !head.is_websocket
                && rule.site.serves(&head.origin)
                && rule.path.matches(&head.path, reading)
                && rule.is_for(head.agent.as_ref())
        });
        let has_credentials =
            |egress: &EgressOptions| egress.sends_secrets() || egress.client_cert.is_some();
        let (rule, egress, _) = fitting.rev().max_by(|(a, a_egress, _), (b, b_egress, _)| {
            a.url_specificity(b).then(has_credentials(a_egress).cmp(&has_credentials(b_egress)))
        })?;
        Some(RuleMatch::Preliminary(rule, egress))
    }

    /// Returns the most specific route that matches or, if none does, the most specific allow.
    fn best_egress_rule(
        &self,
        head: &RequestHead,
        method: &Method,
        reading: PathReading,
    ) -> RuleMatch<'p> {
        let on_path = |rule: &Rule| rule.site.serves(&head.origin) && head.fits(rule, reading);
        // Among equally specific rules, prefer the request's own port, then its own scheme, then a
        // rule that names agents.
        let tie_break = |rule: &Rule| {
            let (scheme, port) = rule.site.outbound();
            (
                port == head.origin.endpoint.port,
                scheme == head.origin.scheme,
                !rule.agents.is_empty(),
            )
        };
        let order = |a: &Rule, b: &Rule| {
            head.specificity(a, b).then_with(|| tie_break(a).cmp(&tie_break(b)))
        };
        let is_for_agent = |rule: &Rule| rule.is_for(head.agent.as_ref());

        let routes = || self.routes.iter().copied().filter(|route| on_path(&route.rule));
        // A request is a side effect no matter which agent sends it. So a route for another agent
        // is still found here, and refuses a request that an allow might have let through
        // unguarded.
        let best = routes().filter(|route| route.rule.methods.has(method)).max_by(|a, b| {
            is_for_agent(&a.rule).cmp(&is_for_agent(&b.rule)).then_with(|| order(&a.rule, &b.rule))
        });
        let allows = self.allows.iter().copied().filter(|allow| {
            on_path(&allow.rule)
                && allow.rule.methods.has(method)
                && is_for_agent(&allow.rule)
                && (allow.websocket || !head.is_websocket)
        });
        let best_allow = || allows.clone().max_by(|a, b| order(&a.rule, &b.rule));
        let Some(route) = best else {
            return best_allow().map_or(RuleMatch::Nothing, RuleMatch::Allow);
        };
        // An allow for `lookup` or `get_*` makes an exception to a route for `*`.
        if head.naming(&route.rule).is_some()
            && let Some(allow) = best_allow()
            && let Some(exception) = head.naming(&allow.rule)
            && routes().all(|route| {
                allow.rule.url_specificity(&route.rule).is_ge()
                    && head.naming(&route.rule).is_some_and(|wider| exception.is_within(wider))
            })
        {
            return RuleMatch::Allow(allow);
        }
        if !is_for_agent(&route.rule) || head.is_websocket {
            return RuleMatch::Shadowed(&route.rule);
        }
        let narrower = routes().find(|other| head.specificity(&other.rule, &route.rule).is_gt());
        narrower.map_or(RuleMatch::Route(route), |other| RuleMatch::Shadowed(&other.rule))
    }
}
