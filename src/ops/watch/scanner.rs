//! Follows the log, and gives a cycle to each run that needs one.
//!
//! Most events are steps of effects that go well, and the scanner passes over those unparsed. It saves
//! cursors seldom and many at a time. A kill therefore loses only the knowledge that some events were
//! harmless, and they are read again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::judge::{Judge, JudgeQueue};
use super::{AgentState, Cycle, NextCycle, Watcher};
use crate::ledger::runs::watch::{self, Advanced, Stretch};
use crate::ledger::{MAX_ACTIONS_PER_COMMAND, StoreResult};
use crate::model::ids::RunId;
use crate::model::run::Run;
use crate::model::watch::{WatchFault, WatchStage};
use crate::store::{AccessError, Snapshot, blocking};
use crate::watch::glance::{self, Interest};

/// One round spends about this long on reading the log, and again on cycles.
const ROUND_TIME: Duration = Duration::from_millis(20);
/// After a round the watcher rests this many times as long as it read, so it takes under 4% of a core.
const REST_FACTOR: u32 = 25;
/// While the log grows by fewer events a second than this, nothing needs the core, and a watcher that
/// is behind rests only as long as it read.
const QUIET_RATE: f64 = 100.0;
const MAX_REST: Duration = Duration::from_secs(5);
/// How long a cursor may go unsaved after routine events, and after any other.
const ROUTINE_SAVE_PAUSE: Duration = Duration::from_secs(60);
const NOTABLE_SAVE_PAUSE: Duration = Duration::from_secs(5);
/// The pause before another try at a run that has failed, or that another process holds.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// With this many runs in memory, the scanner reads no further until some have been dealt with.
const MAX_RUNS: usize = 100_000;
/// Closed runs that were left half watched are looked for among this many of the newest.
const MAX_CLOSED_RUNS: usize = 1000;

/// Watches the `only` run, or else every open run, for ever.
pub async fn keep_watching(watcher: Watcher, only: Option<RunId>, judge: Option<Arc<Judge>>) {
    let queue = judge.map(JudgeQueue::new).map(Arc::new);
    let scanner = Scanner {
        watcher: watcher.clone(),
        only,
        queue: queue.clone(),
        position: None,
        log_end: (0, Instant::now()),
        runs: HashMap::new(),
    };
    match queue {
        Some(queue) => drop(tokio::join!(scanner.scan_forever(), queue.ask_forever(&watcher))),
        None => scanner.scan_forever().await,
    }
}

struct Scanner {
    watcher: Watcher,
    only: Option<RunId>,
    queue: Option<Arc<JudgeQueue>>,
    /// The position of the last event that was scanned, or its sequence if only one run is watched.
    position: Option<u64>,
    /// The position of the log's newest event at the last round, and the time of that round.
    log_end: (u64, Instant),
    runs: HashMap<RunId, TrackedRun>,
}

struct TrackedRun {
    /// The saved cursor, and how far the events are known to be harmless. This is `None` before the
    /// run's first cycle, after a failure, and while the run is another watcher's.
    progress: Option<(u64, u64)>,
    cycle_at: Option<Instant>,
    save_at: Instant,
}

impl TrackedRun {
    fn new(now: Instant) -> Self {
        Self { progress: None, cycle_at: Some(now), save_at: now }
    }

