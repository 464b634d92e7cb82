//! Computes rows from events. Every row is the result of applying the log's events in order.
//!
//! `continuum verify` applies the whole log again and compares the result with the stored rows. So
//! the changes that a released event causes must never change.

mod actions;
mod approvals;
mod caps;
mod change;
mod halts;
mod launches;
mod notices;
mod plans;
mod recordings;
mod repeats;
mod revalidation;
mod run_claims;
mod runs;
mod watch;

use actions::advance;
pub use change::Change;

use super::rows::{ActionTypeRow, AuthorityRow, LostAttachmentRow, PruneMarkRow, SpanRow};
use super::{StoreResult, View};
use crate::model::action::TypeRecord;
use crate::model::authority::ConsumedAuthority;
use crate::model::event::{Event, Fact};
use crate::model::halt::HaltKind;
use crate::model::ids::ActionType;
use crate::model::report::{Component, Retraction};
use crate::model::run::{Caller, RunStatus};

/// The most event positions that an action's `trail` keeps. A longer trail loses its middle.
const MAX_TRAIL: usize = 32;

/// Returns the changes that one event causes. `position` is the event's place in the whole log,
/// across all runs, and `view` shows the rows as they were before the event.
pub fn apply(event: &Event, position: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = direct_changes(event, position, view)?;
    let mut consequences = Vec::new();
    for change in &mut changes {
        // The expiry of a response is not a step in its action's history.
        if let Change::Action(action) = change
            && !matches!(event.fact, Fact::ResponsesExpired { .. })
        {
            consequences.extend(run_claims::record_completion(action, view)?);
            consequences.extend(caps::follow(event, action, view)?);
            consequences.extend(plans::follow(event, action, view)?);
            action.trail.push(position);
            if action.trail.len() > MAX_TRAIL {
                action.trail.remove(MAX_TRAIL / 2);
            }
        }
    }
    changes.extend(consequences);
    if event.fact.affects_run_state() {
        changes.push(Change::StateEvent);
    }
    Ok(changes)
}

