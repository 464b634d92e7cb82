//! Looks up a request's recording on a snapshot. Most requests of a live launch then need no commit
//! before they are sent.

use std::time::Duration;

use crate::ledger::launches::RequestLaunch;
use crate::ledger::launches::recordings::{AskForReply, ReplyOutcome};
use crate::ledger::{Command, Draft, StoreResult};
use crate::model::ids::RunId;
use crate::model::launch::LaunchRef;
use crate::policy::recording::{DigestedRequest, RecordingKey, stored_outline};
use crate::store::{AccessError, Snapshot, Store};

/// How many unused recordings a request is compared with, to say where it differs.
const MAX_COMPARED: usize = 16;

/// A durable launch's request on a recording rule.
pub struct RecordingQuery {
    pub run: RunId,
    pub launch: u64,
    pub request: DigestedRequest,
    /// The rule that the request matched, as text.
    pub rule: String,
    pub retention: Duration,
}

/// What a snapshot says of a [`RecordingQuery`].
pub struct Lookup {
    pub ask: AskForReply,
    /// The outcome that `ask` had on the snapshot.
    pub expected: ReplyOutcome,
    /// Whether `ask` logs anything, and so must be run before its outcome is acted on.
    pub needs_commit: bool,
    /// The request's outline, to be kept with its reply.
    pub outline: Vec<u8>,
}

/// Returns the number of the launch that a request belongs to if it names only its run.
pub async fn unnamed_launch(store: &Store, run: RunId) -> Result<Option<u64>, AccessError> {
    store
        .read(move |snapshot| {
            let found = RequestLaunch::find(&run, LaunchRef::Unnamed, snapshot)?;
            Ok(found.durable().map(|launch| launch.number()))
        })
        .await
}

pub async fn look_up(store: &Store, query: RecordingQuery) -> Result<Lookup, AccessError> {
    store.read(move |snapshot| query.answer(snapshot)).await
}

impl RecordingQuery {
    fn answer(&self, snapshot: &Snapshot) -> StoreResult<Lookup> {
        let mut ask = AskForReply {
            run: self.run.clone(),
            launch: self.launch,
            key: RecordingKey::new(&self.run, self.request.digest, snapshot.salt()),
            rule: self.rule.clone(),
            differs_at: None,
            retention: self.retention,
        };
        let mut draft = Draft::default();
        let expected = ask.decide(snapshot, snapshot.now(), &mut draft)?;
        let needs_commit = !draft.entries.is_empty();
        let is_first_miss = needs_commit && matches!(expected, ReplyOutcome::Send(_));
        if is_first_miss {
            ask.differs_at = self.difference(snapshot)?;
        }
        let outline = self.request.outline.encode(snapshot.salt());
        Ok(Lookup { ask, expected, needs_commit, outline })
    }

    /// Returns the path at which the request differs from the nearest unused recording of its rule.
    fn difference(&self, snapshot: &Snapshot) -> StoreResult<Option<String>> {
        let found = RequestLaunch::find(&self.run, LaunchRef::Durable(self.launch), snapshot)?;
        let Some(launch) = found.durable() else { return Ok(None) };
        let unused = launch.unused_recordings(snapshot)?;
        let of_rule = unused.iter().filter(|recording| recording.recorded.rule == self.rule);
        let mut outlines = Vec::new();
        for recording in of_rule.take(MAX_COMPARED) {
            let attachment = snapshot.attachment(recording.recorded.reply)?;
            outlines.extend(attachment.as_deref().and_then(stored_outline).map(Vec::from));
        }
        Ok(self.request.outline.difference_from_nearest(&outlines, snapshot.salt()))
    }
}
