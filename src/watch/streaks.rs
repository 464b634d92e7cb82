//! The rules that count events: failures, loops, drift, and work that gets nowhere.
//!
//! Progress is an effect that completes, a tool that succeeds, or evidence that is recorded. It ends
//! the streaks of loops and of idleness. A streak of failures ends when the thing that failed succeeds.

use std::collections::HashMap;

use super::Tally;
use super::signal::{Report, Signal, has_routes, is_write};
use crate::ledger::{StoreResult, View};
use crate::model::advisory::{Advisory, Concern, Severity};
use crate::model::digest::Digest;
use crate::model::event::{Counted, Event, RefusedRequest};
use crate::model::ids::{ActionId, ActionType, Key, Name};
use crate::model::refusal::Code;
use crate::model::report::ToolUse;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::watch::WatchSettings;

/// A streak this many times its threshold asks for a review.
const REVIEW_FACTOR: u64 = 3;
/// A run is stalled after `stall_after` only if it has had this many idle events by then.
const MIN_IDLE_EVENTS: u64 = 10;
/// A run is stalled after this many, however quickly they came. The rules see little further back.
const MAX_IDLE_EVENTS: u64 = 400;

/// What is counted apart.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Streak {
    KeyFails(ActionType, Key),
    /// Any failures of one type, whatever their keys. A request with no key has no type either.
    TypeFails(Option<ActionType>),
    ToolFails(Name),
    LaunchesFail,
    Repeated(ActionType, Key),
    SameModelCall(Digest),
    Idle,
    Unbacked,
    NotInPlan(Option<ActionType>),
    NotPermitted,
    OverCap(Option<ActionType>),
}

impl Streak {
    /// Whether the streak ends only when an effect of its own type succeeds.
    fn outlasts_progress(&self) -> bool {
        matches!(
            self,
            Self::KeyFails(..) | Self::TypeFails(_) | Self::NotInPlan(_) | Self::OverCap(_)
        )
    }
}

/// Counts a run's events, oldest first.
pub struct Streaks<'a> {
    policy: &'a Policy,
    settings: &'a WatchSettings,
    view: &'a dyn View,
    tallies: HashMap<Streak, Tally>,
    /// The event that is being counted, and its time.
    sequence: u64,
    time: Timestamp,
    idle_since: Option<Timestamp>,
    reported_total: u64,
    /// The newest failure of a tool that names a file, and its time.
    last_failed_write: Option<(u64, Timestamp)>,
    /// The newest event that shows work done.
    pub last_progress: Option<u64>,
    /// Whether the newest revalidation found nothing wrong.
    pub has_valid_inputs: bool,
    /// The event with which the agent finished, and its time, unless it has done something since.
    pub finished: Option<(u64, Timestamp)>,
    /// The advisories that the events call for, in their order.
    pub proposed: Vec<Advisory>,
}

impl<'a> Streaks<'a> {
    pub fn new(policy: &'a Policy, view: &'a dyn View) -> Self {
        Self {
            policy,
            settings: policy.watch_settings(),
            view,
            tallies: HashMap::new(),
            sequence: 0,
            time: Timestamp(0),
            idle_since: None,
            reported_total: 0,
            last_failed_write: None,
            last_progress: None,
            has_valid_inputs: false,
            finished: None,
            proposed: Vec::new(),
        }
    }

