//! Answers a request that resembles an earlier action: with a hold, with that action's response, or
//! by letting it go ahead with a warning.

use super::admission::Resemblance;
use super::dispatch_types::{Attempt, Dispatch, DispatchOutcome};
use super::duplicates::stored_response;
use crate::ledger::launches::RunningLaunch;
use crate::ledger::launches::holds::{self, HOLD_LIFETIME, Hold};
use crate::ledger::refusals::{self, subject_of};
use crate::ledger::{Draft, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::event::{Fact, Origin};
use crate::model::ids::Tenant;
use crate::model::recording::Attachment;
use crate::model::refusal::Subject;
use crate::model::repeat::{OnLookalike, PossibleRepeat};
use crate::model::time::Timestamp;
use crate::policy::keys::effect::Comparison;

/// A request, with the action that it resembles. If its route only warns, it has passed every other
/// admission check. Otherwise it may not have, and is never sent on this answer.
pub struct SuspectRequest<'a> {
    pub dispatch: &'a Dispatch,
    /// Outside a launch, only an earlier verdict makes a request a suspect.
    pub launch: Option<&'a RunningLaunch>,
    pub subject: &'a Subject,
    pub tenant: Option<&'a Tenant>,
    pub resemblance: &'a Resemblance,
    pub view: &'a dyn View,
    pub now: Timestamp,
}

impl SuspectRequest<'_> {
    /// Returns the request's answer, or `None` if its route only warns.
    pub fn answer(&self, draft: &mut Draft) -> StoreResult<Option<DispatchOutcome<Attempt>>> {
        Ok(Some(match self.resemblance.then {
            Some(OnLookalike::Warn) => return Ok(None),
            Some(OnLookalike::Hold) => self.hold(draft)?,
            Some(OnLookalike::Replay) | None => self.answer_as_earlier(draft)?,
        }))
    }

    /// Logs a resemblance that nobody is asked about.
    pub fn log_unheld(&self, then: OnLookalike, draft: &mut Draft) {
        draft.log(
            &self.dispatch.run,
            Origin::Deterministic,
            Fact::PossibleRepeat(self.payload(then)),
        );
    }

    fn payload(&self, then: OnLookalike) -> PossibleRepeat {
        let Resemblance { earlier, request, .. } = self.resemblance;
        let differences = |first| {
            let quoted = self.dispatch.effect.differences(first, self.tenant, self.view.salt());
            quoted.iter().map(|name| name.replace('`', "")).collect()
        };
        PossibleRepeat {
            action_id: self.subject.action_id,
            identity: self.subject.identity.clone(),
            launch: self.launch.map(RunningLaunch::number),
            earlier: earlier.id,
            request: *request,
            then,
            differences: earlier.signature.as_ref().map(differences).unwrap_or_default(),
            preview: None,
            expires_at: self.now.plus(HOLD_LIFETIME),
        }
    }

    fn hold(&self, draft: &mut Draft) -> StoreResult<DispatchOutcome<Attempt>> {
        let Dispatch { id, policy, effect, run, remainder, held_as_repeat, .. } = self.dispatch;
        // The dispatch's id salts the preview's digest, which goes in the log.
        let preview = || {
            let shown =
                serde_json::to_vec(&(id, effect.preview(policy, remainder.as_ref()?))).ok()?;
            Some(Attachment::new(shown.into()))
        };
        let hold =
            Hold { run, repeat: self.payload(OnLookalike::Hold), is_waiting: *held_as_repeat };
        Ok(match holds::log_hold(hold, preview, self.view, self.now, draft)? {
            Ok(()) => DispatchOutcome::Hold(refusals::possible_repeat(
                self.subject.clone(),
                &self.resemblance.earlier,
            )),
            Err(refusal) => DispatchOutcome::Refuse(refusal.about(self.subject.clone())),
        })
    }

    /// Answers as a duplicate of the earlier action would be answered. That counts as repeating it.
    fn answer_as_earlier(&self, draft: &mut Draft) -> StoreResult<DispatchOutcome<Attempt>> {
        let earlier: &Action = &self.resemblance.earlier;
        let subject = subject_of(earlier.identity.clone(), &self.dispatch.run, Some(earlier));
        match earlier.status {
            Status::InFlight => return Ok(DispatchOutcome::Wait(subject)),
            Status::Unknown => {
                return Ok(DispatchOutcome::Refuse(refusals::outcome_unknown(
                    subject, earlier, None,
                )));
            }
            Status::Compensated => {
                return Ok(DispatchOutcome::Refuse(refusals::claim_required(
                    subject,
                    Some(earlier.status),
                )));
            }
            Status::Completed | Status::Started | Status::Failed => {}
        }
        if let Some(then) = self.resemblance.then {
            self.log_unheld(then, draft);
        }
        if let Some(launch) = self.launch
            && let Some(effect) = launch.effect(earlier.id, self.view)?
        {
            launch.log_repeat(&effect, draft);
        }
        let compare =
            |first| self.dispatch.effect.compare_caller(first, self.tenant, self.view.salt());
        if earlier.signature.as_ref().map(compare) == Some(Comparison::OtherAccount) {
            return Ok(DispatchOutcome::Refuse(refusals::done_by_another_account(subject)));
        }
        let response = stored_response(earlier, &self.dispatch.policy, self.view, self.now)?;
        let may_replay = earlier.status == Status::Completed && self.dispatch.effect.is_replayable;
        Ok(match response.filter(|_| may_replay) {
            Some(response) => DispatchOutcome::Replay { subject, status: earlier.status, response },
            None => DispatchOutcome::Refuse(refusals::completed(subject, None)),
        })
    }
}
