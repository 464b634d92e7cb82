//! Reading one transaction's tables, with the tail's rows laid over them.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use redb::{ReadableTable, ReadableTableMetadata};

use super::header::read_meta;
use super::layout::{Raw, Table, number, run_id, sealed, under};
use super::on_disk::OnDisk;
use super::tail::{Recent, Tail};
use super::{Handle, io_fault};
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreError, StoreResult};
use crate::model::action::{Action, Status};
use crate::model::chain::Sealed;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::batch::Batch;
use crate::store::clock;
use crate::store::integrity::{Landmark, LastSeen};
use crate::store::meta::Meta;
use crate::store::presence::Presence;
use crate::store::snapshot::Listing;

/// What a store's rows are read with.
#[derive(Clone)]
pub struct Context {
    pub salt: Salt,
    pub presence: Presence,
    /// `None` if the tables are not those of a ledger file.
    pub disk: Option<Arc<OnDisk>>,
}

impl Context {
    /// For tables that no gateway uses.
    pub fn detached(salt: Salt) -> Self {
        Self { salt, presence: Presence::beside("".as_ref()), disk: None }
    }

    /// The file's [`Meta`], which says that it is damaged if it has been marked so.
    pub fn meta(&self, table: &impl ReadableTable<&'static str, Raw>) -> StoreResult<Meta> {
        let damage = self.disk.as_ref().map_or(Ok(None), |disk| disk.damage())?;
        Ok(read_meta(table)?.with_damage(damage))
    }

    /// Runs `check` on the ledger's file, if there is one.
    pub fn check_disk(&self, check: fn(&OnDisk) -> StoreResult<()>) -> StoreResult<()> {
        self.disk.as_deref().map_or(Ok(()), check)
    }

    pub fn mark_damaged(&self, why: &str) {
        self.disk.iter().for_each(|disk| disk.mark_damaged(why));
    }
}

/// A transaction of either kind.
pub trait Source {
    type Table: ReadableTable<Raw, Raw>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError>;
}

impl Source for redb::ReadTransaction {
    type Table = redb::ReadOnlyTable<Raw, Raw>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError> {
        self.open_table(table.definition())
    }
}

impl<'txn> Source for &'txn redb::WriteTransaction {
    type Table = redb::Table<'txn, Raw, Raw>;

    fn open(&self, table: Table) -> Result<Self::Table, redb::TableError> {
        self.open_table(table.definition())
    }
}

/// The tables of one transaction, each opened when it is first needed.
pub struct Tables<S: Source> {
    tables: Vec<OnceCell<S::Table>>,
    pub transaction: S,
    pub context: Context,
    /// The log itself can still be read if this could not be made.
    pub tail: StoreResult<Tail>,
    pub opened_at: Timestamp,
    /// Closing the file would end a snapshot.
    pub(super) file: Option<Arc<Handle>>,
}

pub type Readable = Tables<redb::ReadTransaction>;

pub fn fault(error: impl Into<redb::Error>) -> StoreError {
    match error.into() {
        redb::Error::Corrupted(why) => StoreError::Damaged(why),
        redb::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            StoreError::Damaged("its file was cut short".into())
        }
        redb::Error::Io(error) => match io_fault(error) {
            StoreError::Unavailable(why) => {
                StoreError::Unavailable(format!("the store failed: {why}"))
            }
            full => full,
        },
        error @ (redb::Error::TableDoesNotExist(_) | redb::Error::TableTypeMismatch(_)) => {
            StoreError::Damaged(error.to_string())
        }
        error => StoreError::Unavailable(format!("the store failed: {error}")),
    }
}

impl<S: Source> Tables<S> {
    /// `known` is the tail that this process's last commit left, if that is known to have landed.
    pub fn of(transaction: S, context: &Context, known: Option<Tail>) -> StoreResult<Self> {
        let mut tables = Self {
            tables: Table::ALL.iter().map(|_| OnceCell::new()).collect(),
            transaction,
            context: context.clone(),
            tail: Ok(Tail::after(0)),
            opened_at: clock::now(),
            file: None,
        };
        let indexed = tables.get(Table::Indexed, &[], number)?.unwrap_or(0);
        tables.tail =
            Ok(known.filter(|it| it.after == indexed).unwrap_or_else(|| Tail::after(indexed)));
        if let Err(fault) = tables.catch_up() {
            tables.tail = Err(fault);
        }
        Ok(tables)
    }

