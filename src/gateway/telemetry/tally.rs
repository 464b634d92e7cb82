//! What one command's requests came to, for the summary that `exec` ends with.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::access_log::Handling;
use crate::model::action::Cause;
use crate::model::refusal::{Code, Refusal};

const MAX_REASONS: usize = 5;

#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Clone, Default, Serialize)]
pub struct Counts {
    /// Guarded requests that left, or may have.
    pub sent: u64,
    /// Those of them that have no outcome yet.
    #[serde(skip)]
    pub in_flight: u64,
    pub replayed: u64,
    pub refused: u64,
    /// Requests and tunnels that passed unguarded.
    pub allowed: u64,
    /// The first few different ones.
    pub refusals: Vec<Reason>,
}

#[derive(Clone, Serialize)]
pub struct Reason {
    pub code: Code,
    pub reason: String,
    pub count: u64,
}

impl Tally {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counts(&self) -> Counts {
        self.lock().clone()
    }

    pub fn dispatched(&self) {
        let mut counts = self.lock();
        counts.sent += 1;
        counts.in_flight += 1;
    }

    pub fn settled(&self, cause: Cause) {
        let mut counts = self.lock();
        counts.sent -= u64::from(cause == Cause::Unsent);
        counts.in_flight -= 1;
    }

    /// `handling` is how far the request got before any refusal.
    pub fn answered(&self, handling: Handling, refusal: Option<&Refusal>) {
        let mut counts = self.lock();
        match (refusal.filter(|refusal| refusal.code != Code::UpstreamFailed), handling) {
            (Some(refusal), _) => counts.refuse(refusal),
            (None, Handling::Replayed) => counts.replayed += 1,
            (None, Handling::Allowed | Handling::Learned | Handling::Tunnelled) => {
                counts.allowed += 1
            }
            (None, _) => {}
        }
    }
}

impl Counts {
    fn refuse(&mut self, refusal: &Refusal) {
        self.refused += 1;
        if let Some(known) = self.refusals.iter_mut().find(|it| it.reason == refusal.reason) {
            known.count += 1;
        } else if self.refusals.len() < MAX_REASONS {
            self.refusals.push(Reason {
                code: refusal.code,
                reason: refusal.reason.clone(),
                count: 1,
            });
        }
    }
}
