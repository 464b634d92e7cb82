//! The ledger as it stood at one moment.

use bytes::Bytes;

use super::batch::Logged;
use super::meta::Meta;
use super::progress::Progress;
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::{Audit, Head, Sealed};
use crate::model::ids::{ActionId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// Rows that are read as they are asked for. It may not be used after an error.
pub type Listing<'a, T> = Box<dyn Iterator<Item = StoreResult<T>> + 'a>;

pub type Snapshot = dyn Reader;

pub trait Reader: View {
    /// The ledger's time when the snapshot was taken.
    fn now(&self) -> Timestamp;
    fn meta(&self) -> StoreResult<Meta>;
    fn event_count(&self) -> StoreResult<u64>;
    /// No event's position is greater.
    fn last_position(&self) -> StoreResult<u64>;
    fn has_live_gateways(&self) -> StoreResult<bool>;

    /// Newest first.
    fn runs(&self) -> Listing<'_, Run>;
    fn heads(&self) -> Listing<'_, (RunId, Head)>;
    fn authorities(&self) -> Listing<'_, Consumed>;

    /// Those whose names begin with `prefix`, in the order of their names.
    fn memos(&self, prefix: &str) -> Listing<'_, (String, serde_json::Value)>;

    /// The events after `after`, each with its number: its sequence if `run` is given, else its position.
    fn events(&self, run: Option<&RunId>, after: u64) -> Listing<'_, (u64, Sealed)>;

    /// The same of one run, but only [those of its state](crate::model::event::Fact::is_of_state).
    fn facts(&self, run: &RunId, after: u64) -> Listing<'_, (u64, Sealed)>;

    /// What was stored with the run's newest checkpoint.
    fn state(&self, run: &RunId) -> StoreResult<Option<Bytes>>;

    /// What approvers are shown, of the approvals whose ids begin with `prefix`.
    fn previews(&self, prefix: &str) -> Listing<'_, (String, Bytes)>;

    /// The actions that began after position `after`, oldest first: one run's, or all.
    fn actions(&self, run: Option<&RunId>, after: u64) -> Listing<'_, Action>;

    /// The same, of those in a status that [is dormant](Status::is_dormant).
    fn dormant(&self, status: Status, after: u64) -> Listing<'_, Action>;

    /// The actions that are in flight or unknown, in no order.
    fn unsettled(&self) -> StoreResult<Vec<Action>>;

    /// Whether the run claimed or sent the action.
    fn has_touched(&self, run: &RunId, action: &Action) -> StoreResult<bool>;

    /// The actions that the log has as in flight.
    fn in_flight(&self) -> StoreResult<Vec<Action>>;

    /// The actions that the log has as unknown.
    fn unknown(&self) -> StoreResult<Vec<ActionId>>;

    /// The oldest actions whose responses were stored before `time`.
    fn responses_before(&self, time: Timestamp, limit: usize) -> StoreResult<Vec<ActionId>>;

    /// Checks the whole store even for one run, since an action's events cross runs: a key that
    /// another chain has lost is lost to this run too. `checked` counts only `run`'s events.
    fn verify(&self, run: Option<&RunId>, progress: &dyn Progress) -> StoreResult<Audit>;

    /// Closes the ledger to every writer, because of damage that was found in this snapshot.
    fn mark_damaged(&self, why: &str);

    // The rest of what a copy needs.
    fn log(&self) -> Listing<'_, Logged>;
    fn types(&self) -> Listing<'_, TypeRecord>;
    fn grants(&self) -> Listing<'_, (Label, ActionId)>;
    fn touched(&self) -> Listing<'_, (RunId, u64)>;
    fn noted(&self) -> Listing<'_, (RunId, u64)>;
    fn responses(&self) -> Listing<'_, (u64, StoredResponse)>;
}
