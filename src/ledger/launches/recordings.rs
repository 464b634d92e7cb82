//! Which recording answers a request, and where a new reply is recorded.
//!
//! A launch that sends one request three times gets the first, second and third reply that were
//! recorded for it. A reply counts once it has been given, so a retry after an error or after a
//! broken connection keeps its place.

use std::time::Duration;

use super::{RequestLaunch, RunningLaunch, dropping};
use crate::ledger::rows::{LaunchesRow, Recording, RecordingRow, RepliesGivenRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::launch::{LaunchKind, LaunchRef, WentLive};
use crate::model::recording::{Attachment, RecordedReply, RecordingKind, ReplySlot, Unrecorded};
use crate::model::time::Timestamp;
use crate::policy::recording::RecordingKey;

/// How many slots are tried for a reply that nobody was given, before it is thrown away.
const MAX_SLOTS_TRIED: u64 = 8;

/// A request that no recording answered. Its reply is recorded under this.
#[derive(Clone, Debug)]
pub struct Miss {
    pub run: RunId,
    pub launch: u64,
    pub key: RecordingKey,
    /// How many effects the run's launches had sent when the request was made.
    pub effects_before: u64,
    pub is_checkpointed: bool,
    /// Whether the launch was waiting for another reply at that time. Only the gateway knows this.
    pub is_parallel: bool,
}

impl RunningLaunch {
    /// Returns the recording that this launch is to get next for a request, if it may have one.
    pub fn next_recording(
        &self,
        request: Digest,
        retention: Duration,
        view: &dyn View,
        now: Timestamp,
    ) -> StoreResult<Option<Recording>> {
        let nth = replies_given(&self.run, request, Some(self.number()), view)? + 1;
        let recording_at =
            |nth| view.get::<RecordingRow>(&(self.run.clone(), ReplySlot { request, nth }));
        let Some(recording) = recording_at(nth)? else { return Ok(None) };
        if now > recording.recorded_at.plus(retention) {
            return Ok(None);
        }
        // The launch hung up on this reply, and is now asking again.
        if recording.recorded.launch == self.number() {
            return Ok(Some(recording));
        }
        let is_checkpointed = self.launch.start.kind == LaunchKind::Checkpointed;
        let is_fresh =
            !is_checkpointed && !self.launch.is_live && self.is_on_latest_path(&recording);
        let may_replay = match recording.recorded.kind {
            // If one request had several replies, nothing says which of them a checkpoint is behind.
            RecordingKind::Model if is_checkpointed => {
                recording_at(2)?.is_none_or(|second| !second.was_given)
            }
            RecordingKind::Model => true,
            RecordingKind::Effect => !is_checkpointed,
            RecordingKind::Read | RecordingKind::Write => is_fresh,
            // If nothing came after a failure, the agent may have stopped for its cause to be mended.
            RecordingKind::Failure => is_fresh && !self.is_last_thing_done(&recording),
        };
        Ok(may_replay.then_some(recording))
    }

    /// Whether the last launch that went live used the recording. If not, the run has moved on.
    fn is_on_latest_path(&self, recording: &Recording) -> bool {
        recording.last_launch >= self.launch.path_start
    }

    fn is_last_thing_done(&self, failure: &Recording) -> bool {
        // The failed request itself is the one effect after `effects_before`.
        failure.number == self.all.recordings_made
            && self.all.effects_sent <= failure.recorded.effects_before + 1
    }

    pub fn log_replay(&self, recording: &Recording, draft: &mut Draft) {
        let replayed = Fact::ReplyReplayed { launch: self.number(), slot: recording.recorded.slot };
        draft.log(&self.run, Origin::Deterministic, replayed);
    }

    pub fn miss(&self, key: RecordingKey) -> Miss {
        Miss {
            run: self.run.clone(),
            launch: self.number(),
            key,
            effects_before: self.all.effects_sent,
            is_checkpointed: self.launch.start.kind == LaunchKind::Checkpointed,
            is_parallel: false,
        }
    }

    /// Returns the recordings that this launch is expected to ask for and has not, oldest first.
    pub fn unused_recordings(&self, view: &dyn View) -> StoreResult<Vec<Recording>> {
        let oldest_hit = self.launch.oldest_hits.values().map(|hit| hit.recording).min();
        let is_expected = |recording: &Recording| match self.launch.start.kind {
            LaunchKind::Checkpointed => {
                recording.recorded.kind == RecordingKind::Model
                    && oldest_hit.is_some_and(|hit| recording.number > hit)
            }
            LaunchKind::Durable | LaunchKind::Plain => {
                recording.recorded.kind != RecordingKind::Failure
                    || !self.is_last_thing_done(recording)
            }
        };

        let mut recordings = dropping::list(&self.run, view)?;
        recordings.retain(|recording| {
            self.is_on_latest_path(recording)
                && recording.last_launch < self.number()
                && is_expected(recording)
        });
        Ok(recordings)
    }

    /// Logs that a durable launch has made a request which nothing on record answers, unless it is
    /// live already.
    pub fn go_live(
        &self,
        rule: &str,
        differs_at: Option<&str>,
        view: &dyn View,
        draft: &mut Draft,
    ) -> StoreResult<()> {
        if self.launch.is_live {
            return Ok(());
        }
        let live = WentLive {
            launch: self.number(),
            rule: rule.into(),
            after: self.launch.replays,
            unused: self.unused_recordings(view)?.len() as u64,
            differs_at: differs_at.map(Into::into),
        };
        draft.log(&self.run, Origin::Deterministic, Fact::LaunchWentLive(live));
        Ok(())
    }
}

/// Returns how many replies to a request `launch` has been given. With `None`, the count is that of
/// whichever launch asked last.
fn replies_given(
    run: &RunId,
    request: Digest,
    launch: Option<u64>,
    view: &dyn View,
) -> StoreResult<u64> {
    let given = view.get::<RepliesGivenRow>(&(run.clone(), request))?;
    let given = given.filter(|given| launch.is_none_or(|launch| launch == given.launch));
    Ok(given.map_or(0, |given| given.count))
}

/// Answers a request on a recording rule: with its next recording, or by letting the launch go live.
pub struct AskForReply {
    pub run: RunId,
    pub launch: u64,
    pub key: RecordingKey,
    /// The rule that the request matched, as text.
    pub rule: String,
    /// Where the request differs from the nearest unused recording, in case this is a divergence.
    pub differs_at: Option<String>,
    pub retention: Duration,
}

/// What a request on a recording rule gets.
pub enum ReplyOutcome {
    Replay(Box<Recording>),
    /// The request is sent, and its reply recorded.
    Send(Miss),
    /// The request belongs to no running durable launch, so it passes like any allowed request.
    Pass,
}

impl Command for AskForReply {
    type Outcome = ReplyOutcome;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<ReplyOutcome> {
        let found = RequestLaunch::find(&self.run, LaunchRef::Durable(self.launch), view)?;
        let Some(launch) = found.durable() else { return Ok(ReplyOutcome::Pass) };
        if let Some(recording) = launch.next_recording(self.key.name, self.retention, view, now)? {
            launch.log_replay(&recording, draft);
            return Ok(ReplyOutcome::Replay(Box::new(recording)));
        }
        launch.go_live(&self.rule, self.differs_at.as_deref(), view, draft)?;
        Ok(ReplyOutcome::Send(launch.miss(self.key)))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// Records a whole, successful reply, or logs why it could not be kept.
pub struct RecordReply {
    pub miss: Miss,
    pub kind: RecordingKind,
    /// The rule that the request matched, as text.
    pub rule: String,
    pub reply: Result<Attachment, Unrecorded>,
    pub tokens: Option<u64>,
    /// Whether the client got the reply to its last event.
    pub is_given: bool,
    /// `limits.recordings`.
    pub max_recordings: usize,
}

impl Command for RecordReply {
    /// Why the reply was not recorded, if that was logged.
    type Outcome = Option<Unrecorded>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Miss { ref run, launch, effects_before, .. } = self.miss;
        // A checkpointed agent is given nothing else.
        if self.miss.is_checkpointed && self.kind != RecordingKind::Model {
            return Ok(None);
        }
        // A run that has closed keeps no recordings.
        let Some(all) = view.get::<LaunchesRow>(run)? else { return Ok(None) };
        let is_full = all.recordings_kept >= self.max_recordings as u64;
        let attachment = match &self.reply {
            Ok(attachment) if !is_full => attachment,
            other => {
                let why = other.as_ref().err().copied().unwrap_or(Unrecorded::TooMany);
                let skipped = Fact::ReplyNotRecorded { launch, rule: self.rule.clone(), why };
                draft.log(run, Origin::Deterministic, skipped);
                return Ok(Some(why));
            }
        };
        let is_running = all.running(launch).is_some();
        let Some(slot) = self.slot(is_running, view)? else { return Ok(None) };
        let recorded = RecordedReply {
            launch,
            slot,
            kind: self.kind,
            rule: self.rule.clone(),
            reply: attachment.digest(),
            bytes: attachment.bytes().len() as u64,
            tokens: self.tokens,
            effects_before,
            given: self.is_given && is_running,
            parallel: self.miss.is_parallel,
        };
        draft.attach(attachment.clone());
        draft.log(run, Origin::Deterministic, Fact::ReplyRecorded(recorded));
        Ok(None)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.miss.run)
    }
}

impl RecordReply {
    /// Chooses the reply's slot. A reply that the running launch was given is what its decisions
    /// come from, so it replaces whatever had its place. Any other takes only an empty slot.
    fn slot(&self, is_running: bool, view: &dyn View) -> StoreResult<Option<ReplySlot>> {
        let Miss { ref run, launch, key, .. } = self.miss;
        let request = key.name;
        let next = replies_given(run, request, is_running.then_some(launch), view)? + 1;
        if self.is_given && is_running {
            return Ok(Some(ReplySlot { request, nth: next }));
        }
        for nth in next..next + MAX_SLOTS_TRIED {
            let slot = ReplySlot { request, nth };
            if view.get::<RecordingRow>(&(run.clone(), slot))?.is_none() {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }
}
