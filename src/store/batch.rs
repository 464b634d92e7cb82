//! One commit in the making: it seals events, folds them into rows, and shows those rows to the
//! commands that follow. A backend only reads rows for it and keeps its [`Writes`].

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::ledger::apply::{Change, apply};
use crate::ledger::{Draft, StoreError, StoreResult, View};
use crate::model::action::{Action, Kept, Status, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::{Head, Sealed, Violation, check_link, next_link};
use crate::model::digest::{Digest, Salt};
use crate::model::event::Event;
use crate::model::ids::{ActionId, ActionType, AuthorityId, GatewayId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// An event with its places: in the whole log, and in its chain.
pub struct Logged {
    pub position: u64,
    pub run: RunId,
    pub sequence: u64,
    pub sealed: Sealed,
}

/// What an action is indexed by, of all that can change.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks {
    pub hold: Option<(ActionId, Status)>,
    pub dormant: Option<Status>,
    pub response: Option<Kept>,
}

impl Marks {
    fn of(action: &Action) -> Self {
        Self {
            hold: action.held_key().map(|key| (key, action.status)),
            dormant: Some(action.status).filter(|it| it.is_dormant()),
            response: action.response,
        }
    }
}

pub struct Edit {
    pub action: Action,
    /// `None` if the action is new to the store.
    pub before: Option<Marks>,
    pub after: Marks,
}

impl Edit {
    pub fn adding(action: Action) -> Self {
        Self { before: None, after: Marks::of(&action), action }
    }
}

/// The last state of every row that changed. `None` removes a row.
#[derive(Default)]
pub struct Writes {
    pub events: Vec<Logged>,
    pub heads: IndexMap<RunId, Head>,
    pub runs: IndexMap<RunId, Run>,
    pub types: IndexMap<ActionType, TypeRecord>,
    pub actions: IndexMap<ActionId, Edit>,
    /// By their actions' positions.
    pub responses: IndexMap<u64, Option<StoredResponse>>,
    /// A run, and the position of an action that it claimed or sent. It may be stored already.
    pub touched: Vec<(RunId, u64)>,
    pub grants: IndexMap<Label, ActionId>,
    pub authorities: IndexMap<AuthorityId, Option<Consumed>>,
    pub memos: IndexMap<String, Option<Value>>,
    /// The events of state, each by its run and sequence.
    pub noted: Vec<(RunId, u64)>,
    pub states: IndexMap<RunId, Bytes>,
    /// By their approvals' ids.
    pub previews: BTreeMap<String, Option<Bytes>>,
    /// Stored events that move to the archive: a run's after one sequence, up to another.
    pub archived: Vec<(RunId, u64, u64)>,
}

/// Stored rows of one kind, each read once.
struct Seen<K, V>(RefCell<HashMap<K, Option<V>>>);

impl<K: Clone + Eq + Hash, V: Clone> Seen<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(
        &self,
        key: &K,
        read: impl FnOnce() -> StoreResult<Option<V>>,
    ) -> StoreResult<Option<V>> {
        if let Some(row) = self.0.borrow().get(key) {
            return Ok(row.clone());
        }
        Ok(self.0.borrow_mut().entry(key.clone()).or_insert(read()?).clone())
    }
}

pub struct Batch<'a> {
    stored: &'a dyn View,
    pub writes: Writes,
    newest_run: Option<RunId>,
    runs: Seen<RunId, Run>,
    types: Seen<ActionType, TypeRecord>,
    actions: Seen<ActionId, Action>,
}

pub fn encode(row: &impl Serialize) -> StoreResult<String> {
    let mut bytes = Vec::with_capacity(1024);
    serde_json::to_writer(&mut bytes, row).map_err(unwritable)?;
    String::from_utf8(bytes).map_err(unwritable)
}

pub fn decode<R: serde::de::DeserializeOwned>(bytes: &[u8]) -> StoreResult<R> {
    serde_json::from_slice(bytes)
        .map_err(|error| StoreError::Damaged(format!("a row cannot be read: {error}")))
}

fn unwritable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("a record could not be encoded: {error}"))
}

impl<'a> Batch<'a> {
    pub fn on(stored: &'a dyn View) -> Self {
        let (runs, types, actions) = (Seen::new(), Seen::new(), Seen::new());
        Self { stored, writes: Writes::default(), newest_run: None, runs, types, actions }
    }

    /// `positions` must rise, from above that of every event which the draft depends on.
    pub fn append(
        &mut self,
        draft: Draft,
        now: Timestamp,
        positions: &mut impl Iterator<Item = u64>,
    ) -> StoreResult<()> {
        for entry in draft.entries {
            let position = positions
                .next()
                .ok_or_else(|| StoreError::Unavailable("the log is full".into()))?;
            let (sequence, prev_hash) = next_link(self.head(&entry.run)?);
            let event = Event {
                run_id: entry.run,
                sequence,
                prev_hash,
                timestamp: now,
                origin: entry.origin,
                fact: entry.fact,
            };
            let sealed = Sealed::new(&event).map_err(unwritable)?;
            self.fold(&event, sealed.hash, position)?;
            self.writes.events.push(Logged { position, run: event.run_id, sequence, sealed });
        }
        if let Some((id, response)) = draft.response
            && let Some(edit) = self.writes.actions.get(&id)
        {
            self.writes.responses.insert(edit.action.position, Some(response));
        }
        self.writes.states.extend(draft.state);
        self.writes
            .previews
            .extend(draft.previews.into_iter().map(|(id, it)| (id.to_string(), it)));
        Ok(())
    }

