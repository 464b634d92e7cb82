//! How each step in an action's life changes the action's row.

use super::change::Change;
use super::run_claims;
use crate::ledger::rows::{ActionTypeRow, GrantRow};
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::{
    Action, Cause, Flight, ResponseRef, Settlement, Status, TypeRecord, Verdict,
};
use crate::model::event::{
    ActionStep, ClaimPayload, DispatchPayload, DoubtPayload, Event, Fact, GatePayload,
    ImportPayload, ReportPayload, ResolutionPayload, SettlementPayload, WithdrawalPayload,
};
use crate::model::ids::{ActionId, Identity};
use crate::model::time::Timestamp;

/// How many tool calls of earlier attempts an action remembers, so that their late reports are
/// known.
const MAX_EARLIER_CALLS: usize = 8;

/// Applies a claim, which creates the action if its key is new, and takes the claim's grant.
pub fn claim(
    event: &Event,
    position: u64,
    step: &ActionStep<ClaimPayload>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let ClaimPayload { identity, grant, .. } = &step.change;
    let (action, mut changes) = stored_or_blank(event, position, identity, view)?;
    if action.version == 0
        && let Some(record) = view.action_type(&identity.action_type)?
        && !record.has_actions
    {
        let record = TypeRecord { has_actions: true, ..record };
        changes.push(Change::put::<ActionTypeRow>(&identity.action_type, record));
    }
    if !step.change.routed && identity.run.is_some() {
        changes.push(run_claims::record_claim(identity, view)?);
    }
    changes.extend(advance_from(Some(action), event, step, on_claimed)?);
    if let Some(grant) = grant {
        changes.push(Change::put::<GrantRow>(&grant.id, step.action_id));
    }
    Ok(changes)
}

/// Applies the import of an action from the Python CONTINUUM. A grant that is taken keeps its
/// holder.
pub fn import(
    event: &Event,
    position: u64,
    step: &ActionStep<ImportPayload>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let ImportPayload { action_type, key_hash, grants, .. } = &step.change;
    let identity = Identity::imported(action_type, *key_hash);
    let (action, mut changes) = stored_or_blank(event, position, &identity, view)?;
    // The type's row is written back unchanged to take its lock, which `View::imported_among`
    // relies on.
    if let Some(record) = view.action_type(action_type)? {
        changes.push(Change::put::<ActionTypeRow>(action_type, record));
    }
    changes.extend(advance_from(Some(action), event, step, on_imported)?);
    for grant in grants {
        if view.grant(&grant.id)?.is_none() {
            changes.push(Change::put::<GrantRow>(&grant.id, step.action_id));
        }
    }
    Ok(changes)
}

/// Removes the stored responses of these actions. Their keys stay taken.
pub fn expire_responses(ids: &[ActionId], view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    for id in ids {
        let Some(action) = view.action(*id)? else { continue };
        changes.push(Change::Action(Box::new(Action { response: None, ..action })));
    }
    Ok(changes)
}

/// Returns the stored action, or else a blank one with the change that lists it under the event's
/// run.
fn stored_or_blank(
    event: &Event,
    position: u64,
    identity: &Identity,
    view: &dyn View,
) -> StoreResult<(Action, Vec<Change>)> {
    Ok(match view.action(identity.id())? {
        Some(action) => (action, Vec::new()),
        None => (
            Action::blank(identity.clone(), &event.run_id, position, event.timestamp),
            vec![Change::RunAction { run: event.run_id.clone(), position }],
        ),
    })
}

/// Applies one step to the stored action. `change` makes the edits that are particular to the step.
pub fn advance<T>(
    event: &Event,
    step: &ActionStep<T>,
    view: &dyn View,
    change: impl FnOnce(&mut Action, &T),
) -> StoreResult<Vec<Change>> {
    advance_from(view.action(step.action_id)?, event, step, change)
}

