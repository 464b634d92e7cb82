//! A report: the agent says what came of an action that it performs itself. Only the gateway
//! settles one that it sends.

use std::sync::Arc;

use super::doubt::{current, log_lapse};
use super::types::routed_scope;
use crate::ledger::refusals::{verdict_commands, why_in_doubt};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Status};
use crate::model::event::{Fact, Origin, Reported};
use crate::model::ids::{ActionId, RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Said {
    Completed,
    /// Unless it is `certain`, the effect may have happened all the same.
    Failed {
        certain: bool,
    },
    /// It has looked, after a doubt.
    Reconciled {
        occurred: bool,
    },
}

impl Said {
    fn status(self) -> Status {
        match self {
            Self::Completed | Self::Reconciled { occurred: true } => Status::Completed,
            Self::Failed { certain: true } | Self::Reconciled { occurred: false } => Status::Failed,
            Self::Failed { certain: false } => Status::Unknown,
        }
    }
}

pub struct Report {
    pub action_id: ActionId,
    /// The reporter's.
    pub run: RunId,
    pub policy: Arc<Policy>,
    pub said: Said,
    /// If given, the report is refused once there has been another attempt.
    pub attempt: Option<u32>,
    pub external_id: Option<String>,
    pub result: Option<StoredResponse>,
    pub note: Option<String>,
}

pub fn no_such_action() -> Refusal {
    let advice = "Give the action_key that intercept_action returned; list_actions shows them.";
    Refusal::new(Code::NotFound, "this run's agent has no such action", advice)
}

/// Whether a caller who is bound to `tenant` may speak of the action. An imported one is everyone's.
pub fn is_of_tenant(action: &Action, tenant: Option<&Tenant>) -> bool {
    action.identity.is_imported() || tenant.is_none_or(|own| *own == action.identity.tenant)
}

/// Whether the run is of the same agent and tenant as the one that the action is in.
pub fn is_within_reach(
    action: &Action,
    run: &RunId,
    policy: &Policy,
    view: &dyn View,
) -> StoreResult<bool> {
    let owner = |run| view.run(run).map(|run| run.map(|it| (it.agent, it.tenant)));
    Ok(is_of_tenant(action, policy.bound_tenant.as_ref())
        && (action.run_id == *run || owner(&action.run_id)? == owner(run)?))
}

impl Command for Report {
    type Outcome = Result<(), Refusal>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let action = match current(self.action_id, view, now)? {
            Some(action) if is_within_reach(&action, &self.run, &self.policy, view)? => action,
            _ => return Ok(Err(no_such_action())),
        };
        if action.routed {
            return Ok(self.repeats_gateway(&action));
        }
        let has_route = routed_scope(&action.identity.action_type, &self.policy, view)?.is_some();
        let status = self.said.status();
        let is_news = status != action.status
            || self.external_id.is_some() && self.external_id != action.external_id
            || self.result.as_ref().is_some_and(|result| {
                action.response.is_none_or(|kept| kept.digest != result.digest())
            });
        if !is_news {
            return Ok(Ok(()));
        }
        if let Some((predicate, advice)) = self.objection(&action, has_route, now) {
            return Ok(Err(refused(&action, &predicate, &advice)));
        }
        let report = Reported {
            attempt: action.attempt,
            status,
            cause: matches!(self.said, Said::Failed { .. }).then_some(Cause::Reported),
            external_id: self.external_id.clone(),
            result: self.result.as_ref().map(StoredResponse::digest),
            note: self.note.clone(),
        };
        log(&action, report, draft);
        draft.response = self.result.clone().map(|result| (action.id, result));
        Ok(Ok(()))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

pub fn log(action: &Action, report: Reported, draft: &mut Draft) {
    let mut steps = Steps::after(action.id, Some(action));
    log_lapse(action, &mut steps, draft);
    draft.log(&action.run_id, Origin::ExternalAgent, Fact::ActionReported(steps.next(report)));
}

fn refused(action: &Action, predicate: &str, advice: &str) -> Refusal {
    let reason = format!("{} {predicate}", action.identity);
    Refusal::new(Code::ReportRefused, reason, format!("Nothing was recorded. {advice}"))
}

fn ask_operator(action: &Action) -> String {
    let [occurred, not_occurred] = verdict_commands("continuum", action);
    format!("A probe may settle it; else an operator runs `{occurred}` or `{not_occurred}`.")
}

impl Report {
    fn repeats_gateway(&self, action: &Action) -> Result<(), Refusal> {
        let receipts = self.external_id.as_ref().zip(action.external_id.as_ref());
        let (state, advice) = match (action.status, self.said.status()) {
            (Status::Completed, Status::Completed) => match receipts {
                Some((said, seen)) if said != seen => (
                    format!("it saw the receipt '{seen}'"),
                    "Use that receipt, or leave external_id out.".into(),
                ),
                _ => return Ok(()),
            },
            (Status::Failed, Status::Failed | Status::Unknown)
            | (Status::Unknown, Status::Unknown) => return Ok(()),
            (Status::Started, _) => (
                "it has not performed it".into(),
                "Send the request through the gateway; the claim stays open until then.".into(),
            ),
            (Status::InFlight, _) => ("it is still sending it".into(), "Ask again shortly.".into()),
            (Status::Unknown, _) => {
                (format!("its outcome is unknown: {}", why_in_doubt(action)), ask_operator(action))
            }
            (status, _) => (format!("it has it as {status}"), "Go by that.".into()),
        };
        Err(refused(
            action,
            &format!("is routed, so only the gateway settles it, and {state}"),
            &advice,
        ))
    }

    fn objection(
        &self,
        action: &Action,
        has_route: bool,
        now: Timestamp,
    ) -> Option<(String, String)> {
        let (wanted, is_open) =
            (self.said.status(), matches!(action.status, Status::Started | Status::InFlight));
        let is_stale = self.attempt.is_some_and(|it| it != action.attempt);
        Some(match (self.said, action.status) {
            (_, Status::Completed) if wanted != Status::Completed => (
                "is completed".into(),
                format!(
                    "If it was undone, an operator runs `continuum resolve {} --compensated`.",
                    action.id
                ),
            ),
            // A success counts whichever attempt had it.
            _ if is_stale && wanted != Status::Completed => (
                format!("is at attempt {}", action.attempt),
                "The report is about another attempt; look again.".into(),
            ),
            _ if wanted == Status::Failed && action.quiet_at.is_some_and(|it| now <= it) => (
                "was let through to a tool, which may still be performing it".into(),
                format!(
                    "Wait until its call has timed out, or have an operator run `continuum resolve {} --not-occurred --force`.",
                    action.id
                ),
            ),
            // Only the run that was told to perform it can know that it did not.
            (Said::Failed { certain: true }, _) if action.run_id != self.run => (
                // Naming that run would invite a model to try again under its name.
                "was claimed by another run, which may still perform it".into(),
                format!("Only that run can be certain that it failed. {}", ask_operator(action)),
            ),
            // Freeing it would let a gateway send it.
            _ if has_route && wanted == Status::Failed => {
                ("is of a type that now has a route".into(), ask_operator(action))
            }
            (Said::Reconciled { occurred: false }, Status::Compensated) => {
                ("was performed and undone".into(), "Claim it again to repeat it.".into())
            }
            (Said::Reconciled { .. }, _)
            | (Said::Completed, Status::Completed)
            | (Said::Failed { certain: false }, Status::Failed) => return None,
            _ if is_open => return None,
            (_, status) => (
                format!("is {status}, and has no open claim"),
                "Look at what happened, then say so with reconcile_action, or have an operator run `continuum resolve`.".into(),
            ),
        })
    }
}
