//! Builds a run's state by applying its events in order.

use super::item::{AnyItems, ItemContent, ItemStatus, Items};
use super::state::{Goal, Progress, Recoveries, RiskState, RunState};
use crate::model::event::{Event, Fact};
use crate::model::ids::Name;
use crate::model::report::{
    Component, Model, ObservedFile, PlanStep, ReportedApproval, Retraction, ReviewScope,
    RiskSignal, TaskUpdate, WorkDone,
};
use crate::model::text::WireName;

impl Progress {
    fn counters(&self) -> (Option<u64>, [u64; 3]) {
        (self.total, [self.completed, self.failed, self.pending])
    }

    /// Applies `change`, and recomputes `pending`. The progress is attributed to `event` only if a
    /// counter moved, so repeating a report needs no new review.
    fn change(&mut self, event: &Event, change: impl FnOnce(&mut Self)) {
        let before = self.counters();
        change(self);
        self.pending =
            self.total.map_or(self.pending, |total| total.saturating_sub(self.finished()));
        if self.counters() != before {
            self.status.amend(event);
        }
    }
}

impl RunState {
    /// Folds one event into the state. This cannot fail, so no event can make a run unreadable.
    pub fn apply(&mut self, event: &Event) {
        match &event.fact {
            Fact::RunStarted(opening) => {
                self.goal = Goal {
                    description: opening.goal.clone(),
                    constraints: Vec::new(),
                    version: 1,
                    status: ItemStatus::of(event),
                };
                self.carried_actions = opening.carried.clone();
            }
            Fact::ChildStarted { child_run_id } | Fact::RunForked { child_run_id, .. } => {
                self.children.push(child_run_id.clone());
            }
            Fact::TaskUpdated(update) => self.update_task(update, event),
            Fact::WorkCompleted(done) => self.finish_work(done, event),
            Fact::WorkAdded(task) => self.pending_work.put(task.clone(), event, false),
            Fact::PlanUpsert { units, .. } => self.update_plan(units, event),
            Fact::EvidenceAdded(evidence) => {
                let inputs_changed = self.inputs_changed(Component::Evidence, evidence.id());
                self.evidence.put(evidence.clone(), event, inputs_changed);
            }
            Fact::FindingAdded(finding) => {
                let inputs_changed = self.inputs_changed(Component::Finding, finding.id());
                self.findings.put(finding.clone(), event, inputs_changed);
            }
            Fact::DecisionCreated(decision) => {
                let inputs_changed = self.inputs_changed(Component::Decision, decision.id());
                self.decisions.put(decision.clone(), event, inputs_changed);
            }
            Fact::ModelAssumptionRecorded(assumption) => {
                let inputs_changed = self.inputs_changed(Component::Assumption, assumption.id());
                self.model_assumptions.put(assumption.clone(), event, inputs_changed);
            }
            Fact::DependencyDeclared(dependency) => {
                self.external_dependencies.put(dependency.clone(), event, false);
            }
            Fact::ConstraintPinned(constraint) => self.pins.put(constraint.clone(), event, false),
            Fact::FileObserved(file) => self.observe_file(file, event),
            Fact::ApprovalRecorded(approval) => self.record_approval(approval, event),
            Fact::ModelChanged(model) => self.change_model(model, event),
            Fact::ReportRetracted(retraction) => self.retract(retraction, event),
            Fact::ReasoningSummary { summary, .. } => self.summary = Some(summary.clone()),
            Fact::RiskObserved(signal) => self.observe_risk(signal, event),
            Fact::AuthorityConsumed { authority_id, .. } => {
                self.consumed_authorities.insert(authority_id.clone(), event.sequence);
            }
            Fact::AuthorityReconciled { authority_id, valid } => {
                if *valid {
                    self.consumed_authorities.remove(authority_id);
                }
            }
            Fact::ReviewConfirmed { scope, through } => {
                // An agent cannot confirm its own reports.
                if event.origin.is_trusted() {
                    for review in scope {
                        self.confirm(*review, *through);
                    }
                }
            }
            Fact::RecoveryStarted { mode, repairs, .. } => {
                self.recoveries = Recoveries {
                    attempts: self.recoveries.attempts + 1,
                    last_attempt_mode: Some(*mode),
                    last_attempt_steps: repairs.clone(),
                };
            }
            // This needs the earlier state, so the caller loads that and calls `rewind`.
            Fact::RunRestored { .. } => {}
            // These do not change a run's state.
            Fact::RunAssigned(_)
            | Fact::TypeDeclared { .. }
            | Fact::ActionClaimed(_)
            | Fact::ActionDispatched(_)
            | Fact::ActionSettled(_)
            | Fact::ActionDoubted(_)
            | Fact::ActionResolved(_)
            | Fact::ActionGated(_)
            | Fact::ActionReported(_)
            | Fact::ActionWithdrawn(_)
            | Fact::ActionReplayed(_)
            | Fact::BudgetRaised(_)
            | Fact::CallCharged { .. }
            | Fact::PlanProposed { .. }
            | Fact::PlanEndorsed { .. }
            | Fact::PlanCertified(_)
            | Fact::StepJudged(_)
            | Fact::ActionPlanned(_)
            | Fact::AttachmentsLost { .. }
            | Fact::RequestHeld(_)
            | Fact::RequestApproved { .. }
            | Fact::RequestRejected { .. }
            | Fact::ApprovalsExpired { .. }
            | Fact::Frozen(_)
            | Fact::Thawed(_)
            | Fact::Revoked(_)
            | Fact::NotificationStarted { .. }
            | Fact::NotificationSent(_)
            | Fact::NotificationFailed { .. }
            | Fact::ResponsesExpired { .. }
            | Fact::LaunchStarted(_)
            | Fact::LaunchEnded(_)
            | Fact::LaunchWentLive(_)
            | Fact::ReplyRecorded(_)
            | Fact::ReplyReplayed { .. }
            | Fact::ReplyNotRecorded { .. }
            | Fact::RecordingsDropped(_)
            | Fact::EffectRepeated { .. }
            | Fact::PossibleRepeat(_)
            | Fact::RepeatResolved(_)
            | Fact::GrantDenied(_)
            | Fact::RequestRefused(_)
            | Fact::WriteAllowed(_)
            | Fact::RequestLearned(_)
            | Fact::RunCompleted { .. }
            | Fact::RunAborted { .. }
            | Fact::ToolCompleted(_)
            | Fact::ToolFailed(_)
            | Fact::Heartbeat {}
            | Fact::WatchAdvanced(_)
            | Fact::WatchFaulted(_)
            | Fact::AdvisoryRaised(_)
            | Fact::AdvisoryTaken { .. }
            | Fact::ToolsListed(_)
            | Fact::ToolFirstUsed { .. }
            | Fact::RunRevalidated(_)
            | Fact::StateCheckpointed(_)
            | Fact::EventLogAnchored { .. }
            | Fact::LogPruned(_)
            | Fact::RunImported(_)
            | Fact::ScopesImported { .. }
            | Fact::ActionImported(_) => {}
        }
    }

