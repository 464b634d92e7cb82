//! A launch is one start of an agent's process within a run. Launches are numbered from 1.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::ids::{GatewayId, RunId};
use super::repeat::Likeness;

/// Stands between a run's name and a launch's number in the user name of a proxy URL.
const LAUNCH_MARK: &str = "~launch-";

/// What a launch is given of the run's earlier launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum LaunchKind {
    /// Nothing is recorded for the launch, and no recording is replayed to it.
    Plain,
    /// The agent starts from the top, and gets the replies that it got before.
    Durable,
    /// The agent resumes from a checkpoint of its own, so only model calls are replayed.
    Checkpointed,
}

impl LaunchKind {
    /// Returns the kind that the flags `--durable` and `--checkpointed` ask for.
    pub fn of(durable: bool, checkpointed: bool) -> Self {
        match (durable, checkpointed) {
            (_, true) => Self::Checkpointed,
            (true, false) => Self::Durable,
            (false, false) => Self::Plain,
        }
    }

    pub fn is_durable(self) -> bool {
        self != Self::Plain
    }
}

/// How a request says which launch it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LaunchRef {
    /// The request names no run, so it belongs to no launch.
    #[default]
    Outside,
    Plain(u64),
    Durable(u64),
    /// The request names a run and no launch. It belongs to the durable launch that was begun
    /// behind a standing gateway, if the run has one.
    Unnamed,
}

/// Returns the user name of a proxy URL that names a run and one of its durable launches.
pub fn proxy_user(run: &RunId, launch: u64) -> String {
    format!("{run}{LAUNCH_MARK}{launch}")
}

/// Splits a proxy URL's user name into the run's name and, if it has one, the launch's number.
pub fn split_proxy_user(user: &str) -> (&str, Option<u64>) {
    match user.rsplit_once(LAUNCH_MARK).map(|(run, number)| (run, number.parse())) {
        Some((run, Ok(number))) => (run, Some(number)),
        _ => (user, None),
    }
}

/// The payload of `LAUNCH_STARTED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchStart {
    /// The launch's number in its run.
    pub launch: u64,
    pub kind: LaunchKind,
    /// A salted digest of the command and its arguments.
    pub command: Digest,
    /// The private gateway of `exec`, with which the launch dies. A launch behind a standing
    /// gateway has none, and lasts until it is superseded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayId>,
}

/// How a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    /// The command exited 0 of its own accord, and left no effect held or in doubt.
    Succeeded,
    Failed,
    /// The launch's gateway died, so nobody saw how the command ended.
    Died,
    /// A newer durable launch of the run began.
    Superseded,
}

/// The payload of `LAUNCH_ENDED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchEnd {
    pub launch: u64,
    pub ending: Ending,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
}

/// The payload of `LAUNCH_WENT_LIVE`: the first request that no recording and no action answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WentLive {
    pub launch: u64,
    /// The rule that the request matched, as text.
    pub rule: String,
    /// How many recordings the launch had been given by then.
    pub after: u64,
    /// How many recordings it was expected to ask for, and had not. Any at all are a divergence.
    pub unused: u64,
    /// Where the request differs from the nearest of those, such as `messages.0.content`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub differs_at: Option<String>,
}

/// What a dispatch records of the launch that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchedEffect {
    pub launch: u64,
    /// The request's values in the route's `same` fields.
    #[serde(default, skip_serializing_if = "Likeness::is_empty")]
    pub likeness: Likeness,
}