/// Applies one step to `action`. A step that is not the action's next version means that an event
/// or the row was lost, which is damage.
fn advance_from<T>(
    action: Option<Action>,
    event: &Event,
    step: &ActionStep<T>,
    change: impl FnOnce(&mut Action, &T),
) -> StoreResult<Vec<Change>> {
    let Some(mut action) = action.filter(|action| action.version + 1 == step.version) else {
        return Err(StoreError::Damaged(format!(
            "version {} of {} does not follow the one before",
            step.version, step.action_id
        )));
    };
    change(&mut action, &step.change);
    action.version = step.version;
    action.updated_at = event.timestamp;
    action.flight = action.flight.filter(|_| action.status == Status::InFlight);

    let mut changes = Vec::new();
    if matches!(
        event.fact,
        Fact::ActionClaimed(_) | Fact::ActionDispatched(_) | Fact::ActionImported(_)
    ) && action.run_id != event.run_id
    {
        // The action moves to the run that now claims or sends it. After a resend it stays with the
        // run whose send is in doubt, because a probe must ask about that run's request. A write
        // that is sent every time is a new effect, and so belongs to its own run.
        if action.resends == 0 || (action.repeatable && action.status == Status::InFlight) {
            action.run_id = event.run_id.clone();
        }
        changes.push(Change::RunAction { run: event.run_id.clone(), position: action.position });
    }
    changes.push(Change::Action(Box::new(action)));
    Ok(changes)
}

/// Gives the action a new status, and clears what described the previous one.
fn reset_to(action: &mut Action, status: Status) {
    action.status = status;
    action.cause = None;
    action.http_status = None;
    action.response = None;
}

fn on_claimed(action: &mut Action, claim: &ClaimPayload) {
    if let Some(attempt) = claim.pruned_attempt {
        action.status = Status::Completed;
        action.attempt = attempt;
    }
    action.expect = claim.expect.clone();
    action.grant = claim.grant.clone();
    action.pinning = claim.pinning.clone();
    // An unknown write that is safe to repeat (`on_duplicate = "send"`) stays unknown until a send
    // succeeds, so a claim changes only the three fields above.
    if action.blocks_nothing() {
        return;
    }
    if action.status != Status::Started {
        action.approval = None;
    }
    // A completed key can be claimed only for an intended repeat, which gets a fresh budget.
    if action.status == Status::Completed {
        action.repeated_after = Some(action.attempt);
        action.attempts = 0;
        action.completed_by = None;
        action.external_id = None;
    }
    action.repeatable = false;
    action.undo = None;
    action.permit_id = claim.permit_id;
    reset_to(action, Status::Started);
    action.routed = claim.routed;
    action.dispatch_id = None;
    action.upstream_key = None;
    action.resends = 0;
    action.sendable = claim.routed || claim.route_known;
    action.earlier_calls.extend(action.tool_call.take().filter(|call| call.call_id.is_some()));
    action.earlier_calls.drain(..action.earlier_calls.len().saturating_sub(MAX_EARLIER_CALLS));
    if !claim.routed {
        // The agent performs an unrouted action as soon as it is told to proceed, so the claim
        // itself counts as an attempt.
        action.attempt += 1;
        action.attempts += 1;
    }
}

/// A gateway is about to send the request. Sending an action that is unknown counts as a resend.
pub fn on_dispatched(action: &mut Action, dispatch: &DispatchPayload) {
    action.resends = if action.status == Status::Unknown { action.resends + 1 } else { 0 };
    reset_to(action, Status::InFlight);
    action.routed = true;
    action.repeatable = dispatch.repeatable;
    action.permit_id = None;
    action.attempt = dispatch.attempt;
    action.attempts += 1;
    action.flight = Some(dispatch.flight);
    action.dispatch_id = Some(dispatch.dispatch_id);
    action.rule = Some(dispatch.rule.clone());
    action.upstream_key = dispatch.upstream_key.clone();
    action.quiet_at = action.quiet_at.max(Some(dispatch.quiet_at));
    action.signature = Some(dispatch.request.clone());
    action.approval = dispatch.approval.clone();
    action.shown = dispatch.shown;
    action.undo = None;
}

/// The gate lets a tool call through. With a deadline, the action is in flight until the tool
/// reports.
pub fn on_gated(action: &mut Action, gate: &GatePayload) {
    action.tool_call = Some(gate.call.clone());
    action.permit_id = gate.permit_id;
    if let Some(deadline) = gate.deadline {
        reset_to(action, Status::InFlight);
        action.flight = Some(Flight { gateway: None, deadline });
        action.quiet_at = Some(deadline);
    }
}

