//! Routes that can give one key must agree on whether it may be performed again. Otherwise a PUT
//! that repeats would reopen the key that a POST completed, and its failure would let the POST go twice.

use super::{Lines, Problem};
use crate::policy::rules::rule::{OnDuplicate, Route};

pub fn check_agreement(routes: &[Route], lines: &Lines) -> Result<(), Problem> {
    let repeats = |route: &Route| (route.on_duplicate == OnDuplicate::Send, route.repeat_after);
    let mut first_of_type = std::collections::HashMap::new();
    for route in routes.iter().filter(|route| !route.key_template.always_uses_fingerprint()) {
        let first = *first_of_type.entry(&route.action_type).or_insert(route);
        if repeats(route) != repeats(first) {
            return Err(Problem::new(
                lines.start_of(route.rule.line),
                format!(
                    "this route and the one on line {} can give the same key, but differ on when it may be sent again",
                    first.rule.line
                ),
                "give one an `action_type` of its own, or both the same `on_duplicate` and `repeat_after`",
            ));
        }
    }
    Ok(())
}
