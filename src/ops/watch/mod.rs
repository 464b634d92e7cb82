//! Watching runs. The rules are in the pure module [`crate::watch`], and the functions here read the store
//! for them.
//!
//! - [`Watcher::cycle`] applies the rules to the next stretch of one run, and raises at most one advisory.
//! - [`Watcher::catch_up`] repeats that to the run's end, for a process that then goes on to other work.
//! - [`keep_watching`] follows the log for ever, and also asks the [`judge`].
//! - [`report`] tells people what has been found.

pub mod judge;
pub mod report;

mod reading;
mod scanner;

use std::sync::Arc;
use std::time::Duration;

pub use self::reading::outdated_advisories;
use self::reading::{Findings, Reader};
pub use self::scanner::keep_watching;
use super::operator::halts::halt_family;
use super::recovery::{RunError, RunResult};
use crate::ledger::rows::RaisedAdvisory;
use crate::ledger::runs::watch::{
    AdvanceWatch, Advanced, RaiseAdvisory, Raised, RecordFault, Stretch, WatcherRole,
};
use crate::model::advisory::Advisory;
use crate::model::event::Origin;
use crate::model::halt::HaltKind;
use crate::model::ids::RunId;
use crate::model::watch::{WatchFault, WatchStage};
use crate::policy::Policy;
use crate::store::{AccessError, Snapshot, Store};

#[derive(Clone)]
pub struct Watcher {
    pub store: Arc<Store>,
    pub policy: Arc<Policy>,
    pub role: WatcherRole,
}

/// Whether the agent has just said that it is finished, as it does at the end of a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentState {
    Working,
    Finished,
}

/// How one cycle ended.
enum Cycle {
    /// An advisory was proposed, and the cursor has moved. There may be more.
    Advised,
    /// The rules found nothing in the stretch, which the caller must still save.
    Quiet {
        stretch: Stretch,
        next: NextCycle,
    },
    HeldElsewhere,
    /// The run is another tenant's.
    NotOurs,
}

/// When a run needs another cycle, if it gets no new event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NextCycle {
    /// The run has more events than one cycle reads.
    Now,
    After(Duration),
    Never,
}

impl Watcher {
    /// Makes this watcher the run's holder. Returns false if the run has another.
    pub fn take_hold(&self, run: &RunId) -> Result<bool, AccessError> {
        let stretch = Stretch { run: run.clone(), after: 0, through: 0 };
        Ok(self.save(WatchStage::Rules, vec![stretch])? == [Advanced::Done])
    }

    /// Runs up to `max_cycles` cycles, and returns whether those reached the run's end. A failure is
    /// also logged as a fault.
    pub fn catch_up(&self, run: &RunId, agent: AgentState, max_cycles: usize) -> RunResult<bool> {
        let read_to_end = || {
            for _ in 0..max_cycles {
                match self.cycle(run, 0, agent)? {
                    Cycle::Advised => {}
                    Cycle::Quiet { stretch, next } => {
                        if stretch.through > stretch.after {
                            self.save(WatchStage::Rules, vec![stretch])?;
                        }
                        if next != NextCycle::Now {
                            return Ok(true);
                        }
                    }
                    Cycle::HeldElsewhere | Cycle::NotOurs => break,
                }
            }
            Ok(false)
        };
        read_to_end()
            .inspect_err(|error| self.record_fault(run, WatchFault::of(WatchStage::Rules, error)))
    }

    /// Applies the rules to the events after the run's cursor, or after `seen` if that is later.
    fn cycle(&self, run: &RunId, seen: u64, agent: AgentState) -> RunResult<Cycle> {
        let findings =
            self.read(|snapshot| Reader { watcher: self, snapshot, run }.find(seen, agent))?;
        let (stretch, advisory, next, skipped) = match findings {
            Findings::Read { stretch, advisory, next, skipped } => {
                (stretch, advisory, next, skipped)
            }
            Findings::HeldElsewhere => return Ok(Cycle::HeldElsewhere),
            Findings::NotOurs => return Ok(Cycle::NotOurs),
        };
        if let Some(skipped) = skipped {
            self.record_fault(run, WatchFault::skipping(skipped));
        }
        match advisory {
            Some(advisory) => self.raise(WatchStage::Rules, stretch, *advisory),
            None => Ok(Cycle::Quiet { stretch, next }),
        }
    }

    fn read<T>(&self, read: impl FnOnce(&Snapshot) -> RunResult<T>) -> RunResult<T> {
        let database = self.store.database();
        database.contain_panic(|| read(&*database.snapshot()?)).inspect_err(|error| {
            if let RunError::Store(AccessError::Store(error)) = error {
                self.store.record_error(error);
            }
        })
    }

    fn save(
        &self,
        stage: WatchStage,
        stretches: Vec<Stretch>,
    ) -> Result<Vec<Advanced>, AccessError> {
        self.store.run_blocking(AdvanceWatch { role: self.role, stage, stretches })
    }

    fn raise(&self, stage: WatchStage, stretch: Stretch, advisory: Advisory) -> RunResult<Cycle> {
        let run = stretch.run.clone();
        let command = RaiseAdvisory {
            role: self.role,
            stage,
            stretch,
            advisory,
            policy: self.policy.clone(),
        };
        match self.store.run_blocking(command)? {
            Raised::HeldElsewhere => return Ok(Cycle::HeldElsewhere),
            Raised::Repeat => {}
            Raised::Yes(raised, freeze) => {
                let RaisedAdvisory { id, advisory: Advisory { category, severity, .. }, .. } =
                    *raised;
                tracing::info!(%run, id, %category, %severity, "the watcher has raised an advisory; see `continuum advice`");
                // The commit has frozen the run itself. This goes on to its descendants.
                if let Some(order) = freeze {
                    halt_family(&self.store, order, Some(HaltKind::Frozen), Origin::Deterministic)?;
                }
            }
        }
        Ok(Cycle::Advised)
    }

    fn record_fault(&self, run: &RunId, fault: WatchFault) {
        tracing::warn!(%run, stage = %fault.stage, why = fault.why, "the watcher has failed");
        // If the store cannot take this either, the cursor stays behind, which shows the run as unwatched.
        drop(self.store.run_blocking(RecordFault { run: run.clone(), fault }));
    }
}