/// Takes back a permission that the agent never received. Withdrawing a pass through the gate
/// leaves the claim open. Withdrawing a claim fails the action, and gives the attempt back.
pub fn on_withdrawn(action: &mut Action, _: &WithdrawalPayload) {
    action.permit_id = None;
    if action.tool_call.take().is_some() {
        reset_to(action, Status::Started);
        if !action.routed {
            action.quiet_at = None;
        }
    } else {
        reset_to(action, Status::Failed);
        action.cause = Some(Cause::Withdrawn);
        action.attempts = action.attempts.saturating_sub(1);
    }
}

/// Nobody will settle the attempt, so its outcome is unknown.
pub fn on_doubted(action: &mut Action, doubt: &DoubtPayload) {
    action.status = Status::Unknown;
    action.cause = Some(doubt.cause);
}

/// The agent or its hook says what came of an action that the agent performed itself.
pub fn on_reported(action: &mut Action, report: &ReportPayload, now: Timestamp) {
    if action.status != report.status {
        reset_to(action, report.status);
        action.external_id = None;
    }
    action.cause = report.cause;
    // Without a signature, no proxied request is ever answered with the agent's reported result.
    action.signature = None;
    // Only a tool's hook knows that the call is over, so only its report ends the wait for the
    // upstream.
    if report.cause == Some(Cause::ToolFailed) {
        action.quiet_at = None;
    }
    action.external_id = report.external_id.clone().or(action.external_id.take());
    action.response =
        report.result.map(|digest| ResponseRef { digest, since: now }).or(action.response);
}

/// A gateway records the outcome of its send. The outcome is ignored if an attempt has already
/// completed the action, or if the action has since been repeated on purpose.
pub fn on_settled(action: &mut Action, settlement: &SettlementPayload, now: Timestamp) {
    if action.completed_by.is_some() || action.has_outlived(settlement.attempt) {
        return;
    }
    action.cause = Some(settlement.cause);
    action.http_status = settlement.http_status;
    action.response = settlement.response.map(|digest| ResponseRef { digest, since: now });
    action.status = match settlement.outcome {
        Settlement::Completed => {
            action.completed_by = Some(settlement.attempt);
            action.external_id = settlement.external_id.clone().or(action.external_id.take());
            action.signature = settlement.request.clone().or(action.signature.take());
            action.undo = settlement.undo;
            Status::Completed
        }
        Settlement::Failed => Status::Failed,
        Settlement::Unknown => Status::Unknown,
        Settlement::Retry => {
            action.attempts = action.attempts.saturating_sub(1);
            Status::Started
        }
    };
}

/// A person or a probe has looked at the upstream, and gives a verdict.
pub fn on_resolved(action: &mut Action, resolution: &ResolutionPayload) {
    let status = match resolution.verdict {
        Verdict::Occurred => Status::Completed,
        Verdict::NotOccurred => Status::Failed,
        Verdict::Compensated => Status::Compensated,
    };
    if status == Status::Failed {
        // A send and its resends were all one request, which did not occur, so they count as one
        // attempt. Otherwise an upstream that replays a 500 to each resend would use up the budget
        // before a probe was allowed to give this verdict.
        action.attempts = action.attempts.saturating_sub(std::mem::take(&mut action.resends));
    }
    action.was_compensated |= status == Status::Compensated;
    if action.status != status {
        reset_to(action, status);
        action.completed_by = None;
        action.external_id = None;
    }
    action.external_id = resolution.external_id.clone().or(action.external_id.take());
}

fn on_imported(action: &mut Action, carried: &ImportPayload) {
    reset_to(action, carried.status);
    action.cause = (carried.status == Status::Unknown).then_some(Cause::Imported);
    action.attempt += 1;
    action.attempts = 1;
    action.external_id = carried.external_id.clone();
    action.source_action_id = carried.source_action_id.clone();
    action.grant = carried.grants.last().cloned();
    action.pinning = carried.pinning.clone();
}
