//! What each of an action's steps makes of its row.

use super::Change;
use crate::ledger::actions::lookup;
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::{
    Action, Cause, Expected, Flight, Kept, Pinning, Settlement, Status, TypeRecord, Verdict,
};
use crate::model::event::{
    Carried, Claimed, Dispatched, Event, Fact, Gated, Reported, Resolved, Settled, Step, Withdrawn,
};
use crate::model::ids::Identity;
use crate::model::time::Timestamp;

const MAX_EARLIER_CALLS: usize = 8;

pub fn claim(
    event: &Event,
    position: u64,
    step: &Step<Claimed>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let Claimed { identity, grant, .. } = &step.change;
    let (action, mut changes) = stored_or_blank(event, position, identity, view)?;
    if action.version == 0
        && let Some(record) = view.action_type(&identity.action_type)?.filter(|it| !it.has_actions)
    {
        changes.push(Change::Type(TypeRecord { has_actions: true, ..record }));
    }
    if !step.change.routed && identity.run.is_some() {
        changes.push(lookup::note_claim(identity, view)?);
    }
    changes.extend(advance(event, step, Some(action), claimed)?);
    changes
        .extend(grant.iter().map(|it| Change::Grant { id: it.id.clone(), holder: step.action_id }));
    Ok(changes)
}

pub fn import(
    event: &Event,
    position: u64,
    step: &Step<Carried>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let Carried { action_type, key_hash, grants, .. } = &step.change;
    let identity = Identity::imported(action_type, *key_hash);
    let (action, mut changes) = stored_or_blank(event, position, &identity, view)?;
    // The type's row is what a store locks for `View::imported_among`.
    changes.extend(view.action_type(action_type)?.map(Change::Type));
    changes.extend(advance(event, step, Some(action), imported)?);
    for grant in grants {
        if view.grant(&grant.id)?.is_none() {
            changes.push(Change::Grant { id: grant.id.clone(), holder: step.action_id });
        }
    }
    Ok(changes)
}

fn stored_or_blank(
    event: &Event,
    position: u64,
    identity: &Identity,
    view: &dyn View,
) -> StoreResult<(Action, Vec<Change>)> {
    Ok(match view.action(identity.id())? {
        Some(action) => (action, Vec::new()),
        None => (
            blank(event, position, identity.clone()),
            vec![Change::Touched { run: event.run_id.clone(), position }],
        ),
    })
}

fn blank(event: &Event, position: u64, identity: Identity) -> Action {
    Action {
        id: identity.id(),
        identity,
        position,
        version: 0,
        run_id: event.run_id.clone(),
        routed: false,
        sendable: false,
        status: Status::Started,
        attempt: 0,
        attempts: 0,
        resends: 0,
        repeated_after: None,
        repeatable: false,
        permit_id: None,
        max_attempts: None,
        dispatch_id: None,
        rule: None,
        upstream_key: None,
        was_compensated: false,
        grant: None,
        pinning: Pinning::new(),
        replays: 0,
        expect: Expected::new(),
        flight: None,
        tool_call: None,
        approval: None,
        trail: Vec::new(),
        earlier_calls: Vec::new(),
        quiet_at: None,
        signature: None,
        cause: None,
        http_status: None,
        completed_by: None,
        response: None,
        external_id: None,
        source_action_id: None,
        created_at: event.timestamp,
        updated_at: event.timestamp,
    }
}

pub fn advance<T>(
    event: &Event,
    step: &Step<T>,
    action: Option<Action>,
    change: impl FnOnce(&mut Action, &T),
) -> StoreResult<Vec<Change>> {
    let Some(mut action) = action.filter(|action| action.version + 1 == step.version) else {
        return Err(StoreError::Damaged(format!(
            "version {} of {} does not follow the one before",
            step.version, step.action_id
        )));
    };
    change(&mut action, &step.change);
    (action.version, action.updated_at) = (step.version, event.timestamp);
    action.flight = action.flight.filter(|_| action.status == Status::InFlight);

    let mut changes = Vec::new();
    if matches!(
        event.fact,
        Fact::ActionClaimed(_) | Fact::ActionDispatched(_) | Fact::ActionImported(_)
    ) && action.run_id != event.run_id
    {
        // A resend leaves it with the run whose send is in doubt, which is what a probe must ask about.
        if action.resends == 0 {
            action.run_id = event.run_id.clone();
        }
        changes.push(Change::Touched { run: event.run_id.clone(), position: action.position });
    }
    changes.push(Change::Action(Box::new(action)));
    Ok(changes)
}

fn begin(action: &mut Action, status: Status) {
    (action.status, action.cause, action.http_status, action.response) = (status, None, None, None);
}