    pub fn count(&mut self, event: &Event) -> StoreResult<()> {
        self.sequence = event.sequence;
        self.time = event.timestamp;
        let WatchSettings { failures, repeats, .. } = *self.settings;
        let signal = Signal::of(event, self.policy);
        if matches!(signal, Signal::LaunchStarted | Signal::Busy | Signal::ModelCalled(..)) {
            self.finished = None;
        }
        match signal {
            Signal::Succeeded(id) => self.succeed(id)?,
            Signal::Failed(id) => {
                if let Some((action_type, key)) = self.identity_of(id)? {
                    self.fail(Some(&action_type), Some(&key), 1);
                }
            }
            Signal::Replayed(id, count) => {
                if let Some((action_type, key)) = self.identity_of(id)? {
                    self.repeat(&action_type, &key, count);
                }
            }
            Signal::Refused(refused) => self.refuse(refused),
            Signal::ModelCalled(digest, count) => {
                if let Some(digest) = digest {
                    self.add(
                        Streak::SameModelCall(digest),
                        count,
                        repeats,
                        Concern::RepeatedModelCall,
                        None,
                    );
                }
                self.idle();
            }
            Signal::PassedUnguarded(passed) => {
                self.propose(Concern::UnguardedWrites, Some(&passed.what.host));
            }
            Signal::NearCap(cap) => self.propose(Concern::CapNearlyUsed, Some(cap.as_str())),
            Signal::InputsChanged => {
                self.has_valid_inputs = false;
                self.propose(Concern::InputsChanged, None);
            }
            Signal::InputsValid => self.has_valid_inputs = true,
            Signal::ToolFailed(call) => self.fail_tool(call),
            Signal::Substantiated => self.progress(),
            Signal::Reported(report) => self.report(report),
            // A restarted agent asks once more for all that it has done, and was not idle while it was down.
            Signal::LaunchStarted => {
                self.tallies.retain(|streak, _| {
                    !matches!(streak, Streak::Repeated(..) | Streak::SameModelCall(_))
                });
                self.end_idleness();
            }
            Signal::LaunchFailed => {
                self.add(Streak::LaunchesFail, 1, failures, Concern::LaunchesFail, None);
            }
            Signal::Finished => {
                self.tallies.remove(&Streak::LaunchesFail);
                self.finished = Some((self.sequence, self.time));
            }
            Signal::Busy => self.idle(),
            Signal::Nothing => {}
        }
        Ok(())
    }

    /// Returns the reports of progress that nothing has followed, if there are any.
    pub(super) fn unbacked(&self) -> Option<&Tally> {
        self.tallies.get(&Streak::Unbacked)
    }

    fn identity_of(&self, id: ActionId) -> StoreResult<Option<(ActionType, Key)>> {
        Ok(self.view.action(id)?.map(|action| (action.identity.action_type, action.identity.key)))
    }

    fn succeed(&mut self, id: ActionId) -> StoreResult<()> {
        // The action is read only if that could end a streak.
        let has_failures = self.tallies.keys().any(Streak::outlasts_progress);
        if has_failures && let Some((action_type, key)) = self.identity_of(id)? {
            for of_type in [Streak::TypeFails, Streak::NotInPlan, Streak::OverCap] {
                self.tallies.remove(&of_type(Some(action_type.clone())));
            }
            self.tallies.remove(&Streak::KeyFails(action_type, key));
        }
        self.tallies.remove(&Streak::TypeFails(None));
        self.progress();
        Ok(())
    }

    fn fail(&mut self, action_type: Option<&ActionType>, key: Option<&Key>, count: u64) {
        let WatchSettings { failures, repeats, .. } = *self.settings;
        let name = action_type.map(ActionType::as_str);
        if let Some((action_type, key)) = action_type.zip(key) {
            let streak = Streak::KeyFails(action_type.clone(), key.clone());
            self.add(streak, count, failures, Concern::EffectFails, name);
        }
        self.add(
            Streak::TypeFails(action_type.cloned()),
            count,
            repeats,
            Concern::EffectFails,
            name,
        );
        self.idle();
    }

    fn fail_tool(&mut self, ToolUse { tool, path, .. }: &ToolUse) {
        // One call that writes several files logs an event for each, all in one commit.
        let previous = std::mem::replace(
            &mut self.last_failed_write,
            path.as_ref().map(|_| (self.sequence, self.time)),
        );
        if path.is_some()
            && previous
                .is_some_and(|(sequence, time)| (sequence + 1, time) == (self.sequence, self.time))
        {
            return;
        }
        let name = Some(tool.as_str());
        self.add(
            Streak::ToolFails(tool.clone()),
            1,
            self.settings.repeats,
            Concern::ToolFails,
            name,
        );
        self.idle();
    }

    fn repeat(&mut self, action_type: &ActionType, key: &Key, count: u64) {
        let streak = Streak::Repeated(action_type.clone(), key.clone());
        let name = Some(action_type.as_str());
        self.add(streak, count, self.settings.repeats, Concern::RepeatedEffect, name);
        self.idle();
    }

