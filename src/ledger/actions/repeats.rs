//! Repeats that are meant: when `on_duplicate = "send"` or `repeat_after` lets a key go again.

use crate::model::action::{Action, Status};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::rules::rule::{OnDuplicate, Route};

/// Whether `route` may perform the key again although this action is completed or in doubt. A
/// doubt is passed over only if a state-setting write left it. Time alone never frees one.
pub fn may_repeat(route: &Route, action: &Action, now: Timestamp) -> bool {
    match action.status {
        Status::Completed => route.repeats_after(action.completed_at().until(now)),
        _ => action.blocks_nothing() && route.on_duplicate == OnDuplicate::Send,
    }
}

/// Does the same as [`may_repeat`] for a claim. A claim does not say which route will send it, so
/// every route of the type must allow the repeat.
pub fn may_claim_again(policy: &Policy, action: &Action, now: Timestamp) -> bool {
    let mut routes = policy.routes_of(&action.identity.action_type).peekable();
    routes.peek().is_some() && routes.all(|route| may_repeat(route, action, now))
}
