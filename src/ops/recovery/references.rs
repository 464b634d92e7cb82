//! Resolving what a fact refers to before it is recorded: files are named and hashed, and a
//! retraction must name something that the run has.

use super::workspace::{Workspace, WorkspaceError};
use crate::model::event::Fact;
use crate::model::ids::Name;
use crate::model::report::{Component, Dependency, ObservedFile, Retraction};
use crate::model::text::WireName;
use crate::recovery::state::RunState;

/// Why something that a fact refers to cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ReferenceError {
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("there is no file {0}")]
    NoSuchFile(Name),
    #[error("the SHA-256 of {0} is not the checksum that was given")]
    ChecksumMismatch(Name),
    #[error(
        "the run has no {component} '{id}' that could be retracted; `continuum inspect` shows what it has"
    )]
    NothingToRetract { component: Component, id: Name },
}

/// Checks what a fact refers to, and rewrites the fact with each file's name and digest.
pub fn resolve(
    fact: &mut Fact,
    state: &RunState,
    workspace: &Workspace,
) -> Result<(), ReferenceError> {
    let cite = |citation: &mut Name| resolve_citation(citation, state, workspace);
    match fact {
        Fact::EvidenceAdded(evidence) => evidence.source.iter_mut().for_each(cite),
        Fact::FindingAdded(finding) => finding.evidence.iter_mut().for_each(cite),
        Fact::DecisionCreated(decision) => decision.evidence.iter_mut().for_each(cite),
        Fact::PlanUpsert { units, .. } => {
            units.iter_mut().flat_map(|step| &mut step.evidence).for_each(cite);
        }
        Fact::FileObserved(file) => hash_observed_file(file, state, workspace)?,
        Fact::DependencyDeclared(dependency) => hash_dependency(dependency, workspace)?,
        Fact::ReportRetracted(Retraction { component, id, .. }) => {
            if *component == Component::File {
                cite(id);
            }
            if state.find(*component, id).is_none() {
                let id = id.clone();
                return Err(ReferenceError::NothingToRetract { component: *component, id });
            }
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
        | Fact::ApprovalRecorded(_)
        | Fact::ModelChanged(_)
        | Fact::ModelAssumptionRecorded(_)
        | Fact::ConstraintPinned(_)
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
        | Fact::ActionImported(_) => {}
    }
    Ok(())
}

/// If a citation is the path of a file that the run has observed, replaces it with that file's name.
///
/// A caller writes a path from its working directory, but the state names files from the project's
/// root: in `docs/`, the citation `a.md` becomes `docs/a.md`. A citation that is the id of another
/// item, such as a piece of evidence, is left alone.
fn resolve_citation(citation: &mut Name, state: &RunState, workspace: &Workspace) {
    if state.files.0.is_empty() {
        return;
    }
    let names_another_item = Component::ALL.iter().any(|component| {
        *component != Component::File && state.find(*component, citation).is_some()
    });
    if names_another_item {
        return;
    }
    if let Ok(file) = workspace.name(citation.as_str())
        && state.files.0.contains_key(&file)
    {
        *citation = file;
    }
}

/// Hashes an observed file, and keeps a copy. A missing file is accepted only if the run has
/// observed it before, in which case the fact records that it was deleted.
fn hash_observed_file(
    file: &mut ObservedFile,
    state: &RunState,
    workspace: &Workspace,
) -> Result<(), ReferenceError> {
    file.path = workspace.name(file.path.as_str())?;
    file.sha256 = workspace.hash_and_copy(&file.path, file.sha256)?;
    if file.sha256.is_none() && state.files.get(&file.path).is_none() {
        return Err(ReferenceError::NoSuchFile(file.path.clone()));
    }
    Ok(())
}

/// Gives a dependency that is a file its checksum. A checksum that the caller gave must match.
fn hash_dependency(
    dependency: &mut Dependency,
    workspace: &Workspace,
) -> Result<(), ReferenceError> {
    let Some(path) = &mut dependency.path else { return Ok(()) };
    *path = workspace.name(path.as_str())?;
    let digest = workspace.digest(path)?.ok_or_else(|| ReferenceError::NoSuchFile(path.clone()))?;
    let measured = digest.to_string();
    if let Some(given) = &dependency.checksum
        && !given.trim_start_matches("sha256:").eq_ignore_ascii_case(&measured)
    {
        return Err(ReferenceError::ChecksumMismatch(path.clone()));
    }
    dependency.checksum = Some(measured);
    Ok(())
}
