//! Reading a run's plan beside the project's files. Agents and operators both do this.

pub mod files;

use super::recovery::workspace::Workspace;
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::plans::status::PlanStatus;
use crate::ledger::{StoreResult, View};
use crate::model::ids::RunId;
use crate::policy::Policy;

/// What is needed beside the ledger to say where a plan stands.
#[derive(Clone, Copy)]
pub struct PlanStatusInputs<'a> {
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    /// The start of each suggested command, such as `continuum`.
    pub program: &'a str,
}

/// A plan as it was read, apart from its snapshot, so that none need be held while files are hashed.
pub struct ReadPlan {
    pub plan: CertifiedPlan,
    /// Whether the plan's own run is open.
    pub is_open: bool,
}

impl ReadPlan {
    /// Reads the plan that a run's effects fall under, if there is one.
    pub fn governing(run: &RunId, view: &dyn View) -> StoreResult<Option<Self>> {
        let Some(plan) = CertifiedPlan::governing(run, view)? else { return Ok(None) };
        let is_open = view.run(&plan.state.run)?.is_some_and(|run| run.is_open());
        Ok(Some(Self { plan, is_open }))
    }

    pub fn status(&self, inputs: PlanStatusInputs<'_>) -> PlanStatus {
        let measure =
            || files::measure(&self.plan.files_behind(&self.plan.steps), inputs.workspace);
        self.plan.status(self.is_open.then(measure).as_ref(), inputs.policy, inputs.program)
    }
}
