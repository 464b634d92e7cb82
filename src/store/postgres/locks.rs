//! What a transaction locks: shared for all that it reads, and exclusive for all that it writes.
//! They are advisory locks, since a key that has no row yet needs one too. Every transaction takes
//! its own in one order, so none can deadlock.

use std::collections::BTreeMap;

use super::lookup::{Key, Kind};
use super::sql::{Sql, column};
use crate::model::digest::Parts;
use crate::store::batch::{Edit, Writes};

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
        // An event or a state goes with its chain's head, and a response or a touch with its action.
        let Writes { heads, runs, types, actions, grants, authorities, memos, .. } = writes;
        let mut lock = |kind, name: &str| self.add(kind, name, true);
        heads.keys().chain(runs.keys()).for_each(|run| lock(Kind::Run, run.as_str()));
        runs.keys().for_each(|_| lock(Kind::NewestRun, ""));
        types.keys().for_each(|name| lock(Kind::Type, name.as_str()));
        grants.keys().for_each(|id| lock(Kind::Grant, id.as_str()));
        authorities.keys().for_each(|id| lock(Kind::Authority, id.as_str()));
        memos.keys().for_each(|name| lock(Kind::Memo, name));
        for Edit { action, before, after } in actions.values() {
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
            Kind::Type => ("type", name),
            Kind::Action | Kind::Holders | Kind::Namesakes => ("action", name),
            Kind::Grant => ("grant", name),
            Kind::Memo => ("memo", name),
            Kind::AnyAuthority | Kind::Authority => ("authorities", ""),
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
