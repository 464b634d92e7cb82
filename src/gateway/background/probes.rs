//! Resolves unknown actions without an operator, by running each route's probe: a request that asks
//! the upstream whether the action happened. The longer an action stays unknown, the less often it
//! is probed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::gateway::state::Gateway;
use crate::model::action::{Action, Status};
use crate::model::ids::ActionId;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::ops::operator::reconcile::{MAX_PROBES_AT_ONCE, Prober, ReconcileOutcome};
use crate::store::Snapshot;

/// How often the ledger is searched for unknown actions.
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How long the first probe waits, so that the client can send the request again first. A resend
/// gets the upstream's whole response, where a probe recovers only a receipt.
const RESEND_HEAD_START: Duration = Duration::from_secs(10);

/// When to look at one unknown action next.
#[derive(Clone, Copy)]
struct ProbeSchedule {
    /// A time on the ledger's clock.
    due: Timestamp,
    /// The current backoff, which doubles after each probe that resolves nothing.
    pause: Duration,
    /// The number of the attempt that was last probed. A new attempt resets the backoff.
    attempt: Option<u32>,
}

impl ProbeSchedule {
    const IMMEDIATELY: Self = Self { due: Timestamp(0), pause: FIRST_PAUSE, attempt: None };
}

/// Probes forever. A reload resets all backoffs, since the new config may fix a broken probe.
pub async fn run(gateway: &Gateway) {
    let mut setups = gateway.setups.clone();
    loop {
        let prober = setups.borrow_and_update().prober.clone();
        tokio::select! {
            () = probe_forever(prober) => {}
            Ok(()) = setups.changed() => {}
        }
    }
}

async fn probe_forever(prober: Arc<Prober>) {
    if !prober.policy.has_probes() {
        return std::future::pending().await;
    }
    let mut schedules = HashMap::<ActionId, ProbeSchedule>::new();
    let mut running = JoinSet::new();
    let mut scans = tokio::time::interval(SCAN_INTERVAL);
    let mut due = Vec::new();
    let find_unknown = |snapshot: &Snapshot| Ok((snapshot.unknown()?, snapshot.now()));
    loop {
        tokio::select! {
            _ = scans.tick() => {
                // Housekeeping logs a failing store, so the error is ignored here.
                let Ok((unknown, now)) = prober.store.read(find_unknown).await else { continue };
                due = find_due(&mut schedules, unknown.into_iter().collect(), now);
            }
            Some(Ok((id, next))) = running.join_next() => {
                schedules.entry(id).and_modify(|schedule| *schedule = next);
            }
        }
        while running.len() < MAX_PROBES_AT_ONCE
            && let Some(id) = due.pop()
            && let Some(schedule) = schedules.get_mut(&id)
        {
            let prober = prober.clone();
            let current = *schedule;
            // The action must not become due again while its probe is running.
            schedule.due = Timestamp(i64::MAX);
            running.spawn(async move { (id, probe(&prober, id, current).await) });
        }
    }
}

/// Makes `schedules` cover exactly the `unknown` actions, and returns the actions that are due.
fn find_due(
    schedules: &mut HashMap<ActionId, ProbeSchedule>,
    unknown: HashSet<ActionId>,
    now: Timestamp,
) -> Vec<ActionId> {
    schedules.retain(|id, _| unknown.contains(id));
    unknown
        .into_iter()
        .filter(|id| schedules.entry(*id).or_insert(ProbeSchedule::IMMEDIATELY).due <= now)
        .collect()
}

/// Probes the action unless it is too early, and returns when to look at the action again.
async fn probe(prober: &Prober, id: ActionId, schedule: ProbeSchedule) -> ProbeSchedule {
    let stopwatch = Instant::now();
    let read = move |snapshot: &Snapshot| Ok((snapshot.action(id)?, snapshot.now()));
    let Ok((action, began)) = prober.store.read(read).await else { return schedule };
    let postponed = |pause| ProbeSchedule { due: began.plus(pause), ..schedule };
    let action = match action {
        Some(action) if action.status == Status::Unknown && action.routed => action,
        // The agent performs an unrouted action itself, with no deadline, and may still be at it.
        // Such an action is probed only when someone runs `reconcile`.
        Some(action) if !action.routed => return postponed(MAX_PAUSE),
        _ => return postponed(FIRST_PAUSE),
    };
    let is_first_probe = schedule.attempt != Some(action.attempt);
    if is_first_probe
        && let Some(due) = end_of_head_start(&action)
        && began < due
    {
        return ProbeSchedule { due, ..schedule };
    }

    let action_type = action.identity.action_type.as_str();
    let key = action.identity.key.as_str();
    match prober.reconcile(&action).await {
        Ok(ReconcileOutcome::Settled(verdict)) => {
            tracing::info!(action_id = %id, action_type, key, verdict = verdict.wire_name(), "a probe settled an unknown action");
            return ProbeSchedule::IMMEDIATELY;
        }
        Ok(ReconcileOutcome::Unresolved(reason))
            if is_first_probe || schedule.pause == MAX_PAUSE =>
        {
            tracing::warn!(action_id = %id, action_type, key, reason, "a probe left an action unknown, and will be tried again");
        }
        _ => {}
    }

    let pause = if is_first_probe { FIRST_PAUSE } else { (schedule.pause * 2).min(MAX_PAUSE) };
    let mut due = began.plus(stopwatch.elapsed() + pause);
    // The answer "not occurred" counts only after `quiet_at`, when the upstream can no longer act
    // on the request. So a probe runs just after that moment, whatever the backoff says.
    if let Some(quiet_at) = action.quiet_at
        && began <= quiet_at
    {
        due = due.min(quiet_at.plus(Duration::from_millis(1)));
    }
    ProbeSchedule { due, pause, attempt: Some(action.attempt) }
}

/// Returns when the client's [`RESEND_HEAD_START`] ends. Only an action with an idempotency key for
/// the upstream can be resent, so any other has no head start.
fn end_of_head_start(action: &Action) -> Option<Timestamp> {
    action.upstream_key.as_ref()?;
    Some(action.quiet_at?.min(action.updated_at.plus(RESEND_HEAD_START)))
}