    fn refuse(&mut self, Counted { what, count }: &Counted<RefusedRequest>) {
        let RefusedRequest { code, traffic, action_type, key } = what;
        let name = action_type.as_ref().map(ActionType::as_str);
        match code {
            Code::PayloadMismatch
            | Code::KeyUnavailable
            | Code::ClaimRequired
            | Code::BudgetExhausted
            | Code::AmountUnavailable
            | Code::AuthorityConsumed
            | Code::ApprovalRejected => self.fail(action_type.as_ref(), key.as_ref(), *count),
            // An SDK retries these a few times by itself, and they often clear up.
            Code::OutcomeUnknown | Code::UpstreamUnreachable if action_type.is_some() => {
                self.fail(action_type.as_ref(), None, *count);
            }
            Code::AlreadyCompleted => {
                if let Some((action_type, key)) = action_type.as_ref().zip(key.as_ref()) {
                    self.repeat(action_type, key, *count);
                }
            }
            Code::NotInPlan => {
                self.add(
                    Streak::NotInPlan(action_type.clone()),
                    *count,
                    1,
                    Concern::NotInPlan,
                    name,
                );
            }
            Code::CapExceeded => {
                self.add(Streak::OverCap(action_type.clone()), *count, 1, Concern::CapUsedUp, name);
            }
            // A client's telemetry is refused all day long, and is not the agent's doing.
            Code::RequestDenied | Code::CapabilityRequired
                if is_write(traffic) && has_routes(traffic, self.policy) =>
            {
                self.add(
                    Streak::NotPermitted,
                    *count,
                    self.settings.failures,
                    Concern::NotPermitted,
                    None,
                );
            }
            // The other refusals ask the agent to wait, or say nothing of its work.
            _ => {}
        }
    }

    fn report(&mut self, report: Report) {
        if let Report::Total(total) = report
            && total <= std::mem::replace(&mut self.reported_total, total)
        {
            return self.idle();
        }
        self.end_idleness();
        self.add(Streak::Unbacked, 1, self.settings.failures, Concern::UnbackedProgress, None);
    }

    fn progress(&mut self) {
        self.last_progress = Some(self.sequence);
        self.tallies.retain(|streak, _| streak.outlasts_progress());
        self.end_idleness();
    }

    fn end_idleness(&mut self) {
        self.tallies.remove(&Streak::Idle);
        self.idle_since = None;
    }

    fn idle(&mut self) {
        let since = *self.idle_since.get_or_insert(self.time);
        let tally = self.tallies.entry(Streak::Idle).or_default().add(self.sequence, 1);
        let is_long =
            tally.count >= MIN_IDLE_EVENTS && since.until(self.time) >= self.settings.stall_after;
        if is_long || tally.count >= MAX_IDLE_EVENTS {
            self.proposed.push(tally.advisory(
                Concern::NoProgress,
                Severity::Warning,
                None,
                self.time,
            ));
        }
    }

    /// Adds to a streak, and proposes an advisory if the streak has reached its threshold.
    fn add(
        &mut self,
        streak: Streak,
        count: u64,
        threshold: u64,
        concern: Concern,
        name: Option<&str>,
    ) {
        // A gateway logs equal requests as one event, after whatever progress lay between them. So
        // the first such event after progress proves only one request.
        let follows_progress = self.last_progress.is_some() && !self.tallies.contains_key(&streak);
        let count = if follows_progress { 1 } else { count };
        let tally = self.tallies.entry(streak).or_default().add(self.sequence, count);
        let severity = match tally.count / threshold {
            0 => return,
            // The cap already stops the run, and an agent may rightly wait for its window to pass.
            _ if concern == Concern::CapUsedUp => Severity::Warning,
            1..REVIEW_FACTOR => Severity::Warning,
            REVIEW_FACTOR.. => Severity::ReviewRequired,
        };
        self.proposed.push(tally.advisory(concern, severity, name, self.time));
    }

    /// Proposes an advisory that this one event is enough for.
    fn propose(&mut self, concern: Concern, name: Option<&str>) {
        let advisory =
            Tally::of(self.sequence).advisory(concern, Severity::Warning, name, self.time);
        self.proposed.push(advisory);
    }
}
