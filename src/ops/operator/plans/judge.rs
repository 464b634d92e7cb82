//! Reaching a verdict on a step, by its commands or by a person, and logging it with its evidence.

use std::path::Path;

use crate::ledger::StoreError;
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::plans::judge::{JudgeError, JudgeStep, Request, Task, task_for};
use crate::ledger::plans::step::TrackedStep;
use crate::model::digest::Digest;
use crate::model::ids::{RunId, StepId};
use crate::model::mistake::Mistake;
use crate::model::plan::{Acceptance, CommandRun, Finding, Method, StepEvidence, StepVerdict};
use crate::model::time::Timestamp;
use crate::ops::plans::{ReadPlan, files};
use crate::ops::recovery::restore::find;
use crate::ops::recovery::workspace::Workspace;
use crate::ops::recovery::{RunError, RunResult};
use crate::policy::Policy;
use crate::policy::access::approvals::Operator;
use crate::store::{Store, blocking};

/// Runs the programs that a verdict needs.
pub trait CommandRunner {
    /// Runs a plan's command in `directory`. A check is given its `observation`, as JSON.
    fn run(
        &self,
        words: &[String],
        directory: &Path,
        observation: Option<&str>,
    ) -> Result<CommandRun, Mistake>;

    /// Returns the git commit that is checked out in `directory`, if there is one.
    fn commit_in(&self, directory: &Path) -> Option<String>;
}

/// Why no verdict was reached. None of these uses a repair.
#[derive(Debug, thiserror::Error)]
pub enum NoVerdict {
    #[error("the run '{0}' has no certified plan; `continuum plan certify` gives it one")]
    NoPlan(RunId),
    #[error("the config no longer allows the command `{0}`; add it to `commands`, under [plans]")]
    NotAllowed(String),
    #[error("the step's files cannot be hashed: {0}")]
    Unreadable(String),
    #[error(
        "the step's files changed while its command ran, so nothing was recorded. If the command writes them, put them in .gitignore or name the step's `files`"
    )]
    FilesChanged,
}

pub struct Judge<'a> {
    pub store: &'a Store,
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    pub runner: &'a dyn CommandRunner,
    /// This is `None` only if the config has no operators.
    pub operator: Option<&'a Operator>,
    pub note: Option<String>,
}

/// A verdict, before it is dated and signed.
struct Found {
    finding: Finding,
    method: Method,
    inputs: Digest,
    commands: Vec<CommandRun>,
}

