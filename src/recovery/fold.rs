//! What each event makes of a run's state.

use super::item::{ItemStatus, Items, Part, Shelf};
use super::state::{Goal, Progress, Recoveries, Risk, State};
use crate::model::event::{Event, Fact};
use crate::model::ids::Name;
use crate::model::report::{Approval, Component, PlanStep, Review, TaskUpdate, WorkDone};
use crate::model::text::WireName;

impl Progress {
    fn counters(&self) -> (Option<u64>, [u64; 3]) {
        (self.total, [self.completed, self.failed, self.pending])
    }

    fn change(&mut self, event: &Event, change: impl FnOnce(&mut Self)) {
        let before = self.counters();
        change(self);
        self.pending =
            self.total.map_or(self.pending, |total| total.saturating_sub(self.finished()));
        if self.counters() != before {
            self.standing.amend(event);
        }
    }
}

impl State {
    /// Whether something that the stored item rests on has changed since it was recorded.
    fn is_behind(&self, component: Component, id: &Name) -> bool {
        self.find(component, id).is_some_and(|entry| {
            self.grounds(entry)
                .0
                .iter()
                .any(|ground| entry.standing.predates_change_of(ground.standing))
        })
    }

    fn put<T: Part + PartialEq + Clone>(
        &mut self,
        (component, shelf): (Component, fn(&mut Self) -> &mut Items<T>),
        what: &T,
        event: &Event,
    ) {
        let is_rederived = self.is_behind(component, what.id());
        shelf(self).put(what.clone(), event, is_rederived);
    }

    /// Folds one event. It cannot fail, so no event makes a run unreadable. A restore needs the
    /// earlier state, and is [`Self::rewind`]'s.
    pub fn apply(&mut self, event: &Event) {
        match &event.fact {
            Fact::RunStarted(opening) => {
                let (description, standing) = (opening.goal.clone(), ItemStatus::of(event));
                self.goal = Goal { description, constraints: Vec::new(), version: 1, standing };
                self.carried_actions = opening.carried.clone();
            }
            Fact::ChildStarted { child_run_id } | Fact::RunForked { child_run_id, .. } => {
                self.children.push(child_run_id.clone());
            }
            Fact::TaskUpdated(update) => self.update_task(update, event),
            Fact::WorkCompleted(done) => self.finish_work(done, event),
            Fact::WorkAdded(task) => self.pending_work.put(task.clone(), event, false),
            Fact::PlanUpsert { units, .. } => self.plan_anew(units, event),
            Fact::EvidenceAdded(it) => {
                self.put((Component::Evidence, |s| &mut s.evidence), it, event)
            }
            Fact::FindingAdded(it) => {
                self.put((Component::Finding, |s| &mut s.findings), it, event)
            }
            Fact::DecisionCreated(it) => {
                self.put((Component::Decision, |s| &mut s.decisions), it, event)
            }
            Fact::ModelAssumptionRecorded(it) => {
                self.put((Component::Assumption, |s| &mut s.model_assumptions), it, event)
            }
            Fact::DependencyDeclared(it) => {
                self.external_dependencies.put(it.clone(), event, false)
            }
            Fact::ConstraintPinned(it) => self.pins.put(it.clone(), event, false),
            Fact::FileObserved(file) => {
                self.files.put(file.clone(), event, false);
                // Its digest was measured, not told.
                self.files.standing_mut(&file.path).into_iter().for_each(|it| it.unreviewed = None);
            }
            Fact::ApprovalRecorded(approval) => {
                let earlier =
                    self.approvals.get(&approval.approval_id).and_then(|it| it.subject.clone());
                let subject = approval.subject.clone().or(earlier);
                self.approvals.put(Approval { subject, ..approval.clone() }, event, false);
            }
            Fact::ModelChanged(model) => {
                // On a shelf of one, under the new name, it is replaced as any other item is.
                let old = self.model.take().map(|old| (model.model.clone(), old));
                let mut shelf = Items(old.into_iter().collect());
                shelf.put(model.clone(), event, false);
                self.model = shelf.0.into_values().next();
            }
            Fact::ReportRetracted(it) => {
                if let Some(standing) =
                    self.shelf_mut(it.component).and_then(|s| s.standing_mut(&it.id))
                {
                    let changed_at = Some(event.sequence);
                    *standing = ItemStatus { changed_at, retracted: true, ..ItemStatus::of(event) };
                }
            }
            Fact::ReasoningSummary { summary, .. } => self.summary = Some(summary.clone()),
            Fact::RiskObserved(signal) => {
                let earlier = self.risks.get(&signal.trigger);
                let risk = Risk {
                    detail: signal.detail.clone(),
                    count: earlier.map_or(0, |it| it.count) + 1,
                    first: earlier.filter(|it| !it.rewound).map_or(event.sequence, |it| it.first),
                    latest: event.sequence,
                    replanned_at: None,
                    rewound: false,
                };
                self.risks.insert(signal.trigger.clone(), risk);
            }
            Fact::AuthorityConsumed { authority_id, .. } => {
                self.consumed_authorities.insert(authority_id.clone(), event.sequence);
            }
            Fact::AuthorityReconciled { authority_id, valid: true } => {
                self.consumed_authorities.remove(authority_id);
            }
            Fact::ReviewConfirmed { scope, through } if event.origin.is_trusted() => {
                scope.iter().for_each(|review| self.confirm(*review, *through));
            }
            Fact::RecoveryStarted { mode, repairs, .. } => {
                self.recoveries = Recoveries {
                    attempts: self.recoveries.attempts + 1,
                    last_attempt_mode: Some(*mode),
                    last_attempt_steps: repairs.clone(),
                };
            }
            _ => {}
        }
    }

