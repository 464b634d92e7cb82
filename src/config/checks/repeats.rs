//! Checks that routes which can produce the same key agree on when that key may be sent again.
//!
//! Suppose that a POST route never repeats and a PUT route of the same type always does. The PUT
//! would reopen a key that the POST had completed. If the PUT then failed, the key would be free,
//! and the POST could be sent a second time.

use std::collections::HashMap;

use super::problem_with;
use crate::config::{LineIndex, Problem};
use crate::policy::rules::rule::{OnDuplicate, Route};

pub fn check_agreement(routes: &[Route], lines: &LineIndex) -> Result<(), Problem> {
    let repetition = |route: &Route| (route.on_duplicate == OnDuplicate::Send, route.repeat_after);
    let mut first_of_type = HashMap::new();
    // A key that always holds the request's fingerprint cannot come from a different request.
    for route in routes.iter().filter(|route| !route.key_template.always_uses_fingerprint()) {
        let first = *first_of_type.entry(&route.action_type).or_insert(route);
        if repetition(route) != repetition(first) {
            let cause = format!(
                "this route and the one on line {} can give the same key, but differ on when it may be sent again",
                first.rule.line
            );
            let fix = "give one an `action_type` of its own, or both the same `on_duplicate` and `repeat_after`";
            return Err(problem_with(&route.rule, lines, cause, fix));
        }
    }
    Ok(())
}
