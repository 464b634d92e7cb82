//! Decides when recording facts also takes a checkpoint, without anyone asking for one.

use std::time::Duration;

use super::state::RunState;
use crate::model::event::Fact;
use crate::model::run::Trigger;

/// Progress past each multiple of this is a milestone.
const PROGRESS_STEP: u64 = 100;
const MAX_TAIL_AGE: Duration = Duration::from_secs(300);
/// Loading a run folds every fact since its newest checkpoint, so this bounds that work.
const MAX_TAIL_FACTS: u64 = 200;

/// What has happened since a run's newest checkpoint, or since its start if it has none.
#[derive(Clone, Copy, Debug)]
pub struct SinceCheckpoint {
    /// How many facts have been recorded since.
    pub facts: u64,
    /// How much time has passed since.
    pub age: Duration,
    /// The count of completed work at that checkpoint.
    pub completed: u64,
}

/// Returns why a checkpoint is due, if one is. `state` and `tail` already include the facts that
/// were just `recorded`.
pub fn due(recorded: &[Fact], state: &RunState, tail: SinceCheckpoint) -> Option<Trigger> {
    if tail.facts == 0 {
        return None;
    }
    let any_is = |wanted| recorded.iter().any(|fact| significance(fact) == wanted);
    let is_tail_long = tail.facts >= MAX_TAIL_FACTS;
    if any_is(Significance::Risk) {
        // Nobody wants to rewind to a state in which a risk has just been signalled.
        return is_tail_long.then_some(Trigger::Interval);
    }
    let passed_a_step = state.progress.completed / PROGRESS_STEP != tail.completed / PROGRESS_STEP;
    if any_is(Significance::Milestone) || passed_a_step {
        return Some(Trigger::Milestone);
    }
    if any_is(Significance::Important) {
        return Some(Trigger::ImportantStateChange);
    }
    (is_tail_long || tail.age >= MAX_TAIL_AGE).then_some(Trigger::Interval)
}

/// How a fact bears on whether to take a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Significance {
    Risk,
    Milestone,
    Important,
    Routine,
}

fn significance(fact: &Fact) -> Significance {
    match fact {
        Fact::RiskObserved(_) => Significance::Risk,
        Fact::DependencyDeclared(_) | Fact::ModelChanged(_) | Fact::ApprovalRecorded(_) => {
            Significance::Milestone
        }
        Fact::PlanUpsert { .. } | Fact::DecisionCreated(_) | Fact::ReportRetracted(_) => {
            Significance::Important
        }
        Fact::RunStarted(_)
        | Fact::RunAssigned(_)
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
        | Fact::EvidenceAdded(_)
        | Fact::FindingAdded(_)
        | Fact::ModelAssumptionRecorded(_)
        | Fact::ConstraintPinned(_)
        | Fact::FileObserved(_)
        | Fact::ReasoningSummary { .. }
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
        | Fact::ReviewConfirmed { .. }
        | Fact::RecoveryStarted { .. }
        | Fact::StateCheckpointed(_)
        | Fact::RunRestored { .. }
        | Fact::EventLogAnchored { .. }
        | Fact::LogPruned(_)
        | Fact::RunImported(_)
        | Fact::ScopesImported { .. }
        | Fact::ActionImported(_) => Significance::Routine,
    }
}