/// Returns the changes that are particular to each type of event.
fn direct_changes(event: &Event, position: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    match &event.fact {
        Fact::RunStarted(opening) => Ok(runs::start(event, position, opening)),
        Fact::RunAssigned(Caller { agent, tenant }) => runs::edit(event, view, |run| {
            run.agent = Some(agent.clone());
            run.tenant = Some(tenant.clone());
        }),
        Fact::RunCompleted { .. } => close_run(event, RunStatus::Completed, view),
        Fact::RunAborted { .. } => close_run(event, RunStatus::Aborted, view),
        Fact::RunImported(mark) => runs::edit(event, view, |run| run.imported = Some(mark.clone())),
        Fact::StateCheckpointed(checkpoint) => runs::edit(event, view, |run| {
            run.checkpoint = Some(event.sequence);
            run.checkpoint_version = Some(checkpoint.version);
            run.fingerprint = Some(checkpoint.fingerprint);
        }),
        Fact::EventLogAnchored { anchored_through, .. } => {
            runs::archive(event, *anchored_through, view)
        }
        Fact::RunRevalidated(found) => Ok(revalidation::record(event, found)),
        Fact::LogPruned(mark) => Ok(vec![Change::put::<PruneMarkRow>(&(), *mark)]),
        Fact::ReasoningSummary { pinning, .. } => runs::pin(event, pinning, view),

        Fact::TypeDeclared { action_type, keying } => {
            edit_type(action_type, view, |record| record.keying = keying.clone())
        }
        Fact::ScopesImported { action_type, scopes } => edit_type(action_type, view, |record| {
            record.imported_scopes = record.imported_scopes.iter().chain(scopes).cloned().collect();
        }),

        Fact::ActionClaimed(step) => {
            let mut changes = actions::claim(event, position, step, view)?;
            if step.change.revalidated {
                changes.extend(revalidation::count_effect(run, view)?);
            }
            changes.extend(runs::pin(event, &step.change.pinning, view)?);
            Ok(changes)
        }
        Fact::ActionImported(step) => {
            let mut changes = actions::import(event, position, step, view)?;
            changes.extend(runs::pin(event, &step.change.pinning, view)?);
            Ok(changes)
        }
        Fact::ActionDispatched(step) => {
            let mut changes = advance(event, step, view, actions::on_dispatched)?;
            let used = step.change.approval.as_ref().map(|approval| approval.approval_id);
            changes.extend(approvals::close(used.as_slice(), view)?);
            changes.extend(launches::send(event, step, view)?);
            if step.change.revalidated {
                changes.extend(revalidation::count_effect(run, view)?);
            }
            Ok(changes)
        }
        Fact::ActionSettled(step) => advance(event, step, view, |action, settlement| {
            actions::on_settled(action, settlement, event.timestamp)
        }),
        Fact::ActionReported(step) => advance(event, step, view, |action, report| {
            actions::on_reported(action, report, event.timestamp)
        }),
        Fact::ActionResolved(step) => advance(event, step, view, actions::on_resolved),
        Fact::ActionGated(step) => {
            let mut changes = advance(event, step, view, actions::on_gated)?;
            changes.extend(repeats::remember_words(run, step, view)?);
            Ok(changes)
        }
        Fact::ActionWithdrawn(step) => advance(event, step, view, actions::on_withdrawn),
        Fact::ActionDoubted(step) => advance(event, step, view, actions::on_doubted),
        Fact::ActionReplayed(step) => advance(event, step, view, |action, replay| {
            action.replays = action.replays.saturating_add(replay.count);
        }),
        Fact::BudgetRaised(step) => advance(event, step, view, |action, raise| {
            action.max_attempts = Some(raise.max_attempts);
        }),
        Fact::CallCharged { charges } => caps::spend(charges, event.timestamp, view),
        Fact::ResponsesExpired { action_ids } => actions::expire_responses(action_ids, view),

        Fact::AuthorityConsumed { authority_id, consumer_run_id, consumed_at, via_action_id } => {
            let consumed = ConsumedAuthority {
                authority_id: authority_id.clone(),
                consumer_run_id: consumer_run_id.clone(),
                via_action_id: *via_action_id,
                consumed_at: *consumed_at,
                sequence: event.sequence,
            };
            Ok(vec![Change::put::<AuthorityRow>(authority_id, consumed)])
        }
        Fact::AuthorityReconciled { authority_id, valid: true } => {
            Ok(vec![Change::delete::<AuthorityRow>(authority_id)])
        }

        Fact::LaunchStarted(start) => {
            // Files may have changed while the agent was down, so its first effect has them checked.
            let forgotten = revalidation::forget(run, view)?;
            Ok(launches::start(event, start, view)?.into_iter().chain(forgotten).collect())
        }
        Fact::LaunchEnded(end) => launches::end(event, end, view),
        Fact::LaunchWentLive(live) => launches::go_live(event, live, view),
        Fact::EffectRepeated { launch, action_id } => {
            launches::repeat(event, *launch, *action_id, view)
        }
        Fact::ReplyRecorded(recorded) => recordings::record(event, recorded, view),
        Fact::ReplyReplayed { launch, slot } => recordings::replay(event, *launch, *slot, view),
        Fact::ReplyNotRecorded { launch, why, .. } => {
            recordings::count_unrecorded(run, *launch, *why, view)
        }
        Fact::RecordingsDropped(dropped) => recordings::drop_range(run, dropped, view),
        Fact::PossibleRepeat(repeat) => repeats::suspect(event, repeat, view),
        Fact::RepeatResolved(resolution) => repeats::resolve(event, resolution, view),

        Fact::RequestHeld(request) => {
            let mut changes = approvals::open(event, position, request, view)?;
            changes.extend(repeats::keep_recordings(run, view)?);
            Ok(changes)
        }
        Fact::RequestApproved { approval_id, vote } => approvals::approve(*approval_id, vote, view),
        Fact::RequestRejected { approval_id, rejection } => {
            approvals::reject(*approval_id, rejection, view)
        }
        Fact::ApprovalsExpired { approval_ids } => approvals::close(approval_ids, view),

        Fact::PlanProposed { digest, plan } => Ok(plans::propose(event, *digest, plan)),
        Fact::PlanEndorsed { vote, .. } => plans::endorse(run, vote, view),
        Fact::PlanCertified(certificate) => plans::certify(event, certificate, view),
        Fact::StepJudged(verdict) => plans::judge(run, verdict, view),
        Fact::ActionPlanned(step) => advance(event, step, view, |_, _| {}),
        Fact::PlanUpsert { units, .. } => plans::submit(run, units, view),
        Fact::EvidenceAdded(evidence) => {
            plans::observe(run, &evidence.evidence_id, Some(evidence), view)
        }
        Fact::ReportRetracted(Retraction { component: Component::Evidence, id, .. }) => {
            plans::observe(run, id, None, view)
        }

        Fact::WatchAdvanced(advance) => watch::advance(advance, view),
        Fact::WatchFaulted(fault) => watch::fault(event, fault, view),
        Fact::AdvisoryRaised(advisory) => watch::raise(event, advisory, view),
        Fact::AdvisoryTaken { advisory_id } => watch::take(event, *advisory_id, view),
        Fact::ToolsListed(listing) => watch::list_tools(run, listing, view),
        Fact::ToolFirstUsed { tool } => watch::use_tool(run, tool, view),

        Fact::Frozen(order) => Ok(halts::halt(HaltKind::Frozen, order, event.timestamp, position)),
        Fact::Revoked(order) => {
            Ok(halts::halt(HaltKind::Revoked, order, event.timestamp, position))
        }
        Fact::Thawed(order) => Ok(halts::thaw(order, position)),

        Fact::NotificationStarted { notice, until } => notices::started(notice, *until, view),
        Fact::NotificationSent(notice) => Ok(notices::sent(notice, event.timestamp)),
        Fact::NotificationFailed { notice, pause, .. } => {
            notices::failed(notice, *pause, event.timestamp, view)
        }

        Fact::ToolCompleted(tool_use) | Fact::ToolFailed(tool_use) => {
            Ok(tool_use.span.iter().map(|span| Change::put::<SpanRow>(span, position)).collect())
        }

        Fact::AttachmentsLost { digests } => Ok(digests
            .iter()
            .map(|lost| Change::put::<LostAttachmentRow>(lost, position))
            .collect()),
        // These events are kept only for people to read.
        Fact::AuthorityReconciled { valid: false, .. }
        | Fact::GrantDenied(_)
        | Fact::RequestRefused(_)
        | Fact::WriteAllowed(_)
        | Fact::RequestLearned(_)
        | Fact::Heartbeat {} => Ok(Vec::new()),

        // These events change only a run's state, which `recovery` computes when it is asked for.
        Fact::ChildStarted { .. }
        | Fact::RunForked { .. }
        | Fact::TaskUpdated(_)
        | Fact::WorkAdded(_)
        | Fact::WorkCompleted(_)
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
        | Fact::ReviewConfirmed { .. }
        | Fact::RecoveryStarted { .. }
        | Fact::RunRestored { .. } => Ok(Vec::new()),
    }
}

fn close_run(event: &Event, status: RunStatus, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = runs::edit(event, view, |run| run.status = status)?;
    changes.extend(launches::forget(&event.run_id, view)?);
    changes.extend(plans::close(&event.run_id, view)?);
    changes.extend(revalidation::forget(&event.run_id, view)?);
    Ok(changes)
}

/// Edits an action type's row, starting from a blank one if the type is new.
fn edit_type(
    action_type: &ActionType,
    view: &dyn View,
    edit: impl FnOnce(&mut TypeRecord),
) -> StoreResult<Vec<Change>> {
    let mut record = view.action_type(action_type)?.unwrap_or(TypeRecord::blank(action_type));
    edit(&mut record);
    Ok(vec![Change::put::<ActionTypeRow>(action_type, record)])
}
