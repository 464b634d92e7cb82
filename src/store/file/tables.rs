//! Reads the tables of one transaction, with the tail's pending rows laid over the stored ones.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use redb::{ReadableTable, ReadableTableMetadata};

use super::errors::redb_error;
use super::handle::Handle;
use super::header::read_meta;
use super::layout::{RawBytes, Table, name_and_number, number, run_id, sealed};
use super::on_disk::OnDisk;
use super::tail::{ChainLink, IndexTail, PendingRows, PendingValue};

use crate::ledger::rows::PruneMarkRow;
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::chain::SealedEvent;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::batch::Batch;
use crate::store::clock;
use crate::store::integrity::{LastSeen, SeenEvent};
use crate::store::meta::Meta;
use crate::store::presence::Presence;
use crate::store::snapshot::Listing;

/// What reading a ledger's rows needs apart from a transaction.
#[derive(Clone)]
pub struct FileContext {
    pub salt: Salt,
    pub presence: Presence,
    /// The ledger's file. This is `None` for a scratch file or a simulated disk.
    pub disk: Option<Arc<OnDisk>>,
}

impl FileContext {
    /// Returns a context for tables that no gateway uses, such as those of a scratch file.
    pub fn detached(salt: Salt) -> Self {
        Self { salt, presence: Presence::beside("".as_ref()), disk: None }
    }

    /// Returns the file's [`Meta`], which says that the ledger is damaged if the file has been
    /// marked.
    pub fn meta(&self, table: &impl ReadableTable<&'static str, RawBytes>) -> StoreResult<Meta> {
        let damage = self.disk.as_ref().map_or(Ok(None), |disk| disk.damage())?;
        Ok(read_meta(table)?.with_damage(damage))
    }

    /// Runs `check` on the ledger's file, if there is one.
    pub fn check_disk(&self, check: fn(&OnDisk) -> StoreResult<()>) -> StoreResult<()> {
        self.disk.as_deref().map_or(Ok(()), check)
    }

    pub fn mark_damaged(&self, why: &str) {
        if let Some(disk) = &self.disk {
            disk.mark_damaged(why);
        }
    }
}

/// A redb read transaction or write transaction, so that the same code can read from either.
pub trait AnyTransaction {
    type Table: ReadableTable<RawBytes, RawBytes>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError>;
}

impl AnyTransaction for redb::ReadTransaction {
    type Table = redb::ReadOnlyTable<RawBytes, RawBytes>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError> {
        self.open_table(table.definition())
    }
}

impl<'txn> AnyTransaction for &'txn redb::WriteTransaction {
    type Table = redb::Table<'txn, RawBytes, RawBytes>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError> {
        self.open_table(table.definition())
    }
}

/// The tables of one transaction, each opened when it is first needed.
pub struct Tables<S: AnyTransaction> {
    tables: Vec<OnceCell<S::Table>>,
    pub transaction: S,
    pub context: FileContext,
    /// The pending index rows, or why they could not be computed. The log can be read in either
    /// case.
    pub tail: StoreResult<IndexTail>,
    pub opened_at: Timestamp,
    /// Keeps the file open for a snapshot, which would end if the file were closed.
    pub(super) file: Option<Arc<Handle>>,
}

/// The tables of a read transaction. This is the file backend's snapshot.
pub type ReadTables = Tables<redb::ReadTransaction>;

impl<S: AnyTransaction> Tables<S> {
    /// Opens a transaction's tables, and computes the tail.
    ///
    /// `known` is a tail whose events are known to have landed: the one that this process's last
    /// commit left, or an earlier snapshot's. It saves applying those events again, unless the
    /// indexes have been written since.
    pub fn of(
        transaction: S,
        context: &FileContext,
        known: Option<IndexTail>,
    ) -> StoreResult<Self> {
        let mut tables = Self {
            tables: Table::ALL.iter().map(|_| OnceCell::new()).collect(),
            transaction,
            context: context.clone(),
            tail: Ok(IndexTail::after(0)),
            opened_at: clock::now(),
            file: None,
        };
        let indexed = tables.get(Table::Indexed, &[], number)?.unwrap_or(0);
        let known = known.filter(|tail| tail.after == indexed);
        tables.tail = Ok(known.unwrap_or_else(|| IndexTail::after(indexed)));
        if let Err(error) = tables.catch_up() {
            tables.tail = Err(error);
        }
        Ok(tables)
    }