    fn update_task(&mut self, update: &TaskUpdate, event: &Event) {
        let goal = &mut self.goal;
        let description = update.goal.as_ref().unwrap_or(&goal.description);
        let constraints = update.constraints.as_ref().unwrap_or(&goal.constraints);
        if (description, constraints) != (&goal.description, &goal.constraints) {
            (goal.description, goal.constraints) = (description.clone(), constraints.clone());
            goal.version += 1;
            goal.standing.amend(event);
        }
        self.progress.change(event, |progress| {
            progress.total = update.total.or(progress.total);
            progress.completed = update.completed.unwrap_or(progress.completed);
            progress.failed = update.failed.unwrap_or(progress.failed);
            progress.pending = update.pending.unwrap_or(progress.pending);
        });
    }

    fn finish_work(&mut self, done: &WorkDone, event: &Event) {
        self.progress.change(event, |progress| {
            let counter = if done.failed { &mut progress.failed } else { &mut progress.completed };
            *counter = counter.saturating_add(done.count);
            progress.pending = progress.pending.saturating_sub(done.count);
        });
        if done.task_id.as_ref().and_then(|task| self.pending_work.0.shift_remove(task)).is_some() {
            self.progress.standing.amend(event);
        }
    }

    fn plan_anew(&mut self, steps: &[PlanStep], event: &Event) {
        let is_new = |step: &PlanStep| {
            self.plan
                .get(&step.id)
                .is_none_or(|old| PlanStep { status: step.status, ..old.clone() } != *step)
        };
        if steps.iter().any(is_new) {
            self.risks
                .values_mut()
                .for_each(|risk| risk.replanned_at = risk.replanned_at.or(Some(event.sequence)));
        }
        // The steps of one event were thought out together, so none of them leaves another behind.
        let is_any_behind = steps.iter().any(|step| self.is_behind(Component::Plan, &step.id));
        for step in steps {
            self.put((Component::Plan, |state| &mut state.plan), step, event);
        }
        for step in steps.iter().filter(|_| is_any_behind) {
            self.plan.standing_mut(&step.id).into_iter().for_each(|it| it.amend(event));
        }
    }

    fn confirm(&mut self, review: Review, through: u64) {
        match review {
            Review::Goal => self.goal.standing.confirm(through),
            Review::Progress => self.progress.standing.confirm(through),
            Review::Facts => {
                self.model.iter_mut().for_each(|model| model.standing.confirm(through));
                for component in Component::ALL {
                    self.shelf_mut(*component).into_iter().for_each(|it| it.confirm(through));
                }
            }
            Review::Risks => {
                self.risks.retain(|_, risk| risk.latest > through);
                self.consumed_authorities.retain(|_, sequence| *sequence > through);
            }
        }
    }

    /// Goes back to `earlier`, the state at `sequence`.
    pub fn rewind(&mut self, earlier: Self, sequence: u64) {
        let Self {
            approvals,
            mut risks,
            consumed_authorities,
            children,
            carried_actions,
            recoveries,
            ..
        } = std::mem::take(self);
        for risk in risks.values_mut() {
            risk.rewound = sequence < risk.first;
            risk.replanned_at.take_if(|at| *at > sequence);
        }
        *self = Self {
            approvals,
            risks,
            consumed_authorities,
            children,
            carried_actions,
            recoveries,
            ..earlier
        };
    }
}
