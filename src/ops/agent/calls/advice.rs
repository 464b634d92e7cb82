//! The mailbox: the call with which an agent takes the watcher's advice.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AnswerError, Call, CallContext};
use crate::ledger::rows::RaisedAdvisory;
use crate::ledger::runs::watch::{self, TakeAdvisory, WatcherRole};
use crate::model::advisory::{Category, Severity};
use crate::model::ids::RunId;
use crate::ops::watch::{AgentState, Watcher, outdated_advisories};
use crate::watch::wording::for_agent;

/// The most cycles that one call waits for.
const MAX_CYCLES: usize = 20;

/// Ask whether the run seems to be going wrong, or has forgotten something. Each advisory is given once.
#[derive(Deserialize, JsonSchema)]
pub struct TakeAdvice {
    /// The default is the newest open run.
    run_id: Option<RunId>,
    /// Set this when you think that the work is done, to hear of what is left undone.
    #[serde(default)]
    finished: bool,
}

/// The most severe advisory that was waiting, if any was.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AdviceReply {
    /// The run, or null if no run is open.
    run_id: Option<RunId>,
    pub advisory: Option<Advice>,
    /// True if the watcher has failed or is behind, so that having no advisory proves nothing.
    pub watcher_failed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    id: u64,
    category: Category,
    severity: Severity,
    pub message: String,
    /// The sequences of the run's events that show it.
    evidence: Vec<u64>,
    /// The sequence of the event that records this delivery.
    receipt: u64,
}

impl Advice {
    fn of(RaisedAdvisory { id, advisory, receipt, .. }: RaisedAdvisory) -> Option<Self> {
        Some(Self {
            id,
            category: advisory.category,
            severity: advisory.severity,
            message: for_agent(&advisory),
            evidence: advisory.evidence,
            receipt: receipt?.sequence,
        })
    }
}

impl Call for TakeAdvice {
    type Reply = AdviceReply;

    fn answer(self, context: &CallContext) -> Result<AdviceReply, AnswerError> {
        let Some(run) = context.run_or_newest(self.run_id)? else {
            return Ok(AdviceReply::default());
        };
        let CallContext { store, policy, .. } = context;
        let watcher =
            Watcher { store: store.clone(), policy: policy.clone(), role: WatcherRole::Passing };
        let agent = if self.finished { AgentState::Finished } else { AgentState::Working };
        let is_current = watcher.catch_up(&run, agent, MAX_CYCLES).unwrap_or(false);
        let has_judge = policy.watch_settings().judge.is_some();
        let has_fault = watch::find(&run, &*context.snapshot()?)?.fault(has_judge).is_some();
        // A log that cannot be read has already been reported as a fault.
        let outdated = outdated_advisories(&*context.snapshot()?, &run, policy).unwrap_or_default();
        let advisory =
            store.run_blocking(TakeAdvisory { run: run.clone(), outdated })?.and_then(Advice::of);
        Ok(AdviceReply { run_id: Some(run), advisory, watcher_failed: has_fault || !is_current })
    }
}