    /// Whether anything that an item cites has changed since the item was last recorded.
    fn inputs_changed(&self, component: Component, id: &Name) -> bool {
        let Some(item) = self.find(component, id) else { return false };
        let cited = self.cited_by(item).found;
        cited.iter().any(|input| item.status.predates_change_of(input.status))
    }

    fn observe_file(&mut self, file: &ObservedFile, event: &Event) {
        self.files.put(file.clone(), event, false);
        // A file needs no review, since we computed its digest whoever reported the file.
        if let Some(status) = self.files.status_mut(&file.path) {
            status.unreviewed = None;
        }
    }

    /// Records a sign-off. If the new report has no subject, the earlier subject is kept.
    fn record_approval(&mut self, approval: &ReportedApproval, event: &Event) {
        let earlier = self.approvals.get(&approval.approval_id);
        let subject = approval.subject.clone().or_else(|| earlier?.subject.clone());
        self.approvals.put(ReportedApproval { subject, ..approval.clone() }, event, false);
    }

    fn change_model(&mut self, model: &Model, event: &Event) {
        // A run has one model, whatever its name. Filing the old model under the new name lets `put`
        // replace it by the same rules as any other item.
        let old = self.model.take().map(|old| (model.model.clone(), old));
        let mut models = Items(old.into_iter().collect());
        models.put(model.clone(), event, false);
        self.model = models.0.into_values().next();
    }

