//! A verdict with the world that it was given for, and its JSON.

use serde_json::{Value, json};

use super::Result;
use super::assess::{Answer, Question, Relative, assess};
use crate::model::report::Mode;
use crate::recovery::assessment::Assessment;
use crate::recovery::contract::{Contract, rationale};
use crate::recovery::repair::Repair;
use crate::recovery::state::Counters;
use crate::recovery::validation::{World, pinning_drift};
use crate::store::{Progress, Snapshot};

pub struct ResumeReport {
    pub world: World,
    pub answer: Answer,
}

impl ResumeReport {
    pub fn new(
        snapshot: &Snapshot,
        question: &Question<'_>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Ok(Self { world: question.world.clone(), answer: assess(snapshot, question, progress)? })
    }

    /// `None` if the log cannot be believed.
    pub fn root(&self) -> Option<&Assessment> {
        self.answer.as_ref().ok().map(|verdict| &verdict.root)
    }

    pub fn parts(&self) -> (Mode, &Contract, &[Repair]) {
        match &self.answer {
            Ok(verdict) => (verdict.root.mode(), &verdict.contract, &verdict.root.repairs),
            Err(damage) => {
                (damage.repair.mode, &damage.contract, std::slice::from_ref(&damage.repair))
            }
        }
    }

    pub fn json(&self) -> Value {
        let (mode, contract, repairs) = self.parts();
        let verdict = self.answer.as_ref().ok();
        let descendants = || verdict.iter().flat_map(|it| &it.descendants);
        let blocked = descendants().filter(|it| it.assessment.mode() != Mode::Resume).map(
            |Relative { assessment, .. }| {
                format!(
                    "'{}' is at {}: {}",
                    assessment.case.run.run_id,
                    assessment.mode(),
                    rationale(&assessment.repairs).join("; ")
                )
            },
        );
        json!({
            "run_id": contract.run_id,
            "goal": verdict.map(|it| &it.root.case.state.goal.description),
            "mode": mode,
            "safe": mode == Mode::Resume,
            "rationale": rationale(repairs),
            "next_allowed_action": contract.next_allowed_action,
            "repairs": contract.required_actions,
            "human_steps": contract.human_steps,
            "progress": verdict.map(|it| Counters::from(&it.root.case.state.progress)),
            "children": Vec::from_iter(descendants().filter(|it| it.depth == 1).map(relative)),
            "family_rationale": Vec::from_iter(blocked),
            "pinning_drift": self.drift(),
            "constraint_pins": verdict.map(|it| Vec::from_iter(it.root.case.state.pins.current().map(|pin| &pin.what))),
            "informed_retry": contract.informed_retry,
            "integrity": verdict.map(|it| it.integrity),
            "contract": contract,
        })
    }

    pub fn drift(&self) -> Vec<String> {
        self.answer
            .as_ref()
            .map_or(Vec::new(), |it| pinning_drift(&it.root.case.run.pinning, &self.world))
    }
}

pub fn relative(Relative { assessment, depth }: &Relative) -> Value {
    let (case, mode) = (&assessment.case, assessment.mode());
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
