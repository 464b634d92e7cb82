//! A possible repeat is a request with a new key that may be an earlier effect in other words.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::ids::{ActionId, Identity, OperatorName};
use super::time::Timestamp;

/// Salted digests of a request's values, by the name of each of its route's `same` fields.
pub type Likeness = BTreeMap<String, Digest>;

/// What is done with a possible repeat: the `then` of a route's `lookalike`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OnLookalike {
    /// The request waits for a person's verdict.
    Hold,
    /// The request is sent, and the likeness is logged.
    Warn,
    /// The request gets the earlier effect's response.
    Replay,
}

/// The payload of `POSSIBLE_REPEAT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PossibleRepeat {
    /// The action that the request would perform.
    pub action_id: ActionId,
    #[serde(flatten)]
    pub identity: Identity,
    /// The launch that made the request. A coding agent's tool call has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<u64>,
    /// The oldest action that the request may repeat.
    pub earlier: ActionId,
    /// A salted digest of the request. A verdict holds only for a request with the same digest.
    pub request: Digest,
    pub then: OnLookalike,
    /// The fields in which the request differs from the earlier one, as far as their digests show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// The digest of the attachment that shows a person the held request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Digest>,
    /// When a held request stops being listed, if nobody has answered.
    pub expires_at: Timestamp,
}

/// A person's answer to a possible repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verdict", content = "earlier", rename_all = "snake_case")]
pub enum RepeatVerdict {
    /// The request is this earlier action in other words, and gets its response.
    SameAs(ActionId),
    /// The request is a new effect, and is sent.
    Different,
    /// So is every other request in the rest of the launch.
    AllDifferent,
}

/// The payload of `REPEAT_RESOLVED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepeatResolution {
    /// The action that the held request would perform.
    pub action_id: ActionId,
    #[serde(flatten)]
    pub verdict: RepeatVerdict,
    /// Who gave the verdict, if they were logged in by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}
