//! The gateway probes its unknown actions by itself, less often the longer they stay unclear.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::model::action::{Action, Status};
use crate::model::ids::ActionId;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::ops::operator::reconcile::{MAX_PROBES_AT_ONCE, Prober, Reconciled};

const TICK: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// A client's own resend gets the whole response, where a probe gets only a receipt, so the client
/// has this long to go first.
const RESEND_HEAD_START: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Turn {
    /// On the ledger's clock.
    due: Timestamp,
    pause: Duration,
    /// The attempt that was last probed.
    attempt: Option<u32>,
}

const FIRST_TURN: Turn = Turn { due: Timestamp(0), pause: FIRST_PAUSE, attempt: None };

pub async fn keep_probing(prober: Arc<Prober>) {
    if !prober.policy.has_probes() {
        return std::future::pending().await;
    }
    let mut turns = HashMap::<ActionId, Turn>::new();
    let mut running = JoinSet::new();
    let mut tick = tokio::time::interval(TICK);
    let mut due = Vec::new();
    loop {
        tokio::select! {
            _ = tick.tick() => {
                // While the store is away there is nothing to do; housekeeping reports it.
                let Ok((unknown, now)) = prober.store.read(|it| Ok((it.unknown()?, it.now()))).await else { continue };
                let unknown: HashSet<_> = unknown.into_iter().collect();
                turns.retain(|id, _| unknown.contains(id));
                due = unknown.into_iter().filter(|id| turns.entry(*id).or_insert(FIRST_TURN).due <= now).collect();
            }
            Some(Ok((id, next))) = running.join_next() => {
                turns.entry(id).and_modify(|turn| *turn = next);
            }
        }
        while running.len() < MAX_PROBES_AT_ONCE
            && let Some(id) = due.pop()
            && let Some(turn) = turns.get_mut(&id)
        {
            let (prober, taken) = (prober.clone(), *turn);
            turn.due = Timestamp(i64::MAX);
            running.spawn(async move { (id, take_turn(&prober, id, taken).await) });
        }
    }
}

/// Probes the action if it is time, and says when to look at it again.
async fn take_turn(prober: &Prober, id: ActionId, turn: Turn) -> Turn {
    let asked_at = Instant::now();
    let Ok((action, began)) = prober.store.read(move |it| Ok((it.action(id)?, it.now()))).await
    else {
        return turn;
    };
    let later = |pause| Turn { due: began.plus(pause), ..turn };
    let action = match action {
        Some(action) if action.status == Status::Unknown && action.routed => action,
        // The agent may still be performing it, and has no deadline: only `reconcile` asks about those.
        Some(action) if !action.routed => return later(MAX_PAUSE),
        _ => return later(FIRST_PAUSE),
    };
    let is_first = turn.attempt != Some(action.attempt);
    if let Some(due) = head_start_ends(&action).filter(|end| is_first && began < *end) {
        return Turn { due, ..turn };
    }
    let (action_type, key) = (action.identity.action_type.as_str(), action.identity.key.as_str());
    match prober.reconcile(&action).await {
        Ok(Reconciled::Settled(verdict)) => {
            tracing::info!(action_id = %id, action_type, key, verdict = verdict.wire_name(), "a probe settled an unknown action");
            return FIRST_TURN;
        }
        Ok(Reconciled::Unresolved(reason)) if is_first || turn.pause == MAX_PAUSE => {
            tracing::warn!(action_id = %id, action_type, key, reason, "a probe left an action unknown, and will be tried again");
        }
        _ => {}
    }
    let pause = if is_first { FIRST_PAUSE } else { (turn.pause * 2).min(MAX_PAUSE) };
    // "Not occurred" counts only from then on, so that moment is not slept through.
    let quiet = action
        .quiet_at
        .filter(|quiet_at| began <= *quiet_at)
        .map(|quiet_at| quiet_at.plus(Duration::from_millis(1)));
    let due = began.plus(asked_at.elapsed() + pause);
    Turn { due: quiet.map_or(due, |quiet| quiet.min(due)), pause, attempt: Some(action.attempt) }
}

fn head_start_ends(action: &Action) -> Option<Timestamp> {
    action
        .upstream_key
        .as_ref()
        .and(action.quiet_at)
        .map(|quiet_at| quiet_at.min(action.updated_at.plus(RESEND_HEAD_START)))
}
