//! Plans one commit of pruning: applies the oldest events to the baseline, and finds the actions that
//! can be reduced to their keys.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::baseline::{Baseline, KeptAction, Section};
use crate::ledger::operator::prune::{
    Prune, Removal, RemovedAction, RemovedEvent, is_awaited, named_as_earlier,
};
use crate::ledger::rows::erased::{RowWrite, row_name};
use crate::ledger::rows::json::encode;
use crate::ledger::rows::{
    BaselineRow, GrantRow, HeldRepeatRow, PrunedKeyRow, RepeatAnswerRow, Row, RowTable,
    WordedCallsRow,
};
use crate::ledger::{StoreError, StoreResult};
use crate::model::chain::{SealedEvent, Violation, ViolationKind};
use crate::model::digest::Digest;
use crate::model::ids::ActionId;
use crate::model::pruning::{PruneMark, PrunedKey, next_log_digest};
use crate::model::time::Timestamp;
use crate::store::batch::Batch;
use crate::store::snapshot::Snapshot;
use crate::store::writes::Writes;

/// These bound one step, because every gateway waits for its commit.
const MAX_EVENTS: usize = 3000;
const MAX_BYTES: usize = 8 * 1024 * 1024;

/// The events that must be in an archive file before the command is run.
pub struct PruneStep {
    pub events: Vec<SealedEvent>,
    pub command: Prune,
}

/// Plans a step over the oldest events from before `cutoff`. It also looks again at the actions in
/// `revisited`. Returns `None` if there is nothing to do.
///
/// `snapshot` must be [ordered](crate::store::Database::ordered_snapshot).
pub fn plan_step(
    snapshot: &Snapshot,
    cutoff: Timestamp,
    revisited: &[ActionId],
) -> StoreResult<Option<PruneStep>> {
    let from = snapshot.prune_mark()?;
    let mut planner =
        Planner { snapshot, mark: from, removal: Removal::default(), unnamed: HashSet::new() };
    let (events, writes) = planner.apply_oldest(cutoff)?;
    planner.keep_rows(&writes)?;
    let named = named_as_earlier(
        snapshot.list::<HeldRepeatRow>(),
        snapshot.list::<RepeatAnswerRow>(),
        snapshot.list::<WordedCallsRow>(),
    )?;
    for kept in planner.changed_actions(writes, revisited)? {
        planner.keep_or_remove(kept, &named)?;
    }
    let Planner { mark, mut removal, unnamed, .. } = planner;
    if events.is_empty() && removal.actions.is_empty() {
        return Ok(None);
    }
    removal.attachments = unnamed.into_iter().collect();
    Ok(Some(PruneStep { events, command: Prune { from, to: mark, removal: Arc::new(removal) } }))
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    mark: PruneMark,
    removal: Removal,
    /// The `show` fields and undos that nothing will name after this step.
    unnamed: HashSet<Digest>,
}

