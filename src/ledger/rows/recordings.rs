//! The rows of a durable run's recordings. Closing the run deletes them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{KeyPart, Row, RowKind};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::recording::{RecordedReply, ReplySlot};
use crate::model::time::Timestamp;

/// One recorded reply.
pub struct RecordingRow;

impl Row for RecordingRow {
    const KIND: RowKind = RowKind::Recording;
    type Key = (RunId, ReplySlot);
    type Value = Recording;
}

impl KeyPart for ReplySlot {
    fn part_text(&self) -> Cow<'_, str> {
        format!("{}/{}", self.request, self.nth).into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    /// The recording's place among those of the run, from 1. A number is never used twice.
    pub number: u64,
    pub recorded_at: Timestamp,
    /// The newest launch that made the recording or was given it.
    pub last_launch: u64,
    /// Whether any launch has been given the reply, at first or in a replay.
    pub was_given: bool,
    pub recorded: RecordedReply,
}

/// How many replies to one request the newest launch that asked for it has been given. The count
/// is in the ledger so that it survives a gateway's restart, and is shared by a fleet.
pub struct RepliesGivenRow;

impl Row for RepliesGivenRow {
    const KIND: RowKind = RowKind::RepliesGiven;
    type Key = (RunId, Digest);
    type Value = RepliesGiven;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RepliesGiven {
    pub launch: u64,
    pub count: u64,
}

/// A run that has recordings, with a time that none of them is older than. Expiry lists these rows,
/// and so need not read every recording.
pub struct RecordedRunRow;

impl Row for RecordedRunRow {
    const KIND: RowKind = RowKind::RecordedRun;
    type Key = RunId;
    type Value = (RunId, Timestamp);
}
