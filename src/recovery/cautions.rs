//! Warnings about facts that are valid but probably mistaken, because they break the chain of
//! citations along which staleness spreads.

use super::item::ItemContent;
use super::state::RunState;
use super::validation::World;
use crate::model::event::Fact;
use crate::model::ids::Name;
use crate::model::report::{Component, Evidence};
use crate::model::text::closest;

const MAX_NEAR_MISSES: usize = 5;
/// Each search for a similar name reads every dependency and file, so only this many are made.
const MAX_SOURCES_SEARCHED: usize = 100;

/// Returns a warning about a fact that is about to be folded into `state`, if it deserves one.
pub fn about(fact: &Fact, state: &RunState) -> Option<String> {
    match fact {
        Fact::EvidenceAdded(evidence) => match untracked_source(evidence, state) {
            Some(source) => Some(source.warning + &source.suggestion.unwrap_or_default()),
            None => lost_citations(Component::Evidence, evidence, state),
        },
        Fact::FindingAdded(finding) => lost_citations(Component::Finding, finding, state),
        Fact::DecisionCreated(decision) => lost_citations(Component::Decision, decision, state),
        Fact::PlanUpsert { units, .. } => {
            units.iter().find_map(|step| lost_citations(Component::Plan, step, state))
        }
        // No other fact cites anything.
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
        | Fact::ActionImported(_) => None,
    }
}

/// Returns warnings about names that look like misspellings of the run's dependencies and files:
/// first those given with `--env`, and then the sources of evidence.
pub fn near_misses(state: &RunState, world: &World) -> Vec<String> {
    let declared = &state.external_dependencies.0;
    let in_env = world.env.keys().filter(|name| !declared.contains_key(*name)).filter_map(|name| {
        let not_given = declared.keys().filter(|name| !world.env.contains_key(*name));
        Some(format!("the run has no dependency '{name}'{}", did_you_mean(name, not_given)?))
    });
    let in_sources = state
        .evidence
        .current()
        .filter_map(|evidence| untracked_source(&evidence.content, state))
        .take(MAX_SOURCES_SEARCHED)
        .filter_map(|source| Some(source.warning + &source.suggestion?));
    in_env.chain(in_sources).take(MAX_NEAR_MISSES).collect()
}

/// Warns if `new` cites nothing, and replaces a part that did cite something.
fn lost_citations(component: Component, new: &dyn ItemContent, state: &RunState) -> Option<String> {
    let old = state.find(component, new.id()).filter(|old| !old.status.retracted)?;
    (new.citations().is_empty() && !old.content.citations().is_empty()).then(|| {
        format!("this replaces all of {component}:{}, which no longer cites anything, so nothing will make it stale", new.id())
    })
}

/// A source of evidence that is neither a dependency nor an observed file. A source may be any
/// text, so this cannot be an error.
struct UntrackedSource {
    warning: String,
    /// An ending for the warning, if the source is close to a known name.
    suggestion: Option<String>,
}

fn untracked_source(evidence: &Evidence, state: &RunState) -> Option<UntrackedSource> {
    let source = evidence.source.as_ref()?;
    let dependencies = &state.external_dependencies.0;
    let files = &state.files.0;
    if dependencies.contains_key(source) || files.contains_key(source) {
        return None;
    }
    let id = &evidence.evidence_id;
    Some(UntrackedSource {
        warning: format!(
            "the source of evidence:{id}, '{source}', is no dependency or observed file, so nothing will make it stale"
        ),
        suggestion: did_you_mean(source, dependencies.keys().chain(files.keys())),
    })
}

fn did_you_mean<'a>(name: &Name, known: impl Iterator<Item = &'a Name>) -> Option<String> {
    closest(name.as_str(), known.map(Name::as_str))
        .map(|meant| format!("; did you mean '{meant}'?"))
}
