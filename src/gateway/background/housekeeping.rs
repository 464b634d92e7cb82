//! Periodic upkeep: frees memory and idle connections, marks abandoned attempts as unknown, and
//! expires stored responses, recordings and approvals. This loop also logs when the store fails or
//! recovers.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::gateway::state::Gateway;
use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::actions::doubt::Sweep;
use crate::ledger::actions::expiry::{self, ExpireResponses};
use crate::ops::operator::{approvals, recordings};
use crate::store::{AccessError, Snapshot, Store, blocking};

const PAUSE: Duration = Duration::from_millis(500);

/// Does one round of upkeep after each [`PAUSE`], forever.
pub async fn run(gateway: &Gateway) {
    let mut was_healthy = true;
    let mut recordings_due = Instant::now();
    loop {
        free_unused_resources(gateway).await;
        // The first round after an outage only checks the store. That gives the settlements which
        // waited for the store time to be written, before their attempts are marked as unknown.
        let result = if was_healthy {
            maintain_ledger(gateway, &mut recordings_due).await
        } else {
            gateway.store.check_lock().await
        };
        match (was_healthy, &result) {
            (true, Err(AccessError::Store(error))) if error.needs_operator() => {
                tracing::error!(%error, "the ledger cannot be trusted; guarded requests are refused");
            }
            (true, Err(error)) => {
                tracing::error!(%error, "the store is not answering; guarded requests are refused until it does");
            }
            (false, Ok(())) => tracing::info!("the store is answering again"),
            _ => {}
        }
        was_healthy = result.is_ok();
        sleep(PAUSE).await;
    }
}

async fn free_unused_resources(gateway: &Gateway) {
    gateway.setup().upstreams.prune_idle();
    gateway.throttle.prune();
    // A thread can return only its own memory to the system, so each does that itself: this one, the
    // shards, and in turn the threads for blocking work.
    mimalloc::collect(true);
    for shard in &gateway.shards {
        shard.spawn(async { mimalloc::collect(true) });
    }
    drop(blocking::run(|| mimalloc::collect(true)).await);
}

/// Runs every step, even after one has failed, and returns the first error.
async fn maintain_ledger(
    gateway: &Gateway,
    recordings_due: &mut Instant,
) -> Result<(), AccessError> {
    let store = &gateway.store;
    let undamaged = store.read(|snapshot| snapshot.meta()?.check_undamaged()).await;
    let swept = sweep_attempts(store).await;
    let responses_expired = expire_responses(gateway).await;
    let approvals_expired = approvals::expire(store).await;
    let recordings_expired = expire_recordings(gateway, recordings_due).await;
    undamaged.and(swept).and(responses_expired).and(approvals_expired).and(recordings_expired)
}

/// Deletes old recordings. This lists every run that has recordings, so it is not done each round.
async fn expire_recordings(gateway: &Gateway, due: &mut Instant) -> Result<(), AccessError> {
    if Instant::now() < *due {
        return Ok(());
    }
    let retention = gateway.setup().policy.limits.response_retention;
    recordings::expire(&gateway.store, retention).await?;
    *due = Instant::now() + expiry::slack(retention);
    Ok(())
}

/// Marks as unknown each attempt that is overdue or whose gateway has died, and logs it.
async fn sweep_attempts(store: &Store) -> Result<(), AccessError> {
    let find =
        |snapshot: &Snapshot| Ok(Sweep::of(&snapshot.in_flight()?, snapshot, snapshot.now()));
    while let Some(sweep) = store.read(find).await? {
        let now_unknown = store.run(sweep).await?;
        if now_unknown.is_empty() {
            break;
        }
        for action in &now_unknown {
            let action_type = action.identity.action_type.as_str();
            let key = action.identity.key.as_str();
            tracing::warn!(action_id = %action.id, action_type, key, "an action's outcome is unknown; see `continuum actions`");
        }
    }
    Ok(())
}

/// Deletes the stored responses that are older than `limits.response_retention`.
async fn expire_responses(gateway: &Gateway) -> Result<(), AccessError> {
    let retention = gateway.setup().policy.limits.response_retention;
    // Nothing is deleted until some response is this old, so that many are deleted in one event.
    let mut trigger_age = retention + expiry::slack(retention);
    loop {
        let find = move |snapshot: &Snapshot| {
            if snapshot.responses_before(snapshot.now().minus(trigger_age), 1)?.is_empty() {
                return Ok(Vec::new());
            }
            snapshot.responses_before(snapshot.now().minus(retention), MAX_ACTIONS_PER_COMMAND)
        };
        let candidates = gateway.store.read(find).await?;
        if candidates.is_empty() {
            return Ok(());
        }
        let is_last_batch = candidates.len() < MAX_ACTIONS_PER_COMMAND;
        let has_expired_any = gateway.store.run(ExpireResponses { candidates, retention }).await?;
        if !has_expired_any || is_last_batch {
            return Ok(());
        }
        trigger_age = retention;
    }
}
