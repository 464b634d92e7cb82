//! Reading the ledger as it stood at one moment.

use std::collections::HashSet;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::meta::Meta;
use super::progress::ProgressReporter;
use super::writes::LogEntry;
use crate::ledger::rows::erased::decode_row;
use crate::ledger::rows::{
    ActionTypeRow, AuthorityRow, HeldRepeatRow, LostAttachmentRow, PruneMarkRow, RecordingRow, Row,
    RowTable,
};
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status, TypeRecord};
use crate::model::authority::ConsumedAuthority;
use crate::model::chain::{Audit, Head, SealedEvent};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{ActionId, RunId};
use crate::model::pruning::PruneMark;
use crate::model::recording::Attachment;
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// The members of an event that name an effect's attachment.
const EFFECT_ATTACHMENTS: [&str; 2] = [r#""shown":"#, r#""undo":"#];

/// An iterator that reads rows as they are asked for. It must not be used again after an error.
pub type Listing<'a, T> = Box<dyn Iterator<Item = StoreResult<T>> + 'a>;

/// A consistent, read-only view of the whole ledger, which later commits do not change.
pub type Snapshot = dyn SnapshotReader;

/// What a backend's snapshot can do beyond the lookups of a [`View`]: listing, counting and
/// checking.
pub trait SnapshotReader: View {
    /// Returns the ledger's time when the snapshot was taken.
    fn now(&self) -> Timestamp;

    fn meta(&self) -> StoreResult<Meta>;

    fn event_count(&self) -> StoreResult<u64>;

    /// Returns a position that no event's position exceeds.
    fn last_position(&self) -> StoreResult<u64>;

    /// Returns the position past which nothing is listed. Only an
    /// [ordered snapshot](super::Database::ordered_snapshot) may have one.
    fn horizon(&self) -> u64 {
        u64::MAX
    }

    fn has_live_gateways(&self) -> StoreResult<bool>;

    /// Lists the runs, newest first.
    fn runs(&self) -> Listing<'_, Run>;

    /// Lists the end of every chain.
    fn heads(&self) -> Listing<'_, (RunId, Head)>;

    /// The store's side of `list`: lists the name and JSON of the rows whose names begin with
    /// `prefix`, in the order of their names.
    fn erased_rows(&self, table: RowTable, prefix: &str) -> Listing<'_, (String, Vec<u8>)>;

    /// Lists the events whose number is above `after`, each with its number. With a `run`, the
    /// number is the sequence in that run's chain. Without one, it is the position in the whole
    /// log.
    fn events(&self, run: Option<&RunId>, after: u64) -> Listing<'_, (u64, SealedEvent)>;

    /// Lists, by sequence, only the events that the run's state is computed from. See
    /// [`Fact::affects_run_state`](crate::model::event::Fact::affects_run_state).
    fn state_events_of(&self, run: &RunId, after: u64) -> Listing<'_, (u64, SealedEvent)>;

    /// Returns the state that was stored with the run's newest checkpoint.
    fn state(&self, run: &RunId) -> StoreResult<Option<Bytes>>;

    /// The store's side of `attachment`. A ledger in format 1 has no such table, so this may be
    /// called only for a digest that a row names.
    fn unchecked_attachment(&self, digest: Digest) -> StoreResult<Option<Bytes>>;

    /// Lists the previews of held requests, for the approvals whose ids begin with `prefix`.
    fn previews(&self, prefix: &str) -> Listing<'_, (String, Bytes)>;

    /// Lists the actions that began after the position `after`, oldest first. With a `run`, it
    /// lists only those that the run claimed or sent.
    fn actions(&self, run: Option<&RunId>, after: u64) -> Listing<'_, Action>;

    /// Lists the actions in `status` that began after the position `after`, oldest first. The
    /// status must be one that [is dormant](Status::is_dormant), since only those are indexed.
    fn dormant_actions(&self, status: Status, after: u64) -> Listing<'_, Action>;

    /// Returns the actions that are in flight or unknown, in no particular order.
    fn unsettled(&self) -> StoreResult<Vec<Action>>;

    /// Returns the positions of those of the actions that the run claimed or sent.
    fn claimed_or_sent(&self, run: &RunId, actions: &[Action]) -> StoreResult<HashSet<u64>>;

    /// Returns the actions that the log records as in flight, even if their gateway has since died.
    fn in_flight(&self) -> StoreResult<Vec<Action>>;

    /// Returns the actions that the log records as unknown.
    fn unknown(&self) -> StoreResult<Vec<ActionId>>;

    /// Returns up to `limit` actions whose responses were stored before `time`, oldest first.
    fn responses_before(&self, time: Timestamp, limit: usize) -> StoreResult<Vec<ActionId>>;

    /// Checks the log against its hashes, and the rows against the log.
    ///
    /// The whole store is checked even when `run` is given, because an action's events cross runs:
    /// a key that another chain has lost is lost to this run too. `run` only limits which events
    /// are counted in [`Audit::checked`].
    fn verify(&self, run: Option<&RunId>, progress: &dyn ProgressReporter) -> StoreResult<Audit>;

    /// Closes the ledger to every writer, because of damage that was found in this snapshot.
    fn mark_damaged(&self, why: &str);

    // Only copying a store needs the remaining methods. Each lists one field of `Writes` in full.
    fn log(&self) -> Listing<'_, LogEntry>;
    fn run_actions(&self) -> Listing<'_, (RunId, u64)>;
    fn state_events(&self) -> Listing<'_, (RunId, u64)>;
    fn responses(&self) -> Listing<'_, (u64, StoredResponse)>;
}

impl Snapshot {
    /// Returns the row of kind `R` that has this key.
    pub fn get<R: Row>(&self, key: &R::Key) -> StoreResult<Option<R::Value>> {
        (self as &dyn View).get::<R>(key)
    }

    /// Lists every row of kind `R`, in the order of their stored names.
    pub fn list<R: Row>(&self) -> Listing<'_, R::Value> {
        let (table, prefix) = R::KIND.location();
        Box::new(self.erased_rows(table, prefix).map(|row| {
            let (name, json) = row?;
            decode_row::<R>(&name, &json)
        }))
    }

    /// Returns the attachment that a row names, or `None` if it is missing or damaged.
    pub fn attachment(&self, digest: Digest) -> StoreResult<Option<Bytes>> {
        Ok(self.unchecked_attachment(digest)?.filter(|bytes| Digest::of(bytes) == digest))
    }

    /// Returns an effect's `show` fields or its undo, or `None` if that is missing or damaged.
    pub fn json_attachment<T: DeserializeOwned>(
        &self,
        digest: Option<Digest>,
    ) -> StoreResult<Option<T>> {
        let Some(digest) = digest else { return Ok(None) };
        Ok(self.attachment(digest)?.and_then(|bytes| Attachment::json_in(&bytes)))
    }

    /// Lists the digest of every attachment that a row or an effect's event names.
    pub(super) fn attachment_digests(&self) -> impl Iterator<Item = StoreResult<Digest>> {
        let replies = self.list::<RecordingRow>().map(|row| Ok(row?.recorded.reply));
        let previews = self.list::<HeldRepeatRow>().map(|row| row.map(|held| held.repeat.preview));
        replies.chain(previews.filter_map(Result::transpose)).chain(self.effect_attachments())
    }

    /// Lists the digests of effects' `show` fields and undos.
    fn effect_attachments(&self) -> impl Iterator<Item = StoreResult<Digest>> {
        let logged = self.facts_with(&EFFECT_ATTACHMENTS).map(|fact| Ok(fact?.kept_with_effect()));
        logged.filter_map(Result::transpose).chain(self.baseline_attachments())
    }

    /// Lists the `show` fields and undos that are missing or damaged, apart from those whose loss the
    /// log already records.
    pub(super) fn missing_effect_attachments(&self) -> StoreResult<Vec<Digest>> {
        let mut missing = Vec::new();
        for digest in self.effect_attachments() {
            let digest = digest?;
            if self.attachment(digest)?.is_none()
                && self.get::<LostAttachmentRow>(&digest)?.is_none()
            {
                missing.push(digest);
            }
        }
        Ok(missing)
    }

    /// Returns how far the log has been pruned.
    pub fn prune_mark(&self) -> StoreResult<PruneMark> {
        Ok(self.get::<PruneMarkRow>(&())?.unwrap_or(PruneMark::NONE))
    }

    /// Does the same as [`Self::prune_mark`], by searching the log and trusting no row.
    pub(super) fn logged_prune_mark(&self) -> StoreResult<PruneMark> {
        // A flipped bit can spoil only one of these.
        self.facts_with(&[r#""kept_digest":"#, r#""log_digest":"#])
            .try_fold(PruneMark::NONE, |mark, fact| {
                Ok(if let Fact::LogPruned(newer) = fact? { newer } else { mark })
            })
    }

    /// Lists the facts whose JSON has one of `members`, with any flipped bit mended. Opening every event
    /// would be slow.
    fn facts_with(&self, members: &[&str]) -> impl Iterator<Item = StoreResult<Fact>> {
        let open = move |(_, mut sealed): (u64, SealedEvent)| {
            let has = |name: &&str| memchr::memmem::find(&sealed.bytes, name.as_bytes()).is_some();
            members.iter().any(has).then(|| sealed.mend())?;
            Some(sealed.open().ok()?.fact)
        };
        self.events(None, 0).filter_map(move |event| event.map(open).transpose())
    }

    /// Lists the action types that the ledger knows.
    pub fn types(&self) -> Listing<'_, TypeRecord> {
        self.list::<ActionTypeRow>()
    }

    /// Lists the authorities that are consumed.
    pub fn authorities(&self) -> Listing<'_, ConsumedAuthority> {
        self.list::<AuthorityRow>()
    }
}