    /// Folds the events that the tail lacks. None of those is in the archive.
    fn catch_up(&mut self) -> StoreResult<()> {
        let (mut batch, mut links) = (Batch::on(self), Vec::new());
        let lacking = (None, self.tail()?.upto);
        for event in self.numbered(Table::Events, lacking, |at, it| Ok((at, sealed(it)))) {
            let (position, sealed) = event?;
            let event = batch.reapply::<StoreError>(&sealed, position)?;
            links.push((event.run_id, event.sequence, position));
        }
        let writes = batch.writes;
        self.tail_mut()?.refolded(&links, &writes)
    }

    /// Without the tail's rows.
    pub fn table(&self, table: Table) -> StoreResult<&S::Table> {
        let cell = &self.tables[table as usize];
        match cell.get() {
            Some(open) => Ok(open),
            None => {
                self.transaction.open(table).map(|open| cell.get_or_init(|| open)).map_err(fault)
            }
        }
    }

    pub fn table_mut(&mut self, table: Table) -> StoreResult<&mut S::Table> {
        self.table(table)?;
        self.tables[table as usize]
            .get_mut()
            .ok_or_else(|| StoreError::Damaged(format!("it has no `{table}`")))
    }

    pub fn tail(&self) -> StoreResult<&Tail> {
        self.tail.as_ref().map_err(Clone::clone)
    }

    pub fn tail_mut(&mut self) -> StoreResult<&mut Tail> {
        self.tail.as_mut().map_err(|fault| fault.clone())
    }

    fn recent(&self, table: Table) -> StoreResult<&Recent> {
        static NONE: Recent = Recent::new();
        if table.is_index() { Ok(self.tail()?.of(table)) } else { Ok(&NONE) }
    }

    pub fn get<R>(
        &self,
        table: Table,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> StoreResult<R>,
    ) -> StoreResult<Option<R>> {
        match self.recent(table)?.get(key) {
            Some(value) => value.as_deref().map(read).transpose(),
            None => {
                self.table(table)?.get(key).map_err(fault)?.map(|it| read(it.value())).transpose()
            }
        }
    }

