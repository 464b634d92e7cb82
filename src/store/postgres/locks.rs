//! The locks that a transaction takes: shared for all that it reads, and exclusive for all that it
//! writes.
//!
//! They are advisory locks and not row locks, because a key that has no row yet needs a lock too.
//! Every transaction takes its locks in the order of their numbers, so no two can deadlock.

use std::collections::BTreeMap;

use super::lookup::{Lookup, Query};
use super::sql::{Sql, column};
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::group_of;
use crate::model::digest::PartsHasher;
use crate::store::writes::{ActionEdit, Writes};

/// The server has room for only so many locks. A transaction that needs more locks the whole
/// ledger.
const MAX_LOCKS: usize = 256;
/// The lock on the whole ledger. Every transaction takes it first, usually shared.
/// Its bytes spell "continuu".
const WHOLE_LEDGER: i64 = 0x636f_6e74_696e_7575;

/// A set of locks, as a map from each lock's number to whether it is exclusive.
#[derive(Default)]
pub struct Locks(BTreeMap<i64, bool>);

impl Locks {
    /// Returns the exclusive lock on the whole ledger, which keeps every other commit out.
    pub fn whole() -> Self {
        Self(BTreeMap::from([(WHOLE_LEDGER, true)]))
    }

    /// Adds the shared lock that a lookup needs.
    pub fn read(&mut self, key: &Lookup) {
        self.add(key.query, &key.name, false);
    }

    /// Adds the exclusive locks that `writes` need.
    pub fn write(&mut self, writes: &Writes) {
        let Writes {
            heads,
            runs,
            actions,
            rows,
            removals,
            // The lock on a run covers these.
            events: _,
            state_events: _,
            states: _,
            archived: _,
            // The lock on an action covers these.
            run_actions: _,
            responses: _,
            // The lock on the row that names one of these covers it.
            previews: _,
            attachments: _,
        } = writes;
        if !removals.is_empty() {
            return self.widen(Self::whole());
        }
        let mut lock = |query, name: &str| self.add(query, name, true);
        for run in heads.keys().chain(runs.keys()) {
            lock(Query::Run, run.as_str());
        }
        if !runs.is_empty() {
            lock(Query::NewestRun, "");
        }
        for (table, rows) in rows.tables() {
            for name in rows.keys() {
                lock(Query::Row(table), name);
            }
        }
        for ActionEdit { action, before, after } in actions.values() {
            // Besides the action itself, lock each key whose list of holders or namesakes may
            // change.
            let holds = [before.and_then(|fields| fields.hold), after.hold].into_iter().flatten();
            let bare = if before.is_none() { action.bare_key() } else { None };
            let keys = holds.map(|(key, _)| key).chain(bare).filter(|id| *id != action.id);
            for id in keys.chain([action.id]) {
                lock(Query::Action, &id.to_string());
            }
        }
    }

    fn add(&mut self, query: Query, name: &str, is_exclusive: bool) {
        // These names must never change, because gateways of different versions share a database.
        let (space, name) = match query {
            Query::Head | Query::Run => ("run", name),
            Query::NewestRun => ("runs", ""),
            Query::Row(RowTable::ActionTypes) => ("type", name),
            Query::Action | Query::Holders | Query::Namesakes => ("action", name),
            Query::Row(RowTable::Grants) => ("grant", name),
            // The rows of a group share one lock, so that none can appear while the group is
            // listed.
            Query::Row(RowTable::Memos) | Query::MemoGroup => {
                ("memo", group_of(name).unwrap_or(name))
            }
            Query::AnyAuthority | Query::Row(RowTable::Authorities) => ("authorities", ""),
            // The lock on their type covers imported actions. A response is checked against its
            // action's row. The rest are not computed from the log, and need no lock.
            Query::Imported
            | Query::Response
            | Query::LedgerStatus
            | Query::Positions
            | Query::EventHash
            | Query::LiveGateways
            | Query::ListedGateways => return,
        };
        let digest = PartsHasher::new("lock").add(space).add(name).finish();
        let number = i64::from_be_bytes(std::array::from_fn(|place| digest.0[place]));
        *self.0.entry(number).or_default() |= is_exclusive;
    }

    pub fn is_too_many(&self) -> bool {
        self.0.len() > MAX_LOCKS
    }

    fn is_whole(&self) -> bool {
        self.is_too_many() || self.0.get(&WHOLE_LEDGER) == Some(&true)
    }

    /// Whether these locks include every one of `needed`, at least as strongly.
    pub fn covers(&self, needed: &Self) -> bool {
        let has = |(number, is_exclusive)| self.0.get(number) >= Some(is_exclusive);
        self.is_whole() || needed.0.iter().all(has)
    }

    /// Adds `more` to these locks.
    pub fn widen(&mut self, more: Self) {
        for (number, is_exclusive) in more.0 {
            *self.0.entry(number).or_default() |= is_exclusive;
        }
    }

    /// Returns the statement that takes the locks, in order, until the end of the transaction.
    pub fn sql(&self) -> Sql<'static> {
        let mut locks = vec![(WHOLE_LEDGER, self.is_whole())];
        locks.extend(self.0.iter().filter(|_| !self.is_whole()).map(|(lock, mode)| (*lock, *mode)));
        Sql::of(
            "SELECT count(CASE WHEN is_exclusive THEN pg_advisory_xact_lock(number)
                ELSE pg_advisory_xact_lock_shared(number) END)
            FROM unnest(?::bigint[], ?::boolean[]) it (number, is_exclusive)",
            [
                column(&locks, |&(number, _)| number),
                column(&locks, |&(_, is_exclusive)| is_exclusive),
            ],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::rows::erased::{RowWrite, group_name};
    use crate::ledger::rows::{RowKind, SampleRow};
    use crate::model::ids::RunId;

    #[test]
    fn writing_a_row_takes_the_lock_that_listing_its_group_needs() {
        let run = |name: &str| name.parse::<RunId>().unwrap();
        let mut writes = Writes::default();
        writes.rows.insert(RowWrite::new::<SampleRow>(&(run("a"), 1), Some("one".into())));
        let mut writer = Locks::default();
        writer.write(&writes);

        for (group, is_covered) in [("a", true), ("ab", false)] {
            let mut reader = Locks::default();
            reader.read(&Query::MemoGroup.named(group_name(RowKind::Sample, &run(group))));
            assert_eq!(writer.covers(&reader), is_covered, "{group}");
        }
    }
}
