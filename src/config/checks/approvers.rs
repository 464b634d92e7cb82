//! Warns of a route whose requests would wait for an approval that nobody can give.

use super::problem_with;
use crate::config::{LineIndex, Problem};
use crate::model::approval::Risk;
use crate::model::ids::Role;
use crate::model::text::WireName;
use crate::policy::Policy;

/// Returns one warning for each risk that some route can have and the operators cannot approve.
pub fn missing(policy: &Policy, lines: &LineIndex) -> Vec<Problem> {
    Risk::ALL.iter().filter_map(|risk| missing_for(*risk, policy, lines)).collect()
}

fn missing_for(risk: Risk, policy: &Policy, lines: &LineIndex) -> Option<Problem> {
    let route = policy
        .routes
        .iter()
        .find(|route| route.risk_rules.possible_risks().any(|own| own == risk))?;
    let roles = policy.approvals.roles_for(risk);
    if policy.can_fill(roles) {
        return None;
    }
    let names = roles.iter().map(Role::as_str).collect::<Vec<_>>().join(", ");
    let cause = format!(
        "nobody can approve this route's {risk} risk, which needs one operator for each of: {names}"
    );
    let fix = format!(
        "add [operators.NAME] tables with those roles, or set {risk} = 1 under [approvals]"
    );
    Some(problem_with(&route.rule, lines, cause, fix))
}