impl Judge<'_> {
    /// Returns the plan that the run is under.
    pub fn plan(&self, run: &RunId) -> RunResult<ReadPlan> {
        let snapshot = self.store.database().snapshot()?;
        find(&*snapshot, run)?;
        let plan = ReadPlan::governing(run, &*snapshot)?;
        plan.ok_or_else(|| RunError::refused(NoVerdict::NoPlan(run.clone())))
    }

    /// Logs and returns a verdict. Returns `None` if the step is accepted on its present files already.
    pub fn judge(
        &self,
        run: &RunId,
        id: &StepId,
        request: Request,
    ) -> RunResult<Option<StepVerdict>> {
        let ReadPlan { plan, is_open } = self.plan(run)?;
        let run = &plan.state.run;
        if !is_open {
            let (row, _) = find(&*self.store.database().snapshot()?, run)?;
            return Err(RunError::closed(run, row.status));
        }
        let step =
            plan.step(id).ok_or_else(|| RunError::bad_input(JudgeError::NoSuchStep(id.clone())))?;
        let task = task_for(&plan, step, request, self.operator).map_err(RunError::refused)?;

        let query = plan.query([step.step().files.clone()].into());
        let directory = files::directory(&query, self.workspace);
        let hash_files = || {
            let measured = files::measure(&query, self.workspace).into_values().next();
            let measured = measured.unwrap_or_else(|| Err("they were not read".into()));
            measured.map_err(|why| RunError::refused(NoVerdict::Unreadable(why)))
        };
        let started_at = self.now()?;
        let commit = self.runner.commit_in(&directory);
        let found = match task {
            Task::CheckObservation => self.check_observation(&plan, step, &directory)?,
            Task::Decide => decision(step, request, hash_files)?,
            Task::Accept(acceptance) => {
                let inputs = hash_files()?;
                if step.progress.accepted.as_ref().is_some_and(|old| old.evidence.inputs == inputs)
                {
                    return Ok(None);
                }
                let found = self.try_acceptance(acceptance, inputs, &directory)?;
                if found.method == Method::Command && hash_files()? != inputs {
                    return Err(RunError::refused(NoVerdict::FilesChanged));
                }
                found
            }
        };

        let Found { finding, method, inputs, commands } = found;
        let evidence = StepEvidence {
            method,
            operator: self.operator.map(|operator| operator.name.clone()),
            started_at,
            ended_at: self.now()?,
            commit,
            inputs,
            commands,
            note: self.note.clone(),
        };
        let verdict = StepVerdict {
            version: plan.state.version,
            step: id.clone(),
            attempt: step.attempt(),
            finding,
            evidence,
        };
        let command = JudgeStep {
            run: run.clone(),
            index: step.index(),
            revision: step.progress.revision,
            verdict: verdict.clone(),
        };
        self.store.run_blocking(command)?.map_err(RunError::in_flight)?;
        Ok(Some(verdict))
    }

    fn now(&self) -> RunResult<Timestamp> {
        Ok(blocking::wait(self.store.now())?)
    }

    fn try_acceptance(
        &self,
        acceptance: &Acceptance,
        inputs: Digest,
        directory: &Path,
    ) -> RunResult<Found> {
        let (method, commands) = match acceptance {
            Acceptance::Review(_) => (Method::Review, Vec::new()),
            Acceptance::Command(words) => {
                (Method::Command, vec![self.run(words, directory, None)?])
            }
        };
        let finding = if all_succeeded(&commands) { Finding::Passed } else { Finding::Failed };
        Ok(Found { finding, method, inputs, commands })
    }

    fn check_observation(
        &self,
        plan: &CertifiedPlan,
        step: &TrackedStep,
        directory: &Path,
    ) -> RunResult<Found> {
        let observation = step.step().observation.as_ref();
        let recorded = observation.and_then(|own| Some((own, plan.observations.get(&own.id)?)));
        let (observation, evidence) = recorded.ok_or(StoreError::Internal)?;
        let json = serde_json::json!(evidence).to_string();
        let runs = observation.checks.iter().map(|words| self.run(words, directory, Some(&json)));
        let commands = runs.collect::<RunResult<Vec<_>>>()?;
        let finding = match (all_succeeded(&commands), commands.len()) {
            (false, _) => Finding::Contested,
            (true, 2..) => Finding::Verified,
            (true, _) => Finding::Unverified,
        };
        Ok(Found {
            finding,
            method: Method::Command,
            inputs: Digest::of(json.as_bytes()),
            commands,
        })
    }

    fn run(
        &self,
        words: &[String],
        directory: &Path,
        observation: Option<&str>,
    ) -> RunResult<CommandRun> {
        if !self.policy.plans.allows(words) {
            return Err(RunError::refused(NoVerdict::NotAllowed(words.join(" "))));
        }
        self.runner.run(words, directory, observation).map_err(RunError::refused)
    }
}

fn all_succeeded(commands: &[CommandRun]) -> bool {
    commands.iter().all(|command| command.exit_code == Some(0))
}

fn decision(
    step: &TrackedStep,
    request: Request,
    hash_files: impl Fn() -> RunResult<Digest>,
) -> RunResult<Found> {
    let is_reviewed = matches!(step.step().accept, Some(Acceptance::Review(_)));
    let (finding, method) = match request {
        Request::Accept | Request::Override => (Finding::Passed, Method::Decision),
        Request::Reject if is_reviewed => (Finding::Failed, Method::Review),
        Request::Reject => (Finding::Failed, Method::Decision),
        Request::Retry => (Finding::Retry, Method::Decision),
        Request::ConfirmObservation => (Finding::Verified, Method::Review),
        Request::RejectObservation => (Finding::Contested, Method::Review),
    };
    let observed = step.progress.observed.filter(|_| finding.is_on_observation());
    Ok(Found {
        finding,
        method,
        inputs: observed.map_or_else(hash_files, Ok)?,
        commands: Vec::new(),
    })
}
