//! The fold: every row is what these changes make of the log.

use super::{Fault, Read, View};
use crate::model::action::{
    Action, Expected, Kept, Pinning, Settlement, Status, TypeRecord, Verdict,
};
use crate::model::authority::Consumed;
use crate::model::event::{Claimed, Dispatched, Event, Fact, Resolved, Settled, Step};
use crate::model::ids::{ActionId, AuthorityId, Label, RunId};
use crate::model::run::{Caller, Run, RunStatus};
use crate::model::time::Timestamp;

/// A row's new state. A store indexes an action by what the row itself says, such as [`Action::held_key`].
#[derive(Debug)]
pub enum Change {
    Run(Run),
    Type(TypeRecord),
    Action(Box<Action>),
    /// The run claimed or sent the action that began at `position`.
    Touched {
        run: RunId,
        position: u64,
    },
    Grant {
        id: Label,
        holder: ActionId,
    },
    Authority {
        id: AuthorityId,
        consumed: Option<Consumed>,
    },
}

/// `position` is the event's place among all events of the store.
pub fn apply(event: &Event, position: u64, view: &dyn View) -> Read<Vec<Change>> {
    match &event.fact {
        Fact::RunStarted { goal, tenant } => {
            let run = Run {
                run_id: event.run_id.clone(),
                goal: goal.clone(),
                tenant: tenant.clone(),
                agent: None,
                status: RunStatus::Started,
                created_at: event.timestamp,
                position,
            };
            Ok(vec![Change::Run(run)])
        }
        Fact::RunAssigned(Caller { agent, tenant }) => {
            let assigned =
                |run| Run { agent: Some(agent.clone()), tenant: Some(tenant.clone()), ..run };
            Ok(Vec::from_iter(view.run(&event.run_id)?.map(assigned).map(Change::Run)))
        }
        Fact::TypeDeclared { action_type, keying } => {
            let has_actions =
                view.action_type(action_type)?.is_some_and(|record| record.has_actions);
            Ok(vec![Change::Type(TypeRecord {
                action_type: action_type.clone(),
                keying: keying.clone(),
                has_actions,
            })])
        }
        Fact::ActionClaimed(step) => {
            let mut changes = match view.action(step.action_id)? {
                Some(action) => advance(event, step, Some(action), claimed),
                None => first_claim(event, position, step, view),
            }?;
            changes.extend(
                step.change
                    .grant
                    .as_ref()
                    .map(|grant| Change::Grant { id: grant.id.clone(), holder: step.action_id }),
            );
            Ok(changes)
        }
        Fact::ActionDispatched(step) => {
            advance(event, step, view.action(step.action_id)?, dispatched)
        }
        Fact::ActionSettled(step) => {
            advance(event, step, view.action(step.action_id)?, |action, settlement| {
                settled(action, settlement, event.timestamp)
            })
        }
        Fact::ActionResolved(step) => advance(event, step, view.action(step.action_id)?, resolved),
        Fact::ActionDoubted(step) => {
            advance(event, step, view.action(step.action_id)?, |action, doubt| {
                (action.status, action.cause) = (Status::Unknown, Some(doubt.cause));
            })
        }
        Fact::ActionReplayed(step) => {
            advance(event, step, view.action(step.action_id)?, |action, replay| {
                action.replays = action.replays.saturating_add(replay.count);
            })
        }
        Fact::BudgetRaised(step) => {
            advance(event, step, view.action(step.action_id)?, |action, raise| {
                action.max_attempts = Some(raise.max_attempts)
            })
        }
        Fact::ResponsesExpired { action_ids } => {
            let mut changes = Vec::new();
            for id in action_ids {
                let Some(action) = view.action(*id)? else { continue };
                changes.push(Change::Action(Box::new(Action { response: None, ..action })));
            }
            Ok(changes)
        }
        Fact::AuthorityConsumed { authority_id, consumer_run_id, consumed_at, via_action_id } => {
            let consumed = Consumed {
                authority_id: authority_id.clone(),
                consumer_run_id: consumer_run_id.clone(),
                via_action_id: *via_action_id,
                consumed_at: *consumed_at,
                sequence: event.sequence,
            };
            Ok(vec![Change::Authority { id: authority_id.clone(), consumed: Some(consumed) }])
        }
        Fact::AuthorityReconciled { authority_id, valid: true } => {
            Ok(vec![Change::Authority { id: authority_id.clone(), consumed: None }])
        }
        Fact::AuthorityReconciled { valid: false, .. }
        | Fact::GrantDenied(_)
        | Fact::RequestRefused(_)
        | Fact::RequestLearned(_)
        | Fact::WriteAllowed(_) => Ok(Vec::new()),
    }
}

