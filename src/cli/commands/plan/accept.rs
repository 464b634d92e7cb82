//! `continuum plan accept` and `plan reject`.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use super::operator_token;
use crate::app::home::Home;
use crate::app::plan_commands::PlanCommands;
use crate::cli::args::plan::OperatorArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say, warn};
use crate::ledger::plans::judge::{JudgeError, Request};
use crate::ledger::plans::status::StepState;
use crate::ledger::plans::step::Lack;
use crate::model::ids::{RunId, StepId};
use crate::model::plan::Finding;
use crate::ops::operator::plans::judge::Judge;
use crate::ops::plans::{PlanStatusInputs, ReadPlan};
use crate::ops::recovery::RunError;
use crate::sandbox::process::forbid_inspection;
use crate::store::Access;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What the operator has asked for.
pub struct Order {
    pub run: RunId,
    /// `None` asks to follow the run.
    pub step: Option<StepId>,
    pub request: Request,
    pub may_isolate: bool,
}

pub fn run(home: &Home, order: Order, operator: OperatorArgs, out: &mut Output) -> CliResult {
    forbid_inspection()?;
    let config = home.config()?;
    config.fill_readable_secrets();
    let policy = &config.policy;
    let token = operator_token(policy, operator.token_file)?;
    let workspace = &home.workspace()?;
    let judge = Judge {
        store: &home.store_for(Access::Write, policy)?,
        policy,
        workspace,
        runner: &PlanCommands { home, config: &config, may_isolate: order.may_isolate },
        operator: token.and_then(|token| policy.operator(token)),
        note: operator.note,
    };
    let inputs = PlanStatusInputs { policy, workspace, program: &home.program };
    let mut acceptor = Acceptor { judge, inputs, run: &order.run, out };
    match &order.step {
        Some(step) => acceptor.judge_step(step, order.request)?,
        None => acceptor.follow(),
    }
}

struct Acceptor<'a> {
    judge: Judge<'a>,
    inputs: PlanStatusInputs<'a>,
    run: &'a RunId,
    out: &'a mut Output,
}

impl Acceptor<'_> {
    /// Gives one verdict and prints it. The outer error is why there was no verdict.
    fn judge_step(&mut self, id: &StepId, request: Request) -> Result<CliResult, RunError> {
        let verdict = self.judge.judge(self.run, id, request)?;
        let plan = self.judge.plan(self.run)?.status(self.inputs);
        let step = plan.steps.iter().find(|step| step.id == *id);
        let finding = verdict.as_ref().map(|verdict| verdict.finding);
        let exit = match (request, step.map(|step| step.state), finding) {
            (Request::Reject | Request::RejectObservation, ..) => Exit::Success,
            (_, Some(StepState::NeedsPerson), _) => Exit::NeedsPerson,
            (.., Some(Finding::Failed)) => Exit::Repair,
            _ => Exit::Success,
        };
        let sentence = step.map(|step| step.sentence()).unwrap_or_default();
        let text = finding.map_or_else(
            || format!("{sentence} already"),
            |finding| format!("{finding}: {sentence}"),
        );
        let printed = self.out.json_or_line(&json!({"verdict": verdict, "step": step}), text);
        Ok(printed.and_then(|()| self.out.flush()).map(|()| exit).map_err(Into::into))
    }

    /// Runs each command when it is due. A step's command is tried once for each state of the step.
    fn follow(&mut self) -> CliResult {
        let mut tried = HashMap::new();
        loop {
            let read = self.judge.plan(self.run)?;
            if let Some(end) = self.end_of(&read) {
                return end;
            }
            let version = read.plan.state.version;
            for step in read.plan.steps.iter().filter(|step| read.plan.is_command_due(step)) {
                let id = &step.step().id;
                let state = (version, step.progress.revision, step.progress.submissions);
                if tried.insert(id.clone(), state) == Some(state) {
                    continue;
                }
                match self.judge_step(id, Request::Accept) {
                    Ok(printed) => drop(printed?),
                    Err(error @ RunError::Store(_)) => return Err(error.into()),
                    Err(error) => warn(format!("the step '{id}' got no verdict: {error}")),
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns how following ends, if there is no use in going on.
    fn end_of(&self, read: &ReadPlan) -> Option<CliResult> {
        let steps = &read.plan.steps;
        if steps.iter().all(|step| step.lack().is_none()) {
            say("every step has passed");
            return Some(Ok(Exit::Success));
        }
        if !read.is_open {
            return Some(Err(CliError::error("the run was closed before its plan had passed")));
        }
        let stuck = steps.iter().find(|step| matches!(step.lack(), Some(Lack::Repairs)))?;
        Some(Err(CliError::new(
            Exit::NeedsPerson,
            JudgeError::NeedsDecision(stuck.step().id.clone()),
        )))
    }
}
