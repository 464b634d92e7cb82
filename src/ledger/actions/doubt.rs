//! An attempt has *lapsed* when nobody will settle it: its gateway has died, or its deadline has
//! passed. Every reader sees such an action as `unknown` at once, and a [`Sweep`] logs that later.

use crate::ledger::rows::PrunedKeyRow;
use crate::ledger::{Command, Draft, MAX_ACTIONS_PER_COMMAND, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, Status};
use crate::model::event::{DoubtPayload, Fact, Origin};
use crate::model::ids::{ActionId, Identity, RunId};
use crate::model::time::Timestamp;

/// Returns why the action's attempt has lapsed, if it has.
fn lapse(action: &Action, view: &dyn View, now: Timestamp) -> Option<Cause> {
    match action.flight? {
        flight if flight.gateway.is_some_and(|gateway| view.is_dead(gateway)) => {
            Some(Cause::GatewayDied)
        }
        flight if now > flight.deadline => Some(Cause::Overdue),
        _ => None,
    }
}

/// Returns the action as a reader must see it, which is `unknown` if its attempt has lapsed. The
/// action keeps its `flight`, as the sign that the log does not have the lapse yet.
pub fn as_of(mut action: Action, view: &dyn View, now: Timestamp) -> Action {
    if let Some(cause) = lapse(&action, view, now) {
        action.status = Status::Unknown;
        action.cause = Some(cause);
    }
    action
}

/// Reads an action, and returns it as [`as_of`] does.
pub fn current(id: ActionId, view: &dyn View, now: Timestamp) -> StoreResult<Option<Action>> {
    Ok(view.action(id)?.map(|action| as_of(action, view, now)))
}

/// Reads the action that has this identity, even if only its key is left after pruning. Whatever
/// decides whether a key may be performed must look for it in this way.
pub fn current_or_pruned(
    identity: &Identity,
    run: &RunId,
    view: &dyn View,
    now: Timestamp,
) -> StoreResult<Option<Action>> {
    if let Some(action) = current(identity.id(), view, now)? {
        return Ok(Some(action));
    }
    let pruned = view.get::<PrunedKeyRow>(&PrunedKeyRow::key_of(identity))?;
    Ok(pruned.map(|key| key.into_action(identity.clone(), run)))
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

/// Logs the lapse that [`as_of`] found, if it found one.
pub fn log_lapse(action: &Action, steps: &mut Steps, draft: &mut Draft) {
    if let (Status::Unknown, Some(_), Some(cause)) = (action.status, action.flight, action.cause) {
        let doubt = steps.next(DoubtPayload { attempt: action.attempt, cause });
        draft.log(&action.run_id, Origin::Deterministic, Fact::ActionDoubted(doubt));
    }
}

/// The command that logs the lapses of these actions. It returns the actions that had one.
pub struct Sweep(Vec<ActionId>);

impl Sweep {
    /// Returns `None` if the log already has every lapse among `in_flight`.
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
            let is_unlogged =
                |action: &Action| action.status == Status::Unknown && action.flight.is_some();
            lapsed.extend(current(*id, view, now)?.filter(is_unlogged));
        }
        for action in &lapsed {
            log_lapse(action, &mut Steps::after(action.id, Some(action)), draft);
        }
        Ok(lapsed)
    }
}
