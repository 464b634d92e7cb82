//! Begins a durable launch behind a standing gateway.

use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, Serialize};

use crate::ledger::launches::lifecycle::{BeginError, BeginLaunch};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::launch::{LaunchKind, proxy_user};
use crate::model::text::counted;
use crate::policy::Policy;
use crate::protocol::path::ESCAPED;
use crate::store::{AccessError, Store};

/// The goal of a run that is started by its first launch.
pub const GOAL: &str = "Work through durable launches";

/// The body of `POST /v1/launch`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LaunchRequest {
    pub run_id: Option<RunId>,
    pub checkpointed: bool,
}

/// The reply to `POST /v1/launch`.
#[derive(Serialize)]
pub struct LaunchReply {
    pub run_id: RunId,
    pub launch: u64,
    /// The user name that the launch puts in its proxy URL, percent-encoded.
    pub proxy_user: String,
    /// How many recordings the launch starts with.
    pub recordings: u64,
    /// How many were dropped, because the launch before made no progress with them.
    pub dropped: u64,
}

/// Why a durable launch did not begin.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "a durable launch needs a named run, since all launches of a run get the same replies; give --run-id"
    )]
    RunNotNamed,
    #[error(
        "no rule records a model's replies, so a durable launch would replay nothing; add `record = true` to the model's [[allow]], or run `continuum init --preset openai` (or anthropic, gemini, openrouter, local-model)"
    )]
    NothingRecorded,
    #[error(transparent)]
    Declined(#[from] BeginError),
}

/// Fails if a durable launch under this policy would record nothing.
pub fn check_records(policy: &Policy) -> Result<(), LaunchError> {
    if policy.has_recording_rule() { Ok(()) } else { Err(LaunchError::NothingRecorded) }
}

/// Tells a person that a launch has begun by dropping this many recordings.
pub fn describe_dropped(count: u64) -> String {
    format!(
        "the last launch made no progress, so what was recorded after the last effect is dropped ({})",
        counted(count, "recording")
    )
}

/// Begins a launch that lasts until the run's next one, since no gateway sees its process end.
pub async fn begin_standing(
    store: &Store,
    run: RunId,
    is_checkpointed: bool,
) -> Result<Result<LaunchReply, LaunchError>, AccessError> {
    let kind = LaunchKind::of(true, is_checkpointed);
    // The command is not known here. It matters only to a launch that is seen to succeed.
    let begin = BeginLaunch { run: run.clone(), kind, command: Digest::of(b""), gateway: None };
    Ok(store.run(begin).await?.map_err(Into::into).map(|begun| LaunchReply {
        proxy_user: utf8_percent_encode(&proxy_user(&run, begun.number), ESCAPED).to_string(),
        run_id: run,
        launch: begun.number,
        recordings: begun.recordings,
        dropped: begun.dropped,
    }))
}
