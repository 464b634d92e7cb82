//! Under `[revalidate]`, a new effect goes ahead only on a recent check that found its run safe.
//!
//! The ledger reads no files. So [`check`] tells its caller when a check is [`Due`], the caller makes
//! the check and logs it with [`RecordRevalidation`], and then asks again.

use crate::ledger::rows::RevalidationRow;
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::model::revalidation::{Revalidation, RevalidationTrigger};
use crate::model::text::shell_word;
use crate::model::time::Timestamp;
use crate::policy::revalidation::RevalidateSettings;

/// A check that must be made before an effect can go ahead.
#[derive(Clone, Debug)]
pub struct Due {
    pub run: RunId,
    pub trigger: RevalidationTrigger,
    /// The sequence of the run's last check.
    pub after: Option<u64>,
}

impl Due {
    /// Whether another request has had the run checked since this was found due.
    pub fn is_done(&self, view: &dyn View) -> StoreResult<bool> {
        Ok(view.get::<RevalidationRow>(&self.run)?.map(|last| last.sequence) != self.after)
    }
}

/// How revalidation applies to one request or claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Revalidating {
    /// The config has no `[revalidate]`, or no new effect would follow.
    Exempt,
    IfDue,
    /// The caller has just had the run checked. However short the interval, that check counts.
    JustDone,
}

impl Revalidating {
    pub fn of(is_needed: bool, is_just_done: bool) -> Self {
        match (is_needed, is_just_done) {
            (false, _) => Self::Exempt,
            (true, false) => Self::IfDue,
            (true, true) => Self::JustDone,
        }
    }
}

/// Why an effect cannot go ahead yet.
pub enum NotValid {
    Due(Due),
    /// The request does not wait for the run to be safe again. It may have been made from the very file
    /// that changed, and must not be sent just because the new file is recorded meanwhile.
    Unsafe(Refusal),
}

pub fn check(
    run: &RunId,
    settings: &RevalidateSettings,
    is_just_done: bool,
    view: &dyn View,
    now: Timestamp,
) -> StoreResult<Option<NotValid>> {
    let last = view.get::<RevalidationRow>(run)?;
    let after = last.as_ref().map(|last| last.sequence);
    let due = |trigger| Ok(Some(NotValid::Due(Due { run: run.clone(), trigger, after })));
    let Some(last) = last else { return due(RevalidationTrigger::FirstEffect) };
    if let Some(problem) = last.found.problems.first() {
        return match is_just_done {
            true => Ok(Some(NotValid::Unsafe(refusal(run, problem)))),
            false => due(RevalidationTrigger::WasUnsafe),
        };
    }
    if settings.every.is_some_and(|every| last.effects_since >= every) {
        return due(RevalidationTrigger::Effects);
    }
    // A check from the future means that the clock was set back, and so its age is not known.
    let is_old = |interval| !(last.checked_at..last.checked_at.plus(interval)).contains(&now);
    if !is_just_done && settings.interval.is_some_and(is_old) {
        return due(RevalidationTrigger::Interval);
    }
    Ok(None)
}

fn refusal(run: &RunId, problem: &str) -> Refusal {
    let refusal = Refusal::new(
        Code::RunUnsafe,
        format!("the run '{run}' is unsafe: {problem}"),
        "Nothing was sent. Redo the work that rests on what has changed, record it again, and retry.",
    );
    let run = shell_word(run.as_str());
    refusal.with_next_command(format!("continuum resume {run}"))
}

/// Logs the result of a check.
pub struct RecordRevalidation {
    pub due: Due,
    pub found: Revalidation,
}

impl Command for RecordRevalidation {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let Self { due, found } = self;
        let last = view.get::<RevalidationRow>(&due.run)?;
        let is_still_unsafe = !found.problems.is_empty()
            && last.is_some_and(|last| last.found.problems == found.problems);
        // A slow check that found the run safe must not replace a later one that did not.
        let is_overtaken = found.problems.is_empty() && due.is_done(view)?;
        let is_open = view.run(&due.run)?.is_some_and(|run| run.is_open());
        if is_open && !is_still_unsafe && !is_overtaken {
            draft.log(&due.run, Origin::Deterministic, Fact::RunRevalidated(found.clone()));
        }
        Ok(())
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.due.run)
    }
}
