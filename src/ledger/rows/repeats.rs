//! The rows of a run's possible repeats. Closing the run deletes them.

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, RunId};
use crate::model::repeat::PossibleRepeat;
use crate::model::time::Timestamp;

/// A possible repeat that waits for a person. A verdict deletes the row, and so does sending the
/// request.
pub struct HeldRepeatRow;

impl Row for HeldRepeatRow {
    const KIND: RowKind = RowKind::HeldRepeat;
    type Key = (RunId, ActionId);
    type Value = HeldRepeat;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldRepeat {
    pub run_id: RunId,
    pub held_at: Timestamp,
    pub repeat: PossibleRepeat,
}

/// The answer to a possible repeat. The row stays, so that later launches get the same answer.
pub struct RepeatAnswerRow;

impl Row for RepeatAnswerRow {
    const KIND: RowKind = RowKind::RepeatAnswer;
    type Key = (RunId, ActionId);
    type Value = RepeatAnswer;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepeatAnswer {
    pub action_id: ActionId,
    /// The digest of the request that the answer is about.
    pub request: Digest,
    /// The action that the request repeats, or `None` if it is a new effect.
    pub same_as: Option<ActionId>,
    pub answered_at: Timestamp,
}

/// The run's newest calls of the gated tools that have a `similarity`, oldest first.
pub struct WordedCallsRow;

impl Row for WordedCallsRow {
    const KIND: RowKind = RowKind::WordedCalls;
    type Key = RunId;
    type Value = Vec<WordedCall>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WordedCall {
    pub action_id: ActionId,
    pub action_type: ActionType,
    /// Short salted digests of the words in the call's input.
    #[serde(with = "hex")]
    pub words: Vec<u8>,
}
