//! The redb tables, and reading rows from them.

use std::ops::Bound;

use redb::{ReadableTable, TableDefinition};

use crate::ledger::{Fault, Read, View};
use crate::model::action::{Action, Status, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::{Head, Sealed};
use crate::model::digest::{Digest, Salt};
use crate::model::ids::{ActionId, ActionType, AuthorityId, GatewayId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::text::{Spelled, spelled_enum};
use crate::model::time::Timestamp;
use crate::store::batch::{Rows, decode};
use crate::store::presence::Presence;
use crate::store::snapshot::Listing;

pub type Raw = &'static [u8];

spelled_enum!(
    /// Numbers are 8 bytes, big-endian; a name in a longer key ends with a zero byte; rows are JSON.
    Table {
        /// position → hash, then the event's bytes
        Events = "events",
        /// action's position → stored response
        Responses = "responses",
        /// run, sequence → position
        Chains = "chains",
        /// run → head
        Heads = "heads",
        /// run → row
        Runs = "runs",
        /// position → run
        RunOrder = "run_order",
        /// action type → row
        Types = "types",
        /// action id → position. Rows go by position, so that only this write, once an action, lands at a random place.
        ActionIds = "action_ids",
        /// position → row
        Actions = "actions",
        /// run, action's position → nothing
        RunActions = "run_actions",
        /// key's global id, action id → status
        Holds = "holds",
        /// status, action's position → nothing; only for dormant actions
        Dormant = "dormant",
        /// key's bare id, action id → nothing; only for actions of a tenant or a run
        Namesakes = "namesakes",
        /// when a response was stored, action id → nothing
        ResponseAges = "response_ages",
        /// grant id → action id
        Grants = "grants",
        /// consumed authority's id → row
        Authorities = "authorities",
    }
);

impl Table {
    pub fn definition(self) -> TableDefinition<'static, Raw, Raw> {
        TableDefinition::new(self.word())
    }

    /// Whether it is a fold of the log.
    pub fn is_index(self) -> bool {
        !matches!(self, Self::Events | Self::Responses)
    }
}

/// What a store's rows are read with.
#[derive(Clone)]
pub struct Context {
    pub salt: Salt,
    pub presence: Presence,
}

/// Every table of one transaction, and `X`: whatever else its user keeps with them.
pub struct Tables<T, X = ()> {
    pub(super) tables: Vec<T>,
    pub(super) context: Context,
    pub(super) extra: X,
}

pub type Readable<X = ()> = Tables<redb::ReadOnlyTable<Raw, Raw>, X>;

pub fn fault(error: impl Into<redb::Error>) -> Fault {
    match error.into() {
        redb::Error::Corrupted(why) => Fault::Damaged(why),
        redb::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Fault::Damaged("its file was cut short".into())
        }
        error @ (redb::Error::TableDoesNotExist(_) | redb::Error::TableTypeMismatch(_)) => {
            Fault::Damaged(error.to_string())
        }
        error => Fault::Unavailable(format!("the store failed: {error}")),
    }
}

