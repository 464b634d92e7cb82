//! A verdict: someone looked, and says what became of an action.

use std::time::Duration;

use crate::ledger::actions::doubt::{current, log_lapse};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Status, Verdict};
use crate::model::event::{Fact, Origin, Resolved};
use crate::model::ids::{ActionId, OperatorName};
use crate::model::time::Timestamp;
use crate::policy::outcomes::probe::Sight;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// With `force`, the verdict is taken although the upstream could still act.
    Person {
        force: bool,
    },
    Probe(Sight),
}

pub struct Resolve {
    pub action_id: ActionId,
    pub verdict: Verdict,
    /// The attempt that was looked at.
    pub attempt: u32,
    /// When the look began.
    pub looked_at: Timestamp,
    pub witness: Witness,
    pub external_id: Option<String>,
    pub note: Option<String>,
    pub operator: Option<OperatorName>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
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
    type Outcome = Result<(), Rejected>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Some(action) = current(self.action_id, view, now)? else {
            return Ok(Err(Rejected::NoSuchAction));
        };
        if action.attempt != self.attempt {
            return Ok(Err(Rejected::OtherAttempt {
                looked_at: self.attempt,
                latest: action.attempt,
            }));
        }
        let is_probe = matches!(self.witness, Witness::Probe(_));
        // A tool call that its user declined is never reported, and that user knows it.
        let in_doubt = action.is_in_doubt() || action.is_at_tool() && !is_probe;
        match (self.verdict, action.status) {
            (_, Status::InFlight) if !in_doubt => return Ok(Err(Rejected::InFlight)),
            (_, status) if is_probe && !in_doubt => {
                return Ok(Err(Rejected::NothingToResolve(status)));
            }
            (Verdict::Occurred, _) if self.could_mistake(&action, view)? => {
                return Ok(Err(Rejected::PerformedBefore));
            }
            (Verdict::NotOccurred, Status::Failed)
            | (Verdict::Compensated, Status::Compensated) => return Ok(Ok(())),
            (Verdict::NotOccurred, Status::Completed) => return Ok(Err(Rejected::Completed)),
            (Verdict::Occurred, _) | (Verdict::Compensated, Status::Completed) => {}
            (_, status) if !in_doubt => return Ok(Err(Rejected::NothingToResolve(status))),
            _ => {}
        }
        // Both of the other verdicts free the key, which is safe only once the upstream is quiet.
        let frees_doubt = in_doubt && self.verdict != Verdict::Occurred;
        let wait = action.quiet_at.filter(|quiet_at| frees_doubt && self.looked_at <= *quiet_at);
        if let (Some(quiet_at), false) = (wait, self.witness == Witness::Person { force: true }) {
            return Ok(Err(Rejected::TooEarly(now.until(quiet_at))));
        }

        let mut steps = Steps::after(action.id, Some(&action));
        log_lapse(&action, &mut steps, draft);
        let resolved = Resolved {
            attempt: self.attempt,
            verdict: self.verdict,
            forced: wait.is_some(),
            operator: self.operator.clone(),
            external_id: self.external_id.clone(),
            note: self.note.clone(),
        };
        let origin = if is_probe { Origin::Deterministic } else { Origin::Human };
        draft.log(&action.run_id, origin, Fact::ActionResolved(steps.next(resolved)));
        Ok(Ok(()))
    }
}

impl Resolve {
    /// Whether a probe that found an effect under this key may have found another action's.
    fn could_mistake(&self, action: &Action, view: &dyn View) -> StoreResult<bool> {
        let Witness::Probe(sight) = self.witness else { return Ok(false) };
        let own = &action.identity;
        for id in view
            .namesakes(own.bare_id())?
            .into_iter()
            .chain([own.bare_id()])
            .filter(|id| *id != action.id)
        {
            if let Some(Action { identity: other, attempts: 1.., .. }) = view.action(id)?
                && !(sight.tenants && other.tenant != own.tenant
                    || sight.runs && other.run != own.run)
            {
                return Ok(true);
            }
        }
        Ok(action.was_compensated || action.repeated_after.is_some())
    }
}
