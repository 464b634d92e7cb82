//! When recorded facts earn a checkpoint without anyone asking.

use std::time::Duration;

use super::state::State;
use crate::model::event::Fact;
use crate::model::run::Trigger;

const PROGRESS_STEP: u64 = 100;
const MAX_AGE: Duration = Duration::from_secs(300);
/// So that restoring never folds many more than this.
const MAX_TAIL_FACTS: u64 = 200;

/// How a run stands with its newest checkpoint, or with its start if it has none.
#[derive(Clone, Copy, Debug)]
pub struct Tail {
    pub facts: u64,
    pub age: Duration,
    /// As that checkpoint had it.
    pub completed: u64,
}

pub fn due(recorded: &[Fact], state: &State, tail: Tail) -> Option<Trigger> {
    let any = |is_so: fn(&Fact) -> bool| recorded.iter().any(is_so);
    if tail.facts == 0 {
        None
    } else if any(|fact| matches!(fact, Fact::RiskObserved(_))) {
        // This is no state to come back to, unless the tail grows long.
        (tail.facts >= MAX_TAIL_FACTS).then_some(Trigger::Interval)
    } else if any(|fact| {
        matches!(
            fact,
            Fact::DependencyDeclared(_) | Fact::ModelChanged(_) | Fact::ApprovalRecorded(_)
        )
    }) || state.progress.completed / PROGRESS_STEP != tail.completed / PROGRESS_STEP
    {
        Some(Trigger::Milestone)
    } else if any(|fact| {
        matches!(
            fact,
            Fact::PlanUpsert { .. } | Fact::DecisionCreated(_) | Fact::ReportRetracted(_)
        )
    }) {
        Some(Trigger::ImportantStateChange)
    } else {
        (tail.facts >= MAX_TAIL_FACTS || tail.age >= MAX_AGE).then_some(Trigger::Interval)
    }
}