    fn cycle_by(&mut self, time: Instant) {
        self.cycle_at = Some(self.cycle_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn put_off(&mut self) {
        self.progress = None;
        self.cycle_at = Some(Instant::now() + RETRY_PAUSE);
    }

    fn unsaved(&self) -> Option<(u64, u64)> {
        self.progress.filter(|(saved, seen)| seen > saved)
    }
}

impl Scanner {
    async fn scan_forever(mut self) {
        let interval = self.watcher.policy.watch_settings().interval;
        let mut has_failed = false;
        loop {
            let store = self.watcher.store.clone();
            let round =
                blocking::run(move || (store.database().contain_panic(|| self.round()), self))
                    .await;
            // A round contains its panics, so this fails only as the process shuts down.
            let Ok((round, scanner)) = round else { return std::future::pending().await };
            self = scanner;
            if let Err(error) = &round
                && !has_failed
            {
                tracing::warn!(%error, "the watcher cannot follow the log, and will keep trying");
            }
            has_failed = round.is_err();
            sleep(round.unwrap_or(interval)).await;
        }
    }

    /// Returns how long to rest before the next round.
    fn round(&mut self) -> Result<Duration, AccessError> {
        let began = Instant::now();
        let store = self.watcher.store.clone();
        let snapshot = store.database().ordered_snapshot()?;
        let (old_end, last_round) =
            std::mem::replace(&mut self.log_end, (snapshot.last_position()?, began));
        let added = self.log_end.0.saturating_sub(old_end);
        let is_quiet = (added as f64) < QUIET_RATE * (began - last_round).as_secs_f64();
        // If the scan fails, the next round starts anew past the damage. Each run then gets a cycle from
        // its own cursor, and the damaged one gets a fault.
        let has_more_events = self.scan(&*snapshot).inspect_err(|_| self.position = None)?;
        drop(snapshot);
        let has_more_cycles = self.run_cycles();
        let took = began.elapsed();
        self.save_cursors()?;
        let rest = (took * REST_FACTOR).min(MAX_REST);
        Ok(match (has_more_events || has_more_cycles, is_quiet) {
            (true, true) => took,
            (true, false) => rest,
            (false, _) => rest.max(self.watcher.policy.watch_settings().interval),
        })
    }

    /// Notes the new events. Returns whether some are left.
    fn scan(&mut self, snapshot: &Snapshot) -> StoreResult<bool> {
        let now = Instant::now();
        let Some(position) = self.position else {
            return self.start(snapshot, now).map(|()| false);
        };
        let only = self.only.clone();
        for (count, entry) in snapshot.events(only.as_ref(), position).enumerate() {
            if self.runs.len() >= MAX_RUNS || (count % 256 == 255 && now.elapsed() > ROUND_TIME) {
                return Ok(true);
            }
            let (position, sealed) = entry?;
            let placed = glance::place(&sealed.bytes);
            let (run, sequence) =
                match placed.map(|(run, sequence)| (serde_json::from_slice(run), sequence)) {
                    Some((Ok(run), sequence)) => (run, sequence),
                    _ => sealed.open().map(|event| (event.run_id, event.sequence))?,
                };
            self.note(run, sequence, glance::interest(&sealed.bytes), now);
            self.position = Some(position);
        }
        Ok(false)
    }

    /// Gives a first cycle to each run that may have events from before the scanner began.
    fn start(&mut self, snapshot: &Snapshot, now: Instant) -> StoreResult<()> {
        let is_half_watched = |run: &Run| -> StoreResult<bool> {
            let cursor = watch::find(&run.run_id, snapshot)?.rules.through;
            Ok(cursor > 0 && snapshot.head(&run.run_id)?.is_some_and(|head| head.sequence > cursor))
        };
        let position = match &self.only {
            Some(run) => {
                self.runs.insert(run.clone(), TrackedRun::new(now));
                snapshot.head(run)?.map_or(0, |head| head.sequence)
            }
            None => {
                for (index, run) in snapshot.runs().take(MAX_RUNS).enumerate() {
                    let run = run?;
                    if run.is_open() || (index < MAX_CLOSED_RUNS && is_half_watched(&run)?) {
                        self.runs.insert(run.run_id, TrackedRun::new(now));
                    }
                }
                snapshot.last_position()?.min(snapshot.horizon())
            }
        };
        if let Some(queue) = &self.queue {
            self.runs.keys().for_each(|run| queue.add(run));
        }
        self.position = Some(position);
        Ok(())
    }

    fn note(&mut self, run: RunId, sequence: u64, interest: Interest, now: Instant) {
        if run.is_system() {
            return;
        }
        if let Some(queue) = self.queue.as_ref().filter(|_| interest != Interest::Own) {
            queue.add(&run);
        }
        let tracked = self.runs.entry(run).or_insert_with(|| TrackedRun::new(now));
        let Some((_, seen)) = &mut tracked.progress else { return };
        if sequence <= *seen {
            return;
        }
        if interest == Interest::Notable || sequence > *seen + 1 {
            tracked.save_at = tracked.save_at.min(now + NOTABLE_SAVE_PAUSE);
            return tracked.cycle_by(now);
        }
        *seen = sequence;
        // The event may be a claim that is never sent, or the last before a long silence.
        let limits = &self.watcher.policy.liveness;
        if interest == Interest::Routine
            && let Some(time) = now.checked_add(limits.open_claim.min(limits.otherwise))
        {
            tracked.cycle_by(time);
        }
    }

    /// Gives a cycle to the runs that have waited longest for one. Returns whether any is still due.
    fn run_cycles(&mut self) -> bool {
        let began = Instant::now();
        let is_due =
            |tracked: &TrackedRun| tracked.cycle_at.is_some_and(|time| time <= Instant::now());
        let mut due: Vec<_> = self
            .runs
            .iter_mut()
            .filter(|(_, tracked)| tracked.cycle_at.is_some_and(|time| time <= began))
            .collect();
        due.sort_by_key(|(_, tracked)| tracked.cycle_at);
        let mut has_more = false;
        for (run, tracked) in due {
            if began.elapsed() > ROUND_TIME {
                return true;
            }
            let seen = tracked.progress.map_or(0, |(_, seen)| seen);
            match self.watcher.cycle(run, seen, AgentState::Working) {
                Ok(Cycle::Advised) => *tracked = TrackedRun::new(Instant::now()),
                Ok(Cycle::Quiet { stretch, next }) => {
                    tracked.progress = Some((stretch.after, stretch.through));
                    tracked.cycle_at = match next {
                        NextCycle::Now => Some(Instant::now()),
                        NextCycle::After(pause) => Instant::now().checked_add(pause),
                        NextCycle::Never => None,
                    };
                }
                Ok(Cycle::HeldElsewhere) => tracked.put_off(),
                Ok(Cycle::NotOurs) => {
                    *tracked = TrackedRun {
                        progress: None,
                        cycle_at: None,
                        save_at: began + ROUTINE_SAVE_PAUSE,
                    };
                }
                Err(error) => {
                    self.watcher.record_fault(run, WatchFault::of(WatchStage::Rules, &error));
                    tracked.put_off();
                }
            }
            has_more |= is_due(tracked);
        }
        has_more
    }

    /// Saves the cursors that are due, and forgets the runs that need nothing more.
    fn save_cursors(&mut self) -> Result<(), AccessError> {
        let now = Instant::now();
        self.runs.retain(|_, tracked| {
            tracked.cycle_at.is_some() || tracked.unsaved().is_some() || now < tracked.save_at
        });
        let stretch = |(run, tracked): (&RunId, &TrackedRun)| {
            let (after, through) = tracked.unsaved().filter(|_| tracked.save_at <= now)?;
            Some(Stretch { run: run.clone(), after, through })
        };
        let due: Vec<_> = self.runs.iter().filter_map(stretch).collect();
        for batch in due.chunks(MAX_ACTIONS_PER_COMMAND) {
            let outcomes = self.watcher.save(WatchStage::Rules, batch.to_vec())?;
            for (Stretch { run, through, .. }, outcome) in batch.iter().zip(outcomes) {
                let Some(tracked) = self.runs.get_mut(run) else { continue };
                tracked.save_at = now + ROUTINE_SAVE_PAUSE;
                match outcome {
                    Advanced::Done => tracked.progress = Some((*through, *through)),
                    Advanced::Gap | Advanced::HeldElsewhere => tracked.put_off(),
                }
            }
        }
        Ok(())
    }
}
