//! Resolving an action: a person or a probe has looked at the upstream, and says whether the effect
//! occurred.

use std::time::Duration;

use super::undo::log_compensation;
use crate::ledger::actions::doubt::{current, log_lapse};
use crate::ledger::rows::PrunedKeyRow;
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Status, Verdict};
use crate::model::event::{Fact, Origin, ResolutionPayload};
use crate::model::ids::{ActionId, OperatorName};
use crate::model::time::Timestamp;
use crate::policy::outcomes::probe::ProbeScope;

/// Who gives a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// With `force`, the verdict is taken although the upstream could still act.
    Person { force: bool },
    /// An automatic probe, with whether its query can tell tenants and runs apart.
    Probe(ProbeScope),
}

/// Records a verdict on an action, unless it could wrongly free the key or wrongly complete it.
pub struct Resolve {
    pub action_id: ActionId,
    pub verdict: Verdict,
    /// The attempt that was looked at.
    pub attempt: u32,
    /// When the witness began to look at the upstream.
    pub looked_at: Timestamp,
    pub witness: Witness,
    pub external_id: Option<String>,
    pub note: Option<String>,
    pub operator: Option<OperatorName>,
}

/// Why a verdict was not recorded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerdictError {
    #[error("there is no such action; `continuum actions` lists them")]
    NoSuchAction,
    #[error(
        "the verdict is about attempt {looked_at}, but the latest is attempt {latest}; look at the upstream again"
    )]
    OtherAttempt { looked_at: u32, latest: u32 },
    #[error("a gateway is still sending it; wait for that to settle")]
    InFlight,
    #[error(
        "the upstream could still act on it for {} s; look again after that",
        .0.as_millis().div_ceil(1000)
    )]
    TooEarly(Duration),
    #[error(
        "its key was performed before, or sent for another tenant or run, and that may be what was found"
    )]
    PerformedBefore,
    #[error("it is completed; if you have undone the effect, use --compensated")]
    Completed,
    #[error("it is {0}, so nothing is in doubt and there is nothing to undo")]
    NothingToResolve(Status),
}

impl Command for Resolve {
    type Outcome = Result<(), VerdictError>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Some(action) = current(self.action_id, view, now)? else {
            return Ok(Err(VerdictError::NoSuchAction));
        };
        if action.attempt != self.attempt {
            return Ok(Err(VerdictError::OtherAttempt {
                looked_at: self.attempt,
                latest: action.attempt,
            }));
        }
        let is_probe = matches!(self.witness, Witness::Probe(_));
        // A person may also resolve a tool call that still seems to be running. A call that its
        // user declined is never reported, and only that user knows.
        let in_doubt = action.is_in_doubt() || action.is_at_tool() && !is_probe;
        match (self.verdict, action.status) {
            (_, Status::InFlight) if !in_doubt => return Ok(Err(VerdictError::InFlight)),
            (_, status) if is_probe && !in_doubt => {
                return Ok(Err(VerdictError::NothingToResolve(status)));
            }
            (Verdict::Occurred, _) if self.could_mistake(&action, view)? => {
                return Ok(Err(VerdictError::PerformedBefore));
            }
            // The action already says what the verdict says.
            (Verdict::NotOccurred, Status::Failed)
            | (Verdict::Compensated, Status::Compensated) => return Ok(Ok(())),
            (Verdict::NotOccurred, Status::Completed) => return Ok(Err(VerdictError::Completed)),
            (Verdict::Occurred, _) | (Verdict::Compensated, Status::Completed) => {}
            (_, status) if !in_doubt => return Ok(Err(VerdictError::NothingToResolve(status))),
            _ => {}
        }
        // `NotOccurred` and `Compensated` free the key. That is safe only if the look began after
        // the upstream could last have acted on the request.
        let frees_doubt = in_doubt && self.verdict != Verdict::Occurred;
        let wait = action.quiet_at.filter(|quiet_at| frees_doubt && self.looked_at <= *quiet_at);
        if let Some(quiet_at) = wait
            && self.witness != (Witness::Person { force: true })
        {
            return Ok(Err(VerdictError::TooEarly(now.until(quiet_at))));
        }

        let mut steps = Steps::after(action.id, Some(&action));
        log_lapse(&action, &mut steps, draft);
        let resolved = ResolutionPayload {
            attempt: self.attempt,
            verdict: self.verdict,
            forced: wait.is_some(),
            operator: self.operator.clone(),
            external_id: self.external_id.clone(),
            note: self.note.clone(),
        };
        let origin = if is_probe { Origin::Deterministic } else { Origin::Human };
        draft.log(&action.run_id, origin, Fact::ActionResolved(steps.next(resolved)));
        if self.verdict == Verdict::Occurred {
            log_compensation(&action, view, draft)?;
        }
        Ok(Ok(()))
    }
}

impl Resolve {
    /// Whether a probe that found an effect under this key may have found another action's: an
    /// earlier use of this key, or the same key in a tenant or run that the probe cannot tell
    /// apart.
    fn could_mistake(&self, action: &Action, view: &dyn View) -> StoreResult<bool> {
        let Witness::Probe(sight) = self.witness else { return Ok(false) };
        let own = &action.identity;
        let same_key = view.namesakes(own.bare_id())?.into_iter().chain([own.bare_id()]);
        for id in same_key.filter(|id| *id != action.id) {
            let Some(Action { identity: other, attempts: 1.., .. }) = view.action(id)? else {
                continue;
            };
            let is_told_apart = (sight.tenants && other.tenant != own.tenant)
                || (sight.runs && other.run != own.run);
            if !is_told_apart {
                return Ok(true);
            }
        }
        // Nothing says which tenant or run a pruned namesake had.
        let (namesakes, id) = PrunedKeyRow::key_of(own);
        let tells_all_apart = sight.tenants && sight.runs;
        if !tells_all_apart && !view.list_group::<PrunedKeyRow, _, _>(&namesakes)?.is_empty() {
            return Ok(true);
        }
        let was_pruned = view.get::<PrunedKeyRow>(&(namesakes, id))?.is_some();
        Ok(was_pruned || action.was_compensated || action.repeated_after.is_some())
    }
}
