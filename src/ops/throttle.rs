//! Enforces each rule's `rate`.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::rules::rule::{EgressOptions, Rule};

/// Tracks how much of each rule's rate is used, in this process.
pub struct Throttle {
    started: Instant,
    /// For each rule, how long after `started` its past requests stop counting against its rate.
    /// The key is the text of the rule and its rate, so that a reload does not reset the count.
    replenished_at: Mutex<HashMap<String, Duration>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { started: Instant::now(), replenished_at: Mutex::default() }
    }
}

impl Throttle {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Duration>> {
        self.replenished_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one request against the rule's rate, or refuses the request if the rate is used up.
    pub fn admit(
        &self,
        policy: &Policy,
        rule: &Rule,
        options: &EgressOptions,
    ) -> Result<(), Refusal> {
        let Some(rate) = options.rate.or(policy.limits.rate) else { return Ok(()) };
        let key = format!("{rule} at {rate}");
        let mut rules = self.lock();
        let replenished_at = rules.entry(key).or_default();
        *replenished_at = rate.admit(*replenished_at, self.started.elapsed()).map_err(|wait| {
            let reason = format!("the rule {rule} is past its rate of {rate}");
            let advice =
                "Nothing was sent. Try again after Retry-After, or raise the rule's `rate`.";
            Refusal::new(Code::RateLimited, reason, advice).retry_after(wait)
        })?;
        Ok(())
    }

    /// Forgets the rules whose past requests no longer count.
    pub fn prune(&self) {
        let now = self.started.elapsed();
        self.lock().retain(|_, replenished_at| *replenished_at > now);
    }
}
