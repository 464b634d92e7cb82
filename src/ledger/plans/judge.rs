//! Verdicts on a step: which may be given when and by whom, and the command that logs one.

use super::CertifiedPlan;
use super::step::{Lack, TrackedStep};
use crate::ledger::rows::PlanStateRow;
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::approval::listed;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{OperatorName, Role, RunId, StepId};
use crate::model::plan::{Acceptance, Method, StepVerdict};
use crate::model::time::Timestamp;
use crate::policy::access::approvals::Operator;

/// What an operator asks to have done with a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// Run the observation's checks if they are due, or else try the step's own acceptance.
    Accept,
    Reject,
    /// Accept a step that is out of repairs, as it is.
    Override,
    /// Give such a step one more attempt.
    Retry,
    ConfirmObservation,
    RejectObservation,
}

/// What has to be done to meet a [`Request`].
pub enum Task<'a> {
    CheckObservation,
    Accept(&'a Acceptance),
    /// The request is a person's decision, and needs nothing more.
    Decide,
}

/// Why a step cannot be judged as was asked.
#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error("the plan has no step '{0}'; `continuum plan show` lists them")]
    NoSuchStep(StepId),
    #[error("the step '{0}' {1}")]
    NotYet(StepId, String),
    #[error(
        "the step '{0}' has no repair left, so a person must decide: give it one more attempt with --retry, or accept it as it is with --override"
    )]
    NeedsDecision(StepId),
    #[error(
        "the evidence that the step '{0}' rests on is not confirmed; read it in `continuum plan show --json`, and confirm it with --observation"
    )]
    NeedsReview(StepId),
    #[error("the step '{0}' still has an attempt left, so there is nothing to decide")]
    HasAttempts(StepId),
    #[error("the step '{0}' has no `{1}`")]
    NothingToJudge(StepId, &'static str),
    #[error("'{0}' has none of the roles that this needs: {1}")]
    NoRole(OperatorName, String),
    #[error("this needs an operator, and the config has no [operators.NAME]")]
    NoOperators,
    #[error("the step '{0}' or its plan has changed meanwhile, so nothing was recorded; try again")]
    Overtaken(StepId),
}

/// Works out what a request takes, and checks that `operator` may make it. `operator` is `None` only
/// if the config has no operators.
pub fn task_for<'a>(
    plan: &CertifiedPlan,
    step: &'a TrackedStep,
    request: Request,
    operator: Option<&Operator>,
) -> Result<Task<'a>, JudgeError> {
    let task = due_task(plan, step, request)?;
    let reviewer = match &step.step().accept {
        Some(Acceptance::Review(role)) => std::slice::from_ref(role),
        Some(Acceptance::Command(_)) | None => &[],
    };
    let roles: &[Role] = match (&task, request) {
        (Task::CheckObservation, _) => &[],
        (Task::Accept(_), _) => reviewer,
        (Task::Decide, Request::Reject | Request::Override) if !reviewer.is_empty() => reviewer,
        (Task::Decide, _) => &plan.sealed.certificate.roles,
    };
    match operator {
        _ if roles.is_empty() => Ok(task),
        None => Err(JudgeError::NoOperators),
        Some(person) if person.roles_among(roles).is_empty() => {
            Err(JudgeError::NoRole(person.name.clone(), listed(roles)))
        }
        Some(_) => Ok(task),
    }
}

fn due_task<'a>(
    plan: &CertifiedPlan,
    step: &'a TrackedStep,
    request: Request,
) -> Result<Task<'a>, JudgeError> {
    let id = || step.step().id.clone();
    let not_yet = |lack: Lack<'_>| JudgeError::NotYet(id(), lack.to_string());
    if matches!(request, Request::ConfirmObservation | Request::RejectObservation) {
        return match (&step.step().observation, step.progress.observed) {
            (None, _) => Err(JudgeError::NothingToJudge(id(), "observation")),
            (Some(observation), None) => Err(not_yet(Lack::Observation(&observation.id))),
            (Some(_), Some(_)) => Ok(Task::Decide),
        };
    }
    let awaited = step.certified.ancestors.first_outside(&plan.state.done);
    if let Some(awaited) = awaited.and_then(|index| plan.steps.get(index)) {
        return Err(JudgeError::NotYet(
            id(),
            format!("waits for the step '{}'", awaited.step().id),
        ));
    }
    let accept = step.step().accept.as_ref();
    let acceptance = || accept.ok_or_else(|| JudgeError::NothingToJudge(id(), "accept"));
    match (request, step.lack()) {
        (Request::Override | Request::Retry, Some(Lack::Repairs)) => Ok(Task::Decide),
        (Request::Override | Request::Retry, _) => Err(JudgeError::HasAttempts(id())),
        (_, Some(Lack::Repairs)) => Err(JudgeError::NeedsDecision(id())),
        (Request::Reject, _) => acceptance().map(|_| Task::Decide),
        (_, Some(Lack::Checks(_))) => Ok(Task::CheckObservation),
        (_, Some(Lack::Agreement(_))) => Err(JudgeError::NeedsReview(id())),
        (_, Some(Lack::Acceptance(_)) | None) => acceptance().map(Task::Accept),
        (_, Some(lack)) => Err(not_yet(lack)),
    }
}

impl CertifiedPlan {
    /// Whether a step's command or checks should be run without anyone asking for that step. The work
    /// must be finished, since a failure uses a repair: either the agent has said so, or the step has
    /// made its last effect and was never tried.
    pub fn is_command_due(&self, step: &TrackedStep) -> bool {
        let is_finished = step.progress.submissions > 0
            || (!step.step().effects.is_empty()
                && step.is_full()
                && step.progress.failures == 0
                && step.progress.accepted.is_none());
        match due_task(self, step, Request::Accept) {
            Ok(Task::CheckObservation) => true,
            Ok(Task::Accept(Acceptance::Command(_))) => is_finished,
            _ => false,
        }
    }
}

/// Logs a verdict, provided that the step is still as it was when the verdict was begun.
pub struct JudgeStep {
    pub run: RunId,
    pub index: usize,
    /// The step's [`revision`](crate::ledger::rows::StepProgress::revision) at that time.
    pub revision: u64,
    pub verdict: StepVerdict,
}

impl Command for JudgeStep {
    type Outcome = Result<(), JudgeError>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { run, index, revision, verdict } = self;
        let is_open = view.run(run)?.is_some_and(|run| run.is_open());
        let version = view.get::<PlanStateRow>(run)?.map(|state| state.version);
        let found = TrackedStep::read(run, *index, view)?.map(|step| step.progress.revision);
        if !is_open || version != Some(verdict.version) || found != Some(*revision) {
            return Ok(Err(JudgeError::Overtaken(verdict.step.clone())));
        }
        let origin = match verdict.evidence.method {
            Method::Command => Origin::Deterministic,
            Method::Review | Method::Decision => Origin::Human,
        };
        draft.log(run, origin, Fact::StepJudged(Box::new(verdict.clone())));
        Ok(Ok(()))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
