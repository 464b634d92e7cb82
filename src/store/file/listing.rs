//! The [`SnapshotReader`] of a redb read transaction: listing a snapshot's runs, actions and events.

use std::collections::HashSet;

use bytes::Bytes;
use serde::Deserialize;

use super::errors::redb_error;
use super::header::META;
use super::layout::{Table, name_and_number, number, response_age_key, run_id};
use super::tables::{ReadTables, Tables};
use super::verify;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::chain::{Audit, Head, SealedEvent, Violation};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::meta::Meta;
use crate::store::progress::ProgressReporter;
use crate::store::snapshot::{Listing, SnapshotReader};
use crate::store::writes::LogEntry;

/// The two fields of an event's JSON that say where it is in its chain.
#[derive(Deserialize)]
struct ChainPosition {
    run_id: RunId,
    sequence: u64,
}

impl ReadTables {
    /// Returns the actions that hold a key: those in one status, or all of them.
    fn held(&self, status: Option<Status>) -> StoreResult<Vec<Action>> {
        let ids = self.ids(Table::Holds, &[], status)?;
        ids.into_iter().filter_map(|id| self.action(id).transpose()).collect()
    }
}

impl SnapshotReader for ReadTables {
    fn now(&self) -> Timestamp {
        self.opened_at
    }

    fn meta(&self) -> StoreResult<Meta> {
        self.context.meta(&self.transaction.open_table(META).map_err(redb_error)?)
    }

    fn event_count(&self) -> StoreResult<u64> {
        Tables::event_count(self)
    }

    fn last_position(&self) -> StoreResult<u64> {
        Ok(self.tail()?.through)
    }

    fn unchecked_attachment(&self, digest: Digest) -> StoreResult<Option<Bytes>> {
        self.get(Table::Attachments, &digest.0, |bytes| Ok(bytes.to_vec().into()))
    }

    fn previews(&self, prefix: &str) -> Listing<'_, (String, Bytes)> {
        self.with_prefix(Table::Previews, prefix.as_bytes(), |id, preview| {
            Ok((String::from_utf8_lossy(id).into(), preview.to_vec().into()))
        })
    }

    fn has_live_gateways(&self) -> StoreResult<bool> {
        Ok(self.context.presence.has_any())
    }

    fn runs(&self) -> Listing<'_, Run> {
        match self.run_ids(Table::RunOrder) {
            Ok(ids) => Box::new(ids.filter_map(|id| id.and_then(|id| self.run(&id)).transpose())),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    }

    fn heads(&self) -> Listing<'_, (RunId, Head)> {
        self.all(Table::Heads, |run, head| Ok((run_id(run)?, decode(head)?)))
    }

    fn erased_rows(&self, table: RowTable, prefix: &str) -> Listing<'_, (String, Vec<u8>)> {
        self.with_prefix(table.into(), prefix.as_bytes(), |name, json| {
            Ok((String::from_utf8_lossy(name).into(), json.to_vec()))
        })
    }

    fn events(&self, run: Option<&RunId>, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        if run.is_none() {
            return self.logged(after);
        }
        let events =
            self.numbered(Table::Chains, run.map(RunId::as_str), after, |sequence, position| {
                Ok(self.event_at(position)?.map(|event| (sequence, event)))
            });
        // A missing event is skipped, so whoever checks the chain sees a gap there.
        Box::new(events.filter_map(Result::transpose))
    }

    fn state_events_of(&self, run: &RunId, after: u64) -> Listing<'_, (u64, SealedEvent)> {
        let owner = run.clone();
        self.numbered(Table::Facts, Some(run.as_str()), after, move |sequence, _| {
            let key = name_and_number(owner.as_str(), sequence);
            let event = self.get(Table::Chains, &key, |position| self.event_at(position))?;
            Ok((sequence, event.flatten().ok_or_else(|| Violation::missing(&owner, sequence))?))
        })
    }

    fn state(&self, run: &RunId) -> StoreResult<Option<Bytes>> {
        self.get(Table::States, run.as_str().as_bytes(), |state| Ok(state.to_vec().into()))
    }

    fn actions(&self, run: Option<&RunId>, after: u64) -> Listing<'_, Action> {
        match run {
            Some(_) => {
                self.numbered(Table::RunActions, run.map(RunId::as_str), after, |position, _| {
                    self.action_at(position)
                })
            }
            None => self.numbered(Table::Actions, None, after, |_, action| decode(action)),
        }
    }

    fn dormant_actions(&self, status: Status, after: u64) -> Listing<'_, Action> {
        self.numbered(Table::Dormant, Some(status.wire_name()), after, |position, _| {
            self.action_at(position)
        })
    }

    fn unsettled(&self) -> StoreResult<Vec<Action>> {
        self.held(None)
    }

    fn claimed_or_sent(&self, run: &RunId, actions: &[Action]) -> StoreResult<HashSet<u64>> {
        let find = |action: &Action| {
            let key = name_and_number(run.as_str(), action.position);
            self.get(Table::RunActions, &key, |_| Ok(action.position)).transpose()
        };
        actions.iter().filter_map(find).collect()
    }

    fn in_flight(&self) -> StoreResult<Vec<Action>> {
        self.held(Some(Status::InFlight))
    }

    fn unknown(&self) -> StoreResult<Vec<ActionId>> {
        self.ids(Table::Holds, &[], Some(Status::Unknown))
    }

    fn responses_before(&self, time: Timestamp, limit: usize) -> StoreResult<Vec<ActionId>> {
        let end = response_age_key(time, ActionId([0; 16]));
        let old = self.all(Table::ResponseAges, |key, _| {
            Ok(key.last_chunk().copied().map(ActionId).filter(|_| key < end.as_slice()))
        });
        old.map_while(Result::transpose).take(limit).collect()
    }

    fn verify(&self, run: Option<&RunId>, progress: &dyn ProgressReporter) -> StoreResult<Audit> {
        verify::verify(self, &self.meta()?, run, progress)
    }

    fn mark_damaged(&self, why: &str) {
        self.context.mark_damaged(why);
    }

    fn log(&self) -> Listing<'_, LogEntry> {
        Box::new(self.logged(0).map(|event| {
            let (position, sealed) = event?;
            let ChainPosition { run_id, sequence } = decode(&sealed.bytes)?;
            Ok(LogEntry { position, run: run_id, sequence, sealed })
        }))
    }

    fn run_actions(&self) -> Listing<'_, (RunId, u64)> {
        self.all(Table::RunActions, |key, _| Ok((run_id(key)?, number(key)?)))
    }

    fn state_events(&self) -> Listing<'_, (RunId, u64)> {
        self.all(Table::Facts, |key, _| Ok((run_id(key)?, number(key)?)))
    }

    fn responses(&self) -> Listing<'_, (u64, StoredResponse)> {
        self.numbered(Table::Responses, None, 0, |position, bytes| {
            Ok((position, StoredResponse::from_bytes(bytes.to_vec().into())))
        })
    }
}