fn claimed(action: &mut Action, claim: &Claimed) {
    action.expect = claim.expect.clone();
    action.grant = claim.grant.clone();
    action.pinning = claim.pinning.clone();
    // A state-setting write stays in doubt until it succeeds, so a claim changes only its terms.
    if action.blocks_nothing() {
        return;
    }
    action.approval.take_if(|_| action.status != Status::Started);
    // A completed key is claimed only for a repeat that is meant, which starts afresh.
    if action.status == Status::Completed {
        action.repeated_after = Some(action.attempt);
        action.attempts = 0;
        action.completed_by = None;
        action.external_id = None;
    }
    action.repeatable = false;
    action.permit_id = claim.permit_id;
    begin(action, Status::Started);
    action.routed = claim.routed;
    (action.dispatch_id, action.upstream_key, action.resends) = (None, None, 0);
    action.sendable = claim.routed || claim.route_known;
    action.earlier_calls.extend(action.tool_call.take().filter(|it| it.call_id.is_some()));
    action.earlier_calls.drain(..action.earlier_calls.len().saturating_sub(MAX_EARLIER_CALLS));
    if !claim.routed {
        // The agent performs it as soon as it is told to proceed.
        action.attempt += 1;
        action.attempts += 1;
    }
}

pub fn dispatched(action: &mut Action, dispatch: &Dispatched) {
    action.resends = if action.status == Status::Unknown { action.resends + 1 } else { 0 };
    begin(action, Status::InFlight);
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
}

pub fn gated(action: &mut Action, gate: &Gated) {
    action.tool_call = Some(gate.call.clone());
    action.permit_id = gate.permit_id;
    if let Some(deadline) = gate.deadline {
        begin(action, Status::InFlight);
        (action.flight, action.quiet_at) =
            (Some(Flight { gateway: None, deadline }), Some(deadline));
    }
}

/// A withdrawn pass through the gate leaves its claim open. A withdrawn claim costs no attempt.
pub fn withdrawn(action: &mut Action, _: &Withdrawn) {
    action.permit_id = None;
    if action.tool_call.take().is_some() {
        begin(action, Status::Started);
        action.quiet_at.take_if(|_| !action.routed);
    } else {
        begin(action, Status::Failed);
        action.cause = Some(Cause::Withdrawn);
        action.attempts = action.attempts.saturating_sub(1);
    }
}

pub fn reported(action: &mut Action, report: &Reported, now: Timestamp) {
    if action.status != report.status {
        begin(action, report.status);
        action.external_id = None;
    }
    // With no signature, no request is ever answered with the result.
    (action.cause, action.signature) = (report.cause, None);
    // Only its hook knows that a tool call is over.
    action.quiet_at.take_if(|_| report.cause == Some(Cause::ToolFailed));
    action.external_id = report.external_id.clone().or(action.external_id.take());
    action.response = report.result.map(|digest| Kept { digest, since: now }).or(action.response);
}

pub fn settled(action: &mut Action, settlement: &Settled, now: Timestamp) {
    if action.completed_by.is_some() || action.has_outlived(settlement.attempt) {
        return;
    }
    (action.cause, action.http_status) = (Some(settlement.cause), settlement.http_status);
    action.response = settlement.response.map(|digest| Kept { digest, since: now });
    action.status = match settlement.outcome {
        Settlement::Completed => {
            action.completed_by = Some(settlement.attempt);
            action.external_id = settlement.external_id.clone().or(action.external_id.take());
            action.signature = settlement.request.clone().or(action.signature.take());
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

pub fn resolved(action: &mut Action, resolution: &Resolved) {
    let status = match resolution.verdict {
        Verdict::Occurred => Status::Completed,
        Verdict::NotOccurred => Status::Failed,
        Verdict::Compensated => Status::Compensated,
    };
    if status == Status::Failed {
        // They were all one request, which did not occur. An upstream that replays a 500 to each
        // would otherwise use up the budget before a probe was allowed to say so.
        action.attempts = action.attempts.saturating_sub(std::mem::take(&mut action.resends));
    }
    action.was_compensated |= status == Status::Compensated;
    if action.status != status {
        begin(action, status);
        (action.completed_by, action.external_id) = (None, None);
    }
    action.external_id = resolution.external_id.clone().or(action.external_id.take());
}

fn imported(action: &mut Action, carried: &Carried) {
    begin(action, carried.status);
    action.cause = (carried.status == Status::Unknown).then_some(Cause::Imported);
    (action.attempt, action.attempts) = (action.attempt + 1, 1);
    action.external_id = carried.external_id.clone();
    action.source_action_id = carried.source_action_id.clone();
    (action.grant, action.pinning) = (carried.grants.last().cloned(), carried.pinning.clone());
}
