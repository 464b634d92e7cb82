//! Builds the contents of one commit, in the same way for both backends.
//!
//! A [`Batch`] seals events, applies them to rows, and shows the changed rows to the commands that
//! follow. A backend only has to read stored rows for it and then store its [`Writes`].

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use strum::VariantArray;

use super::writes::{ActionEdit, ArchivedRange, IndexedFields, LogEntry, Writes};
use crate::ledger::apply::{Change, apply};
use crate::ledger::operator::prune::RemovedAction;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::{RowFormat, RowValue};
use crate::ledger::rows::json::encoding_error;
use crate::ledger::{Draft, StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::{Head, SealedEvent, Violation, check_link, next_link};
use crate::model::digest::{Digest, Salt};
use crate::model::event::Event;
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

/// Uncommitted writes on top of the stored rows. As a [`View`], it shows the two combined.
pub struct Batch<'a> {
    stored: &'a dyn View,
    pub writes: Writes,
    /// The last run that this batch started.
    newest_run: Option<RunId>,
    // Most commands read these rows several times, so each is decoded only once.
    runs: ReadCache<RunId, Run>,
    rows: [ReadCache<String, RowValue>; RowTable::VARIANTS.len()],
    actions: ReadCache<ActionId, Action>,
}

impl<'a> Batch<'a> {
    /// Starts an empty batch on top of `stored`.
    pub fn on(stored: &'a dyn View) -> Self {
        Self {
            stored,
            writes: Writes::default(),
            newest_run: None,
            runs: ReadCache::new(),
            rows: std::array::from_fn(|_| ReadCache::new()),
            actions: ReadCache::new(),
        }
    }

    /// Seals and applies a command's events, and adds its attachments.
    ///
    /// Each event takes the next of `positions`. They must rise, and must start above the position
    /// of every event that the draft depends on, so that applying the log in order gives the same
    /// rows.
    pub fn append(
        &mut self,
        draft: Draft,
        now: Timestamp,
        positions: &mut impl Iterator<Item = u64>,
    ) -> StoreResult<()> {
        let Draft { entries, response, state, previews, attachments, removal } = draft;
        for entry in entries {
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
            let sealed = SealedEvent::new(&event).map_err(encoding_error)?;
            self.apply(&event, sealed.hash, position)?;
            self.writes.events.push(LogEntry { position, run: event.run_id, sequence, sealed });
        }
        if let Some((id, response)) = response
            && let Some(edit) = self.writes.actions.get(&id)
        {
            self.writes.responses.insert(edit.action.position, Some(response));
        }
        self.writes.states.extend(state);
        for attachment in attachments {
            self.writes.attachments.insert(attachment.digest().0, Some(attachment.bytes().clone()));
        }
        for (id, preview) in previews {
            self.writes.previews.insert(id.to_string(), preview);
        }
        if let Some(removal) = removal {
            for RemovedAction { action, .. } in &removal.actions {
                self.writes.responses.insert(action.position, None);
                self.actions.0.get_mut().insert(action.id, None);
            }
            self.writes
                .attachments
                .extend(removal.attachments.iter().map(|digest| (digest.0, None)));
            removal.rows.iter().for_each(|row| self.writes.rows.insert(row.clone()));
            self.writes.removals.push(removal);
        }
        Ok(())
    }

    /// Applies an event that is already stored, after checking its hash and its link in the chain.
    /// The event is not added to [`Writes::events`].
    pub fn reapply<E: From<StoreError> + From<Violation>>(
        &mut self,
        sealed: &SealedEvent,
        position: u64,
    ) -> Result<Event, E> {
        let event = sealed.open()?;
        check_link(self.head(&event.run_id)?, &event)?;
        self.apply(&event, sealed.hash, position)?;
        Ok(event)
    }

    /// Brings every row up to date with one event.
    fn apply(&mut self, event: &Event, hash: Digest, position: u64) -> StoreResult<()> {
        self.writes.heads.insert(event.run_id.clone(), Head { sequence: event.sequence, hash });
        for change in apply(event, position, self)? {
            let writes = &mut self.writes;
            match change {
                Change::Row(write) => writes.rows.insert(write),
                Change::Action(action) => self.put_action(*action)?,
                Change::Run(run) => {
                    if run.position == position {
                        self.newest_run = Some(run.run_id.clone());
                    }
                    writes.runs.insert(run.run_id.clone(), *run);
                }
                Change::RunAction { run, position } => writes.run_actions.push((run, position)),
                Change::DeleteAttachment(digest) => {
                    writes.attachments.insert(digest.0, None);
                }
                Change::StateEvent => {
                    writes.state_events.push((event.run_id.clone(), event.sequence));
                }
                Change::Archive { after, through } => {
                    writes.archived.push(ArchivedRange {
                        run: event.run_id.clone(),
                        after,
                        through,
                    });
                }
            }
        }
        Ok(())
    }

