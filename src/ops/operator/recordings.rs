//! Lists a run's recordings for people to read, and deletes those that have expired.

use std::time::Duration;

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::launches::dropping::{self, ExpireRecordings};
use crate::ledger::rows::{RecordedRunRow, Recording};
use crate::model::ids::RunId;
use crate::model::recording::RecordingKind;
use crate::model::time::Timestamp;
use crate::store::{AccessError, Snapshot, Store};

/// A recording as it is listed. Its reply can be opened only with the request, so it is not shown.
#[derive(Serialize)]
pub struct RecordingJson {
    pub number: u64,
    pub launch: u64,
    pub kind: RecordingKind,
    pub rule: String,
    pub bytes: u64,
    pub tokens: Option<u64>,
    /// How many effects the run had sent when the request was made.
    pub effects_before: u64,
    /// The newest launch that made the recording or was given it.
    pub last_launch: u64,
    pub recorded_at: Timestamp,
}

/// Returns the run's recordings, oldest first.
pub fn list(snapshot: &Snapshot, run: &RunId) -> StoreResult<Vec<RecordingJson>> {
    let show = |Recording { number, recorded_at, last_launch, recorded, .. }| RecordingJson {
        number,
        launch: recorded.launch,
        kind: recorded.kind,
        rule: recorded.rule,
        bytes: recorded.bytes,
        tokens: recorded.tokens,
        effects_before: recorded.effects_before,
        last_launch,
        recorded_at,
    };
    Ok(dropping::list(run, snapshot)?.into_iter().map(show).collect())
}

/// Deletes every run's recordings that are older than `retention`.
pub async fn expire(store: &Store, retention: Duration) -> Result<(), AccessError> {
    let find = move |snapshot: &Snapshot| {
        let mut runs = snapshot.list::<RecordedRunRow>().collect::<StoreResult<Vec<_>>>()?;
        runs.retain(|(_, oldest)| *oldest < snapshot.now().minus(retention));
        Ok(runs)
    };
    for (run, _) in store.read(find).await? {
        store.run(ExpireRecordings { run, retention }).await?;
    }
    Ok(())
}
