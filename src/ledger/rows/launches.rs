//! The rows of a run's launches, and of the effects that they have sent. Closing the run deletes them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, RunId};
use crate::model::launch::{Ending, LaunchStart, WentLive};
use crate::model::recording::Unrecorded;
use crate::model::repeat::Likeness;
use crate::model::time::Timestamp;

/// The launches of one run, and the counters that they share.
pub struct LaunchesRow;

impl Row for LaunchesRow {
    const KIND: RowKind = RowKind::Launches;
    type Key = RunId;
    type Value = Launches;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launches {
    /// The number of the newest launch.
    pub started: u64,
    /// The launches whose end is not in the log. At most one of them is durable.
    pub running: Vec<Launch>,
    /// The durable launch that ended last, and how.
    pub last_durable: Option<(Launch, Ending)>,
    /// The newest launch that has gone live.
    pub newest_live: u64,
    /// The number of the newest effect.
    pub effects_sent: u64,
    /// How many [`LaunchEffect`]s are open.
    pub open_effects: u64,
    /// The number of the newest recording.
    pub recordings_made: u64,
    /// How many recordings there are now.
    pub recordings_kept: u64,
    /// The recordings up to this number are never dropped for lack of progress. They led to a write
    /// that sets a state, or to a request that was held, whose answer holds only for the same words.
    pub protected_through: u64,
    /// Whether a launch has been seen to wait for two replies at once.
    pub has_parallel_branches: bool,
}

impl Launches {
    pub fn running(&self, number: u64) -> Option<&Launch> {
        self.running.iter().find(|launch| launch.start.launch == number)
    }

    pub fn running_mut(&mut self, number: u64) -> Option<&mut Launch> {
        self.running.iter_mut().find(|launch| launch.start.launch == number)
    }

    /// Keeps every recording so far from being dropped for lack of progress.
    pub fn protect_recordings(&mut self) {
        self.protected_through = self.recordings_made;
    }

    pub fn running_durable(&self) -> Option<&Launch> {
        self.running.iter().find(|launch| launch.start.kind.is_durable())
    }
}

/// What one launch has done so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub start: LaunchStart,
    /// True after the launch's first miss, or from its start if the run had no recordings.
    pub is_live: bool,
    pub went_live: Option<WentLive>,
    /// The value of `newest_live` at the launch's start. A recording that was last used before that
    /// launch is from a path that the run has left.
    pub path_start: u64,
    /// How many of the run's open effects the launch has sent or repeated.
    pub known_effects: u64,
    /// The launch's requests that were held, and that it has since neither sent nor been told are
    /// done. Each has the action that a person has said it is, if one has.
    pub held: BTreeMap<ActionId, Option<ActionId>>,
    /// Whether a person has said that none of the launch's requests is a repeat.
    pub is_all_different: bool,
    /// How many possible repeats were sent or replayed with nobody asked, as their route says.
    pub unheld_repeats: u64,
    /// How many replies of a model were recorded for the launch.
    pub model_replies: u64,
    /// How many recordings were replayed to the launch, and the tokens that those calls had used.
    pub replays: u64,
    pub tokens_saved: u64,
    /// The number of the newest reply of a model that the launch has had, replayed or not.
    pub newest_decision: u64,
    /// The number of the newest recording that was replayed to the launch.
    pub newest_hit: u64,
    /// The last recording that was replayed to the launch.
    pub last_replay: Option<Replay>,
    /// For each launch whose recordings were replayed to this one, the oldest such recording.
    pub oldest_hits: BTreeMap<u64, Hit>,
    /// How many replies could not be recorded, and the last reason.
    pub unrecorded: Option<(u64, Unrecorded)>,
}

/// How far a launch has got in the time of the launch that it retraces.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Replay {
    /// The launch that made the recording.
    pub maker: u64,
    pub recorded_at: Timestamp,
    pub replayed_at: Timestamp,
}

/// Where a replayed recording stands among the run's recordings and effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hit {
    pub effects_before: u64,
    pub recording: u64,
}

impl Launch {
    /// Returns a launch that begins in a run whose row is `all`.
    pub fn new(start: LaunchStart, all: &Launches) -> Self {
        Self {
            start,
            is_live: all.recordings_kept == 0,
            path_start: all.newest_live,
            went_live: None,
            known_effects: 0,
            held: BTreeMap::new(),
            is_all_different: false,
            unheld_repeats: 0,
            model_replies: 0,
            replays: 0,
            tokens_saved: 0,
            newest_decision: 0,
            newest_hit: 0,
            last_replay: None,
            oldest_hits: BTreeMap::new(),
            unrecorded: None,
        }
    }

    pub fn number(&self) -> u64 {
        self.start.launch
    }
}

/// An effect that a launch of the run has sent. A write that sets a state has no such row.
pub struct LaunchEffectRow;

impl Row for LaunchEffectRow {
    const KIND: RowKind = RowKind::LaunchEffect;
    type Key = (RunId, ActionId);
    type Value = LaunchEffect;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchEffect {
    pub action_id: ActionId,
    pub action_type: ActionType,
    /// The effect's place among those of the run, from 1.
    pub number: u64,
    /// The action's attempt that the launch made.
    pub attempt: u32,
    /// The launch that sent the effect, and that launch's command.
    pub launch: u64,
    pub command: Digest,
    pub sent_at: Timestamp,
    /// If the run has sent the key more than once, as `repeat_after` allows: the time that its agent
    /// took from the first of those requests to the last.
    pub retrace_time: Duration,
    pub likeness: Likeness,
    /// An effect is open until a launch of its command succeeds. Only an open one can be mistaken
    /// for a new one.
    pub is_open: bool,
    /// Whether a durable launch has sent or repeated the effect. The row then stays after it is
    /// closed, because the run's recordings still ask for the effect.
    pub is_durable: bool,
    /// When each running launch first sent or repeated the effect.
    pub asked_by: BTreeMap<u64, Timestamp>,
}
