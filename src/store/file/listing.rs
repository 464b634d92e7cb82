//! A snapshot of the file, and listing its runs, actions and events.

use std::sync::Arc;

use redb::ReadableTable;
use serde::Deserialize;

use super::tables::{Context, Readable, Table, Tables, aged, fault, number, run_id, sealed, under};
use super::{Handle, META, read_meta, verify};
use crate::ledger::{Fault, Read, View};
use crate::model::action::{Action, Status, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::{Audit, Head, Sealed};
use crate::model::ids::{ActionId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::text::Spelled;
use crate::model::time::Timestamp;
use crate::store::batch::{Logged, decode};
use crate::store::clock;
use crate::store::meta::Meta;
use crate::store::progress::Progress;
use crate::store::snapshot::{Listing, Reader};

pub type FileSnapshot = Readable<Moment>;

pub struct Moment {
    now: Timestamp,
    transaction: redb::ReadTransaction,
    /// Closing the file would end the transaction.
    _handle: Arc<Handle>,
}

#[derive(Deserialize)]
struct Place {
    run_id: RunId,
    sequence: u64,
}

impl FileSnapshot {
    pub(super) fn of(handle: Arc<Handle>, context: &Context) -> Read<Self> {
        let (transaction, now) = (handle.begin_read()?, clock::now());
        let tables = Tables::open(context, |table| transaction.open_table(table.definition()))?;
        Ok(tables.with(Moment { now, transaction, _handle: handle }))
    }

    fn held(&self, status: Option<Status>) -> Read<Vec<Action>> {
        let ids = self.ids(Table::Holds, &[], status)?;
        ids.into_iter().filter_map(|id| self.action(id).transpose()).collect()
    }
}

impl<X> Readable<X> {
    /// The rows whose keys are a number above `after`, behind `name` if one is given.
    pub fn numbered<'a, R: 'a>(
        &'a self,
        table: Table,
        (name, after): (Option<&str>, u64),
        read: impl Fn(u64, &[u8]) -> Read<R> + 'a,
    ) -> Listing<'a, R> {
        let first = after.saturating_add(1);
        let first = name.map_or_else(|| first.to_be_bytes().into(), |name| under(name, first));
        self.scan(table, (&first, first.len() - 8), move |key, value| read(number(key)?, value))
    }
}

impl Reader for FileSnapshot {
    fn now(&self) -> Timestamp {
        self.extra.now
    }

    fn meta(&self) -> Read<Meta> {
        read_meta(&self.extra.transaction.open_table(META).map_err(fault)?)
    }

    fn event_count(&self) -> Read<u64> {
        Tables::event_count(self)
    }

    fn has_live_gateways(&self) -> Read<bool> {
        Ok(self.context.presence.has_any())
    }

    fn runs(&self) -> Listing<'_, Run> {
        let entries = match self.table(Table::RunOrder).iter() {
            Ok(entries) => entries.rev(),
            Err(error) => return Box::new([Err(fault(error))].into_iter()),
        };
        let runs = entries.map(|entry| self.run(&run_id(entry.map_err(fault)?.1.value())?));
        Box::new(runs.filter_map(Result::transpose))
    }

    fn heads(&self) -> Listing<'_, (RunId, Head)> {
        self.all(Table::Heads, |run, head| Ok((run_id(run)?, decode(head)?)))
    }

    fn authorities(&self) -> Listing<'_, Consumed> {
        self.all(Table::Authorities, |_, consumed| decode(consumed))
    }

    fn events(&self, run: Option<&RunId>, after: u64) -> Listing<'_, (u64, Sealed)> {
        if run.is_none() {
            return self.numbered(Table::Events, (None, after), |at, it| Ok((at, sealed(it))));
        }
        let events =
            self.numbered(Table::Chains, (run.map(RunId::as_str), after), |sequence, position| {
                self.get(Table::Events, position, |value| Ok((sequence, sealed(value))))
            });
        // A missing event shows as a gap to whoever checks the chain.
        Box::new(events.filter_map(Result::transpose))
    }

    fn actions(&self, run: Option<&RunId>, after: u64) -> Listing<'_, Action> {
        match run {
            Some(_) => {
                self.numbered(Table::RunActions, (run.map(RunId::as_str), after), |at, _| {
                    self.action_at(at)
                })
            }
            None => self.numbered(Table::Actions, (None, after), |_, action| decode(action)),
        }
    }

    fn dormant(&self, status: Status, after: u64) -> Listing<'_, Action> {
        self.numbered(Table::Dormant, (Some(status.word()), after), |at, _| self.action_at(at))
    }

    fn unsettled(&self) -> Read<Vec<Action>> {
        self.held(None)
    }

    fn has_touched(&self, run: &RunId, action: &Action) -> Read<bool> {
        Ok(self
            .get(Table::RunActions, &under(run.as_str(), action.position), |_| Ok(()))?
            .is_some())
    }

    fn in_flight(&self) -> Read<Vec<Action>> {
        self.held(Some(Status::InFlight))
    }

    fn unknown(&self) -> Read<Vec<ActionId>> {
        self.ids(Table::Holds, &[], Some(Status::Unknown))
    }

    fn responses_before(&self, time: Timestamp, limit: usize) -> Read<Vec<ActionId>> {
        let end = aged(time, ActionId([0; 16]));
        let old = self.all(Table::ResponseAges, |key, _| {
            Ok(key.last_chunk().copied().map(ActionId).filter(|_| key < end.as_slice()))
        });
        old.map_while(Result::transpose).take(limit).collect()
    }

    fn verify(&self, run: Option<&RunId>, progress: &dyn Progress) -> Read<Audit> {
        verify::verify(self, self.meta()?.gaps_until, run, progress)
    }

    fn log(&self) -> Listing<'_, Logged> {
        self.numbered(Table::Events, (None, 0), |position, value| {
            let sealed = sealed(value);
            let Place { run_id, sequence } = decode(&sealed.bytes)?;
            Ok(Logged { position, run: run_id, sequence, sealed })
        })
    }

    fn types(&self) -> Listing<'_, TypeRecord> {
        self.all(Table::Types, |_, record| decode(record))
    }

    fn grants(&self) -> Listing<'_, (Label, ActionId)> {
        self.all(Table::Grants, |id, holder| {
            let id = str::from_utf8(id).ok().and_then(|id| id.parse().ok());
            Ok((id.ok_or_else(|| Fault::Damaged("a grant has no id".into()))?, decode(holder)?))
        })
    }

    fn touched(&self) -> Listing<'_, (RunId, u64)> {
        self.all(Table::RunActions, |key, _| Ok((run_id(key)?, number(key)?)))
    }

    fn responses(&self) -> Listing<'_, (u64, StoredResponse)> {
        self.numbered(Table::Responses, (None, 0), |position, bytes| {
            Ok((position, StoredResponse::from_bytes(bytes.to_vec().into())))
        })
    }
}
