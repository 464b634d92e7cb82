//! An attempt that nobody will settle is `unknown`: to every reader at once, and in the log soon.

use crate::ledger::{Command, Draft, MAX_ACTIONS_PER_COMMAND, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Status};
use crate::model::event::{Doubted, Fact, Origin};
use crate::model::ids::{ActionId, Identity};
use crate::model::time::Timestamp;

fn lapse(action: &Action, view: &dyn View, now: Timestamp) -> Option<Cause> {
    match action.flight? {
        flight if flight.gateway.is_some_and(|it| view.is_dead(it)) => Some(Cause::GatewayDied),
        flight if now > flight.deadline => Some(Cause::Overdue),
        _ => None,
    }
}

/// The action as a reader must see it. It keeps its `flight` while the log has yet to say so.
pub fn as_of(mut action: Action, view: &dyn View, now: Timestamp) -> Action {
    if let Some(cause) = lapse(&action, view, now) {
        (action.status, action.cause) = (Status::Unknown, Some(cause));
    }
    action
}

pub fn current(id: ActionId, view: &dyn View, now: Timestamp) -> StoreResult<Option<Action>> {
    Ok(view.action(id)?.map(|action| as_of(action, view, now)))
}

/// Finds another run's action that is in flight or unknown under the same key, and `blocks` it.
pub fn other_holder(
    identity: &Identity,
    view: &dyn View,
    now: Timestamp,
    blocks: impl Fn(&Action) -> bool,
) -> StoreResult<Option<Action>> {
    let own = identity.id();
    for holder in view.holders(identity.global_id())?.into_iter().filter(|holder| *holder != own) {
        if let Some(holder) = current(holder, view, now)?.filter(&blocks) {
            return Ok(Some(holder));
        }
    }
    Ok(None)
}

/// Logs the doubt that [`as_of`] found, if it found one.
pub fn log_lapse(action: &Action, steps: &mut Steps, draft: &mut Draft) {
    if let (Status::Unknown, Some(_), Some(cause)) = (action.status, action.flight, action.cause) {
        let doubt = steps.next(Doubted { attempt: action.attempt, cause });
        draft.log(&action.run_id, Origin::Deterministic, Fact::ActionDoubted(doubt));
    }
}

/// Writes down the lapses of these actions, and gives those that had one.
pub struct Sweep(Vec<ActionId>);

impl Sweep {
    /// `None` if the log has every lapse among `in_flight`.
    pub fn of(in_flight: &[Action], view: &dyn View, now: Timestamp) -> Option<Self> {
        let lapsed = in_flight.iter().filter(|action| lapse(action, view, now).is_some());
        let ids: Vec<_> = lapsed.take(MAX_ACTIONS_PER_COMMAND).map(|action| action.id).collect();
        (!ids.is_empty()).then_some(Self(ids))
    }
}

impl Command for Sweep {
    type Outcome = Vec<Action>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Vec<Action>> {
        let mut lapsed = Vec::new();
        for id in &self.0 {
            let action = current(*id, view, now)?;
            lapsed.extend(action.filter(|it| it.status == Status::Unknown && it.flight.is_some()));
        }
        for action in &lapsed {
            log_lapse(action, &mut Steps::after(action.id, Some(action)), draft);
        }
        Ok(lapsed)
    }
}
