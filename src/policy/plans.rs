//! What a plan may contain, and who must certify it: the `[plans]` table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Policy;
use super::access::approvals::ANYONE;
use crate::model::approval::Risk;
use crate::model::ids::{ActionType, Capability, Role};
use crate::model::plan::{CommandWords, Plan, Step};

const DEFAULT_COMMANDS: [&str; 10] = [
    "pytest",
    "python -m pytest",
    "python3 -m pytest",
    "python -m unittest",
    "python3 -m unittest",
    "cargo test",
    "go test",
    "npm test",
    "make test",
    "make check",
];
/// The options that a plan may add to an allowed command. Others, such as pytest's `-p` or cargo's
/// `--config`, can load code that the command would not otherwise run.
const HARMLESS_OPTIONS: [&str; 9] =
    ["-q", "-v", "-x", "--quiet", "--verbose", "--locked", "--offline", "--release", "--workspace"];
const DEFAULT_ROLES: [(&str, [&str; 2]); 4] = [
    ("install_deps", ["project_lead", "security_reviewer"]),
    ("network_access", ["project_lead", "security_reviewer"]),
    ("read_secrets", ["project_lead", "security_reviewer"]),
    ("publish_release", ["project_lead", "release_manager"]),
];

#[derive(Debug, PartialEq, Eq)]
pub struct PlanSettings {
    /// The commands that a plan may name, each of which it may extend with harmless words.
    pub commands: Vec<CommandWords>,
    /// The roles that must certify a plan which uses a capability.
    pub roles: BTreeMap<Capability, Vec<Role>>,
    /// How long a step keeps its scope after its last effect, unless a launch of its run is alive.
    pub lease: Duration,
    /// How long a plan's command may run.
    pub timeout: Duration,
    /// The types that have a route with `publishes`. All routes of such a type publish.
    pub publishing_types: BTreeSet<ActionType>,
}

impl Default for PlanSettings {
    fn default() -> Self {
        let roles = DEFAULT_ROLES.iter().filter_map(|(capability, roles)| {
            let roles = roles.iter().filter_map(|role| role.parse().ok());
            Some((capability.parse().ok()?, roles.collect()))
        });
        Self {
            commands: DEFAULT_COMMANDS.map(|line| line.split(' ').map(Into::into).collect()).into(),
            roles: roles.collect(),
            lease: Duration::from_secs(5 * 60),
            timeout: Duration::from_secs(30 * 60),
            publishing_types: BTreeSet::new(),
        }
    }
}

impl PlanSettings {
    /// Whether `words` are those of an allowed command, followed only by harmless ones.
    pub fn allows(&self, words: &[String]) -> bool {
        let mut rests = self.commands.iter().filter_map(|allowed| words.strip_prefix(&allowed[..]));
        rests.any(|rest| rest.iter().all(|word| is_harmless(word)))
    }

    pub fn publishes(&self, action_type: &ActionType) -> bool {
        self.publishing_types.contains(action_type)
    }
}

/// Whether a word is a harmless option, or a test's name or a path inside the project.
fn is_harmless(word: &str) -> bool {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "_-./:".contains(c));
    let stays_inside = !word.starts_with(['-', '/']) && word.split('/').all(|part| part != "..");
    HARMLESS_OPTIONS.contains(&word) || (is_plain && stays_inside)
}

impl Policy {
    /// Returns the highest risk that the step states, or that a request for one of its effects can have.
    pub fn risk_of(&self, step: &Step) -> Risk {
        let routes = step.effects.iter().flat_map(|effect| self.routes_of(&effect.action_type));
        routes.flat_map(|route| route.risk_rules.possible_risks()).fold(step.risk, Risk::max)
    }

    /// Returns the capabilities that the steps state, or that their routes need.
    pub fn capabilities_of<'a>(
        &'a self,
        steps: impl IntoIterator<Item = &'a Step>,
    ) -> BTreeSet<&'a Capability> {
        let of_step = |step: &'a Step| {
            let routes = step.effects.iter().flat_map(|effect| self.routes_of(&effect.action_type));
            routes.flat_map(|route| &route.egress.capabilities).chain(&step.capabilities)
        };
        steps.into_iter().flat_map(of_step).collect()
    }

    /// Returns the roles that must certify the plan: those for its capabilities, and those that
    /// approve its risks. If the config has operators, at least one of them must.
    pub fn roles_to_certify(&self, plan: &Plan) -> Vec<Role> {
        let risks: BTreeSet<_> = plan.steps.iter().map(|step| self.risk_of(step)).collect();
        let for_risks = risks.into_iter().map(|risk| self.approvals.roles_for(risk));
        let capabilities = self.capabilities_of(&plan.steps).into_iter();
        let for_capabilities =
            capabilities.filter_map(|capability| self.plans.roles.get(capability));
        let mut roles = union(for_capabilities.map(Vec::as_slice).chain(for_risks));
        if roles.is_empty() && !self.operators.is_empty() {
            roles.extend(ANYONE.parse::<Role>());
        }
        roles
    }

    /// Returns the roles for a plan that replaces one which `former` certified. They must agree too, or
    /// any operator could drop a review, unless the config no longer has people for them.
    pub fn roles_to_replace(&self, plan: &Plan, former: &[Role]) -> Vec<Role> {
        let own = self.roles_to_certify(plan);
        let is_anyone = |roles: &[Role]| matches!(roles, [role] if role.as_str() == ANYONE);
        let all = union([own.as_slice(), former].into_iter().filter(|roles| !is_anyone(roles)));
        if !all.is_empty() && self.can_fill(&all) { all } else { own }
    }
}

/// Returns each role as often as any one list has it. A list may name a role twice, for two people.
fn union<'a>(lists: impl Iterator<Item = &'a [Role]>) -> Vec<Role> {
    let mut roles: Vec<Role> = Vec::new();
    for list in lists {
        for role in list {
            let count_in = |roles: &[Role]| roles.iter().filter(|other| *other == role).count();
            if count_in(&roles) < count_in(list) {
                roles.push(role.clone());
            }
        }
    }
    roles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_matched_by_whole_words_and_gains_no_option_that_loads_code() {
        let allows = |line: &str| PlanSettings::default().allows(&shlex::split(line).unwrap());
        for line in ["pytest", "pytest -q tests/test_a.py::test_b", "go test ./..."] {
            assert!(allows(line), "{line}");
        }
        for line in [
            "pytest2",
            "./pytest",
            "python -c x",
            "cargo run",
            "pytest -p evil",
            "pytest @arguments",
            "pytest ../other",
            "pytest /etc",
            "make test CC=evil",
            "cargo test --config a",
        ] {
            assert!(!allows(line), "{line}");
        }
    }
}
