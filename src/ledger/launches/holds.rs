//! Holds a possible repeat until a person says whether it is the earlier effect.

use std::time::Duration;

use crate::ledger::actions::doubt::current;
use crate::ledger::rows::{HeldRepeat, HeldRepeatRow, RepeatAnswer, RepeatAnswerRow};
use crate::ledger::{Command, Draft, Steps, StoreResult, View, refusals};
use crate::model::action::Status;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin, WithdrawalPayload};
use crate::model::ids::{ActionId, ActionType, RunId};
use crate::model::recording::Attachment;
use crate::model::refusal::Refusal;
use crate::model::repeat::{PossibleRepeat, RepeatResolution, RepeatVerdict};
use crate::model::time::Timestamp;

/// How many possible repeats of one run may wait for a person.
const MAX_HOLDS: usize = 100;
/// The longest that a hold is listed. The agent's next try lists it again.
pub const HOLD_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Returns the answer that was given for exactly this request, if there is one.
pub fn answer_for(
    run: &RunId,
    action_id: ActionId,
    request: impl Fn() -> Digest,
    view: &dyn View,
) -> StoreResult<Option<RepeatAnswer>> {
    let answer = view.get::<RepeatAnswerRow>(&(run.clone(), action_id))?;
    Ok(answer.filter(|answer| answer.request == request()))
}

/// A request that is to be held.
pub struct Hold<'a> {
    pub run: &'a RunId,
    pub repeat: PossibleRepeat,
    /// True when a held request asks again. It then replaces no other request's hold on its key, or
    /// two such requests would take turns in the log.
    pub is_waiting: bool,
}

/// Logs that a request is held, unless the log says so already. The error is the refusal for a run
/// that has too many holds.
pub fn log_hold(
    Hold { run, repeat, is_waiting }: Hold<'_>,
    preview: impl FnOnce() -> Option<Attachment>,
    view: &dyn View,
    now: Timestamp,
    draft: &mut Draft,
) -> StoreResult<Result<(), Refusal>> {
    let holds = view.list_group::<HeldRepeatRow, _, _>(run)?;
    let is_same = |held: &PossibleRepeat| {
        (held.request, held.launch) == (repeat.request, repeat.launch) && now <= held.expires_at
    };
    match holds.iter().find(|held| held.repeat.action_id == repeat.action_id) {
        Some(held) if is_same(&held.repeat) && held.repeat.earlier == repeat.earlier => {
            return Ok(Ok(()));
        }
        Some(held) if is_waiting && !is_same(&held.repeat) => return Ok(Ok(())),
        None if holds.len() >= MAX_HOLDS => {
            return Ok(Err(refusals::too_many_holds(MAX_HOLDS)));
        }
        _ => {}
    }
    let preview = preview().map(|preview| draft.attach(preview));
    draft.log(
        run,
        Origin::Deterministic,
        Fact::PossibleRepeat(PossibleRepeat { preview, ..repeat }),
    );
    Ok(Ok(()))
}

/// Records a person's verdict on a held request.
pub struct ResolveRepeat {
    pub run: RunId,
    /// The digest of the request that the person was shown.
    pub request: Digest,
    pub resolution: RepeatResolution,
}

/// Why a verdict on a possible repeat was not recorded.
#[derive(Debug, thiserror::Error)]
pub enum RepeatVerdictError {
    #[error(
        "no request for it is held as a possible repeat; `continuum repeats` lists those that are"
    )]
    NotHeld,
    #[error(
        "another request for its key has been held since; look at that one with `continuum repeats`"
    )]
    Replaced,
    #[error("there is no action {0}; `continuum repeats` names the earlier one")]
    NoEarlier(ActionId),
    #[error("{0} is a {1}, or another tenant's, so this request cannot be the same effect")]
    OtherKind(ActionId, ActionType),
    #[error("{0} is {1}, so there is no effect for this request to repeat; use --different")]
    NotPerformed(ActionId, Status),
}

impl Command for ResolveRepeat {
    type Outcome = Result<(), RepeatVerdictError>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { run, request, resolution } = self;
        let Some(held) = view.get::<HeldRepeatRow>(&(run.clone(), resolution.action_id))? else {
            return Ok(Err(RepeatVerdictError::NotHeld));
        };
        if held.repeat.request != *request {
            return Ok(Err(RepeatVerdictError::Replaced));
        }
        if let RepeatVerdict::SameAs(earlier) = resolution.verdict {
            if let Err(error) = check_earlier(&held, earlier, view, now)? {
                return Ok(Err(error));
            }
            withdraw_unused_claim(resolution.action_id, view, draft)?;
        }
        draft.log(run, Origin::Human, Fact::RepeatResolved(resolution.clone()));

        if resolution.verdict == RepeatVerdict::AllDifferent {
            for HeldRepeat { repeat, .. } in view.list_group::<HeldRepeatRow, _, _>(run)? {
                if repeat.launch == held.repeat.launch && repeat.action_id != resolution.action_id {
                    let verdict = RepeatVerdict::Different;
                    let also = RepeatResolution {
                        action_id: repeat.action_id,
                        verdict,
                        ..resolution.clone()
                    };
                    draft.log(run, Origin::Human, Fact::RepeatResolved(also));
                }
            }
        }
        Ok(Ok(()))
    }
}

/// Checks that a held request could be the action `earlier` in other words.
fn check_earlier(
    held: &HeldRepeat,
    earlier: ActionId,
    view: &dyn View,
    now: Timestamp,
) -> StoreResult<Result<(), RepeatVerdictError>> {
    let Some(action) = current(earlier, view, now)? else {
        return Ok(Err(RepeatVerdictError::NoEarlier(earlier)));
    };
    let own = &held.repeat.identity;
    if (&action.identity.action_type, &action.identity.tenant) != (&own.action_type, &own.tenant) {
        return Ok(Err(RepeatVerdictError::OtherKind(earlier, action.identity.action_type)));
    }
    if !action.may_ever_have_happened() {
        return Ok(Err(RepeatVerdictError::NotPerformed(earlier, action.status)));
    }
    Ok(Ok(()))
}

/// Takes back the claim of a tool call that the gate held. Left open, it would count as in doubt.
fn withdraw_unused_claim(id: ActionId, view: &dyn View, draft: &mut Draft) -> StoreResult<()> {
    if let Some(action) = view.action(id)?
        && action.status == Status::Started
        && !action.routed
    {
        let step =
            Steps::after(id, Some(&action)).next(WithdrawalPayload { attempt: action.attempt });
        draft.log(&action.run_id, Origin::Human, Fact::ActionWithdrawn(step));
    }
    Ok(())
}
