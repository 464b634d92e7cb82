//! The answer to "may this run resume?", and its JSON for `continuum resume` and for webhooks.

use serde_json::{Value, json};

use super::RunResult;
use super::assess::{AssessmentOutcome, AssessmentRequest, MemberAssessment, assess};
use crate::ledger::plans::status::PlanStatus;
use crate::model::report::Mode;
use crate::recovery::assessment::Assessment;
use crate::recovery::contract::{Contract, rationale};
use crate::recovery::repair::Repair;
use crate::recovery::state::{Counters, RunState};
use crate::recovery::validation::{World, pinning_drift};
use crate::store::{ProgressReporter, Snapshot};

/// The outcome of assessing a run, with the versions that it was assessed against.
pub struct ResumeReport {
    pub world: World,
    pub outcome: AssessmentOutcome,
}

impl ResumeReport {
    /// Assesses a run.
    pub fn new(
        snapshot: &Snapshot,
        request: &AssessmentRequest<'_>,
        progress: &dyn ProgressReporter,
    ) -> RunResult<Self> {
        Ok(Self { world: request.world.clone(), outcome: assess(snapshot, request, progress)? })
    }

    /// Returns the assessment of the run itself, or `None` if the log is damaged.
    pub fn root(&self) -> Option<&Assessment> {
        self.outcome.as_ref().ok().map(|family| &family.root)
    }

    /// Returns the run's state, or `None` if the log is damaged.
    pub fn state(&self) -> Option<&RunState> {
        self.root().map(|root| &root.case.state)
    }

    /// Returns the certified plan that the run is under.
    pub fn plan(&self) -> Option<&PlanStatus> {
        self.root()?.case.plan.as_ref()
    }

    /// Returns the mode, the contract and the repairs, which a report has even if the log is damaged.
    pub fn parts(&self) -> (Mode, &Contract, &[Repair]) {
        match &self.outcome {
            Ok(family) => (family.root.mode(), &family.contract, &family.root.repairs),
            Err(damage) => {
                (damage.repair.mode, &damage.contract, std::slice::from_ref(&damage.repair))
            }
        }
    }

    pub fn json(&self) -> Value {
        let (mode, contract, repairs) = self.parts();
        let family = self.outcome.as_ref().ok();
        let state = self.state();
        let descendants = family.map_or(&[][..], |family| &family.descendants);
        let children: Vec<_> = descendants
            .iter()
            .filter(|descendant| descendant.depth == 1)
            .map(member_json)
            .collect();
        let family_rationale: Vec<_> = descendants
            .iter()
            .filter_map(|descendant| why_blocked(&descendant.assessment))
            .collect();
        let pins: Option<Vec<_>> =
            state.map(|state| state.pins.current().map(|pin| &pin.content).collect());
        json!({
            "run_id": contract.run_id,
            "goal": state.map(|state| &state.goal.description),
            "mode": mode,
            "safe": mode == Mode::Resume,
            "rationale": rationale(repairs),
            "next_allowed_action": contract.next_allowed_action,
            "repairs": contract.required_actions,
            "human_steps": contract.human_steps,
            "progress": state.map(|state| Counters::from(&state.progress)),
            "children": children,
            "family_rationale": family_rationale,
            "pinning_drift": self.pinning_drift(),
            "constraint_pins": pins,
            "informed_retry": contract.informed_retry,
            "integrity": family.map(|family| family.integrity),
            "plan": self.plan(),
            "contract": contract,
        })
    }

    /// Describes each difference between the versions that the run pinned and those given now.
    pub fn pinning_drift(&self) -> Vec<String> {
        match self.root() {
            Some(root) => pinning_drift(&root.case.run.pinning, &self.world),
            None => Vec::new(),
        }
    }
}

/// Says why a run may not simply resume. Returns `None` if it may.
fn why_blocked(assessment: &Assessment) -> Option<String> {
    let mode = assessment.mode();
    if mode == Mode::Resume {
        return None;
    }
    let reasons = rationale(&assessment.repairs).join("; ");
    Some(format!("'{}' is at {mode}: {reasons}", assessment.case.run.run_id))
}

/// Returns the JSON for one run of a family.
pub fn member_json(MemberAssessment { assessment, depth }: &MemberAssessment) -> Value {
    let case = &assessment.case;
    let mode = assessment.mode();
    json!({
        "run_id": case.run.run_id,
        "status": case.run.status,
        "mode": mode,
        "safe": mode == Mode::Resume,
        "uncertain_actions": case.in_doubt().count(),
        "parent_run_id": case.run.parent_run_id,
        "depth": depth,
    })
}
