//! What a gateway asks of the ledger for one guarded request, and what it is told.

use std::sync::Arc;

use crate::ledger::launches::recordings::Miss;
use crate::ledger::plans::{FileQuery, MeasuredFiles};
use crate::ledger::rows::Recording;
use crate::ledger::runs::revalidation::Due;
use crate::model::action::{Signature, Status, UpstreamKey};
use crate::model::ids::{GatewayId, Nonce, RunId};
use crate::model::launch::LaunchRef;
use crate::model::refusal::{Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::{Effect, RequestRemainder};
use crate::policy::recording::RecordingKey;

/// The command that decides on one guarded request.
#[derive(Clone)]
pub struct Dispatch {
    pub id: Nonce,
    pub policy: Arc<Policy>,
    pub effect: Arc<Effect>,
    pub run: RunId,
    pub launch: LaunchRef,
    pub gateway: GatewayId,
    /// The rest of the request, for its preview if it is held as a possible repeat.
    pub remainder: Option<Arc<RequestRemainder>>,
    /// Whether the request has already waited for another that was in flight. It then shares that
    /// one's outcome and is never sent, so a crowd of duplicates cannot take turns at a declined card.
    pub waited: bool,
    /// Whether the request has already been held for an approval. It then asks for no other.
    pub held: bool,
    /// Whether the request has already been held as a possible repeat.
    pub held_as_repeat: bool,
    /// The files that [`DispatchOutcome::Measure`] asked for, as they are now.
    pub files: Option<Arc<MeasuredFiles>>,
    /// Whether the check that [`DispatchOutcome::Revalidate`] asked for has just been made.
    pub is_just_revalidated: bool,
}

impl Dispatch {
    /// Returns the first dispatch of a request that belongs to no launch.
    pub fn new(
        id: Nonce,
        policy: Arc<Policy>,
        effect: Arc<Effect>,
        run: RunId,
        gateway: GatewayId,
    ) -> Self {
        Self {
            id,
            policy,
            effect,
            run,
            launch: LaunchRef::Outside,
            gateway,
            remainder: None,
            waited: false,
            held: false,
            held_as_repeat: false,
            files: None,
            is_just_revalidated: false,
        }
    }
}

/// What the gateway is to do with the request. The ledger gives an [`Attempt`] to send, and the
/// store turns that into a `Permit` once it is on disk.
#[derive(Debug)]
pub enum DispatchOutcome<Send> {
    Send(Send),
    /// Answer with the response that an earlier request got.
    Replay {
        subject: Subject,
        status: Status,
        response: StoredResponse,
    },
    /// Answer with a durable run's recording, which `key` opens.
    Recorded {
        subject: Subject,
        recording: Box<Recording>,
        key: RecordingKey,
    },
    /// An earlier request is in flight: wait for it, and then ask again.
    Wait(Subject),
    /// The request publishes: hash these files, and then ask again.
    Measure(FileQuery),
    /// Check the run's files and dependencies, and then ask again.
    Revalidate(Due),
    /// The request waits for an approval, or for a verdict on a possible repeat. The refusal is the
    /// answer if that does not come in time.
    Hold(Refusal),
    Refuse(Refusal),
}

/// The record of one attempt, which its settlement hands back to the ledger.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: Nonce,
    pub subject: Subject,
    pub number: u32,
    pub deadline: Timestamp,
    pub signature: Signature,
    pub upstream_key: Option<UpstreamKey>,
    /// An earlier attempt may have been performed, so only a success settles the action.
    pub is_resend: bool,
    pub launch: LaunchRef,
    /// In a durable launch, where to record a response that the ledger would not replay.
    pub miss: Option<Box<Miss>>,
    /// In a dry run, whether the request would have waited for an approval.
    pub skipped_approval: bool,
}
