//! The calls with which an agent proposes a plan, and asks what it may do under a certified one. No call
//! certifies a plan or accepts a step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::param_types::RawObject;
use super::{AnswerError, Call, CallContext};
use crate::config::plans::{self, PlanContext};
use crate::config::{Diagnostic, Format};
use crate::ledger::plans::certify;
use crate::ledger::rows::ProposalRow;
use crate::model::ids::{Role, RunId, StepId};
use crate::ops::plans::ReadPlan;
use crate::ops::recovery::RunError;
use crate::ops::recovery::restore::find;

/// Propose a plan for the run. It changes nothing until an operator certifies it. From then on only its
/// effects are sent, and only in its order.
#[derive(Deserialize, JsonSchema)]
pub struct ProposePlan {
    run_id: RunId,
    goal: String,
    /// The steps. Each has an `id`, and may have `needs` (a list of ids), `effects` (each with an `action_type`, and perhaps a `key_prefix` and a `count`), `accept` ({"command": ["pytest"]} or {"review": ROLE}) and `repairs` (0 to 2).
    steps: Vec<RawObject>,
}

/// What became of the proposal.
#[derive(Serialize, JsonSchema)]
pub struct ProposalReply {
    run_id: RunId,
    /// False if the plan has faults, and so was not recorded.
    proposed: bool,
    /// True if this very plan is in force already.
    certified: bool,
    /// The plan's hash, by which an operator certifies it.
    digest: Option<String>,
    /// The roles that must certify the plan.
    roles: Vec<Role>,
    /// Every fault, each with its `cause` and its `fix`.
    faults: Vec<Value>,
}

impl Call for ProposePlan {
    type Reply = ProposalReply;

    fn answer(self, context: &CallContext) -> Result<ProposalReply, AnswerError> {
        let Self { run_id, goal, steps } = self;
        context.check_run(&run_id)?;
        let (run, _) = find(&*context.snapshot()?, &run_id)?;
        if !run.is_open() {
            return Err(RunError::closed(&run_id, run.status).into());
        }
        let steps: Vec<_> = steps.iter().map(RawObject::json).collect();
        let text = format!(r#"{{"goal": {}, "steps": [{}]}}"#, json!(goal), steps.join(","));
        let against = PlanContext { policy: &context.policy, granted: Some(&run.capabilities) };
        let mut reply = ProposalReply {
            run_id: run_id.clone(),
            proposed: false,
            certified: false,
            digest: None,
            roles: Vec::new(),
            faults: Vec::new(),
        };
        match plans::compile("plan", text.as_bytes(), Format::Json, against) {
            Ok(compiled) => {
                let plan = compiled.value;
                reply.proposed = true;
                reply.digest = Some(plan.digest().to_string());
                reply.roles = context.policy.roles_to_certify(&plan);
                let command = certify::ProposePlan { run: run_id, plan: plan.into() };
                reply.certified = context.store.run_blocking(command)?;
            }
            Err(faults) => reply.faults = faults.iter().map(Diagnostic::to_json).collect(),
        }
        Ok(reply)
    }
}

/// Ask which steps of the run's certified plan are ready, and what the others wait for. When a step's
/// work is ready for its acceptance, report the step as done with record_plan.
#[derive(Deserialize, JsonSchema)]
pub struct GetPlanStatus {
    run_id: RunId,
}

/// Where the run's plan stands.
#[derive(Serialize, JsonSchema)]
pub struct PlanStatusReply {
    run_id: RunId,
    /// The ids of the steps to work on now.
    ready: Vec<StepId>,
    /// The certified plan, or null. Each of its `steps` has a `state`, and a `detail` that says what it lacks.
    plan: Value,
    /// The hash of a proposal that waits to be certified.
    proposal: Option<String>,
}

impl Call for GetPlanStatus {
    type Reply = PlanStatusReply;

    fn answer(self, context: &CallContext) -> Result<PlanStatusReply, AnswerError> {
        let run_id = self.run_id;
        context.check_run(&run_id)?;
        let snapshot = context.snapshot()?;
        let proposal = snapshot.get::<ProposalRow>(&run_id)?.map(|row| row.digest.to_string());
        let plan = ReadPlan::governing(&run_id, &*snapshot)?;
        drop(snapshot);
        let status = plan.map(|plan| plan.status(context.plan_status_inputs()));
        let ready = status.as_ref().map(|status| status.ready.clone()).unwrap_or_default();
        Ok(PlanStatusReply { run_id, ready, plan: json!(status), proposal })
    }
}
