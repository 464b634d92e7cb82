//! Enforces each rule's `rate`.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::ids::AgentName;
use crate::model::rate::{Rate, RateUse};
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::rules::rule::{EgressOptions, Rule};

/// Tracks how much of each rule's rate is used, in this process.
pub struct Throttle {
    started: Instant,
    /// The key is the text of the rule and its rate, so that a reload does not reset the count.
    uses: Mutex<HashMap<String, RateUse>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { started: Instant::now(), uses: Mutex::default() }
    }
}

/// A request that is past its rule's rate.
#[derive(Debug, thiserror::Error)]
#[error("the rule {rule} is past its rate of {rate}{}", if *.is_shared { ", or the agent's share of it" } else { "" })]
pub struct PastRate {
    rule: String,
    rate: Rate,
    is_shared: bool,
    pub wait: Duration,
}

impl From<PastRate> for Refusal {
    fn from(past: PastRate) -> Self {
        let advice = "Nothing was sent. Try again after Retry-After, or raise the rule's `rate`.";
        Self::new(Code::RateLimited, past.to_string(), advice).retry_after(past.wait)
    }
}

impl Throttle {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, RateUse>> {
        self.uses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one request of `agent` against the rule's rate, unless the rate is used up.
    pub fn admit(
        &self,
        policy: &Policy,
        rule: &Rule,
        options: &EgressOptions,
        agent: Option<&AgentName>,
    ) -> Result<(), PastRate> {
        let Some(rate) = options.rate.or(policy.limits.rate) else { return Ok(()) };
        let sharer = policy.sharer(agent);
        let key = format!("{rule} at {rate}");
        let admitted =
            rate.admit(self.lock().entry(key).or_default(), sharer, self.started.elapsed());
        admitted.map_err(|wait| PastRate {
            rule: rule.to_string(),
            rate,
            is_shared: sharer.is_some(),
            wait,
        })
    }

    /// Forgets the rules whose past requests no longer count.
    pub fn prune(&self) {
        let now = self.started.elapsed();
        self.lock().retain(|_, used| !used.is_rested(now));
    }
}
