//! The commands that begin and end a launch.

use super::{RunningLaunch, dropping, has_died};
use crate::ledger::rows::{Launch, LaunchesRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{GatewayId, RunId};
use crate::model::launch::{Ending, LaunchEnd, LaunchKind, LaunchRef, LaunchStart};
use crate::model::run::RunStatus;
use crate::model::time::Timestamp;

/// How many launches of one run may be running. They share a row, which every effect rewrites.
const MAX_RUNNING: usize = 1000;

/// Begins a launch. A durable one supersedes the run's earlier durable launch.
pub struct BeginLaunch {
    pub run: RunId,
    pub kind: LaunchKind,
    /// A digest of the command and its arguments, not yet salted.
    pub command: Digest,
    /// The private gateway that serves the launch, if it has one.
    pub gateway: Option<GatewayId>,
}

/// A launch that has begun.
#[derive(Clone, Copy, Debug)]
pub struct Begun {
    pub number: u64,
    pub kind: LaunchKind,
    /// How many recordings the launch starts with.
    pub recordings: u64,
    /// How many were dropped, because the launch before was given them and made no progress.
    pub dropped: u64,
    /// Whether the run's last durable launch had already succeeded.
    pub follows_success: bool,
}

impl Begun {
    /// Returns the name by which the launch's requests refer to it.
    pub fn reference(&self) -> LaunchRef {
        match self.kind {
            LaunchKind::Plain => LaunchRef::Plain(self.number),
            LaunchKind::Durable | LaunchKind::Checkpointed => LaunchRef::Durable(self.number),
        }
    }
}

/// Why a launch did not begin.
#[derive(Debug, thiserror::Error)]
pub enum BeginError {
    #[error("there is no run '{0}'; start it with `continuum start`")]
    NoSuchRun(RunId),
    #[error("the run '{0}' is {1}, and its recordings are gone; name a new run")]
    RunClosed(RunId, RunStatus),
    #[error(
        "the run '{0}' has {MAX_RUNNING} launches running; wait for one to end, or name another run"
    )]
    TooMany(RunId),
}

impl Command for BeginLaunch {
    type Outcome = Result<Begun, BeginError>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { ref run, kind, command, gateway } = *self;
        match view.run(run)? {
            None => return Ok(Err(BeginError::NoSuchRun(run.clone()))),
            Some(row) if !row.is_open() => {
                return Ok(Err(BeginError::RunClosed(run.clone(), row.status)));
            }
            Some(_) => {}
        }
        let all = view.get::<LaunchesRow>(run)?.unwrap_or_default();
        let endings: Vec<_> = all
            .running
            .iter()
            .filter_map(|other| Some((other, self.ending_of(other, view)?)))
            .collect();
        if all.running.len() - endings.len() >= MAX_RUNNING {
            return Ok(Err(BeginError::TooMany(run.clone())));
        }
        for &(other, ending) in &endings {
            let end = LaunchEnd { launch: other.number(), ending, exit_code: None };
            draft.log(run, Origin::Deterministic, Fact::LaunchEnded(end));
        }

        let just_ended = endings.into_iter().find(|(other, _)| other.start.kind.is_durable());
        let ended_earlier = all.last_durable.as_ref().map(|(launch, ending)| (launch, *ending));
        let previous = just_ended.or(ended_earlier).filter(|_| kind.is_durable());
        let dropped = match previous {
            None | Some((_, Ending::Succeeded)) => 0,
            Some((failed, _)) => dropping::drop_if_stuck(run, failed, &all, view, now, draft)?,
        };

        let number = all.started + 1;
        let start =
            LaunchStart { launch: number, kind, command: view.salt().conceal(command), gateway };
        draft.log(run, Origin::Deterministic, Fact::LaunchStarted(start));
        Ok(Ok(Begun {
            number,
            kind,
            recordings: all.recordings_kept.saturating_sub(dropped),
            dropped,
            follows_success: matches!(previous, Some((_, Ending::Succeeded))),
        }))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

impl BeginLaunch {
    /// Returns the ending that this launch's start logs for another launch, if any.
    ///
    /// A plain launch never ends a durable one. If it wrongly took that one's gateway for dead, the
    /// durable launch's effects would be refused from then on.
    fn ending_of(&self, other: &Launch, view: &dyn View) -> Option<Ending> {
        let is_other_durable = other.start.kind.is_durable();
        if is_other_durable && !self.kind.is_durable() {
            return None;
        }
        if has_died(other, view) {
            return Some(Ending::Died);
        }
        is_other_durable.then_some(Ending::Superseded)
    }
}

/// Logs that a launch's command has exited.
pub struct EndLaunch {
    pub run: RunId,
    pub launch: u64,
    pub exit_code: u8,
    /// Whether the command was told to stop, or left an effect waiting for a person or in doubt. It
    /// has then not succeeded, whatever its exit code.
    pub is_unfinished: bool,
}

/// What a launch had done by its end.
pub struct EndedLaunch {
    pub launch: Launch,
    /// How many of its requests were held as possible repeats, and never got past that.
    pub held: u64,
    /// How many recordings it left unused, if it went live with some. Parallel branches may come
    /// back to them all.
    pub unused: u64,
}

impl Command for EndLaunch {
    /// `None` if the launch had been superseded or its run closed.
    type Outcome = Option<EndedLaunch>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let all = view.get::<LaunchesRow>(&self.run)?.unwrap_or_default();
        let Some(launch) = all.running(self.launch).cloned() else { return Ok(None) };
        // Many agents exit 0 after a tool was refused. If that counted as success, the next launch
        // would send the held request with nobody asked.
        let held = launch.held.len() as u64;
        let ending = if self.exit_code == 0 && held == 0 && !self.is_unfinished {
            Ending::Succeeded
        } else {
            Ending::Failed
        };
        let end = LaunchEnd { launch: self.launch, ending, exit_code: Some(self.exit_code) };
        draft.log(&self.run, Origin::Deterministic, Fact::LaunchEnded(end));
        let had_unused = launch.went_live.as_ref().is_some_and(|live| live.unused > 0);
        let running = RunningLaunch { run: self.run.clone(), launch, all };
        let unused = if had_unused { running.unused_recordings(view)?.len() as u64 } else { 0 };
        Ok(Some(EndedLaunch { launch: running.launch, held, unused }))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
