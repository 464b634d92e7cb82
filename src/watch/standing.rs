//! The rules that go by where a run stands now: what it has left undone, and whether it has gone silent.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Tally;
use super::streaks::Streaks;
use crate::ledger::plans::status::{PlanStatus, StepState};
use crate::model::action::Action;
use crate::model::advisory::{Advisory, Concern, Severity};
use crate::model::report::{PlanStep, StepStatus};
use crate::model::time::Timestamp;
use crate::policy::recovery::SilenceLimits;
use crate::recovery::item::Item;
use crate::recovery::state::RunState;

/// Unsent claims of up to this many types get an advisory each.
const MAX_CLAIM_TYPES: usize = 20;

/// What is known of a run beside its events.
pub struct Standing {
    pub state: RunState,
    /// The plan that was certified for this very run.
    pub plan: Option<PlanStatus>,
    pub unsent: Vec<UnsentClaim>,
    /// Whether the run's agent is known to be running, and nothing holds it up that a person must answer.
    pub is_expected_to_work: bool,
}

/// A claim of a routed effect, for which no request has come.
pub struct UnsentClaim {
    pub action: Action,
    /// The sequence of the claim's event, unless that has been pruned.
    pub sequence: Option<u64>,
}

/// One of a run's events, with its time.
pub type Moment = (u64, Timestamp);

impl Standing {
    /// Lists the steps that could be worked on, and that nothing has been done for.
    pub fn steps_not_begun(&self) -> Vec<&str> {
        let Some(plan) = &self.plan else {
            let pending =
                self.state.plan.current().filter(|step| step.content.status == StepStatus::Pending);
            return pending.map(|step| step.content.id.as_str()).collect();
        };
        let ready = plan.steps.iter().filter(|step| step.state == StepState::Ready);
        ready.map(|step| step.id.as_str()).collect()
    }

    /// Whether the run has said what it is to do, and some of that is left. Without this, a run that
    /// only reads and thinks cannot be told from one that is stuck.
    pub fn has_work_left(&self) -> bool {
        let RunState { progress, pending_work, plan, .. } = &self.state;
        if let Some(certified) = &self.plan {
            return certified
                .steps
                .iter()
                .any(|step| matches!(step.state, StepState::Ready | StepState::Running));
        }
        progress.pending > 0
            || pending_work.current().next().is_some()
            || plan.current().any(|step| {
                matches!(step.content.status, StepStatus::Pending | StepStatus::Working)
            })
    }

    /// Returns how many more units the agent says are done than it has recorded evidence for. Completed
    /// effects may still account for them. Under a certified plan, only acceptance makes a step done.
    pub fn unaccounted_units(&self) -> usize {
        let RunState { progress, plan, evidence, findings, files, .. } = &self.state;
        let is_bare = |step: &&Item<PlanStep>| {
            self.plan.is_none()
                && step.content.status == StepStatus::Done
                && step.content.evidence.is_empty()
        };
        let units = usize::try_from(progress.completed).unwrap_or(usize::MAX);
        let recorded =
            evidence.current().count() + findings.current().count() + files.current().count();
        units.max(plan.current().filter(is_bare).count()).saturating_sub(recorded)
    }

    /// Proposes what the agent has forgotten, given the event at which it finished.
    pub fn on_finishing(&self, streaks: &Streaks<'_>, (sequence, time): Moment) -> Vec<Advisory> {
        let mut proposed = self.unsent_claims(|_| true);
        let steps = self.steps_not_begun();
        if !steps.is_empty() {
            let tally = Tally { count: steps.len() as u64, ..Tally::of(sequence) };
            proposed.push(tally.advisory(Concern::StepsNotBegun, Severity::Warning, steps, time));
        }
        if let Some(reports) = streaks.unbacked().filter(|_| streaks.last_progress.is_none()) {
            proposed.push(reports.advisory(
                Concern::UnbackedProgress,
                Severity::Warning,
                None,
                time,
            ));
        }
        proposed
    }

    /// Proposes what has been left for too long. Also returns when that may next be so.
    pub fn on_time_passing(
        &self,
        (sequence, last_heard): Moment,
        limits: &SilenceLimits,
        now: Timestamp,
    ) -> (Vec<Advisory>, Option<Duration>) {
        let due_at = |claim: &UnsentClaim| claim.action.updated_at.plus(limits.open_claim);
        let mut proposed = self.unsent_claims(|claim| due_at(claim) <= now);
        let silent_at = self.is_expected_to_work.then(|| last_heard.plus(limits.otherwise));
        if silent_at.is_some_and(|time| time <= now) {
            proposed.push(Tally::of(sequence).advisory(
                Concern::Silence,
                Severity::Warning,
                None,
                last_heard,
            ));
        }
        let next = self.unsent.iter().map(due_at).chain(silent_at).filter(|time| *time > now).min();
        (proposed, next.map(|time| now.until(time)))
    }

    /// Whether the run has got over what an advisory is about, so that telling the agent would mislead it.
    pub fn has_got_over(&self, advisory: &Advisory, streaks: &Streaks<'_>) -> bool {
        let precedes_progress =
            |advisory: &Advisory| Some(advisory.newest_evidence()) < streaks.last_progress;
        match advisory.concern {
            // The streak may have begun again, in the cooldown of this advisory.
            Concern::ToolFails
            | Concern::LaunchesFail
            | Concern::RepeatedEffect
            | Concern::RepeatedModelCall
            | Concern::NoProgress => {
                let again = streaks.proposed.iter().filter(|other| other.has_subject_of(advisory));
                again.chain([advisory]).all(precedes_progress)
            }
            Concern::InputsChanged => streaks.has_valid_inputs,
            Concern::UnsentClaims => {
                !self.unsent_claims(|_| true).iter().any(|now| now.has_subject_of(advisory))
            }
            Concern::StepsNotBegun => self.steps_not_begun().is_empty(),
            Concern::EffectFails
            | Concern::Silence
            | Concern::NotInPlan
            | Concern::NotPermitted
            | Concern::UnbackedProgress
            | Concern::CapNearlyUsed
            | Concern::CapUsedUp
            | Concern::UnguardedWrites
            | Concern::MissedTools
            | Concern::Judged => false,
        }
    }

    fn unsent_claims(&self, is_forgotten: impl Fn(&UnsentClaim) -> bool) -> Vec<Advisory> {
        let mut by_type = BTreeMap::new();
        for claim in self.unsent.iter().filter(|claim| is_forgotten(claim)) {
            let Some(sequence) = claim.sequence else { continue };
            let time = claim.action.updated_at;
            let (tally, newest) = by_type
                .entry(claim.action.identity.action_type.as_str())
                .or_insert((Tally::default(), time));
            tally.add(sequence, 1);
            *newest = time.max(*newest);
        }
        let advise = |(name, (tally, time)): (&str, (Tally, Timestamp))| {
            tally.advisory(Concern::UnsentClaims, Severity::Warning, Some(name), time)
        };
        by_type.into_iter().take(MAX_CLAIM_TYPES).map(advise).collect()
    }
}
