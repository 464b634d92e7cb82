//! What a transaction locks: shared for all that it reads, and exclusive for all that it writes.
//! They are advisory locks, since a key that has no row yet needs one too. Every transaction takes
//! its own in one order, so none can deadlock.

use std::collections::BTreeMap;

use super::lookup::{Key, Kind};
use super::sql::{Sql, column};
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::group_of;
use crate::model::digest::Parts;
use crate::store::writes::{ActionEdit, Writes};

/// The server has room for only so many. A transaction that needs more locks the whole ledger.
const MAX_LOCKS: usize = 256;
/// Every transaction has this one, and takes it first. Its bytes spell "continuu".
const WHOLE: i64 = 0x636f_6e74_696e_7575;

/// Each lock's number, and whether it is exclusive.
#[derive(Default)]
pub struct Locks(BTreeMap<i64, bool>);

impl Locks {
    pub fn whole() -> Self {
        Self(BTreeMap::from([(WHOLE, true)]))
    }

    pub fn read(&mut self, key: &Key) {
        self.add(key.kind, &key.name, false);
    }

    pub fn write(&mut self, writes: &Writes) {
        let Writes {
            heads,
            runs,
            actions,
            rows,
            // The lock on a run covers these.
            events: _,
            state_events: _,
            states: _,
            archived: _,
            // The lock on an action covers these.
            run_actions: _,
            responses: _,
            // The lock on an approval's row covers its preview.
            previews: _,
        } = writes;
        let mut lock = |kind, name: &str| self.add(kind, name, true);
        heads.keys().chain(runs.keys()).for_each(|run| lock(Kind::Run, run.as_str()));
        runs.keys().for_each(|_| lock(Kind::NewestRun, ""));
        for (table, rows) in rows.tables() {
            for name in rows.keys() {
                lock(Kind::Row(table), name);
            }
        }
        for ActionEdit { action, before, after } in actions.values() {
            let held = [before.and_then(|it| it.hold), after.hold].into_iter().flatten();
            let bare = before.is_none().then(|| action.bare_key()).flatten();
            let others = held.map(|(key, _)| key).chain(bare).filter(|id| *id != action.id);
            others.chain([action.id]).for_each(|id| lock(Kind::Action, &id.to_string()));
        }
    }

    fn add(&mut self, kind: Kind, name: &str, is_exclusive: bool) {
        // Gateways of different versions must agree on these.
        let (space, name) = match kind {
            Kind::Head | Kind::Run => ("run", name),
            Kind::NewestRun => ("runs", ""),
            Kind::Row(RowTable::ActionTypes) => ("type", name),
            Kind::Action | Kind::Holders | Kind::Namesakes => ("action", name),
            Kind::Row(RowTable::Grants) => ("grant", name),
            // The rows of a group share one lock, so that none can appear while the group is listed.
            Kind::Row(RowTable::Memos) | Kind::MemoGroup => {
                ("memo", group_of(name).unwrap_or(name))
            }
            Kind::AnyAuthority | Kind::Row(RowTable::Authorities) => ("authorities", ""),
            // Their type's lock covers imported actions. A response is checked against its action's
            // row, and the rest is no part of the log.
            Kind::Imported
            | Kind::Response
            | Kind::Status
            | Kind::Positions
            | Kind::EventHash
            | Kind::LiveGateways
            | Kind::ListedGateways => return,
        };
        let digest = Parts::new("lock").add(space).add(name).finish();
        let number = i64::from_be_bytes(std::array::from_fn(|place| digest.0[place]));
        *self.0.entry(number).or_default() |= is_exclusive;
    }

    pub fn is_too_many(&self) -> bool {
        self.0.len() > MAX_LOCKS
    }

    fn is_whole(&self) -> bool {
        self.is_too_many() || self.0.get(&WHOLE) == Some(&true)
    }

    pub fn covers(&self, needed: &Self) -> bool {
        let has = |(number, is_exclusive)| self.0.get(number) >= Some(is_exclusive);
        self.is_whole() || needed.0.iter().all(has)
    }

    pub fn widen(&mut self, more: Self) {
        for (number, is_exclusive) in more.0 {
            *self.0.entry(number).or_default() |= is_exclusive;
        }
    }

    pub fn sql(&self) -> Sql<'static> {
        let mut locks = vec![(WHOLE, self.is_whole())];
        locks.extend(self.0.iter().filter(|_| !self.is_whole()).map(|(lock, mode)| (*lock, *mode)));
        Sql::of(
            "SELECT count(CASE WHEN is_exclusive THEN pg_advisory_xact_lock(number)
                ELSE pg_advisory_xact_lock_shared(number) END)
            FROM unnest(?::bigint[], ?::boolean[]) it (number, is_exclusive)",
            [column(&locks, |it| it.0), column(&locks, |it| it.1)],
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
            reader.read(&Kind::MemoGroup.named(group_name(RowKind::Sample, &run(group))));
            assert_eq!(writer.covers(&reader), is_covered, "{group}");
        }
    }
}
