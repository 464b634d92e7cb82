//! What a run's newest events show: when its agent was last active, and which actions went wrong.

use indexmap::IndexSet;

use crate::ledger::StoreResult;
use crate::model::action::{Settlement, Status};
use crate::model::chain::{Head, check_end, follow};
use crate::model::event::Fact;
use crate::model::ids::{ActionId, RunId};
use crate::model::run::Trigger;
use crate::model::time::Timestamp;
use crate::store::Snapshot;

const MAX_SETBACKS: usize = 20;

/// What was found in a run's newest events.
pub struct RecentActivity {
    /// The time of the newest event that shows the run's agent at work.
    pub last_heard: Option<Timestamp>,
    /// The latest actions that had a setback, oldest first. A setback is an attempt that did not
    /// complete, or a verdict from a probe or a person.
    pub setbacks: Vec<ActionId>,
}

/// Reads the last `count` events of a run whose chain ends at `head`, and checks their links.
pub fn read(
    snapshot: &Snapshot,
    run: &RunId,
    head: Head,
    count: u64,
) -> StoreResult<RecentActivity> {
    // One earlier event is read too, for the hash that the first link must have.
    let mut checked_through = snapshot.pruned_head(run)?;
    let pruned = checked_through.map_or(0, |head| head.sequence);
    let anchor = head.sequence.saturating_sub(count).max(pruned);
    let mut last_heard = None;
    let mut setbacks = IndexSet::new();
    for event in snapshot.events(Some(run), anchor.saturating_sub(1)) {
        let (sequence, sealed) = event?;
        if sequence == anchor {
            checked_through = Some(Head { sequence, hash: sealed.hash });
            continue;
        }
        let event = follow(run, &mut checked_through, &sealed)?;
        match classify(&event.fact) {
            Activity::Administrative => {}
            Activity::Work => last_heard = Some(event.timestamp),
            Activity::Setback(action) => {
                last_heard = Some(event.timestamp);
                setbacks.shift_remove(&action);
                setbacks.insert(action);
                setbacks.drain(..setbacks.len().saturating_sub(MAX_SETBACKS));
            }
        }
    }
    check_end(run, checked_through, Some(head))?;
    Ok(RecentActivity { last_heard, setbacks: setbacks.into_iter().collect() })
}

/// What one event shows of a run's agent.
enum Activity {
    /// The event is housekeeping or an operator's order, and says nothing of the agent.
    Administrative,
    /// The run was being worked on.
    Work,
    /// The run was being worked on, and this action had a setback.
    Setback(ActionId),
}

fn classify(fact: &Fact) -> Activity {
    match fact {
        Fact::ActionSettled(step) if step.change.outcome != Settlement::Completed => {
            Activity::Setback(step.action_id)
        }
        Fact::ActionImported(step) if step.change.status != Status::Completed => {
            Activity::Setback(step.action_id)
        }
        Fact::ActionReported(step) if step.change.status != Status::Completed => {
            Activity::Setback(step.action_id)
        }
        Fact::ActionResolved(step) => Activity::Setback(step.action_id),

        Fact::StateCheckpointed(checkpoint) if checkpoint.trigger == Trigger::Recovery => {
            Activity::Administrative
        }
        Fact::RecoveryStarted { .. }
        | Fact::EventLogAnchored { .. }
        | Fact::LogPruned(_)
        | Fact::ActionDoubted(_)
        | Fact::WatchAdvanced(_)
        | Fact::WatchFaulted(_)
        | Fact::AdvisoryRaised(_)
        | Fact::AdvisoryTaken { .. }
        | Fact::ToolsListed(_)
        | Fact::ToolFirstUsed { .. }
        | Fact::RunRevalidated(_)
        | Fact::Frozen(_)
        | Fact::Thawed(_)
        | Fact::Revoked(_)
        | Fact::RequestApproved { .. }
        | Fact::RequestRejected { .. } => Activity::Administrative,

        Fact::RunStarted(_)
        | Fact::RunAssigned(_)
        | Fact::TypeDeclared { .. }
        | Fact::ActionClaimed(_)
        | Fact::ActionDispatched(_)
        | Fact::ActionSettled(_)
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
        | Fact::ApprovalsExpired { .. }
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
        | Fact::AuthorityConsumed { .. }
        | Fact::AuthorityReconciled { .. }
        | Fact::RequestRefused(_)
        | Fact::WriteAllowed(_)
        | Fact::RequestLearned(_)
        | Fact::ChildStarted { .. }
        | Fact::RunForked { .. }
        | Fact::RunCompleted { .. }
        | Fact::RunAborted { .. }
        | Fact::TaskUpdated(_)
        | Fact::WorkAdded(_)
        | Fact::WorkCompleted(_)
        | Fact::PlanUpsert { .. }
        | Fact::EvidenceAdded(_)
        | Fact::FindingAdded(_)
        | Fact::DecisionCreated(_)
        | Fact::DependencyDeclared(_)
        | Fact::ApprovalRecorded(_)
        | Fact::ModelChanged(_)
        | Fact::ModelAssumptionRecorded(_)
        | Fact::ConstraintPinned(_)
        | Fact::FileObserved(_)
        | Fact::ReportRetracted(_)
        | Fact::RiskObserved(_)
        | Fact::ReasoningSummary { .. }
        | Fact::ToolCompleted(_)
        | Fact::ToolFailed(_)
        | Fact::Heartbeat {}
        | Fact::ReviewConfirmed { .. }
        | Fact::StateCheckpointed(_)
        | Fact::RunRestored { .. }
        | Fact::RunImported(_)
        | Fact::ScopesImported { .. }
        | Fact::ActionImported(_) => Activity::Work,
    }
}
