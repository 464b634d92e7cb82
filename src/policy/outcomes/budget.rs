//! Attempt budgets: how many times one key may be sent. Only sends that may have been performed
//! count.

use std::collections::BTreeMap;

use crate::model::ids::ActionType;
use crate::policy::Policy;
use crate::policy::rules::rule::{OnDuplicate, Route};

const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// The contents of `budgets.json`: a default budget, and one for each listed action type.
#[derive(Debug, Default)]
pub struct Budgets {
    pub default: Option<u32>,
    pub types: BTreeMap<ActionType, u32>,
}

impl Budgets {
    fn of(&self, action_type: &ActionType) -> u32 {
        self.types.get(action_type).copied().or(self.default).unwrap_or(DEFAULT_MAX_ATTEMPTS)
    }
}

/// The budget of a key that may be sent any number of times.
pub const UNLIMITED: u32 = u32::MAX;

impl Policy {
    /// Returns the budget of a key on this route. A route with `on_duplicate = "send"` only sets a
    /// state, so it has no limit unless it gives `max_attempts`.
    pub fn route_budget(&self, route: &Route) -> u32 {
        if route.on_duplicate == OnDuplicate::Send {
            return route.max_attempts.unwrap_or(UNLIMITED);
        }
        route.max_attempts.unwrap_or_else(|| self.budgets.of(&route.action_type))
    }

    /// Returns the largest budget among the type's routes, because a claim does not say which route
    /// its request will take.
    pub fn type_budget(&self, action_type: &ActionType) -> u32 {
        let budgets = self.routes_of(action_type).map(|route| self.route_budget(route));
        budgets.max().unwrap_or_else(|| self.budgets.of(action_type))
    }

    /// Lists the routes that have this action type.
    pub fn routes_of(&self, action_type: &ActionType) -> impl Iterator<Item = &Route> {
        self.routes.iter().map(AsRef::as_ref).filter(move |route| route.action_type == *action_type)
    }
}
