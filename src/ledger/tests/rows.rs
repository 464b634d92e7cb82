//! A store in memory, with a clock that the test moves. It runs the real `decide` and `apply`.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use crate::ledger::actions::doubt::Sweep;
use crate::ledger::apply::{Change, apply};
use crate::ledger::draft::DraftEvent;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::{RowFormat, RowValue};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::Head;
use crate::model::digest::{Digest, Salt};
use crate::model::event::Event;
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// The in-memory store. It keeps actions, runs and memos, and reports every other row as absent.
#[derive(Clone, Default)]
pub struct Rows {
    pub now: i64,
    pub actions: HashMap<ActionId, Action>,
    pub known_dead: Vec<GatewayId>,
    pub attachments: HashMap<Digest, Bytes>,
    responses: HashMap<ActionId, StoredResponse>,
    runs: HashMap<RunId, Run>,
    memos: BTreeMap<String, RowValue>,
}

impl Rows {
    /// Decides a command and writes its events.
    pub fn commit<C: Command>(&mut self, command: &C) -> C::Outcome {
        let mut draft = Draft::default();
        let outcome = command.decide(self, Timestamp(self.now), &mut draft).unwrap();
        self.write(draft);
        outcome
    }

    pub fn write(&mut self, draft: Draft) {
        for DraftEvent { run, origin, fact } in draft.entries {
            let event = Event {
                run_id: run,
                sequence: 1,
                prev_hash: None,
                timestamp: Timestamp(self.now),
                origin,
                fact,
            };
            for change in apply(&event, 1, self).unwrap() {
                self.change(change);
            }
        }
        self.responses.extend(draft.response);
        self.attachments
            .extend(draft.attachments.iter().map(|kept| (kept.digest(), kept.bytes().clone())));
    }

    pub fn change(&mut self, change: Change) {
        match change {
            Change::Action(action) => drop(self.actions.insert(action.id, *action)),
            Change::Run(run) => drop(self.runs.insert(run.run_id.clone(), *run)),
            Change::Row(write) if write.table == RowTable::Memos => match write.value {
                Some(value) => drop(self.memos.insert(write.name, value)),
                None => drop(self.memos.remove(&write.name)),
            },
            Change::DeleteAttachment(digest) => drop(self.attachments.remove(&digest)),
            Change::Row(_)
            | Change::RunAction { .. }
            | Change::StateEvent
            | Change::Archive { .. } => {}
        }
    }

    /// Returns the command that logs every lapsed attempt as unknown, if there is such an attempt.
    pub fn sweep(&self) -> Option<Sweep> {
        Sweep::of(&Vec::from_iter(self.actions.values().cloned()), self, Timestamp(self.now))
    }

    fn ids(&self, is_wanted: impl Fn(&Action) -> bool) -> StoreResult<Vec<ActionId>> {
        Ok(self
            .actions
            .values()
            .filter(|action| is_wanted(action))
            .map(|action| action.id)
            .collect())
    }
}

impl View for Rows {
    fn salt(&self) -> &Salt {
        &Salt([7; 32])
    }

    fn head(&self, _: &RunId) -> StoreResult<Option<Head>> {
        Ok(None)
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        self.ids(|action| ids.contains(&action.id))
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        Ok(self.runs.get(run).cloned())
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        Ok(Some(RunId::fallback()))
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        Ok(self.actions.get(&id).cloned())
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        self.ids(|action| action.held_key() == Some(key))
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        self.ids(|action| action.bare_key() == Some(bare))
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        Ok(self.responses.get(&action.id).cloned())
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Ok(false)
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        Ok(self.memos.get(name).filter(|_| format.table == RowTable::Memos).cloned())
    }

    fn erased_group(&self, _: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let rows =
            self.memos.range(group.to_owned()..).take_while(|(name, _)| name.starts_with(group));
        Ok(rows.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.known_dead.contains(&gateway)
    }
}
