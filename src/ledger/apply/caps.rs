//! How effects and model calls change the caps' totals.

use super::change::Change;
use crate::ledger::rows::{Total, TotalRow, WarnedTotalRow};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::amount::Amount;
use crate::model::cap::Charge;
use crate::model::event::{Event, Fact};
use crate::model::time::Timestamp;

/// Whether the action's latest effect has happened or may have. An effect that was undone counts.
fn is_spent(action: &Action) -> bool {
    match action.status {
        Status::Failed => false,
        Status::Started => !action.routed,
        Status::InFlight | Status::Unknown | Status::Completed | Status::Compensated => true,
    }
}

/// Keeps the totals in step with an action that `event` has just changed.
///
/// An action keeps its charges after it has given them back, since a late success or a verdict can
/// still show that it was performed.
pub fn follow(event: &Event, action: &mut Action, view: &dyn View) -> StoreResult<Vec<Change>> {
    let new_charges = match &event.fact {
        Fact::ActionDispatched(step) => Some(&step.change.charges),
        Fact::ActionClaimed(step) if !step.change.routed => Some(&step.change.charges),
        _ => None,
    };
    if let Some(charges) = new_charges {
        // A resend has no charge of its own, and keeps that of the attempt in doubt.
        if !charges.is_empty() || action.resends == 0 {
            action.charges.clone_from(charges);
        }
        return spend(charges, event.timestamp, view);
    }
    if action.charges.is_empty() {
        return Ok(Vec::new());
    }
    let was_spent = view.action(action.id)?.is_some_and(|before| is_spent(&before));
    let change = match (was_spent, is_spent(action)) {
        // The key is being opened for a repeat, and its earlier effect stays spent.
        (true, false) if matches!(event.fact, Fact::ActionClaimed(_)) => {
            action.charges.clear();
            return Ok(Vec::new());
        }
        (true, false) => Amount::minus,
        (false, true) => Amount::plus,
        (true, true) | (false, false) => return Ok(Vec::new()),
    };
    let put = |charge: &Charge| {
        Ok(Change::put::<TotalRow>(
            &charge.total.id(),
            changed(charge, change, event.timestamp, view)?,
        ))
    };
    action.charges.iter().map(put).collect()
}

/// Adds new charges to their totals, and notes which totals have reached their warning.
pub fn spend(charges: &[Charge], now: Timestamp, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut changes = Vec::new();
    for charge in charges {
        let id = charge.total.id();
        let mut total = changed(charge, Amount::plus, now, view)?;
        if charge.warns != total.warned_at.is_some() {
            total.warned_at = charge.warns.then_some(now);
            changes.push(match charge.warns {
                true => Change::put::<WarnedTotalRow>(&id, id),
                false => Change::delete::<WarnedTotalRow>(&id),
            });
        }
        changes.push(Change::put::<TotalRow>(&id, total));
    }
    Ok(changes)
}

/// Returns the charge's total with the amount added or taken away, and without what has expired.
fn changed(
    charge: &Charge,
    change: fn(Amount, Amount) -> Amount,
    now: Timestamp,
    view: &dyn View,
) -> StoreResult<Total> {
    let stored = view.get::<TotalRow>(&charge.total.id())?;
    let mut total = stored.unwrap_or_else(|| Total::blank(charge.total.clone()));
    let Some(Timestamp(until)) = charge.until else {
        total.lasting = change(total.lasting, charge.amount);
        return Ok(total);
    };
    match total.slices.binary_search_by_key(&until, |(until, _)| *until) {
        Ok(index) => total.slices[index].1 = change(total.slices[index].1, charge.amount),
        Err(index) => total.slices.insert(index, (until, change(Amount::ZERO, charge.amount))),
    }
    total.slices.retain(|(until, amount)| *until > now.0 && *amount > Amount::ZERO);
    Ok(total)
}