pub fn under(name: &str, number: u64) -> Vec<u8> {
    [name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

pub fn aged(since: Timestamp, id: ActionId) -> Vec<u8> {
    [&since.0.max(0).to_be_bytes()[..], &id.0].concat()
}

/// The number that `bytes` ends with.
pub fn number(bytes: &[u8]) -> Read<u64> {
    bytes
        .last_chunk()
        .copied()
        .map(u64::from_be_bytes)
        .ok_or_else(|| Fault::Damaged("an index holds no position".into()))
}

/// The run that a key or value starts with.
pub fn run_id(bytes: &[u8]) -> Read<RunId> {
    let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    str::from_utf8(name)
        .ok()
        .and_then(|name| name.parse().ok())
        .ok_or_else(|| Fault::Damaged("an index holds no run id".into()))
}

pub fn sealed(value: &[u8]) -> Sealed {
    // Too short to hold a hash, it still fails the check that it should.
    let (hash, bytes) = value.split_first_chunk().unwrap_or((&[0; 32], value));
    Sealed { hash: Digest(*hash), bytes: bytes.to_vec() }
}

impl<T> Tables<T> {
    pub fn open(
        context: &Context,
        mut open: impl FnMut(Table) -> Result<T, redb::TableError>,
    ) -> Read<Self> {
        let tables =
            Table::ALL.iter().map(|table| open(*table).map_err(fault)).collect::<Read<_>>()?;
        Ok(Self { tables, context: context.clone(), extra: () })
    }

    pub fn with<X>(self, extra: X) -> Tables<T, X> {
        Tables { tables: self.tables, context: self.context, extra }
    }
}

impl<T, X> Tables<T, X> {
    pub fn table(&self, table: Table) -> &T {
        &self.tables[table as usize]
    }
}

impl<T: ReadableTable<Raw, Raw>, X> Tables<T, X> {
    pub fn get<R>(
        &self,
        table: Table,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Read<R>,
    ) -> Read<Option<R>> {
        self.table(table).get(key).map_err(fault)?.map(|value| read(value.value())).transpose()
    }

    /// The rows from `first` on, for as long as their keys share its first `shared` bytes.
    pub fn scan<'a, R: 'a>(
        &'a self,
        table: Table,
        (first, shared): (&[u8], usize),
        read: impl Fn(&[u8], &[u8]) -> Read<R> + 'a,
    ) -> Listing<'a, R> {
        let prefix = first[..shared].to_vec();
        match self.table(table).range((Bound::Included(first), Bound::Unbounded)) {
            Ok(entries) => Box::new(entries.map_while(move |entry| match entry {
                Ok((key, value)) => {
                    key.value().starts_with(&prefix).then(|| read(key.value(), value.value()))
                }
                Err(error) => Some(Err(fault(error))),
            })),
            Err(error) => Box::new([Err(fault(error))].into_iter()),
        }
    }

    pub fn all<'a, R: 'a>(
        &'a self,
        table: Table,
        read: impl Fn(&[u8], &[u8]) -> Read<R> + 'a,
    ) -> Listing<'a, R> {
        self.scan(table, (&[], 0), read)
    }

    pub fn event_count(&self) -> Read<u64> {
        self.table(Table::Events).len().map_err(fault)
    }

    pub fn action_at(&self, position: u64) -> Read<Action> {
        let action = self.get(Table::Actions, &position.to_be_bytes(), decode)?;
        action.ok_or_else(|| {
            Fault::Damaged(format!("the action that began at position {position} has no row"))
        })
    }

    /// The action ids that end the keys which start with `prefix`: those held in one status, or all.
    pub fn ids(&self, table: Table, prefix: &[u8], status: Option<Status>) -> Read<Vec<ActionId>> {
        let wanted = self.scan(table, (prefix, prefix.len()), |key, value| {
            let is_wanted = status.is_none_or(|status| value == status.word().as_bytes());
            Ok(key.last_chunk().copied().map(ActionId).filter(|_| is_wanted))
        });
        wanted.filter_map(Result::transpose).collect()
    }
}

impl<T: ReadableTable<Raw, Raw>, X> Rows for Tables<T, X> {
    fn head(&self, run: &RunId) -> Read<Option<Head>> {
        self.get(Table::Heads, run.as_str().as_bytes(), decode)
    }
}

impl<T: ReadableTable<Raw, Raw>, X> View for Tables<T, X> {
    fn salt(&self) -> &Salt {
        &self.context.salt
    }

    fn run(&self, run: &RunId) -> Read<Option<Run>> {
        self.get(Table::Runs, run.as_str().as_bytes(), decode)
    }

    fn newest_open_run(&self) -> Read<Option<RunId>> {
        self.table(Table::RunOrder)
            .last()
            .map_err(fault)?
            .map(|(_, run)| run_id(run.value()))
            .transpose()
    }

    fn action_type(&self, action_type: &ActionType) -> Read<Option<TypeRecord>> {
        self.get(Table::Types, action_type.as_str().as_bytes(), decode)
    }

    fn action(&self, id: ActionId) -> Read<Option<Action>> {
        self.get(Table::ActionIds, &id.0, |position| self.action_at(number(position)?))
    }

    fn holders(&self, key: ActionId) -> Read<Vec<ActionId>> {
        self.ids(Table::Holds, &key.0, None)
    }

    fn namesakes(&self, bare: ActionId) -> Read<Vec<ActionId>> {
        self.ids(Table::Namesakes, &bare.0, None)
    }

    fn response(&self, action: &Action) -> Read<Option<StoredResponse>> {
        self.get(Table::Responses, &action.position.to_be_bytes(), |bytes| {
            Ok(StoredResponse::from_bytes(bytes.to_vec().into()))
        })
    }

    fn grant(&self, id: &Label) -> Read<Option<ActionId>> {
        self.get(Table::Grants, id.as_str().as_bytes(), decode)
    }

    fn has_consumed_authorities(&self) -> Read<bool> {
        Ok(!self.table(Table::Authorities).is_empty().map_err(fault)?)
    }

    fn authority(&self, id: &AuthorityId) -> Read<Option<Consumed>> {
        self.get(Table::Authorities, id.as_str().as_bytes(), decode)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.context.presence.is_dead(gateway)
    }
}