    /// Writes an action's row, and deletes its stored response if the row no longer refers to it.
    fn put_action(&mut self, action: Action) -> StoreResult<()> {
        let (before, latest) = match self.writes.actions.get(&action.id) {
            Some(edit) => (edit.before, Some(edit.after)),
            None => {
                let stored = self.action(action.id)?.as_ref().map(IndexedFields::of);
                (stored, stored)
            }
        };
        let old_response = latest.and_then(|fields| fields.response);
        if old_response.is_some() && old_response != action.response {
            self.writes.responses.insert(action.position, None);
        }
        self.writes.actions.insert(action.id, ActionEdit { before, ..ActionEdit::adding(action) });
        Ok(())
    }

    /// Corrects the result of a stored index for this batch. An action that the batch has changed
    /// is in the result only if `is_match` accepts its new state.
    fn overlay_index(
        &self,
        mut stored: Vec<ActionId>,
        is_match: impl Fn(&ActionEdit) -> bool,
    ) -> Vec<ActionId> {
        let edits = &self.writes.actions;
        stored.retain(|id| !edits.contains_key(id));
        stored.extend(edits.iter().filter(|(_, edit)| is_match(edit)).map(|(id, _)| id));
        stored
    }
}

impl View for Batch<'_> {
    fn salt(&self) -> &Salt {
        self.stored.salt()
    }

    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        written_or(self.writes.heads.get(run), || self.stored.head(run))
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        written_or(self.writes.runs.get(run), || self.runs.get(run, || self.stored.run(run)))
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        written_or(self.newest_run.as_ref(), || self.stored.newest_open_run())
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        let stored = || self.actions.get(&id, || self.stored.action(id));
        written_or(self.writes.actions.get(&id).map(|edit| &*edit.action), stored)
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        let holds_key = |edit: &ActionEdit| edit.after.hold.is_some_and(|(held, _)| held == key);
        Ok(self.overlay_index(self.stored.holders(key)?, holds_key))
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        let has_key = |edit: &ActionEdit| edit.action.bare_key() == Some(bare);
        Ok(self.overlay_index(self.stored.namesakes(bare)?, has_key))
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        let is_written = |id: &ActionId| self.writes.actions.contains_key(id);
        let (written, others): (Vec<_>, _) = ids.into_iter().partition(is_written);
        Ok([written, self.stored.imported_among(others)?].concat())
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        match self.writes.responses.get(&action.position) {
            Some(written) => Ok(written.clone()),
            None => self.stored.response(action),
        }
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        let written = self.writes.rows.table(RowTable::Authorities);
        Ok(!written.is_empty() || self.stored.has_consumed_authorities()?)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.stored.is_dead(gateway)
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        if let Some(written) = self.writes.rows.table(format.table).get(name) {
            return Ok(written.clone());
        }
        self.rows[format.table as usize].get(name, || self.stored.erased_row(format, name))
    }

    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let written = self.writes.rows.table(format.table);
        let mut rows = self.stored.erased_group(format, group)?;
        rows.retain(|(name, _)| !written.contains_key(name));
        for (name, value) in written {
            if let Some(value) = value
                && name.starts_with(group)
            {
                rows.push((name.clone(), value.clone()));
            }
        }
        Ok(rows)
    }
}

/// Returns the row that the batch wrote, or else reads the stored one.
fn written_or<V: Clone>(
    written: Option<&V>,
    stored: impl FnOnce() -> StoreResult<Option<V>>,
) -> StoreResult<Option<V>> {
    written.map_or_else(stored, |row| Ok(Some(row.clone())))
}

/// Remembers the stored rows of one kind that have been read, and those that were found to be
/// absent.
struct ReadCache<K, V>(RefCell<HashMap<K, Option<V>>>);

impl<K: Eq + Hash, V: Clone> ReadCache<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get<Q>(
        &self,
        key: &Q,
        read: impl FnOnce() -> StoreResult<Option<V>>,
    ) -> StoreResult<Option<V>>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(row) = self.0.borrow().get(key) {
            return Ok(row.clone());
        }
        let row = read()?;
        self.0.borrow_mut().insert(key.to_owned(), row.clone());
        Ok(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::rows::SampleRow;
    use crate::ledger::rows::erased::RowWrite;
    use crate::store::{Access, Database, Location};

    fn write(batch: &mut Batch<'_>, run: &str, number: u64, value: Option<&str>) {
        let key = (run.parse().unwrap(), number);
        batch.writes.rows.insert(RowWrite::new::<SampleRow>(&key, value.map(String::from)));
    }

    #[test]
    fn a_group_is_listed_in_order_with_uncommitted_changes_and_without_other_groups() {
        let directory = tempfile::tempdir().unwrap();
        let location = Location::File(directory.path().join("ledger"));
        let empty = Database::open(&location, Access::Create).unwrap().snapshot().unwrap();
        let mut earlier = Batch::on(&*empty);
        write(&mut earlier, "a", 10, Some("ten"));
        write(&mut earlier, "a", 3, Some("three"));
        write(&mut earlier, "a/b", 1, Some("another group"));
        let mut later = Batch::on(&earlier);
        write(&mut later, "a", 3, None);
        write(&mut later, "a", 9, Some("nine"));

        let view: &dyn View = &later;
        let run: RunId = "a".parse().unwrap();
        assert_eq!(view.list_group::<SampleRow, _, _>(&run).unwrap(), ["nine", "ten"]);
        assert_eq!(view.get::<SampleRow>(&(run, 3)).unwrap(), None);
    }
}
