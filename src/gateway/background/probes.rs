//! Resolves unknown actions without an operator, by running each route's probe: a request that asks
//! the upstream whether the action happened. The longer an action stays unknown, the less often it
//! is probed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::gateway::state::Gateway;
use crate::ledger::StoreResult;
use crate::model::action::{Action, Status};
use crate::model::ids::{ActionId, AgentName};
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::ops::operator::reconcile::{MAX_PROBES_AT_ONCE, Prober, ReconcileOutcome};
use crate::store::{AccessError, Snapshot};
use crate::upstream::gauge::Gauge;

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

struct WatchedAction {
    /// The action's agent and type. Lanes share the probes that run at once, so that slow probes hold
    /// up only their own lane.
    lane: String,
    schedule: ProbeSchedule,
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
    let mut watched = HashMap::<ActionId, WatchedAction>::new();
    let mut running = JoinSet::new();
    // One lane alone can take half of the slots.
    let slots = Gauge::default();
    let max_slots = 2 * MAX_PROBES_AT_ONCE;
    let mut scans = tokio::time::interval(SCAN_INTERVAL);
    let mut due = HashMap::new();
    loop {
        tokio::select! {
            _ = scans.tick() => {
                // Housekeeping logs a failing store, so the error is ignored here.
                let Ok(now) = watch_unknown(&prober, &mut watched).await else { continue };
                due = due_by_lane(&watched, now);
            }
            Some(Ok((id, next))) = running.join_next() => {
                watched.entry(id).and_modify(|action| action.schedule = next);
            }
        }
        for (lane, ids) in &mut due {
            while let Some(slot) = slots.of(Some(lane)).try_take(1, max_slots)
                && let Some(id) = ids.pop()
                && let Some(WatchedAction { schedule, .. }) = watched.get_mut(&id)
            {
                let prober = prober.clone();
                let current = *schedule;
                // The action must not become due again while its probe is running.
                schedule.due = Timestamp(i64::MAX);
                running.spawn(async move {
                    let _slot = slot;
                    (id, probe(&prober, id, current).await)
                });
            }
        }
    }
}

/// Makes `watched` cover exactly the unknown actions. Returns the ledger's time.
async fn watch_unknown(
    prober: &Prober,
    watched: &mut HashMap<ActionId, WatchedAction>,
) -> Result<Timestamp, AccessError> {
    let find_unknown = |snapshot: &Snapshot| Ok((snapshot.unknown()?, snapshot.now()));
    let (unknown, now) = prober.store.read(find_unknown).await?;
    let unknown: HashSet<_> = unknown.into_iter().collect();
    watched.retain(|id, _| unknown.contains(id));
    let new: HashSet<_> = unknown.into_iter().filter(|id| !watched.contains_key(id)).collect();
    if !new.is_empty() {
        let has_agents = !prober.policy.agents.is_empty();
        watched.extend(
            prober.store.read(move |snapshot| find_lanes(snapshot, &new, has_agents)).await?,
        );
    }
    Ok(now)
}

fn find_lanes(
    snapshot: &Snapshot,
    ids: &HashSet<ActionId>,
    has_agents: bool,
) -> StoreResult<Vec<(ActionId, WatchedAction)>> {
    let mut owners = HashMap::new();
    let mut found = Vec::new();
    for action in snapshot.unsettled()?.into_iter().filter(|action| ids.contains(&action.id)) {
        if has_agents && !owners.contains_key(&action.run_id) {
            owners.insert(
                action.run_id.clone(),
                snapshot.run(&action.run_id)?.and_then(|run| run.agent),
            );
        }
        let agent =
            owners.get(&action.run_id).and_then(Option::as_ref).map_or("", AgentName::as_str);
        let lane = format!("{agent} {}", action.identity.action_type);
        found.push((action.id, WatchedAction { lane, schedule: ProbeSchedule::IMMEDIATELY }));
    }
    Ok(found)
}

fn due_by_lane(
    watched: &HashMap<ActionId, WatchedAction>,
    now: Timestamp,
) -> HashMap<String, Vec<ActionId>> {
    let mut due = HashMap::<_, Vec<_>>::new();
    for (id, action) in watched.iter().filter(|(_, action)| action.schedule.due <= now) {
        due.entry(action.lane.clone()).or_default().push(*id);
    }
    due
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
