//! Finds out which rows commands need by running them. A row that has not been fetched is guessed,
//! and noted; a run counts only if it guessed nothing and its transaction has the locks that it needs.

use std::cell::RefCell;
use std::collections::HashSet;

use bytes::Bytes;
use quick_cache::sync::Cache;

use super::locks::Locks;
use super::lookup::{Found, Key, Kind, Lookup, Values};
use crate::ledger::StoreResult;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::json::encode;
use crate::model::digest::Salt;
use crate::model::time::Timestamp;
use crate::store::batch::Batch;
use crate::store::job::Job;
use crate::store::writes::Writes;

const MAX_REMEMBERED_ROWS: usize = 4096;
/// Stands in for positions that have not been taken yet.
const UNTAKEN: u64 = 1 << 62;

/// Rows as this process last saw them. They only ever choose what to lock and fetch.
pub struct Guesses(Cache<Key, Values>);

impl Default for Guesses {
    fn default() -> Self {
        Self(Cache::new(MAX_REMEMBERED_ROWS))
    }
}

/// Guessing that such a row is absent would have a command make it, under a lock that every other needs.
fn is_common(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Run | Kind::NewestRun | Kind::Row(RowTable::ActionTypes) | Kind::AnyAuthority
    )
}

impl Guesses {
    pub fn learn(&self, found: &Found) {
        for (key, values) in found {
            let is_worth_it = match key.kind {
                Kind::Action | Kind::LiveGateways | Kind::ListedGateways => !values.is_empty(),
                kind => is_common(kind),
            };
            if is_worth_it {
                self.0.insert(key.clone(), values.clone());
            }
        }
    }

    /// An action that was just dispatched is about to be settled.
    pub fn learn_written(&self, writes: &Writes) {
        for (id, edit) in &writes.actions {
            if let Ok(row) = encode(&edit.action) {
                self.0.insert(Kind::Action.named(id), [Bytes::from(row)].into());
            }
        }
    }

    /// The keys of a plan that are better fetched than guessed. One that would change a common row
    /// gets a second look at them all, in case someone has already made that change.
    pub fn doubtful(&self, plan: &Rehearsal, is_first_look: bool) -> Vec<Key> {
        let runs = &plan.writes.runs;
        let types = plan.writes.rows.table(RowTable::ActionTypes);
        let doubts_all = is_first_look && !(types.is_empty() && runs.is_empty());
        let common = plan.keys.iter().filter(|key| is_common(key.kind));
        common.filter(|key| doubts_all || !self.0.contains_key(*key)).cloned().collect()
    }
}

pub struct Stage<'a> {
    pub salt: &'a Salt,
    pub living: Kind,
    pub guesses: &'a Guesses,
    pub fetched: &'a Found,
    pub positions: &'a [u64],
    pub now: Timestamp,
}

pub struct Rehearsal {
    pub writes: Writes,
    /// Every key that was read.
    pub keys: HashSet<Key>,
    pub locks: Locks,
}

struct Noting<'a> {
    stage: &'a Stage<'a>,
    keys: RefCell<HashSet<Key>>,
}

impl Lookup for Noting<'_> {
    fn ledger_salt(&self) -> &Salt {
        self.stage.salt
    }

    fn living(&self) -> Kind {
        self.stage.living
    }

    fn find(&self, key: Key) -> StoreResult<Values> {
        let Stage { fetched, guesses, .. } = self.stage;
        let values = fetched.get(&key).cloned().or_else(|| guesses.0.get(&key));
        self.keys.borrow_mut().insert(key);
        Ok(values.unwrap_or_default())
    }
}

impl Stage<'_> {
    pub fn rehearse<'j>(
        &self,
        jobs: impl Iterator<Item = &'j mut dyn Job>,
    ) -> StoreResult<Rehearsal> {
        let rows = Noting { stage: self, keys: RefCell::default() };
        let mut batch = Batch::on(&rows);
        let mut positions = self.positions.iter().copied().chain(UNTAKEN..);
        for job in jobs {
            let draft = job.decide(&batch, self.now);
            batch.append(draft, self.now, &mut positions)?;
        }
        let (writes, mut locks) = (batch.writes, Locks::default());
        let keys = rows.keys.into_inner();
        keys.iter().for_each(|key| locks.read(key));
        locks.write(&writes);
        Ok(Rehearsal { writes, keys, locks })
    }
}
