//! The file's tables, and how their keys and values are spelled.

use redb::TableDefinition;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::ledger::rows::RowTable;
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::Sealed;
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::WireName;
use crate::model::time::Timestamp;

pub type Raw = &'static [u8];

/// Numbers are 8 bytes, big-endian; a name in a longer key ends with a zero byte; rows are JSON.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    /// position → hash, then the event's bytes
    Events,
    /// the same, for events that `compact` has moved
    Archive,
    /// run → the state that its newest checkpoint seals
    States,
    /// action's position → stored response
    Responses,
    /// approval's id → what its approvers are shown
    Previews,
    /// nothing → the position up to which the tables below are written. See `tail.rs`.
    Indexed,
    /// run, sequence → position
    Chains,
    /// run, sequence → nothing; only for events of state
    Facts,
    /// run → head
    Heads,
    /// run → row
    Runs,
    /// position → run
    RunOrder,
    /// the same, of runs that are open
    OpenRuns,
    /// action type → row
    Types,
    /// action id → position. Rows go by position, so that only this write, once an action, lands at a random place.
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
    /// name → value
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
    pub fn definition(self) -> TableDefinition<'static, Raw, Raw> {
        TableDefinition::new(self.wire_name())
    }

    /// Whether it is a fold of the log.
    pub fn is_index(self) -> bool {
        !matches!(
            self,
            Self::Events
                | Self::Archive
                | Self::States
                | Self::Responses
                | Self::Previews
                | Self::Indexed
        )
    }
}

pub fn under(name: &str, number: u64) -> Vec<u8> {
    [name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

pub fn aged(since: Timestamp, id: ActionId) -> Vec<u8> {
    [&since.0.max(0).to_be_bytes()[..], &id.0].concat()
}

/// The number that `bytes` ends with.
pub fn number(bytes: &[u8]) -> StoreResult<u64> {
    bytes
        .last_chunk()
        .copied()
        .map(u64::from_be_bytes)
        .ok_or_else(|| StoreError::Damaged("an index holds no position".into()))
}

/// The run that a key or value starts with.
pub fn run_id(bytes: &[u8]) -> StoreResult<RunId> {
    let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    str::from_utf8(name)
        .ok()
        .and_then(|name| name.parse().ok())
        .ok_or_else(|| StoreError::Damaged("an index holds no run id".into()))
}

pub fn sealed(value: &[u8]) -> Sealed {
    // Too short to hold a hash, it still fails the check that it should.
    let (hash, bytes) = value.split_first_chunk().unwrap_or((&[0; 32], value));
    Sealed { hash: Digest(*hash), bytes: bytes.to_vec() }
}
