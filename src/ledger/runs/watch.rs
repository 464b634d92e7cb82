//! What a watcher may write: its cursors, its faults and its advisories. An agent takes those with
//! [`TakeAdvisory`].
//!
//! Whether an advisory repeats another is decided in the commit that would raise it, and the cursor
//! moves in that same commit. So a watcher that is killed, or that races another, repeats nothing.

use std::sync::Arc;
use std::time::Duration;

use crate::ledger::operator::halt;
use crate::ledger::rows::{AdvisoryRow, RaisedAdvisory, Receipt, Watch, WatchRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::advisory::{Advisory, Severity};
use crate::model::event::{Fact, Origin};
use crate::model::halt::{HaltOrder, HaltTarget};
use crate::model::ids::{GatewayId, RunId};
use crate::model::time::Timestamp;
use crate::model::watch::{WatchAdvance, WatchCursor, WatchFault, WatchHolder, WatchStage};
use crate::policy::Policy;
use crate::policy::watch::WatchSettings;

/// How long a gateway keeps a run after it last moved a cursor of that run.
const GATEWAY_HOLD: Duration = Duration::from_secs(300);

/// The kind of process that runs a watcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatcherRole {
    /// `continuum watch`, which keeps its run for as long as it lives.
    Command(GatewayId),
    Gateway(GatewayId),
    /// A process that brings the rules up to date once, whoever has the run.
    Passing,
}

impl WatcherRole {
    fn holder(self, now: Timestamp) -> Option<WatchHolder> {
        match self {
            Self::Command(id) => Some(WatchHolder { id, until: None }),
            Self::Gateway(id) => Some(WatchHolder { id, until: Some(now.plus(GATEWAY_HOLD)) }),
            Self::Passing => None,
        }
    }

    /// Whether another process is watching the run.
    pub fn is_shut_out(self, watch: &Watch, view: &dyn View, now: Timestamp) -> bool {
        let both = self.holder(now).zip(live_holder(watch, view, now));
        both.is_some_and(|(own, holder)| own.id != holder.id)
    }
}

pub fn find(run: &RunId, view: &dyn View) -> StoreResult<Watch> {
    Ok(view.get::<WatchRow>(run)?.unwrap_or_else(|| Watch::blank(run)))
}

pub fn live_holder(watch: &Watch, view: &dyn View, now: Timestamp) -> Option<WatchHolder> {
    watch
        .holder
        .filter(|holder| holder.until.is_none_or(|until| now < until) && !view.is_dead(holder.id))
}

/// Whether an advisory is neither ignored nor a repeat of one of the run's `earlier` ones.
pub fn is_news(advisory: &Advisory, earlier: &[RaisedAdvisory], settings: &WatchSettings) -> bool {
    !settings.ignore.contains(&advisory.category)
        && !earlier.iter().any(|old| advisory.repeats(&old.advisory, settings.cooldown))
}

/// A stretch of a run's events that needs no more attention.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub run: RunId,
    /// The stretch begins after this sequence.
    pub after: u64,
    pub through: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advanced {
    Done,
    /// Some events before the stretch have not been dealt with, so the cursor stays.
    Gap,
    HeldElsewhere,
}

/// Moves the cursors of some runs, each at most once, and makes the watcher their holder.
pub struct AdvanceWatch {
    pub role: WatcherRole,
    pub stage: WatchStage,
    pub stretches: Vec<Stretch>,
}

impl Command for AdvanceWatch {
    type Outcome = Vec<Advanced>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { role, stage, ref stretches } = *self;
        let holder = role.holder(now);
        let mut cursors = Vec::new();
        let mut advance = |Stretch { run, after, through }: &Stretch| {
            let watch = find(run, view)?;
            if role.is_shut_out(&watch, view, now) {
                return Ok(Advanced::HeldElsewhere);
            }
            let cursor = watch.stage(stage).through;
            if *after > cursor {
                return Ok(Advanced::Gap);
            }
            if *through > cursor || (holder.is_some() && live_holder(&watch, view, now).is_none()) {
                cursors.push(WatchCursor { run_id: run.clone(), through: cursor.max(*through) });
            }
            Ok(Advanced::Done)
        };
        let outcomes = stretches.iter().map(&mut advance).collect::<StoreResult<_>>()?;
        if !cursors.is_empty() {
            let fact = Fact::WatchAdvanced(WatchAdvance { holder, stage, cursors });
            draft.log(&RunId::system(), Origin::Deterministic, fact);
        }
        Ok(outcomes)
    }
}

