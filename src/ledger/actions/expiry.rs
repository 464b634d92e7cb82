//! Stored responses expire. Their keys never do.

use std::time::Duration;

use crate::ledger::{Command, Draft, MAX_ACTIONS_PER_COMMAND, StoreResult, View};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, RunId};
use crate::model::time::Timestamp;

const MAX_SLACK: Duration = Duration::from_secs(3600);

/// Returns how long a response may stay past its retention, so that one event can discard many.
pub fn slack(retention: Duration) -> Duration {
    (retention / 10).min(MAX_SLACK)
}

/// The command that discards the candidates' responses that are older than `retention`.
pub struct ExpireResponses {
    pub candidates: Vec<ActionId>,
    pub retention: Duration,
}

impl Command for ExpireResponses {
    /// Whether any response was discarded.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        let mut action_ids = Vec::new();
        for id in &self.candidates {
            let kept = view.action(*id)?.and_then(|action| action.response);
            if kept.is_some_and(|kept| kept.since < now.minus(self.retention)) {
                action_ids.push(*id);
            }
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

/// Logs that the store no longer has these `show` fields or undos.
pub fn discard_attachments(digests: &[Digest], draft: &mut Draft) {
    for digests in digests.chunks(MAX_ACTIONS_PER_COMMAND).map(Vec::from) {
        draft.log(&RunId::system(), Origin::Deterministic, Fact::AttachmentsLost { digests });
    }
}
