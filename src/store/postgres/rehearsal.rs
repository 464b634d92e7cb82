//! Finds out which rows some commands need, by running them.
//!
//! In a rehearsal, a row that has not been fetched is guessed, and every lookup is recorded. The
//! result may be committed only if nothing was guessed, and the transaction has every lock that it
//! needs.

use std::cell::RefCell;
use std::collections::HashSet;

use bytes::Bytes;
use quick_cache::sync::Cache;

use super::locks::Locks;
use super::lookup::{Fetched, Lookup, Query, Values};
use super::view::RowSource;
use crate::ledger::StoreResult;
use crate::ledger::rows::json::encode;
use crate::ledger::rows::{PLAN_ROWS_PREFIX, RowTable};
use crate::model::digest::Salt;
use crate::model::time::Timestamp;
use crate::store::batch::Batch;
use crate::store::queue::QueuedCommand;
use crate::store::writes::Writes;

const MAX_REMEMBERED_ROWS: usize = 8192;
/// A rehearsal that has too few real positions numbers its events from here.
const FIRST_PLACEHOLDER_POSITION: u64 = 1 << 62;

/// Rows as this process last saw them. They may be stale, which is safe because they only ever
/// choose what to lock and fetch.
pub struct Guesses(Cache<Lookup, Values>);

impl Default for Guesses {
    fn default() -> Self {
        Self(Cache::new(MAX_REMEMBERED_ROWS))
    }
}

/// Whether nearly every command reads this row. Such a row is fetched and never guessed to be
/// absent: a command would plan to create it, and take an exclusive lock that holds up all the
/// others.
fn is_common(query: Query) -> bool {
    matches!(
        query,
        Query::Run | Query::NewestRun | Query::Row(RowTable::ActionTypes) | Query::AnyAuthority
    )
}

impl Guesses {
    /// Remembers the fetched rows that are likely to be needed again.
    pub fn learn(&self, found: &Fetched) {
        for (key, values) in found {
            let is_reusable = match key.query {
                Query::Action | Query::LiveGateways | Query::ListedGateways => !values.is_empty(),
                Query::Row(RowTable::Memos) if key.name.starts_with(PLAN_ROWS_PREFIX) => {
                    !values.is_empty() || self.0.contains_key(key)
                }
                query => is_common(query),
            };
            if is_reusable {
                self.0.insert(key.clone(), values.clone());
            }
        }
    }

    /// Remembers the actions that were written, because one that was just dispatched is about to be
    /// settled, and the rows of plans, which decide what else the next effect reads.
    pub fn learn_written(&self, writes: &Writes) {
        for (id, edit) in &writes.actions {
            if let Ok(row) = encode(&edit.action) {
                self.0.insert(Query::Action.named(id), [Bytes::from(row)].into());
            }
        }
        let memos = writes.rows.table(RowTable::Memos);
        for (name, value) in memos.iter().filter(|(name, _)| name.starts_with(PLAN_ROWS_PREFIX)) {
            let values = value.iter().filter_map(|value| value.to_json().ok()).map(Bytes::from);
            self.0.insert(Query::Row(RowTable::Memos).named(name), values.collect());
        }
    }

    /// Returns the common rows that `plan` read and that should be fetched before it is trusted.
    /// Those are the ones never seen before. If the first plan would change a run or a type, they
    /// are all of them, because another process may already have made that change.
    pub fn worth_fetching(&self, plan: &Rehearsal, is_first_look: bool) -> Vec<Lookup> {
        let runs = &plan.writes.runs;
        let types = plan.writes.rows.table(RowTable::ActionTypes);
        let refreshes_all = is_first_look && !(types.is_empty() && runs.is_empty());
        let common = plan.keys.iter().filter(|key| is_common(key.query));
        common.filter(|key| refreshes_all || !self.0.contains_key(*key)).cloned().collect()
    }
}

/// What commands are rehearsed against.
pub struct RehearsalInputs<'a> {
    pub salt: &'a Salt,
    pub gateways_query: Query,
    pub guesses: &'a Guesses,
    /// The rows that were really fetched. They take precedence over guesses.
    pub fetched: &'a Fetched,
    /// The positions that the transaction has taken for its events.
    pub positions: &'a [u64],
    pub now: Timestamp,
}

/// What the commands read and wrote in one rehearsal, and the locks that this needs.
pub struct Rehearsal {
    pub writes: Writes,
    /// Every lookup that the commands made.
    pub keys: HashSet<Lookup>,
    pub locks: Locks,
}

/// Answers lookups from fetched or guessed rows, and records each one. An unknown row is absent.
struct RecordingSource<'a> {
    inputs: &'a RehearsalInputs<'a>,
    keys: RefCell<HashSet<Lookup>>,
}

impl RowSource for RecordingSource<'_> {
    fn ledger_salt(&self) -> &Salt {
        self.inputs.salt
    }

    fn gateways_query(&self) -> Query {
        self.inputs.gateways_query
    }

    fn find(&self, key: Lookup) -> StoreResult<Values> {
        let RehearsalInputs { fetched, guesses, .. } = self.inputs;
        let values = fetched.get(&key).cloned().or_else(|| guesses.0.get(&key));
        self.keys.borrow_mut().insert(key);
        Ok(values.unwrap_or_default())
    }
}

impl RehearsalInputs<'_> {
    pub fn rehearse<'j>(
        &self,
        commands: impl Iterator<Item = &'j mut dyn QueuedCommand>,
    ) -> StoreResult<Rehearsal> {
        let rows = RecordingSource { inputs: self, keys: RefCell::default() };
        let mut batch = Batch::on(&rows);
        let mut positions = self.positions.iter().copied().chain(FIRST_PLACEHOLDER_POSITION..);
        for command in commands {
            let draft = command.decide(&batch, self.now);
            batch.append(draft, self.now, &mut positions)?;
        }
        let writes = batch.writes;
        let keys = rows.keys.into_inner();
        let mut locks = Locks::default();
        for key in &keys {
            locks.read(key);
        }
        locks.write(&writes);
        Ok(Rehearsal { writes, keys, locks })
    }
}