/// Raises an advisory unless it is a repeat, and moves the cursor over `stretch`.
pub struct RaiseAdvisory {
    pub role: WatcherRole,
    pub stage: WatchStage,
    pub stretch: Stretch,
    pub advisory: Advisory,
    pub policy: Arc<Policy>,
}

pub enum Raised {
    /// The order is present if the advisory has frozen the run.
    Yes(Box<RaisedAdvisory>, Option<HaltOrder>),
    Repeat,
    HeldElsewhere,
}

impl Command for RaiseAdvisory {
    type Outcome = Raised;

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<Raised> {
        let Self { role, stage, ref stretch, ref advisory, ref policy } = *self;
        let settings = policy.watch_settings();
        let run = &stretch.run;
        let advance = AdvanceWatch { role, stage, stretches: vec![stretch.clone()] };
        if advance.decide(view, now, draft)? == [Advanced::HeldElsewhere] {
            return Ok(Raised::HeldElsewhere);
        }
        if !is_news(advisory, &view.list_group::<AdvisoryRow, _, _>(run)?, settings) {
            return Ok(Raised::Repeat);
        }
        let id = view.head(run)?.map_or(0, |head| head.sequence) + 1;
        draft.log(run, Origin::Deterministic, Fact::AdvisoryRaised(advisory.clone()));

        let target = HaltTarget::Run(run.clone());
        let freezes = settings.freeze
            && advisory.severity == Severity::ReviewRequired
            && advisory.is_current(now)
            && view.run(run)?.is_some_and(|run| run.is_open())
            && halt::find(&target, view)?.is_none();
        let reason = Some(format!("the watcher's advisory {id}: {}", advisory.category));
        let order = freezes.then_some(HaltOrder { target, with: None, reason, operator: None });
        if let Some(order) = &order {
            draft.log(run, Origin::Deterministic, Fact::Frozen(order.clone()));
        }
        let raised =
            RaisedAdvisory { id, raised_at: now, advisory: advisory.clone(), receipt: None };
        Ok(Raised::Yes(Box::new(raised), order))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.stretch.run)
    }
}

/// Logs a watcher's failure, unless that same failure is what the run's row already shows.
pub struct RecordFault {
    pub run: RunId,
    pub fault: WatchFault,
}

impl Command for RecordFault {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let Self { run, fault } = self;
        let is_known = find(run, view)?.stage(fault.stage).fault.as_ref() == Some(&fault.why);
        if !is_known && view.run(run)?.is_some() {
            draft.log(run, Origin::Deterministic, Fact::WatchFaulted(fault.clone()));
        }
        Ok(())
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Takes the most severe advisory that waits for the run's agent, the oldest first, and of each
/// subject only the newest. If the answer is lost on its way, so is the advisory: it is given at most once.
pub struct TakeAdvisory {
    pub run: RunId,
    /// The ids of advisories that are not to be given.
    pub outdated: Vec<u64>,
}

impl Command for TakeAdvisory {
    type Outcome = Option<RaisedAdvisory>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { run, outdated } = self;
        let all = view.list_group::<AdvisoryRow, _, _>(run)?;
        let is_newest_of_subject = |raised: &RaisedAdvisory| {
            !all.iter().any(|later| {
                later.id > raised.id && later.advisory.has_subject_of(&raised.advisory)
            })
        };
        let waiting = all.iter().filter(|raised| {
            raised.receipt.is_none()
                && !outdated.contains(&raised.id)
                && is_newest_of_subject(raised)
                && raised.advisory.is_for_agent()
                && raised.advisory.is_current(now)
        });
        let Some(taken) = waiting.rev().max_by_key(|raised| raised.advisory.severity) else {
            return Ok(None);
        };
        let sequence = view.head(run)?.map_or(0, |head| head.sequence) + 1;
        draft.log(run, Origin::Deterministic, Fact::AdvisoryTaken { advisory_id: taken.id });
        Ok(Some(RaisedAdvisory {
            receipt: Some(Receipt { sequence, taken_at: now }),
            ..taken.clone()
        }))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
