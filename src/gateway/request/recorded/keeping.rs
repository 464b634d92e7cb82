//! Writes a whole reply to the ledger as a recording, or reports why it cannot be kept.

use http::response;

use crate::gateway::request::body;
use crate::gateway::request::spelling;
use crate::gateway::state::Gateway;
use crate::ledger::launches::recordings::{Miss, RecordReply};
use crate::model::limits::Limits;
use crate::model::recording::{Attachment, RecordingKind, Unrecorded};
use crate::policy::rules::rule::{EgressOptions, Rule};
use crate::store::random_bytes;
use crate::upstream::BufferedBody;

/// Where one reply is to be recorded.
pub struct ReplyKeeper<'a> {
    pub miss: &'a Miss,
    pub kind: RecordingKind,
    pub rule: &'a Rule,
    pub egress: &'a EgressOptions,
}

/// A reply that is worth replaying.
pub struct KeptReply<'a> {
    pub head: &'a response::Parts,
    /// The reply's body, or the reason why it was not all held in memory.
    pub body: Result<BufferedBody, Unrecorded>,
    /// The encoded outline of the request, which may be empty.
    pub outline: &'a [u8],
    pub tokens: Option<u64>,
    /// Whether the client got the reply to its last event.
    pub is_given: bool,
}

impl ReplyKeeper<'_> {
    /// Records the reply. A failure is only logged, because the client already has the reply, or
    /// is owed it. The next launch then misses, and its effects are checked as possible repeats.
    pub async fn keep(self, reply: KeptReply<'_>, gateway: &Gateway, limits: &Limits) {
        let KeptReply { head, body, outline, tokens, is_given } = reply;
        let sealed = body.and_then(|body| {
            body::run_parser(&head.headers, &body.bytes, || self.seal(head, &body, outline, limits))
        });
        let run = &self.miss.run;
        let rule = self.rule.to_string();
        let Some(reply) = sealed.transpose() else {
            return tracing::error!(%run, rule, "a reply was not recorded, because it could not be encrypted");
        };
        let max_recordings = limits.recordings;
        let command = RecordReply {
            miss: self.miss.clone(),
            kind: self.kind,
            rule: rule.clone(),
            reply,
            tokens,
            is_given,
            max_recordings,
        };
        match gateway.store.run(command).await {
            Ok(None) => {}
            Ok(Some(why)) => {
                tracing::warn!(%run, rule, "a reply was not recorded, because {}", why.explanation());
            }
            Err(error) => tracing::error!(%run, rule, %error, "a reply could not be recorded"),
        }
    }

    /// Encrypts the reply. Returns `None` if the system gave no random nonce.
    fn seal(
        &self,
        head: &response::Parts,
        body: &BufferedBody,
        outline: &[u8],
        limits: &Limits,
    ) -> Result<Option<Attachment>, Unrecorded> {
        let stored = spelling::stored(head, body);
        if self.egress.has_secret_in(stored.bytes())
            || self.egress.may_be_encoded_in(&head.headers, &body.bytes, limits.decompressed_body)
        {
            return Err(Unrecorded::HoldsSecret);
        }
        Ok(random_bytes().ok().and_then(|nonce| self.miss.key.seal(outline, &stored, nonce)))
    }
}
