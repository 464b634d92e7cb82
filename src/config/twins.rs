//! An API may offer one effect twice, over REST and as a GraphQL mutation. Where a route has
//! `graphql_field`, the routes of its action type are twins, and a safeguard on one guards them all.
//! Otherwise an agent could get around an approval by choosing the other way in.

use std::collections::BTreeSet;

use super::{Lines, Problem};
use crate::model::approval::Risk;
use crate::policy::rules::rule::Route;

fn is_graphql(route: &Route) -> bool {
    route.rule.when.as_ref().is_some_and(|when| !when.condition.graphql_fields.is_empty())
}

/// Gives twins the same risk and capabilities, and warns of the safeguards that cannot be shared.
pub fn share_safeguards(routes: &mut [Route], lines: &Lines) -> Vec<Problem> {
    let types: BTreeSet<_> = routes
        .iter()
        .filter(|route| is_graphql(route))
        .map(|route| route.action_type.clone())
        .collect();
    let mut warnings = Vec::new();
    for action_type in types {
        let mut twins =
            Vec::from_iter(routes.iter_mut().filter(|route| route.action_type == action_type));
        warnings.extend(unshared(&twins, lines));
        share(&mut twins);
    }
    warnings
}

fn share(twins: &mut [&mut Route]) {
    let least = twins.iter().map(|route| route.stakes.risk).fold(Risk::Low, Risk::max);
    let most = twins.iter().flat_map(|route| route.stakes.possible()).fold(Risk::Low, Risk::max);
    let capabilities: BTreeSet<_> =
        twins.iter().flat_map(|route| route.passage.capabilities.clone()).collect();
    for route in twins {
        // A twin's `risk_when` reads fields that this route's requests lack, so it counts as met.
        let risk = if route.stakes.raised.is_empty() { most } else { least };
        route.stakes.risk = risk;
        route.stakes.raised.retain(|(_, raised)| *raised > risk);
        route.passage.capabilities = capabilities.iter().cloned().collect();
    }
}

fn unshared(twins: &[&mut Route], lines: &Lines) -> Option<Problem> {
    let (first, others) = twins.split_first()?;
    others.iter().find_map(|other| {
        let differences = [
            ("agents", other.rule.agents != first.rule.agents),
            ("claim", other.claim != first.claim),
            ("rate", other.passage.rate != first.passage.rate),
        ];
        let (field, _) = differences.into_iter().find(|(_, differs)| *differs)?;
        Some(Problem::new(
            lines.start_of(other.rule.line),
            format!(
                "this route and the one on line {} are two ways to do {}, but their `{field}` differs",
                first.rule.line, first.action_type
            ),
            "give every route of the type the same, or an agent can take the easier way",
        ))
    })
}
