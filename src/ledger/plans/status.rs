//! Where each step of a plan stands, for people and for agents. `docs/reference/plans.md` describes
//! the JSON.

use std::collections::BTreeSet;

use serde::Serialize;
use strum::Display;

use super::step::{Lack, TrackedStep};
use super::{CertifiedPlan, MeasuredFiles};
use crate::model::digest::Digest;
use crate::model::ids::{OperatorName, RunId, StepId};
use crate::model::plan::{Acceptance, StepEffect, StepSet, StepVerdict};
use crate::model::report::Evidence;
use crate::model::time::Timestamp;
use crate::policy::Policy;

#[derive(Clone, Serialize)]
pub struct PlanStatus {
    /// The run that the plan was certified for.
    pub run_id: RunId,
    pub goal: String,
    pub version: u32,
    pub digest: Digest,
    pub certified_by: Vec<OperatorName>,
    pub certified_at: Timestamp,
    /// Whether every step has passed, with evidence that still holds.
    pub passed: bool,
    /// The steps on which the agent can work now.
    pub ready: Vec<StepId>,
    pub steps: Vec<StepStatus>,
}

#[derive(Clone, Serialize)]
pub struct StepStatus {
    pub id: StepId,
    pub title: Option<String>,
    pub state: StepState,
    /// What the step lacks, as the rest of a sentence. This is `None` once it has passed.
    pub detail: Option<String>,
    /// The command with which an operator takes the step further.
    pub next: Option<String>,
    pub needs: BTreeSet<StepId>,
    pub effects: Vec<EffectStatus>,
    pub accept: Option<Acceptance>,
    pub publishes: bool,
    pub attempt: u32,
    /// The evidence that the step rests on, as the agent has recorded it.
    pub observation: Option<Evidence>,
    /// The verdicts on the step's observation and on its work that are in force.
    pub verdicts: Vec<StepVerdict>,
}

#[derive(Clone, Serialize)]
pub struct EffectStatus {
    #[serde(flatten)]
    pub effect: StepEffect,
    pub completed: u32,
    pub spent: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepState {
    /// An earlier step has not passed.
    Waiting,
    Ready,
    /// The step has begun its effects.
    Running,
    /// A command or a review is due.
    Checking,
    NeedsPerson,
    /// The step was accepted, and its files have changed since.
    Stale,
    Passed,
}

impl CertifiedPlan {
    /// `files` is `None` for a run that is closed, whose evidence can no longer go stale. `program`
    /// starts each suggested command.
    pub fn status(
        &self,
        files: Option<&MeasuredFiles>,
        policy: &Policy,
        program: &str,
    ) -> PlanStatus {
        let staleness: Vec<_> = self.steps.iter().map(|step| step.staleness(files?)).collect();
        let fresh: StepSet =
            (0..self.steps.len()).filter(|index| staleness[*index].is_none()).collect();
        let describe = |(step, stale)| self.step_status(step, stale, &fresh, policy, program);
        let steps: Vec<_> = self.steps.iter().zip(staleness).map(describe).collect();
        let is_workable = |step: &&StepStatus| {
            !matches!(step.state, StepState::Waiting | StepState::NeedsPerson | StepState::Passed)
        };
        let certificate = &self.sealed.certificate;
        PlanStatus {
            run_id: self.state.run.clone(),
            goal: self.sealed.goal.clone(),
            version: certificate.version,
            digest: certificate.digest,
            certified_by: certificate.certified_by.clone(),
            certified_at: self.sealed.certified_at,
            passed: steps.iter().all(|step| step.state == StepState::Passed),
            ready: steps.iter().filter(is_workable).map(|step| step.id.clone()).collect(),
            steps,
        }
    }

    fn step_status(
        &self,
        tracked: &TrackedStep,
        staleness: Option<String>,
        fresh: &StepSet,
        policy: &Policy,
        program: &str,
    ) -> StepStatus {
        let step = tracked.step();
        let lack = tracked.lack();
        let publishes =
            step.effects.iter().any(|effect| policy.plans.publishes(&effect.action_type));
        let is_still_to_publish = publishes && matches!(lack, Some(Lack::Effects(..)));
        let ancestors = &tracked.certified.ancestors;
        let awaited = (ancestors.first_outside(&self.state.done))
            .or_else(|| ancestors.first_outside(fresh).filter(|_| is_still_to_publish))
            .and_then(|index| self.steps.get(index));
        let (state, detail, is_for_operator) = match (awaited, lack, staleness) {
            (Some(awaited), ..) => {
                let detail = format!("waits for the step '{}'", awaited.step().id);
                (StepState::Waiting, Some(detail), false)
            }
            (None, Some(lack), _) => {
                (state_for(tracked, lack), Some(lack.to_string()), lack.is_for_operator())
            }
            (None, None, Some(why)) => (StepState::Stale, Some(why), true),
            (None, None, None) => (StepState::Passed, None, false),
        };
        let verdicts = [&tracked.progress.checked, &tracked.progress.accepted];
        let effects = tracked.counts().map(|(effect, count)| EffectStatus {
            effect: effect.clone(),
            completed: count.completed,
            spent: count.spent,
        });
        StepStatus {
            id: step.id.clone(),
            title: step.title.clone(),
            state,
            detail,
            next: is_for_operator.then(|| tracked.accept_command(program, &self.state.run)),
            needs: step.needs.clone(),
            effects: effects.collect(),
            accept: step.accept.clone(),
            publishes,
            attempt: tracked.attempt(),
            observation: step
                .observation
                .as_ref()
                .and_then(|own| self.observations.get(&own.id).cloned()),
            verdicts: verdicts.into_iter().flatten().map(|verdict| (**verdict).clone()).collect(),
        }
    }
}

fn state_for(step: &TrackedStep, lack: Lack<'_>) -> StepState {
    match lack {
        Lack::Repairs | Lack::Agreement(_) | Lack::Room => StepState::NeedsPerson,
        Lack::Checks(_) | Lack::Acceptance(_) => StepState::Checking,
        Lack::Outcomes(_) => StepState::Running,
        Lack::Effects(..) if step.counts().any(|(_, count)| count.spent > 0) => StepState::Running,
        Lack::Effects(..) | Lack::Observation(_) => StepState::Ready,
    }
}

impl PlanStatus {
    pub fn unpassed(&self) -> impl Iterator<Item = &StepStatus> {
        self.steps.iter().filter(|step| step.state != StepState::Passed)
    }

    /// Returns a line such as `version 1: 2 of 3 steps have passed`.
    pub fn headline(&self) -> String {
        let passed = self.steps.len() - self.unpassed().count();
        format!("version {}: {passed} of {} steps have passed", self.version, self.steps.len())
    }
}

impl StepStatus {
    /// Lists the effects, each with how many are completed of how many, as in `charge 1/1, email 0/1-3`.
    pub fn effects_in_words(&self) -> String {
        let words = |EffectStatus { effect, completed, .. }: &EffectStatus| match effect.min
            == effect.max
        {
            true => format!("{effect} {completed}/{}", effect.max),
            false => format!("{effect} {completed}/{}-{}", effect.min, effect.max),
        };
        self.effects.iter().map(words).collect::<Vec<_>>().join(", ")
    }

    /// Returns a sentence such as `the step 'ship' waits for the step 'pay'`.
    pub fn sentence(&self) -> String {
        format!("the step '{}' {}", self.id, self.detail.as_deref().unwrap_or("has passed"))
    }
}
