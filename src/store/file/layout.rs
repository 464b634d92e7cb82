//! The file's tables, and how their keys and values are spelled.

use redb::TableDefinition;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::ledger::rows::RowTable;
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::SealedEvent;
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::WireName;
use crate::model::time::Timestamp;

/// The type of every key and value, as far as redb knows.
pub type RawBytes = &'static [u8];

/// The tables of a ledger file. Each variant's comment gives its key and its value.
///
/// A number is 8 bytes, big-endian, so that keys sort by number. A name that is only part of a key
/// ends with a zero byte. A row is JSON.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    /// position → hash, then the event's bytes
    Events,
    /// position → hash, then the event's bytes; for the events that `compact` has moved
    Archive,
    /// run → the state that its newest checkpoint seals
    States,
    /// action's position → stored response
    Responses,
    /// approval's id → what its approvers are shown
    Previews,
    /// digest → a recorded reply, or the preview of a possible repeat. Format 1 has no such table.
    Attachments,
    /// nothing → the position up to which the tables below are written. See `tail.rs`.
    Indexed,
    /// run, sequence → position
    Chains,
    /// run, sequence → nothing; only for the events that a run's state is computed from
    Facts,
    /// run → head
    Heads,
    /// run → row
    Runs,
    /// position → run
    RunOrder,
    /// position → run; only for runs that are open
    OpenRuns,
    /// action type → row
    Types,
    /// action id → position. Action ids are random, and writes at random places are slow. So rows
    /// are kept by position, and only this entry, written once for each action, lands at a random
    /// place.
    ActionIds,
    /// position → row
    Actions,
    /// run, action's position → nothing
    RunActions,
    /// key's global id, action id → status
    Holds,
    /// status, action's position → nothing; only for dormant actions
    Dormant,
    /// key's bare id, action id → nothing; only for actions of a tenant or a run
    Namesakes,
    /// when a response was stored, action id → nothing
    ResponseAges,
    /// grant id → action id
    Grants,
    /// consumed authority's id → row
    Authorities,
    /// name → row; shared by many kinds of row. See [`crate::ledger::rows`].
    Memos,
}

impl From<RowTable> for Table {
    fn from(table: RowTable) -> Self {
        match table {
            RowTable::ActionTypes => Self::Types,
            RowTable::Grants => Self::Grants,
            RowTable::Authorities => Self::Authorities,
            RowTable::Memos => Self::Memos,
        }
    }
}

impl Table {
    pub fn definition(self) -> TableDefinition<'static, RawBytes, RawBytes> {
        TableDefinition::new(self.wire_name())
    }

    /// Whether the table can be computed from the log. Such a table's newest rows are kept in the
    /// tail, and `verify` compares it with the log.
    pub fn is_index(self) -> bool {
        match self {
            Self::Events
            | Self::Archive
            | Self::States
            | Self::Responses
            | Self::Previews
            | Self::Attachments
            | Self::Indexed => false,
            Self::Chains
            | Self::Facts
            | Self::Heads
            | Self::Runs
            | Self::RunOrder
            | Self::OpenRuns
            | Self::Types
            | Self::ActionIds
            | Self::Actions
            | Self::RunActions
            | Self::Holds
            | Self::Dormant
            | Self::Namesakes
            | Self::ResponseAges
            | Self::Grants
            | Self::Authorities
            | Self::Memos => true,
        }
    }
}

/// Returns a key made of a name and a number, such as a run and a sequence.
pub fn name_and_number(name: &str, number: u64) -> Vec<u8> {
    [name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

/// Returns the key in [`Table::ResponseAges`] of a response that was stored at `since`.
pub fn response_age_key(since: Timestamp, id: ActionId) -> Vec<u8> {
    [&since.0.max(0).to_be_bytes()[..], &id.0].concat()
}

/// Returns the number that `bytes` ends with.
pub fn number(bytes: &[u8]) -> StoreResult<u64> {
    bytes
        .last_chunk()
        .copied()
        .map(u64::from_be_bytes)
        .ok_or_else(|| StoreError::Damaged("an index holds no position".into()))
}

/// Returns the run that a key or value starts with.
pub fn run_id(bytes: &[u8]) -> StoreResult<RunId> {
    let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    str::from_utf8(name)
        .ok()
        .and_then(|name| name.parse().ok())
        .ok_or_else(|| StoreError::Damaged("an index holds no run id".into()))
}

/// Splits a stored event into its hash and its bytes.
pub fn sealed(value: &[u8]) -> SealedEvent {
    // A value that is too short to hold a hash gets a hash of zeros, so checking the event will
    // fail.
    let (hash, bytes) = value.split_first_chunk().unwrap_or((&[0; 32], value));
    SealedEvent { hash: Digest(*hash), bytes: bytes.to_vec() }
}