impl Planner<'_> {
    /// Checks and applies the events. Returns them, with the rows that they change.
    fn apply_oldest(&mut self, cutoff: Timestamp) -> StoreResult<(Vec<SealedEvent>, Writes)> {
        let meta = self.snapshot.meta()?;
        let baseline = Baseline(self.snapshot);
        let mut batch = Batch::on(&baseline);
        let mut events = Vec::new();
        let mut bytes = 0;
        for logged in self.snapshot.events(None, self.mark.through).take(MAX_EVENTS) {
            let (position, sealed) = logged?;
            if bytes >= MAX_BYTES || sealed.open()?.timestamp >= cutoff {
                break;
            }
            if meta.lacks_events_between(self.mark.through, position) {
                let detail = format!("the event after position {} is missing", self.mark.through);
                return Err(Violation::new(ViolationKind::SequenceGap, detail).into());
            }
            let event = batch.reapply::<StoreError>(&sealed, position)?;
            self.mark.through = position;
            self.mark.until = event.timestamp;
            self.mark.log_digest = next_log_digest(self.mark.log_digest, sealed.hash);
            self.unnamed.extend(event.fact.kept_with_effect());
            if event.fact.affects_run_state() {
                self.mark.kept_digest.insert_event(position, sealed.hash);
            } else {
                self.mark.removed += 1;
                self.removal.events.push(RemovedEvent {
                    position,
                    run: event.run_id,
                    sequence: event.sequence,
                });
            }
            bytes += sealed.bytes.len();
            events.push(sealed);
        }
        Ok((events, batch.writes))
    }

    /// Puts every changed row in the baseline, apart from the actions.
    fn keep_rows(&mut self, writes: &Writes) -> StoreResult<()> {
        for (run, head) in &writes.heads {
            self.set::<BaselineRow>(&Section::Heads.name(run), Some(encode(head)?))?;
        }
        for (name, run) in &writes.runs {
            self.set::<BaselineRow>(&Section::Runs.name(name), Some(encode(run)?))?;
        }
        for (table, rows) in writes.rows.tables() {
            for (name, value) in rows {
                let json = value.as_ref().map(|value| value.to_json()).transpose()?;
                self.set::<BaselineRow>(&Section::Rows(table).name(name), json)?;
            }
        }
        Ok(())
    }

    /// Returns the actions that the events changed or that are revisited, as the new baseline has them.
    fn changed_actions(
        &mut self,
        writes: Writes,
        revisited: &[ActionId],
    ) -> StoreResult<Vec<KeptAction>> {
        let baseline = Baseline(self.snapshot);
        let grants = writes.rows.table(RowTable::Grants).values().flatten();
        let granted: HashSet<_> = grants
            .map(|holder| holder.clone().into_typed::<GrantRow>())
            .collect::<StoreResult<_>>()?;
        let known =
            writes.actions.iter().filter(|(_, edit)| edit.before.is_some()).map(|(id, _)| id);
        let mut actions = HashMap::new();
        for id in known.chain(revisited) {
            if let Some(kept) = baseline.get::<KeptAction>(&Section::Actions.name(id))? {
                self.unnamed.extend(kept.attachments());
                actions.insert(kept.action.position, kept);
            }
        }
        for edit in writes.actions.into_values() {
            let action = Arc::unwrap_or_clone(edit.action);
            let (runs, had_grant) = actions
                .remove(&action.position)
                .map(|old| (old.runs, old.has_grant))
                .unwrap_or_default();
            let has_grant = had_grant || granted.contains(&action.id);
            actions.insert(action.position, KeptAction { action, runs, has_grant });
        }
        for (run, position) in writes.run_actions {
            if let Some(kept) = actions.get_mut(&position).filter(|kept| !kept.runs.contains(&run))
            {
                kept.runs.push(run);
            }
        }
        Ok(actions.into_values().collect())
    }

    /// Reduces the action to its key if it has had no later event and is not `named`. No event that is left then
    /// depends on its row, so the baseline can do without it too.
    fn keep_or_remove(&mut self, kept: KeptAction, named: &HashSet<ActionId>) -> StoreResult<()> {
        let name = Section::Actions.name(kept.action.id);
        if kept.can_become_a_key()
            && !named.contains(&kept.action.id)
            && let Some(action) = self.snapshot.action(kept.action.id)?
            && action.version == kept.action.version
            && !is_awaited(&action, &kept.runs, self.snapshot)?
        {
            self.set::<BaselineRow>(&name, None)?;
            self.set::<PrunedKeyRow>(
                &PrunedKeyRow::key_of(&action.identity),
                Some(PrunedKey::of(&action)),
            )?;
            self.removal.actions.push(RemovedAction { action, runs: kept.runs });
            return Ok(());
        }
        for digest in kept.attachments() {
            self.unnamed.remove(&digest);
        }
        self.set::<BaselineRow>(&name, Some(encode(&kept)?))
    }

    /// Writes or deletes a row, and keeps the mark's digest in step. Call this once for each row.
    fn set<R: Row>(&mut self, key: &R::Key, value: Option<R::Value>) -> StoreResult<()> {
        let name = row_name::<R>(key);
        let old = self.snapshot.get::<R>(key)?.as_ref().map(encode).transpose()?;
        let new = value.as_ref().map(encode).transpose()?;
        if old == new {
            return Ok(());
        }
        if let Some(old) = old {
            self.mark.kept_digest.remove(&name, old.as_bytes());
        }
        if let Some(new) = new {
            self.mark.kept_digest.insert(&name, new.as_bytes());
        }
        self.removal.rows.push(RowWrite::new::<R>(key, value));
        Ok(())
    }
}
