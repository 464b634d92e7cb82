//! Counts the requests of one command, for the summary that `exec` prints at its end.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::handling::Handling;
use crate::model::action::{Cause, Settlement};
use crate::model::ids::{ActionType, Key};
use crate::model::refusal::{Code, Refusal};
use crate::ops::operator::report::Shown;
use crate::policy::keys::effect::Effect;

const MAX_REASONS: usize = 5;
const MAX_REHEARSED: usize = 10_000;

/// The running counts, shared between the gateway and `exec`.
#[derive(Default)]
pub struct RequestTally(Mutex<RequestCounts>);

/// How many of a command's requests ended in each way.
#[derive(Clone, Default, Serialize)]
pub struct RequestCounts {
    /// Guarded requests that were sent, or may have been.
    pub sent: u64,
    /// The requests among `sent` that have no outcome yet.
    #[serde(skip)]
    pub in_flight: u64,
    /// The requests among `sent` whose outcome was left unknown.
    #[serde(skip)]
    pub doubted: u64,
    pub replayed: u64,
    pub refused: u64,
    /// Requests and tunnels that passed unguarded.
    pub allowed: u64,
    /// The first few distinct reasons for refusal.
    pub refusals: Vec<RefusalCount>,
    /// In a dry run, what would have become of each guarded request.
    #[serde(skip)]
    pub rehearsed: Vec<Rehearsed>,
    /// How many more there were than [`MAX_REHEARSED`].
    #[serde(skip)]
    pub unlisted: u64,
}

/// One guarded request of a dry run.
#[derive(Clone, Serialize)]
pub struct Rehearsed {
    pub verdict: RehearsedVerdict,
    pub action_type: ActionType,
    pub key: Key,
    pub shown: Shown,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RehearsedVerdict {
    Send,
    Hold,
    Replay,
    Refuse,
}

impl Rehearsed {
    pub fn of(effect: &Effect, verdict: RehearsedVerdict, reason: Option<String>) -> Self {
        let shown =
            effect.details.shown.iter().map(|field| (field.name.clone(), field.value.clone()));
        let action_type = effect.route.action_type.clone();
        Self { verdict, action_type, key: effect.key.clone(), shown: shown.collect(), reason }
    }

    /// Describes a request that the ledger has answered itself. Returns `None` for one that it let
    /// through, which was listed at that point.
    pub fn of_answered(effect: &Effect, answer: Result<Handling, &Refusal>) -> Option<Self> {
        let verdict = match answer.map_err(|refusal| refusal.code) {
            Ok(Handling::Example) | Err(Code::DryRun) => return None,
            Ok(_) => RehearsedVerdict::Replay,
            Err(Code::PossibleRepeat) => RehearsedVerdict::Hold,
            Err(_) => RehearsedVerdict::Refuse,
        };
        Some(Self::of(effect, verdict, answer.err().map(|refusal| refusal.reason.clone())))
    }
}

/// A reason for refusal, and how many requests were refused for it.
#[derive(Clone, Serialize)]
pub struct RefusalCount {
    pub code: Code,
    pub reason: String,
    pub count: u64,
}

impl RequestTally {
    fn lock(&self) -> MutexGuard<'_, RequestCounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a copy of the counts so far.
    pub fn counts(&self) -> RequestCounts {
        self.lock().clone()
    }

    /// Adds a request to a dry run's list.
    pub fn list(&self, request: Rehearsed) {
        let mut counts = self.lock();
        if counts.rehearsed.len() < MAX_REHEARSED {
            counts.rehearsed.push(request);
        } else {
            counts.unlisted += 1;
        }
    }

    /// Counts a guarded request that is about to be sent.
    pub fn count_dispatch(&self) {
        let mut counts = self.lock();
        counts.sent += 1;
        counts.in_flight += 1;
    }

    /// Notes that a dispatched request has its outcome. If no byte of it left, it no longer counts
    /// as sent.
    pub fn count_settlement(&self, outcome: Settlement, cause: Cause) {
        let mut counts = self.lock();
        counts.doubted += u64::from(outcome == Settlement::Unknown);
        if cause == Cause::Unsent {
            counts.sent -= 1;
        }
        counts.in_flight -= 1;
    }

    /// Counts a finished request. `handling` is how far the request got before any refusal. A
    /// request that failed upstream was let through, so it does not count as refused.
    pub fn count_request(&self, handling: Handling, refusal: Option<&Refusal>) {
        let mut counts = self.lock();
        match (
            refusal.filter(|refusal| !matches!(refusal.code, Code::UpstreamFailed | Code::DryRun)),
            handling,
        ) {
            (Some(refusal), _) => counts.count_refusal(refusal),
            (None, Handling::Replayed) => counts.replayed += 1,
            (None, Handling::Allowed | Handling::Learned | Handling::Tunnelled) => {
                counts.allowed += 1
            }
            (None, _) => {}
        }
    }
}

impl RequestCounts {
    fn count_refusal(&mut self, refusal: &Refusal) {
        self.refused += 1;
        if let Some(known) = self.refusals.iter_mut().find(|known| known.reason == refusal.reason) {
            known.count += 1;
        } else if self.refusals.len() < MAX_REASONS {
            self.refusals.push(RefusalCount {
                code: refusal.code,
                reason: refusal.reason.clone(),
                count: 1,
            });
        }
    }
}