    /// Marks an item as retracted. The item stays in the state, so that what cites it can be found stale.
    fn retract(&mut self, retraction: &Retraction, event: &Event) {
        if let Some(items) = self.items_mut(retraction.component)
            && let Some(status) = items.status_mut(&retraction.id)
        {
            let changed_at = Some(event.sequence);
            *status = ItemStatus { changed_at, retracted: true, ..ItemStatus::of(event) };
        }
    }

    fn observe_risk(&mut self, signal: &RiskSignal, event: &Event) {
        let earlier = self.risks.get(&signal.trigger);
        let risk = RiskState {
            detail: signal.detail.clone(),
            count: earlier.map_or(0, |risk| risk.count) + 1,
            first: earlier.filter(|risk| !risk.rewound).map_or(event.sequence, |risk| risk.first),
            latest: event.sequence,
            replanned_at: None,
            rewound: false,
        };
        self.risks.insert(signal.trigger.clone(), risk);
    }

    fn update_task(&mut self, update: &TaskUpdate, event: &Event) {
        let goal = &mut self.goal;
        let description = update.goal.as_ref().unwrap_or(&goal.description);
        let constraints = update.constraints.as_ref().unwrap_or(&goal.constraints);
        if *description != goal.description || *constraints != goal.constraints {
            goal.description = description.clone();
            goal.constraints = constraints.clone();
            goal.version += 1;
            goal.status.amend(event);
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
        if let Some(task_id) = &done.task_id
            && self.pending_work.0.shift_remove(task_id).is_some()
        {
            self.progress.status.amend(event);
        }
    }

    fn update_plan(&mut self, steps: &[PlanStep], event: &Event) {
        // A change of status alone is progress, and does not count as a new plan.
        let is_new = |step: &PlanStep| {
            self.plan
                .get(&step.id)
                .is_none_or(|old| PlanStep { status: step.status, ..old.clone() } != *step)
        };
        if steps.iter().any(is_new) {
            for risk in self.risks.values_mut() {
                risk.replanned_at.get_or_insert(event.sequence);
            }
        }
        let any_input_changed =
            steps.iter().any(|step| self.inputs_changed(Component::Plan, &step.id));
        for step in steps {
            let inputs_changed = self.inputs_changed(Component::Plan, &step.id);
            self.plan.put(step.clone(), event, inputs_changed);
        }
        // The steps of one event were planned together. Date them all to this event, so that a step
        // which was redone does not make the others stale, whatever their order.
        if any_input_changed {
            for step in steps {
                if let Some(status) = self.plan.status_mut(&step.id) {
                    status.amend(event);
                }
            }
        }
    }

    /// Marks one part of the state as reviewed, up to and including the event `through`.
    fn confirm(&mut self, review: ReviewScope, through: u64) {
        match review {
            ReviewScope::Goal => self.goal.status.confirm(through),
            ReviewScope::Progress => self.progress.status.confirm(through),
            ReviewScope::Facts => {
                if let Some(model) = &mut self.model {
                    model.status.confirm(through);
                }
                for component in Component::ALL {
                    if let Some(items) = self.items_mut(*component) {
                        items.confirm(through);
                    }
                }
            }
            ReviewScope::Risks => {
                self.risks.retain(|_, risk| risk.latest > through);
                self.consumed_authorities.retain(|_, sequence| *sequence > through);
            }
        }
    }

    /// Goes back to `earlier`, which is the state as it was at `sequence`. The fields that describe
    /// the outside world keep their current values.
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