fn first_claim(
    event: &Event,
    position: u64,
    step: &Step<Claimed>,
    view: &dyn View,
) -> Read<Vec<Change>> {
    let blank = Action {
        id: step.action_id,
        identity: step.change.identity.clone(),
        position,
        version: 0,
        run_id: event.run_id.clone(),
        routed: false,
        sendable: false,
        status: Status::Started,
        attempt: 0,
        attempts: 0,
        resends: 0,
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
        quiet_at: None,
        signature: None,
        cause: None,
        http_status: None,
        completed_by: None,
        response: None,
        external_id: None,
        created_at: event.timestamp,
        updated_at: event.timestamp,
    };
    let mut changes = advance(event, step, Some(blank), claimed)?;
    changes.push(Change::Touched { run: event.run_id.clone(), position });
    if let Some(record) =
        view.action_type(&step.change.identity.action_type)?.filter(|it| !it.has_actions)
    {
        changes.push(Change::Type(TypeRecord { has_actions: true, ..record }));
    }
    Ok(changes)
}

fn advance<T>(
    event: &Event,
    step: &Step<T>,
    action: Option<Action>,
    change: impl FnOnce(&mut Action, &T),
) -> Read<Vec<Change>> {
    let Some(mut action) = action.filter(|action| action.version + 1 == step.version) else {
        return Err(Fault::Damaged(format!(
            "version {} of {} does not follow the one before",
            step.version, step.action_id
        )));
    };
    change(&mut action, &step.change);
    (action.version, action.updated_at) = (step.version, event.timestamp);
    action.flight = action.flight.filter(|_| action.status == Status::InFlight);

    let mut changes = Vec::new();
    if matches!(event.fact, Fact::ActionClaimed(_) | Fact::ActionDispatched(_))
        && action.run_id != event.run_id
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
    begin(action, Status::Started);
    (action.routed, action.expect) = (claim.routed, claim.expect.clone());
    (action.grant, action.pinning) = (claim.grant.clone(), claim.pinning.clone());
    (action.dispatch_id, action.upstream_key, action.resends) = (None, None, 0);
    action.sendable = claim.routed || claim.route_known;
    if !claim.routed {
        // The agent performs it as soon as it is told to proceed.
        action.attempt += 1;
        action.attempts += 1;
    }
}

fn dispatched(action: &mut Action, dispatch: &Dispatched) {
    action.resends = if action.status == Status::Unknown { action.resends + 1 } else { 0 };
    begin(action, Status::InFlight);
    action.routed = true;
    action.attempt = dispatch.attempt;
    action.attempts += 1;
    action.flight = Some(dispatch.flight);
    action.dispatch_id = Some(dispatch.dispatch_id);
    action.rule = Some(dispatch.rule.clone());
    action.upstream_key = dispatch.upstream_key.clone();
    action.quiet_at = action.quiet_at.max(Some(dispatch.quiet_at));
    action.signature = Some(dispatch.request.clone());
}

fn settled(action: &mut Action, settlement: &Settled, now: Timestamp) {
    if action.completed_by.is_some() {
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

fn resolved(action: &mut Action, resolution: &Resolved) {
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