    /// The rows from `first` on, for as long as their keys share its first `shared` bytes.
    pub fn scan<'a, R: 'a>(
        &'a self,
        table: Table,
        (first, shared): (&[u8], usize),
        read: impl Fn(&[u8], &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        let (prefix, from) = (first[..shared].to_vec(), (Bound::Included(first), Bound::Unbounded));
        let (mut stored, mut recent) = match (
            self.table(table).and_then(|it| it.range(from).map_err(fault)),
            self.recent(table),
        ) {
            (Ok(stored), Ok(recent)) => {
                (stored.peekable(), recent.range::<[u8], _>(from).peekable())
            }
            (Err(fault), _) | (_, Err(fault)) => return Box::new([Err(fault)].into_iter()),
        };
        Box::new(std::iter::from_fn(move || {
            loop {
                let order = match (stored.peek(), recent.peek()) {
                    (Some(Ok((key, _))), Some((other, _))) => key.value().cmp(other),
                    (Some(_), _) => Ordering::Less,
                    (None, _) => Ordering::Greater,
                };
                match (order.is_le().then(|| stored.next()).flatten(), order) {
                    (Some(Err(error)), _) => return Some(Err(fault(error))),
                    (Some(Ok((key, value))), Ordering::Less) => {
                        return key
                            .value()
                            .starts_with(&prefix)
                            .then(|| read(key.value(), value.value()));
                    }
                    _ => {
                        if let (key, Some(value)) =
                            recent.next().filter(|(key, _)| key.starts_with(&prefix))?
                        {
                            return Some(read(key, value));
                        }
                    }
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
        self.scan(table, (prefix, prefix.len()), read)
    }

    /// The rows whose keys are a number above `after`, behind `name` if one is given.
    pub fn numbered<'a, R: 'a>(
        &'a self,
        table: Table,
        (name, after): (Option<&str>, u64),
        read: impl Fn(u64, &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        let first = after.saturating_add(1);
        let first = name.map_or_else(|| first.to_be_bytes().into(), |name| under(name, first));
        self.scan(table, (&first, first.len() - 8), move |key, value| read(number(key)?, value))
    }

    /// The runs in a table that lists them by position, newest first.
    pub fn run_ids(&self, table: Table) -> StoreResult<impl Iterator<Item = StoreResult<RunId>>> {
        let (recent, stored) = (self.recent(table)?, self.table(table)?.iter().map_err(fault)?);
        let first_new = self.tail()?.after.saturating_add(1).to_be_bytes().to_vec();
        let new = recent.range(first_new..).rev().filter_map(|(_, run)| run.as_deref().map(run_id));
        Ok(new.chain(stored.rev().filter_map(|entry| match entry {
            Ok((key, _)) if recent.get(key.value()) == Some(&None) => None,
            Ok((_, run)) => Some(run_id(run.value())),
            Err(error) => Some(Err(fault(error))),
        })))
    }

    /// The events past a position, archived or not, each with its own.
    pub fn logged(&self, after: u64) -> Listing<'_, (u64, Sealed)> {
        let [mut live, mut archived] = [Table::Events, Table::Archive].map(|table| {
            self.numbered(table, (None, after), |at, it| Ok((at, sealed(it)))).peekable()
        });
        Box::new(std::iter::from_fn(move || match (live.peek(), archived.peek()) {
            (Some(Ok((own, _))), Some(Ok((other, _)))) if own < other => live.next(),
            (Some(Err(_)), _) | (_, None) => live.next(),
            _ => archived.next(),
        }))
    }

    /// Fails if the log lacks `landmark`, and otherwise makes its newest event the next landmark.
    pub fn check_landmark(
        &self,
        landmark: Option<Landmark>,
        last_seen: &LastSeen,
    ) -> StoreResult<()> {
        if let Some(landmark) = landmark {
            landmark
                .check(self.event_at(&landmark.position.to_be_bytes())?.map(|event| event.hash))?;
        }
        if let Some((position, event)) = self.table(Table::Events)?.last().map_err(fault)? {
            last_seen.advance(number(position.value())?, sealed(event.value()).hash);
        }
        Ok(())
    }

    pub fn event_at(&self, position: &[u8]) -> StoreResult<Option<Sealed>> {
        let find = |table| self.get(table, position, |value| Ok(sealed(value)));
        find(Table::Events)?.map_or_else(|| find(Table::Archive), |event| Ok(Some(event)))
    }

    pub fn all<'a, R: 'a>(
        &'a self,
        table: Table,
        read: impl Fn(&[u8], &[u8]) -> StoreResult<R> + 'a,
    ) -> Listing<'a, R> {
        self.scan(table, (&[], 0), read)
    }

    pub fn event_count(&self) -> StoreResult<u64> {
        let count = |table| self.table(table)?.len().map_err(fault);
        Ok(count(Table::Events)? + count(Table::Archive)?)
    }

    pub fn action_at(&self, position: u64) -> StoreResult<Action> {
        let action = self.get(Table::Actions, &position.to_be_bytes(), decode)?;
        action.ok_or_else(|| {
            StoreError::Damaged(format!("the action that began at position {position} has no row"))
        })
    }

    /// The action ids that end the keys which start with `prefix`: those held in one status, or all.
    pub fn ids(
        &self,
        table: Table,
        prefix: &[u8],
        status: Option<Status>,
    ) -> StoreResult<Vec<ActionId>> {
        let wanted = self.scan(table, (prefix, prefix.len()), |key, value| {
            let is_wanted = status.is_none_or(|status| value == status.wire_name().as_bytes());
            Ok(key.last_chunk().copied().map(ActionId).filter(|_| is_wanted))
        });
        wanted.filter_map(Result::transpose).collect()
    }
}