    /// Checks a stored event against its hash and its chain, and folds it.
    pub fn refold<E: From<StoreError> + From<Violation>>(
        &mut self,
        sealed: &Sealed,
        position: u64,
    ) -> Result<Event, E> {
        let event = sealed.open()?;
        check_link(self.head(&event.run_id)?, &event)?;
        self.fold(&event, sealed.hash, position)?;
        Ok(event)
    }

    /// Brings every row up to date with one event.
    fn fold(&mut self, event: &Event, hash: Digest, position: u64) -> StoreResult<()> {
        self.writes.heads.insert(event.run_id.clone(), Head { sequence: event.sequence, hash });
        for change in apply(event, position, self)? {
            let writes = &mut self.writes;
            match change {
                Change::Action(action) => self.edit(*action)?,
                Change::Run(run) => {
                    if run.position == position {
                        self.newest_run = Some(run.run_id.clone());
                    }
                    writes.runs.insert(run.run_id.clone(), *run);
                }
                Change::Noted => writes.noted.push((event.run_id.clone(), event.sequence)),
                Change::Archived(after, upto) => {
                    writes.archived.push((event.run_id.clone(), after, upto))
                }
                Change::Type(row) => drop(writes.types.insert(row.action_type.clone(), row)),
                Change::Touched { run, position } => writes.touched.push((run, position)),
                Change::Grant { id, holder } => drop(writes.grants.insert(id, holder)),
                Change::Authority { id, consumed } => drop(writes.authorities.insert(id, consumed)),
                Change::Memo { name, value } => drop(writes.memos.insert(name, value)),
            }
        }
        Ok(())
    }

    fn edit(&mut self, action: Action) -> StoreResult<()> {
        let (before, latest) = match self.writes.actions.get(&action.id) {
            Some(edit) => (edit.before, Some(edit.after)),
            None => {
                let stored = self.action(action.id)?.as_ref().map(Marks::of);
                (stored, stored)
            }
        };
        if latest.and_then(|it| it.response).is_some_and(|kept| Some(kept) != action.response) {
            self.writes.responses.insert(action.position, None);
        }
        self.writes.actions.insert(action.id, Edit { before, ..Edit::adding(action) });
        Ok(())
    }

    /// Those of `stored` that are unchanged, and the changed actions that now belong with them.
    fn revised(&self, mut stored: Vec<ActionId>, belongs: impl Fn(&Edit) -> bool) -> Vec<ActionId> {
        stored.retain(|id| !self.writes.actions.contains_key(id));
        stored.extend(self.writes.actions.iter().filter(|(_, it)| belongs(it)).map(|(id, _)| id));
        stored
    }
}

/// The row that the batch wrote, or else the stored one.
fn newest<V: Clone>(
    written: Option<&V>,
    stored: impl FnOnce() -> StoreResult<Option<V>>,
) -> StoreResult<Option<V>> {
    written.map_or_else(stored, |row| Ok(Some(row.clone())))
}

impl View for Batch<'_> {
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        newest(self.writes.heads.get(run), || self.stored.head(run))
    }

    fn salt(&self) -> &Salt {
        self.stored.salt()
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        newest(self.writes.runs.get(run), || self.runs.get(run, || self.stored.run(run)))
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        newest(self.newest_run.as_ref(), || self.stored.newest_open_run())
    }

    fn action_type(&self, name: &ActionType) -> StoreResult<Option<TypeRecord>> {
        let stored = || self.types.get(name, || self.stored.action_type(name));
        newest(self.writes.types.get(name), stored)
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        let stored = || self.actions.get(&id, || self.stored.action(id));
        newest(self.writes.actions.get(&id).map(|edit| &edit.action), stored)
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        let holds = |edit: &Edit| edit.after.hold.is_some_and(|(held, _)| held == key);
        Ok(self.revised(self.stored.holders(key)?, holds))
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        Ok(self.revised(self.stored.namesakes(bare)?, |edit| edit.action.bare_key() == Some(bare)))
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        let is_written = |id: &ActionId| self.writes.actions.contains_key(id);
        let (written, others): (Vec<_>, _) = ids.into_iter().partition(is_written);
        Ok([written, self.stored.imported_among(others)?].concat())
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        let written = self.writes.responses.get(&action.position).cloned();
        written.map_or_else(|| self.stored.response(action), Ok)
    }

    fn grant(&self, id: &Label) -> StoreResult<Option<ActionId>> {
        newest(self.writes.grants.get(id), || self.stored.grant(id))
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Ok(!self.writes.authorities.is_empty() || self.stored.has_consumed_authorities()?)
    }

    fn authority(&self, id: &AuthorityId) -> StoreResult<Option<Consumed>> {
        self.writes.authorities.get(id).cloned().map_or_else(|| self.stored.authority(id), Ok)
    }

    fn memo(&self, name: &str) -> StoreResult<Option<Value>> {
        self.writes.memos.get(name).cloned().map_or_else(|| self.stored.memo(name), Ok)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.stored.is_dead(gateway)
    }
}
