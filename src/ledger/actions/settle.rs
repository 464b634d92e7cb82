//! A settlement: the gateway records the outcome of one attempt.

use super::dispatch::Attempt;
use super::doubt::as_of;
use crate::ledger::launches::RequestLaunch;
use crate::ledger::operator::undo::log_compensation;
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Cause, GrpcStatus, Settlement, Status};
use crate::model::event::{Fact, Origin, SettlementPayload};
use crate::model::ids::RunId;
use crate::model::recording::Attachment;
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::model::undo::UndoRequest;

/// The command that settles an attempt.
///
/// It is safe to run twice, so a caller that cannot tell whether the commit landed just retries.
/// For an attempt that was not sent, it is also safe if the dispatch itself never landed.
#[derive(Clone, Debug)]
pub struct Settle {
    pub attempt: Attempt,
    pub outcome: Settlement,
    pub cause: Cause,
    pub http_status: Option<u16>,
    pub grpc_status: Option<GrpcStatus>,
    pub external_id: Option<String>,
    pub response: Option<StoredResponse>,
    /// The request that would reverse the effect, if it has completed.
    pub undo: Option<UndoRequest>,
}

impl Settle {
    /// Settles an attempt that got no answer. Unless it never left, its outcome is unknown.
    pub fn unanswered(attempt: Attempt, cause: Cause) -> Self {
        let outcome = if cause == Cause::Unsent { Settlement::Retry } else { Settlement::Unknown };
        Self {
            attempt,
            outcome,
            cause,
            http_status: None,
            grpc_status: None,
            external_id: None,
            response: None,
            undo: None,
        }
    }
}

impl Command for Settle {
    /// The action's status afterwards, or `None` if its dispatch never landed.
    type Outcome = Option<Status>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Option<Status>> {
        let Attempt { subject, number, signature, is_resend, .. } = &self.attempt;
        let Some(action) = view.action(subject.action_id)? else { return Ok(None) };
        let (outcome, status) = match self.outcome {
            Settlement::Completed => (Settlement::Completed, Status::Completed),
            // A resend that is refused or unsent says nothing of the attempt before it.
            _ if *is_resend => (Settlement::Unknown, Status::Unknown),
            Settlement::Unknown => (Settlement::Unknown, Status::Unknown),
            Settlement::Failed => (Settlement::Failed, Status::Failed),
            Settlement::Retry => (Settlement::Retry, Status::Started),
        };
        let is_current = action.dispatch_id == Some(self.attempt.id);
        let is_news = match outcome {
            // A second attempt's success changes no row, but the log must show that it happened.
            Settlement::Completed => action.completed_by != Some(*number),
            _ => is_current && action.status.holds_key(),
        };
        if !is_news {
            // The key has since been opened for a repeat, whose status says nothing of this attempt.
            if action.has_outlived(*number) {
                return Ok(Some(status));
            }
            return Ok(Some(as_of(action, view, now).status));
        }

        // The response of the first success is the one that duplicates get.
        let is_kept = action.completed_by.is_none()
            && !action.has_outlived(*number)
            && matches!(status, Status::Completed | Status::Failed);
        let response = self.response.as_ref().filter(|_| is_kept);
        let undo = self.undo.as_ref().filter(|_| is_kept);
        let settled = SettlementPayload {
            attempt: *number,
            outcome,
            cause: self.cause,
            http_status: self.http_status,
            grpc_status: self.grpc_status,
            response: response.map(StoredResponse::digest),
            external_id: self.external_id.clone(),
            request: (!is_current).then(|| signature.clone()),
            undo: undo
                .map(|undo| draft.attach(Attachment::of_json(undo, self.attempt.id, view.salt()))),
        };
        draft.log(
            &subject.run_id,
            Origin::Deterministic,
            Fact::ActionSettled(Steps::after(action.id, Some(&action)).next(settled)),
        );
        if status == Status::Completed {
            log_compensation(&action, view, draft)?;
        }
        // A launch that resent an earlier launch's effect has repeated it only now that it is done.
        if *is_resend
            && status == Status::Completed
            && let Some(launch) =
                RequestLaunch::find(&subject.run_id, self.attempt.launch, view)?.running()
            && let Some(effect) = launch.effect(action.id, view)?
        {
            launch.log_repeat(&effect, draft);
        }
        draft.response = response.map(|response| (action.id, response.clone()));
        Ok(Some(status))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.attempt.subject.run_id)
    }
}
