//! Checks a stretch of the log against the rows that keep its keys taken.
//!
//! Unlike `verify`, this needs neither a scratch file nor a long snapshot, so it can run beside
//! traffic. Checksums alone would not do: PostgreSQL has none that we can ask for, and redb gives a
//! damaged page a fresh one when it rewrites another row on that page.

use std::collections::HashMap;

use crate::ledger::StoreResult;
use crate::model::action::{Action, Settlement, Status, Verdict};
use crate::model::chain::{Head, Violation, ViolationKind, check_link};
use crate::model::event::{ActionStep, Fact};
use crate::model::ids::ActionId;
use crate::store::snapshot::Snapshot;

/// Checks up to `count` events past the position `after`. Returns the position to go on from, or
/// `None` at the end of the log.
pub fn scrub(snapshot: &Snapshot, after: u64, count: usize) -> StoreResult<Option<u64>> {
    let mut heads = HashMap::new();
    let mut newest_steps = HashMap::new();
    let mut positions = Vec::new();
    let after = after.max(snapshot.prune_mark()?.through);
    for logged in snapshot.events(None, after).take(count) {
        let (position, sealed) = logged?;
        let event = sealed.open()?;
        let head = Head { sequence: event.sequence, hash: sealed.hash };
        if let Some(previous) = heads.insert(event.run_id.clone(), head) {
            check_link(Some(previous), &event)?;
        }
        if let Some(step) = KeyStep::of(&event.fact) {
            newest_steps.insert(step.action_id, (step, event));
        }
        positions.push(position);
    }
    for (id, (step, event)) in newest_steps {
        if !is_indexed(snapshot, &step)? {
            return Err(drift(id).at(&event.run_id, event.sequence).into());
        }
    }
    let is_at_end = positions.len() < count;
    Ok(if is_at_end { None } else { positions.pop() })
}

/// Checks that a dispatch would find the action as it is given, or newer.
pub fn check_is_indexed(snapshot: &Snapshot, action: &Action) -> StoreResult<()> {
    let expected = ExpectedStatus::Exactly(action.status);
    let step = KeyStep { action_id: action.id, version: action.version, expected };
    if is_indexed(snapshot, &step)? { Ok(()) } else { Err(drift(action.id).into()) }
}

fn drift(id: ActionId) -> Violation {
    Violation::new(ViolationKind::IndexDrift, format!("the rows of {id} differ from the log"))
}

/// An event that can take or free an action's key.
#[derive(Clone, Copy)]
struct KeyStep {
    action_id: ActionId,
    /// The version that the event gives the action.
    version: u64,
    expected: ExpectedStatus,
}

/// What an event alone says about its action's status afterwards.
#[derive(Clone, Copy)]
enum ExpectedStatus {
    /// The status is not checked, since it depends on earlier events or leaves the key free.
    Any,
    Exactly(Status),
    /// The action is completed, if this attempt is still its latest.
    CompletedBy(u32),
}

impl ExpectedStatus {
    fn is_met_by(self, action: &Action) -> bool {
        match self {
            Self::Any => true,
            Self::Exactly(status) => action.status == status,
            Self::CompletedBy(attempt) => {
                attempt != action.attempt || action.status == Status::Completed
            }
        }
    }
}

impl KeyStep {
    fn new<T>(step: &ActionStep<T>, expected: ExpectedStatus) -> Self {
        Self { action_id: step.action_id, version: step.version, expected }
    }

    /// Returns `None` for an event that can neither take nor free a key.
    fn of(fact: &Fact) -> Option<Self> {
        use ExpectedStatus::{Any, CompletedBy, Exactly};
        Some(match fact {
            Fact::ActionDispatched(step) => Self::new(step, Exactly(Status::InFlight)),
            Fact::ActionSettled(step) if step.change.outcome == Settlement::Completed => {
                Self::new(step, CompletedBy(step.change.attempt))
            }
            Fact::ActionResolved(step) if step.change.verdict == Verdict::Occurred => {
                Self::new(step, Exactly(Status::Completed))
            }
            Fact::ActionReported(step) => Self::new(step, Exactly(step.change.status)),
            Fact::ActionImported(step) => Self::new(step, Exactly(step.change.status)),
            Fact::ActionClaimed(step) => Self::new(step, Any),
            Fact::ActionSettled(step) => Self::new(step, Any),
            Fact::ActionDoubted(step) => Self::new(step, Any),
            Fact::ActionResolved(step) => Self::new(step, Any),
            Fact::ActionGated(step) => Self::new(step, Any),
            Fact::ActionWithdrawn(step) => Self::new(step, Any),
            Fact::RunStarted(_)
            | Fact::RunAssigned(_)
            | Fact::TypeDeclared { .. }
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
            | Fact::Heartbeat { .. }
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
            | Fact::ScopesImported { .. } => return None,
        })
    }
}

/// Whether every lookup that a dispatch makes would find the action as `step` left it, or newer.
fn is_indexed(snapshot: &Snapshot, step: &KeyStep) -> StoreResult<bool> {
    let KeyStep { action_id: id, version, .. } = *step;
    let Some(action) = snapshot.action(id)? else { return Ok(false) };
    if action.id != id || action.identity.id() != id || action.version < version {
        return Ok(false);
    }
    if action.version == version && !step.expected.is_met_by(&action) {
        return Ok(false);
    }
    if let Some(key) = action.held_key()
        && !snapshot.holders(key)?.contains(&id)
    {
        return Ok(false);
    }
    match action.bare_key() {
        Some(key) => Ok(snapshot.namesakes(key)?.contains(&id)),
        None => Ok(true),
    }
}