    /// Applies the stored events that the tail lacks. None of them can be in the archive, because
    /// the tail is written out before events are archived.
    fn catch_up(&mut self) -> StoreResult<()> {
        let mut batch = Batch::on(self);
        let mut links = Vec::new();
        for event in self.events_in(Table::Events, self.tail()?.through) {
            let (position, sealed) = event?;
            let event = batch.reapply::<StoreError>(&sealed, position)?;
            links.push(ChainLink { run: event.run_id, sequence: event.sequence, position });
        }
        let writes = batch.writes;
        self.tail_mut()?.index_stored_events(&links, &writes)
    }

    /// Returns the table as it is stored, without the tail's pending rows.
    pub fn table(&self, table: Table) -> StoreResult<&S::Table> {
        let cell = &self.tables[table as usize];
        if let Some(open) = cell.get() {
            return Ok(open);
        }
        let open = self.transaction.open(table).map_err(redb_error)?;
        Ok(cell.get_or_init(|| open))
    }

    pub fn table_mut(&mut self, table: Table) -> StoreResult<&mut S::Table> {
        self.table(table)?;
        self.tables[table as usize]
            .get_mut()
            .ok_or_else(|| StoreError::Damaged(format!("it has no `{table}`")))
    }

    pub fn tail(&self) -> StoreResult<&IndexTail> {
        self.tail.as_ref().map_err(Clone::clone)
    }

    pub fn tail_mut(&mut self) -> StoreResult<&mut IndexTail> {
        self.tail.as_mut().map_err(|error| error.clone())
    }

    fn pending(&self, table: Table) -> StoreResult<&PendingRows> {
        static NONE: PendingRows = PendingRows::new();
        if table.is_index() { Ok(self.tail()?.of(table)) } else { Ok(&NONE) }
    }

    /// Finds one row, pending or stored, and parses its value with `read`.
    pub fn get<R>(
        &self,
        table: Table,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> StoreResult<R>,
    ) -> StoreResult<Option<R>> {
        match self.pending(table)?.get(key) {
            Some(value) => value.as_ref().map(|value| read(&value.bytes()?)).transpose(),
            None => {
                let stored = self.table(table)?.get(key).map_err(redb_error)?;
                stored.map(|value| read(value.value())).transpose()
            }
        }
    }

