//! A report: the agent says what came of an action that it performs itself. An action that a
//! gateway sends is settled only by that gateway, so a report on one can agree but changes nothing.

use std::sync::Arc;

use super::doubt::{current, log_lapse};
use super::types::routed_scope;
use crate::ledger::refusals::{verdict_commands, why_in_doubt};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Status};
use crate::model::event::{Fact, Origin, ReportPayload};
use crate::model::ids::{ActionId, RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// What the agent says happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportedOutcome {
    Completed,
    /// Unless the failure is `certain`, the effect may have happened all the same.
    Failed {
        certain: bool,
    },
    /// The action was in doubt, and the agent has looked at what happened.
    Reconciled {
        occurred: bool,
    },
}

impl ReportedOutcome {
    fn status(self) -> Status {
        match self {
            Self::Completed | Self::Reconciled { occurred: true } => Status::Completed,
            Self::Failed { certain: true } | Self::Reconciled { occurred: false } => Status::Failed,
            Self::Failed { certain: false } => Status::Unknown,
        }
    }
}

/// The command that records an agent's report.
pub struct Report {
    pub action_id: ActionId,
    /// The run that reports, which need not be the one that claimed.
    pub run: RunId,
    pub policy: Arc<Policy>,
    pub outcome: ReportedOutcome,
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

/// Whether a caller who is bound to `tenant` may see the action and report on it. An imported
/// action has no tenant, so every caller may.
pub fn is_of_tenant(action: &Action, tenant: Option<&Tenant>) -> bool {
    action.identity.is_imported() || tenant.is_none_or(|own| *own == action.identity.tenant)
}

/// Whether `run` may report on the action: it has the same agent and tenant as the action's run.
pub fn is_within_reach(
    action: &Action,
    run: &RunId,
    policy: &Policy,
    view: &dyn View,
) -> StoreResult<bool> {
    let owner = |run| view.run(run).map(|run| run.map(|run| (run.agent, run.tenant)));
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
            return Ok(self.check_agrees_with_gateway(&action));
        }
        let has_route = routed_scope(&action.identity.action_type, &self.policy, view)?.is_some();
        let status = self.outcome.status();
        let is_news = status != action.status
            || self.external_id.is_some() && self.external_id != action.external_id
            || self.result.as_ref().is_some_and(|result| {
                action.response.is_none_or(|kept| kept.digest != result.digest())
            });
        if !is_news {
            return Ok(Ok(()));
        }
        if let Some(refusal) = self.objection(&action, has_route, now) {
            return Ok(Err(refusal));
        }
        let report = ReportPayload {
            attempt: action.attempt,
            status,
            cause: matches!(self.outcome, ReportedOutcome::Failed { .. })
                .then_some(Cause::Reported),
            external_id: self.external_id.clone(),
            result: self.result.as_ref().map(StoredResponse::digest),
            note: self.note.clone(),
        };
        log_report(&action, report, draft);
        draft.response = self.result.clone().map(|result| (action.id, result));
        Ok(Ok(()))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Logs a report, after the lapse of the action's attempt if the log lacks that.
pub(super) fn log_report(action: &Action, report: ReportPayload, draft: &mut Draft) {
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
    /// Accepts a report on a routed action only if it says what the gateway has already recorded.
    fn check_agrees_with_gateway(&self, action: &Action) -> Result<(), Refusal> {
        let receipts = self.external_id.as_ref().zip(action.external_id.as_ref());
        let (state, advice) = match (action.status, self.outcome.status()) {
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

    /// Returns a refusal if the report could free a key wrongly, or does not fit the action's status.
    fn objection(&self, action: &Action, has_route: bool, now: Timestamp) -> Option<Refusal> {
        let refuse = |predicate: &str, advice: &str| Some(refused(action, predicate, advice));
        let is_success = self.outcome.status() == Status::Completed;
        let frees_key = self.outcome.status() == Status::Failed;
        let id = action.id;

        if action.status == Status::Completed && !is_success {
            let advice = format!(
                "If it was undone, an operator runs `continuum resolve {id} --compensated`."
            );
            return refuse("is completed", &advice);
        }
        // A success counts whichever attempt had it.
        if self.attempt.is_some_and(|attempt| attempt != action.attempt) && !is_success {
            let predicate = format!("is at attempt {}", action.attempt);
            return refuse(&predicate, "The report is about another attempt; look again.");
        }
        if frees_key && action.quiet_at.is_some_and(|quiet_at| now <= quiet_at) {
            let advice = format!(
                "Wait until its call has timed out, or have an operator run `continuum resolve {id} --not-occurred --force`."
            );
            return refuse("was let through to a tool, which may still be performing it", &advice);
        }
        // Only the run that was told to perform the effect can know that it did not. The refusal
        // does not name that run, which would invite a model to try again under its name.
        if self.outcome == (ReportedOutcome::Failed { certain: true }) && action.run_id != self.run
        {
            let advice =
                format!("Only that run can be certain that it failed. {}", ask_operator(action));
            return refuse("was claimed by another run, which may still perform it", &advice);
        }
        // Freeing this key would let a gateway send it.
        if frees_key && has_route {
            return refuse("is of a type that now has a route", &ask_operator(action));
        }
        match (self.outcome, action.status) {
            (ReportedOutcome::Reconciled { occurred: false }, Status::Compensated) => {
                refuse("was performed and undone", "Claim it again to repeat it.")
            }
            (ReportedOutcome::Reconciled { .. }, _)
            | (ReportedOutcome::Completed, Status::Completed)
            | (ReportedOutcome::Failed { certain: false }, Status::Failed)
            | (_, Status::Started | Status::InFlight) => None,
            (_, status) => refuse(
                &format!("is {status}, and has no open claim"),
                "Look at what happened, then say so with reconcile_action, or have an operator run `continuum resolve`.",
            ),
        }
    }
}
