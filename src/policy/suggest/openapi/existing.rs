//! Compares an operation with the rules that the config already has.
//!
//! The most specific rule takes a request, and a route comes before an allow. So a new rule can take
//! requests from an old one, and they would lose its approval, its `agents` or its secret. A drafted
//! rule is put in force only if it leaves the old rules as strict as they were.

use super::operations::Operation;
use super::paths::RulePath;
use crate::model::approval::Risk;
use crate::policy::Policy;
use crate::policy::rules::rule::{ClaimMode, EgressOptions, Rule};
use crate::protocol::host::HostPattern;

/// What the config means for an operation's rule.
pub enum Fit<'p> {
    /// The rule changes nothing that the config has decided.
    Free,
    /// The config already decides what happens to the operation, so it needs no rule.
    Covered,
    /// The rule would interfere with this one.
    Clashes(Clash, &'p Rule),
}

/// How a drafted rule would interfere with a rule of the config.
#[derive(Clone, Copy)]
pub enum Clash {
    /// The drafted rule would get requests that the old one now takes or refuses.
    TakesRequests,
    /// The old route's requests for this path would be refused, because the drafted route is more
    /// specific and lacks their method.
    BlocksRequests,
    /// The two paths differ in letter case, which the gateway refuses to tell apart.
    LetterCase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Deny,
    Route,
    Allow,
}

struct ExistingRule<'p> {
    rule: &'p Rule,
    kind: Kind,
    path: RulePath,
    /// Whether the rule restricts or changes its requests in a way that a drafted rule does not.
    has_settings: bool,
    /// Whether the rule has exactly the path and a method of one of the document's operations. Its
    /// parameters then match the paths of other operations only by accident.
    is_for_an_operation: bool,
}

/// The rules of a config, prepared for comparing with the operations of one document.
pub struct ExistingRules<'p>(Vec<ExistingRule<'p>>);

impl<'p> ExistingRules<'p> {
    pub fn new(policy: &'p Policy, operations: &[Operation]) -> Self {
        let denies = policy.denies.iter().map(|rule| (rule, Kind::Deny, false));
        let routes = policy.routes.iter().map(|route| {
            let has_settings = has_options(&route.egress)
                || route.claim == ClaimMode::Required
                || route.risk_rules.possible_risks().any(|risk| risk > Risk::Low);
            (&route.rule, Kind::Route, has_settings)
        });
        let allows = policy.allows.iter().map(|allow| {
            let has_settings = has_options(&allow.egress) || allow.tunnel || allow.record.is_some();
            (&allow.rule, Kind::Allow, has_settings)
        });
        let rules = denies.chain(routes).chain(allows).map(|(rule, kind, has_settings)| {
            let path = RulePath::from_pattern(&rule.path);
            let is_for_an_operation = operations.iter().any(|operation| {
                path.has_shape_of(&operation.path) && rule.methods.has(&operation.method)
            });
            ExistingRule { rule, kind, path, has_settings, is_for_an_operation }
        });
        Self(rules.collect())
    }

    pub fn fit(&self, operation: &Operation) -> Fit<'p> {
        let overlapping = self.0.iter().filter(|existing| {
            existing.path.overlaps(&operation.path) && existing.is_on_host_of(operation)
        });
        let mut fit = Fit::Free;
        for existing in overlapping {
            match existing.fit(operation) {
                Fit::Free => {}
                Fit::Covered => return Fit::Covered,
                clash @ Fit::Clashes(..) => fit = clash,
            }
        }
        fit
    }
}

impl<'p> ExistingRule<'p> {
    fn is_on_host_of(&self, operation: &Operation) -> bool {
        let (site, origin) = (&self.rule.site, &operation.server.base.origin);
        match self.kind {
            Kind::Deny => {
                site.pattern.matches(&origin.endpoint.host)
                    && site.covers(origin.scheme, origin.endpoint.port)
            }
            Kind::Route | Kind::Allow => site.serves(origin),
        }
    }

    /// Whether the rule applies only to some agents or to some of the requests on its path.
    fn is_conditional(&self) -> bool {
        self.rule.when.is_some() || !self.rule.agents.is_empty()
    }

    /// Whether a drafted rule of the same kind would win where the two overlap.
    fn is_less_specific_than(&self, operation: &Operation) -> bool {
        !matches!(self.rule.site.pattern, HostPattern::Exact(_))
            || operation.path.is_more_specific_than(&self.path)
    }

    /// Compares the rule with an operation whose host and path it overlaps.
    fn fit(&self, operation: &Operation) -> Fit<'p> {
        let is_write = !operation.method.is_safe();
        let covers = self.path.covers(&operation.path);
        let is_plain = !self.has_settings && !self.is_conditional();
        let clash_if = |condition, clash| match condition {
            true => Fit::Clashes(clash, self.rule),
            false => Fit::Free,
        };
        if !self.rule.methods.has(&operation.method) {
            let blocks = is_write
                && self.kind == Kind::Route
                && !self.is_for_an_operation
                && self.is_less_specific_than(operation);
            return clash_if(blocks, Clash::BlocksRequests);
        }
        // A deny wins over every drafted rule.
        if self.kind == Kind::Deny {
            return if covers && !self.is_conditional() { Fit::Covered } else { Fit::Free };
        }
        // A route only tightens a blanket allow. An allow for one path was chosen on purpose, as
        // for a search that is sent with POST.
        if is_write && self.kind == Kind::Allow {
            return clash_if(!(is_plain && self.path.is_prefix), Clash::TakesRequests);
        }
        // A plain route for `/users/{id}` can give up `/users/import`, which it was not meant for.
        let can_yield = is_plain && (self.kind == Kind::Allow || self.is_for_an_operation);
        let keeps_all = !is_write || !can_yield || self.path.has_shape_of(&operation.path);
        if covers && keeps_all {
            return match self.path.is_spelled_unlike(&operation.path) {
                true => Fit::Clashes(Clash::LetterCase, self.rule),
                false => Fit::Covered,
            };
        }
        let is_same_kind = is_write == (self.kind == Kind::Route);
        let loses = is_same_kind && self.is_less_specific_than(operation);
        clash_if(self.is_conditional() || (loses && !can_yield), Clash::TakesRequests)
    }
}

fn has_options(egress: &EgressOptions) -> bool {
    egress.allow_private
        || egress.rate.is_some()
        || !egress.set_headers.is_empty()
        || !egress.capabilities.is_empty()
}