    /// Lists rows in the order of their keys, from the key `first` on, for as long as the keys
    /// begin with `prefix`. A pending row replaces or deletes the stored row with the same key.
    fn scan<'a, R: 'a>(
        &'a self,
        table: Table,
        first: &[u8],
        prefix: &[u8],
        read: impl Fn(&[u8], &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        let prefix = prefix.to_vec();
        let from = (Bound::Included(first), Bound::Unbounded);
        let mut stored =
            match self.table(table).and_then(|open| open.range(from).map_err(redb_error)) {
                Ok(stored) => stored.peekable(),
                Err(error) => return Box::new(std::iter::once(Err(error))),
            };
        let mut pending = match self.pending(table) {
            Ok(pending) => pending.range::<[u8], _>(from).peekable(),
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        Box::new(std::iter::from_fn(move || {
            loop {
                // Compare the next stored key with the next pending one.
                let order = match (stored.peek(), pending.peek()) {
                    (Some(Ok((key, _))), Some((other, _))) => key.value().cmp(other),
                    (Some(_), _) => Ordering::Less,
                    (None, _) => Ordering::Greater,
                };
                if order == Ordering::Less {
                    let (key, value) = match stored.next()? {
                        Ok(row) => row,
                        Err(error) => return Some(Err(redb_error(error))),
                    };
                    return key
                        .value()
                        .starts_with(&prefix)
                        .then(|| read(key.value(), value.value()));
                }
                if order == Ordering::Equal {
                    stored.next();
                }
                let (key, value) = pending.next().filter(|(key, _)| key.starts_with(&prefix))?;
                if let Some(value) = value {
                    return Some(value.bytes().and_then(|value| read(key, &value)));
                }
            }
        }))
    }

    /// Lists the rows whose keys begin with `prefix`.
    pub fn with_prefix<'a, R: 'a>(
        &'a self,
        table: Table,
        prefix: &[u8],
        read: impl Fn(&[u8], &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        self.scan(table, prefix, prefix, read)
    }

    /// Lists the rows of a table whose keys end in a number, starting above the number `after`. If
    /// the keys are a name and a number, `name` chooses the name. `read` gets each number and
    /// value.
    pub fn numbered<'a, R: 'a>(
        &'a self,
        table: Table,
        name: Option<&str>,
        after: u64,
        read: impl Fn(u64, &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        let first = after.saturating_add(1);
        let first =
            name.map_or_else(|| first.to_be_bytes().into(), |name| name_and_number(name, first));
        let prefix = &first[..first.len() - size_of::<u64>()];
        self.scan(table, &first, prefix, move |key, value| read(number(key)?, value))
    }

    /// Lists the runs in `RunOrder` or `OpenRuns`, newest first: those that only the tail has, and
    /// then the stored ones that the tail has not deleted.
    pub fn run_ids(&self, table: Table) -> StoreResult<impl Iterator<Item = StoreResult<RunId>>> {
        let pending = self.pending(table)?;
        let stored = self.table(table)?.iter().map_err(redb_error)?;
        let first_new = self.tail()?.after.saturating_add(1).to_be_bytes().to_vec();
        let new = pending
            .range(first_new..)
            .rev()
            .filter_map(|(_, run)| run.as_ref())
            .map(|run| run_id(&run.bytes()?));
        Ok(new.chain(stored.rev().filter_map(|entry| match entry {
            Ok((key, _)) if matches!(pending.get(key.value()), Some(None)) => None,
            Ok((_, run)) => Some(run_id(run.value())),
            Err(error) => Some(Err(redb_error(error))),
        })))
    }

    /// Lists the events of `Events` or of `Archive` above the position `after`, with their
    /// positions.
    fn events_in(&self, table: Table, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        self.numbered(table, None, after, |position, value| Ok((position, sealed(value))))
    }

    /// Lists the live and archived events above the position `after`, merged in order of position.
    pub fn logged(&self, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        let mut live = self.events_in(Table::Events, after).peekable();
        let mut archived = self.events_in(Table::Archive, after).peekable();
        Box::new(std::iter::from_fn(move || match (live.peek(), archived.peek()) {
            (Some(Ok((own, _))), Some(Ok((other, _)))) if own < other => live.next(),
            (Some(Err(_)), _) | (_, None) => live.next(),
            _ => archived.next(),
        }))
    }

    /// Fails if the log no longer has `seen_event`. Otherwise records its newest event in
    /// `last_seen`.
    pub fn check_seen_event(
        &self,
        seen_event: Option<SeenEvent>,
        last_seen: &LastSeen,
    ) -> StoreResult<()> {
        if let Some(seen_event) = seen_event {
            let found = self.event_at(&seen_event.position.to_be_bytes())?.map(|event| event.hash);
            if found.is_some()
                || !seen_event.is_pruned((self as &dyn View).get::<PruneMarkRow>(&())?)
            {
                seen_event.check(found)?;
            }
        }
        if let Some((position, event)) = self.table(Table::Events)?.last().map_err(redb_error)? {
            last_seen.advance(number(position.value())?, sealed(event.value()).hash);
        }
        Ok(())
    }

    /// Returns the live or archived event at a position, which is given as its 8-byte key.
    pub fn event_at(&self, position: &[u8]) -> StoreResult<Option<SealedEvent>> {
        let find = |table| self.get(table, position, |value| Ok(sealed(value)));
        find(Table::Events)?.map_or_else(|| find(Table::Archive), |event| Ok(Some(event)))
    }

    pub fn all<'a, R: 'a>(
        &'a self,
        table: Table,
        read: impl Fn(&[u8], &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        self.with_prefix(table, &[], read)
    }

    pub fn event_count(&self) -> StoreResult<u64> {
        let count = |table| self.table(table)?.len().map_err(redb_error);
        Ok(count(Table::Events)? + count(Table::Archive)?)
    }

    pub fn action_at(&self, position: u64) -> StoreResult<Action> {
        let key = position.to_be_bytes();
        if let Some(Some(PendingValue::Action(action))) =
            self.pending(Table::Actions)?.get(&key[..])
        {
            return Ok(Action::clone(action));
        }
        let action = self.get(Table::Actions, &key, decode)?;
        action.ok_or_else(|| {
            StoreError::Damaged(format!("the action that began at position {position} has no row"))
        })
    }

    /// Returns the action ids from `Holds` or `Namesakes`, whose keys end in one, for the keys that
    /// begin with `prefix`. For `Holds`, `status` can narrow them to one status.
    pub fn ids(
        &self,
        table: Table,
        prefix: &[u8],
        status: Option<Status>,
    ) -> StoreResult<Vec<ActionId>> {
        let wanted = self.with_prefix(table, prefix, |key, value| {
            let is_wanted = status.is_none_or(|status| value == status.wire_name().as_bytes());
            Ok(key.last_chunk().copied().map(ActionId).filter(|_| is_wanted))
        });
        wanted.filter_map(Result::transpose).collect()
    }
}
