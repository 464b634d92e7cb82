//! Stored responses expire. Their keys never do.

use std::time::Duration;

use crate::ledger::{Command, Draft, MAX_ACTIONS_PER_COMMAND, StoreResult, View};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, RunId};
use crate::model::time::Timestamp;

const MAX_SLACK: Duration = Duration::from_secs(3600);

/// How long the oldest response waits past its time, so that many leave in one event.
pub fn slack(retention: Duration) -> Duration {
    (retention / 10).min(MAX_SLACK)
}

pub struct ExpireResponses {
    pub candidates: Vec<ActionId>,
    pub retention: Duration,
}

impl Command for ExpireResponses {
    /// Whether any response left.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        let mut action_ids = Vec::new();
        for id in &self.candidates {
            let kept = view.action(*id)?.and_then(|action| action.response);
            action_ids.extend(kept.filter(|it| it.since < now.minus(self.retention)).map(|_| *id));
        }
        discard_responses(&action_ids, draft);
        Ok(!action_ids.is_empty())
    }
}

/// Logs that these actions no longer have a stored response.
pub fn discard_responses(action_ids: &[ActionId], draft: &mut Draft) {
    for action_ids in action_ids.chunks(MAX_ACTIONS_PER_COMMAND).map(Vec::from) {
        draft.log(&RunId::system(), Origin::Deterministic, Fact::ResponsesExpired { action_ids });
    }
}
