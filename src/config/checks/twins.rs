//! Makes routes that perform the same effect equally hard to use.
//!
//! An API may offer one effect twice: GitHub merges a pull request over REST and by a GraphQL
//! mutation. If a route has `graphql_field`, all routes of its action type are called twins, and a
//! safeguard on one twin applies to all. Otherwise an agent could avoid an approval by using the other.

use std::collections::BTreeSet;

use super::problem_with;
use crate::config::{LineIndex, Problem};
use crate::model::approval::Risk;
use crate::policy::rules::rule::Route;

fn is_graphql(route: &Route) -> bool {
    route.rule.when.as_ref().is_some_and(|when| !when.condition.graphql_fields.is_empty())
}

/// Gives twins the same risk and capabilities, and warns of the safeguards that cannot be shared.
pub fn share_safeguards(routes: &mut [Route], lines: &LineIndex) -> Vec<Problem> {
    let types: BTreeSet<_> = routes
        .iter()
        .filter(|route| is_graphql(route))
        .map(|route| route.action_type.clone())
        .collect();
    let mut warnings = Vec::new();
    for action_type in types {
        let mut twins: Vec<_> =
            routes.iter_mut().filter(|route| route.action_type == action_type).collect();
        warnings.extend(unshared(&twins, lines));
        share(&mut twins);
    }
    warnings
}

fn share(twins: &mut [&mut Route]) {
    let highest_base = twins.iter().map(|route| route.risk_rules.risk).fold(Risk::Low, Risk::max);
    let highest_possible =
        twins.iter().flat_map(|route| route.risk_rules.possible_risks()).fold(Risk::Low, Risk::max);
    let capabilities: BTreeSet<_> =
        twins.iter().flat_map(|route| route.egress.capabilities.clone()).collect();
    for route in twins {
        // Another twin's `risk_when` reads fields that this route's requests do not have. So unless
        // this route has a `risk_when` of its own, assume that the other twin's conditions are met.
        let risk = if route.risk_rules.raised.is_empty() { highest_possible } else { highest_base };
        route.risk_rules.risk = risk;
        route.risk_rules.raised.retain(|(_, raised)| *raised > risk);
        route.egress.capabilities = capabilities.iter().cloned().collect();
    }
}

/// Returns a warning if the twins differ in a safeguard that cannot be copied from one to another.
fn unshared(twins: &[&mut Route], lines: &LineIndex) -> Option<Problem> {
    let (first, others) = twins.split_first()?;
    others.iter().find_map(|other| {
        let differences = [
            ("agents", other.rule.agents != first.rule.agents),
            ("claim", other.claim != first.claim),
            ("rate", other.egress.rate != first.egress.rate),
        ];
        let (field, _) = differences.into_iter().find(|(_, differs)| *differs)?;
        Some(problem_with(&other.rule, lines,
            format!(
                "this route and the one on line {} are two ways to do {}, but their `{field}` differs",
                first.rule.line, first.action_type
            ),
            "give every route of the type the same, or an agent can take the easier way",
        ))
    })
}
