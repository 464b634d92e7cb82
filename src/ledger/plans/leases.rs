//! Keeps steps whose scopes overlap from running at once, in any runs.
//!
//! A step takes all its scopes with its first effect, and gives them up when it has finished. Nobody
//! renews or expires a lease: the step that wants the scope finds out whether the lease has lapsed.

use std::time::Duration;

use super::admission::PlanRequest;
use super::step::TrackedStep;
use crate::ledger::launches::has_live_launch;
use crate::ledger::operator::halt;
use crate::ledger::rows::{Lease, LeasesRow, PlanState, PlanStateRow};
use crate::ledger::{StoreResult, View};
use crate::model::halt::HaltKind;
use crate::model::ids::RunId;
use crate::model::plan::is_prefix_of;
use crate::model::refusal::{Code, Refusal};
use crate::model::time::Timestamp;

/// The most leases on one action type, which share a row.
const MAX_LEASES: usize = 2000;
/// How many of the oldest leases are looked at for a lapse, once there are half that many.
const SWEPT_LEASES: usize = 32;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Decides whether `step` may have its scopes. Returns the steps whose leases must end for that.
pub fn take(
    state: &PlanState,
    step: &TrackedStep,
    request: &PlanRequest<'_>,
    view: &dyn View,
) -> StoreResult<Result<Vec<(RunId, usize)>, Refusal>> {
    let mut displaced = Vec::new();
    if state.holding.contains(step.index()) {
        return Ok(Ok(displaced));
    }
    let mut refusal = None;
    for effect in &step.step().effects {
        let leases = view.get::<LeasesRow>(&effect.action_type)?.unwrap_or_default();
        let swept = if leases.len() >= MAX_LEASES / 2 { SWEPT_LEASES } else { 0 };
        let mut remaining = leases.len();
        for (place, lease) in leases.iter().enumerate() {
            let overlaps = lease.tenant == request.identity.tenant
                && (is_prefix_of(&lease.key_prefix, &effect.key_prefix)
                    || is_prefix_of(&effect.key_prefix, &lease.key_prefix));
            if !overlaps && place >= swept {
                continue;
            }
            // The search goes on after a refusal, so that PostgreSQL learns of all its rows at once.
            match holder_of(lease, &state.run, request.now, view)? {
                Some(holder) if overlaps => {
                    refusal = refusal.or(Some(held(request, step, &holder)))
                }
                Some(_) => {}
                None => {
                    displaced.push((lease.run.clone(), lease.step));
                    remaining -= 1;
                }
            }
        }
        if remaining >= MAX_LEASES {
            let reason = format!("{MAX_LEASES} steps hold scopes of {}", effect.action_type);
            let advice = "Nothing was sent. Try again once some have finished.";
            refusal = refusal.or(Some(Refusal::new(Code::Overloaded, reason, advice)));
        }
    }
    displaced.sort();
    displaced.dedup();
    Ok(refusal.map_or(Ok(displaced), Err))
}

/// Describes the step that holds a lease, or returns `None` if the lease has lapsed. Another run is
/// not named, since it may be another agent's.
fn holder_of(
    lease: &Lease,
    asking_run: &RunId,
    now: Timestamp,
    view: &dyn View,
) -> StoreResult<Option<String>> {
    let is_own_run = lease.run == *asking_run;
    let state = view.get::<PlanStateRow>(&lease.run)?;
    let step = TrackedStep::read(&lease.run, lease.step, view)?;
    let run = view.run(&lease.run)?;
    let (Some(state), Some(step), Some(run)) = (state, step, run) else {
        return Ok(Some("a step that cannot be read".into()));
    };
    let name = match is_own_run {
        true => format!("the step '{}'", step.step().id),
        false => "a step of another run".into(),
    };
    if step.progress.open > 0 {
        return Ok(Some(format!("{name}, which has an effect under way or in doubt")));
    }
    let is_revoked = halt::on_run(&run, view)?.is_some_and(|halt| halt.kind == HaltKind::Revoked);
    if !run.is_open() || is_revoked || (is_own_run && state.done.contains(lease.step)) {
        return Ok(None);
    }
    let lapses_at = Timestamp(step.progress.active_at).plus(Duration::from_millis(state.lease_ms));
    Ok((now < lapses_at || has_live_launch(&lease.run, view)?).then_some(name))
}

fn held(request: &PlanRequest<'_>, step: &TrackedStep, holder: &str) -> Refusal {
    let reason = format!(
        "{} is in the step '{}', whose scope is held by {holder}",
        request.identity,
        step.step().id
    );
    let advice = "Nothing was sent. Send it again once that step has finished.";
    Refusal::new(Code::StepNotReady, reason, advice).retry_after(RETRY_AFTER)
}
