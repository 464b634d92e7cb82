//! Checks on values that were each read without error, but are unsafe or useless together.

pub mod approvers;
pub mod conflicts;
pub mod outdated;
pub mod repeats;
pub mod route;
pub mod twins;

use super::{LineIndex, Problem};
use crate::policy::rules::rule::Rule;

/// Returns a problem that points at the first line of `rule`.
fn problem_with(
    rule: &Rule,
    lines: &LineIndex,
    cause: impl Into<String>,
    fix: impl Into<String>,
) -> Problem {
    Problem::new(lines.start_of(rule.line), cause, fix)
}
