//! A recording is a reply that an agent's decisions came from. The log holds its digest, and the
//! reply itself is an [`Attachment`]. The request is never stored.

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::{Digest, Salt};
use super::ids::Nonce;

/// Bytes that are kept beside the log under their digest, because they must be erasable.
#[derive(Clone, Debug)]
pub struct Attachment {
    digest: Digest,
    bytes: Bytes,
}

impl Attachment {
    pub fn new(bytes: Bytes) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    /// Makes the attachment of one dispatch that holds `value`. It also holds a number that only
    /// this ledger could make, so that nobody can test guesses against its digest in the log.
    pub fn of_json(value: &impl Serialize, dispatch: Nonce, salt: &Salt) -> Self {
        let nonce = salt.conceal(Digest::of(dispatch.to_string().as_bytes()));
        Self::new(serde_json::json!((nonce, value)).to_string().into())
    }

    /// Reads the value of an attachment that [`Self::of_json`] made.
    pub fn json_in<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        serde_json::from_slice::<(Digest, T)>(bytes).ok().map(|(_, value)| value)
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// What a recording is a reply to. Only a model's reply stays true however the world changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RecordingKind {
    /// A call on a rule with `record = true`.
    Model,
    /// A call on a rule with `record = "read"`.
    Read,
    /// A completed write on a route with `on_duplicate = "send"`.
    Write,
    /// A completed effect on a route with `on_duplicate = "refuse"`, which the ledger never replays.
    Effect,
    /// A guarded request that the upstream turned down or throttled. Its key is free, so without a
    /// recording the next launch would send it, although the agent had since made the effect otherwise.
    Failure,
}

impl RecordingKind {
    /// Whether a reply on a recording rule is kept if it has this status. To a read, "it has moved"
    /// and "there is no such thing" are answers too: an agent that is told the second goes on to
    /// create the thing.
    pub fn records_status(self, status: StatusCode) -> bool {
        let is_absent = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
        status.is_success() || (self == Self::Read && (status.is_redirection() || is_absent))
    }
}

/// The payload of `REPLY_RECORDED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedReply {
    /// The launch that made the request.
    pub launch: u64,
    #[serde(flatten)]
    pub slot: ReplySlot,
    pub kind: RecordingKind,
    /// The rule that the request matched, as text.
    pub rule: String,
    /// The digest of the attachment that holds the reply.
    pub reply: Digest,
    /// The size of that attachment.
    pub bytes: u64,
    /// The tokens that the call used, if the reply says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// How many effects the run's launches had sent when the request was made.
    pub effects_before: u64,
    /// False if the client hung up before the reply's end.
    pub given: bool,
    /// True if the launch was waiting for another reply when it made the request.
    pub parallel: bool,
}

/// Names a recording within its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplySlot {
    /// A salted digest of the run, the rule, the account and the parsed request.
    pub request: Digest,
    /// 1 for the first reply that a launch is given to this request, 2 for the second, and so on.
    pub nth: u64,
}

/// Why recordings were deleted while their run was still open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    /// A launch was given them, and failed without getting any further.
    NoProgress,
    ByHand,
    Expired,
    Damaged,
}

/// The payload of `RECORDINGS_DROPPED`. The recordings numbered `first..=last` are deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedRecordings {
    pub first: u64,
    pub last: u64,
    pub reason: DropReason,
}

/// Why a successful reply was relayed and not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Unrecorded {
    TooLarge,
    NotStored,
    Unreadable,
    OutOfMemory,
    TooMany,
    HoldsSecret,
}

impl Unrecorded {
    /// Completes the sentence "a reply was not recorded, because".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::TooLarge => "it is larger than limits.recorded_reply",
            Self::NotStored => {
                "it is a stream, broke off, or is larger than limits.stored_response"
            }
            Self::Unreadable => "it cannot be decompressed within limits.recorded_reply",
            Self::OutOfMemory => "the gateway had reached limits.buffered_bytes",
            Self::TooMany => "the run has reached limits.recordings",
            Self::HoldsSecret => "it may hold a secret from the rule's set_headers",
        }
    }
}
