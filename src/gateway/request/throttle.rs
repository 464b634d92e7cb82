//! How much of each rule's rate is used.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::rules::rule::{EgressOptions, Rule};

pub struct Throttle {
    began: Instant,
    /// By the rule's text, so that a reload forgets nothing.
    rested_at: Mutex<HashMap<String, Duration>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { began: Instant::now(), rested_at: Mutex::default() }
    }
}

impl Throttle {
    fn rested_at(&self) -> MutexGuard<'_, HashMap<String, Duration>> {
        self.rested_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admit(
        &self,
        policy: &Policy,
        rule: &Rule,
        passage: &EgressOptions,
    ) -> Result<(), Refusal> {
        let Some(rate) = passage.rate.or(policy.limits.rate) else { return Ok(()) };
        let name = format!("{rule} at {rate}");
        let mut all = self.rested_at();
        let rested_at = all.entry(name).or_default();
        *rested_at = rate.admit(*rested_at, self.began.elapsed()).map_err(|wait| {
            let reason = format!("the rule {rule} is past its rate of {rate}");
            let advice =
                "Nothing was sent. Try again after Retry-After, or raise the rule's `rate`.";
            Refusal::new(Code::RateLimited, reason, advice).retry_after(wait)
        })?;
        Ok(())
    }

    pub fn tidy(&self) {
        let now = self.began.elapsed();
        self.rested_at().retain(|_, rested_at| *rested_at > now);
    }
}
