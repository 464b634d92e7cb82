//! Drafts rules from an OpenAPI 3.0 or 3.1 document, for `continuum init --openapi`.
//!
//! 1. [`Api::read`] lists the operations. It uses [`parse`] and [`document`] for the tree,
//!    [`servers`] and [`paths`] for each URL, [`parameters`] and [`schemas`] for what a write
//!    carries, and [`filter`] to select among them.
//! 2. [`draft`] compares each operation with the config in [`existing`], makes its rule in [`rules`],
//!    and writes it in [`text`].
//!
//! A rule that would be broader than its operation, or would loosen the config, is written
//! commented out, with the reason. The document is not trusted: see [`limits`].

mod document;
mod error;
mod existing;
mod filter;
pub mod limits;
mod operations;
mod parameters;
mod parse;
mod paths;
mod rules;
mod schemas;
mod servers;
mod text;

use std::collections::BTreeSet;

use crate::policy::Policy;
use crate::policy::rules::rule::Rule;
use existing::{Clash, ExistingRules, Fit};
pub use filter::Filter;
use operations::Operation;
pub use operations::{Api, Omitted};
pub use servers::BaseUrl;

/// How many other operations a comment names when a rule also matches them.
const MAX_NAMED_OPERATIONS: usize = 5;

/// The text to append to a config, and what it holds.
#[derive(Default)]
pub struct Draft {
    /// This is empty if there is nothing new.
    pub text: String,
    pub allows: u64,
    pub routes: u64,
    /// How many rules are written but not in force.
    pub commented_out: u64,
    /// How many selected operations the config already has a heading or a rule for.
    pub already_covered: u64,
    /// The base URLs of the rules that are in force.
    pub servers: BTreeSet<String>,
}

/// Why a rule is written commented out.
enum Obstacle<'a> {
    /// The rule's path matches more than the operation's does.
    Widened,
    /// The operation is on another host than the one that `--server` names.
    OtherServer,
    NamedLikeAWrite,
    /// The gateway cannot tell the operation from this one, which has a rule.
    SameRequests(&'a Operation),
    Config(Clash, &'a Rule),
}

/// Drafts rules for the selected operations that the config does not cover yet. `policy` is the
/// compiled config, and `has_heading` says whether its text has a given line.
pub fn draft(api: &Api, policy: &Policy, has_heading: impl Fn(&str) -> bool) -> Draft {
    let existing = ExistingRules::new(policy, &api.operations);
    let mut draft = Draft::default();
    let mut planned = Vec::new();
    let mut in_force = Vec::new();
    for operation in api.operations.iter().filter(|operation| operation.is_selected) {
        let is_drafted = has_heading(&text::heading(operation));
        let fit = if is_drafted { Fit::Covered } else { existing.fit(operation) };
        if matches!(fit, Fit::Covered) {
            draft.already_covered += 1;
            continue;
        }
        let obstacle = find_obstacle(operation, fit, &in_force);
        if obstacle.is_none() {
            in_force.push(operation);
        }
        planned.push((operation, obstacle));
    }
    if planned.is_empty() {
        return draft;
    }

    draft.text = text::introduction(&api.title);
    let mut used_types = policy.types.keys().map(ToString::to_string).collect();
    let without_rule = operations_without_rule(api, &in_force, &existing);
    for (operation, obstacle) in planned {
        let mut rule = rules::draft(operation, &mut used_types);
        rule.checks.extend(also_matches(operation, &without_rule));
        draft.text.push_str(&text::block(operation, &rule, obstacle.as_ref()));
        match (&obstacle, &operation.write) {
            (Some(_), _) => draft.commented_out += 1,
            (None, Some(_)) => draft.routes += 1,
            (None, None) => draft.allows += 1,
        }
    }
    draft.servers = in_force.iter().map(|operation| operation.server.base.to_string()).collect();
    draft
}

fn find_obstacle<'a>(
    operation: &Operation,
    fit: Fit<'a>,
    in_force: &[&'a Operation],
) -> Option<Obstacle<'a>> {
    if operation.path.is_widened {
        return Some(Obstacle::Widened);
    }
    if let Fit::Clashes(clash, rule) = fit {
        return Some(Obstacle::Config(clash, rule));
    }
    if operation.server.is_outside_override {
        return Some(Obstacle::OtherServer);
    }
    if rules::is_named_like_a_write(operation) {
        return Some(Obstacle::NamedLikeAWrite);
    }
    let twin = in_force.iter().find(|other| {
        other.path.has_shape_of(&operation.path) && other.shares_method_and_origin(operation)
    });
    twin.map(|other| Obstacle::SameRequests(other))
}

/// Lists the operations that have no rule of their own in force, in this draft or in the config.
fn operations_without_rule<'a>(
    api: &'a Api,
    in_force: &[&Operation],
    existing: &ExistingRules<'_>,
) -> Vec<&'a Operation> {
    let in_force = BTreeSet::from_iter(in_force.iter().copied().map(std::ptr::from_ref));
    let lacks_rule = |operation: &&Operation| {
        !in_force.contains(&std::ptr::from_ref(*operation))
            && !matches!(existing.fit(operation), Fit::Covered)
    };
    api.operations.iter().filter(lacks_rule).collect()
}

/// Returns a warning if an operation's rule would also admit operations that have no rule. For
/// example, the rule for `POST /users/{id}` admits `POST /users/purge`, whatever the filter says.
fn also_matches(operation: &Operation, without_rule: &[&Operation]) -> Option<String> {
    let mut admitted = without_rule.iter().filter(|other| {
        !std::ptr::eq(**other, operation)
            && operation.path.overlaps(&other.path)
            && operation.shares_method_and_origin(other)
            // `/users/me` does not admit `/users/{id}` in any sense that needs a warning.
            && (operation.path.covers(&other.path) || !other.path.covers(&operation.path))
            && !operation.path.is_spelled_unlike(&other.path)
    });
    let names = admitted.by_ref().take(MAX_NAMED_OPERATIONS).map(|other| other.name());
    let names = names.collect::<Vec<_>>().join(", ");
    let more = if admitted.next().is_some() { " and more" } else { "" };
    (!names.is_empty()).then(|| format!("this rule also matches requests for {names}{more}."))
}
