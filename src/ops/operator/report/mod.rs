//! A report: what a run and its descendants did, in order.
//!
//! It is read from the log and not from the actions' rows, because a key that may be repeated has
//! one row for many effects, and that row may since have moved to another run.

mod totals;

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;

pub use self::totals::TypeTotal;
use crate::ledger::actions::doubt::current;
use crate::ledger::plans::status::PlanStatus;
use crate::ledger::{StoreError, StoreResult};
use crate::model::action::{Settlement, Status, Verdict};
use crate::model::approval::PreviewField;
use crate::model::cap::Charge;
use crate::model::digest::Digest;
use crate::model::event::{Event, Fact};
use crate::model::ids::{ActionId, ActionType, Key, RunId};
use crate::model::text::clipped;
use crate::model::time::Timestamp;
use crate::model::undo::undone_by;
use crate::ops::plans::{PlanStatusInputs, ReadPlan};
use crate::store::Snapshot;

const MAX_KEY_CHARS: usize = 32;

/// The values of a route's `show` fields, by name.
pub type Shown = IndexMap<String, String>;

#[derive(Serialize)]
pub struct Report {
    pub run_id: RunId,
    pub effects: Vec<ReportedEffect>,
    pub totals: Vec<TypeTotal>,
    /// Effects from before this time may have been pruned, and are then missing from the report.
    pub pruned_until: Option<Timestamp>,
    /// The certified plan that the run is under.
    pub plan: Option<PlanStatus>,
}

/// One effect that was performed or tried. `docs/reference/reports.md` describes each field.
#[derive(Clone, Serialize)]
pub struct ReportedEffect {
    pub time: Timestamp,
    pub action_id: ActionId,
    pub action_type: ActionType,
    pub key: Key,
    pub run_id: RunId,
    pub status: Status,
    pub shown: Shown,
    pub external_id: Option<String>,
    /// For an undo, the action that it reverses.
    pub undoes: Option<ActionId>,
    pub charges: Vec<Charge>,
    /// The gateway's attempt that began the effect, or 0 if the agent performed it.
    #[serde(skip)]
    attempt: u32,
    /// Whether the action's row is still about this effect, and not about a later one of its key.
    #[serde(skip)]
    pub is_latest: bool,
}

impl ReportedEffect {
    /// Returns the key, cut short if it is long, as one with a fingerprint is.
    pub fn short_key(&self) -> Cow<'_, str> {
        clipped(self.key.as_str(), MAX_KEY_CHARS)
    }

    pub fn details(&self) -> String {
        match self.undoes {
            Some(original) => format!("undoes {original}"),
            None => in_one_line(&self.shown),
        }
    }
}

/// Reads the `show` fields that a dispatch has kept.
pub fn shown(snapshot: &Snapshot, digest: Option<Digest>) -> StoreResult<Shown> {
    let fields: Vec<PreviewField> = match snapshot.json_attachment(digest)? {
        None if digest.is_some() => return Ok([("show".into(), "(damaged)".into())].into()),
        fields => fields.unwrap_or_default(),
    };
    Ok(fields.into_iter().map(|field| (field.name, field.value)).collect())
}

/// Writes fields as `to=a@example.com subject="Hello there"`. A value that could pass for more
/// fields is quoted.
pub fn in_one_line<'a>(fields: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let pair = |(name, value): (&String, &String)| match value.contains([' ', '=', '"']) {
        true => format!("{name}={}", serde_json::Value::from(value.as_str())),
        false => format!("{name}={value}"),
    };
    fields.into_iter().map(pair).collect::<Vec<_>>().join(" ")
}

pub fn of_run(
    snapshot: &Snapshot,
    run: &RunId,
    inputs: PlanStatusInputs<'_>,
) -> StoreResult<Report> {
    let effects = effects_of(snapshot, run)?;
    let pruned_until = pruned_until(snapshot, run)?;
    let totals = totals::of(&effects, inputs.policy);
    let plan = ReadPlan::governing(run, snapshot)?.map(|plan| plan.status(inputs));
    Ok(Report { run_id: run.clone(), effects, totals, pruned_until, plan })
}

/// Returns the time of the newest pruned event, if the run began before that. Its descendants began
/// later than it did, so none of theirs is pruned otherwise.
pub fn pruned_until(snapshot: &Snapshot, run: &RunId) -> StoreResult<Option<Timestamp>> {
    snapshot.pruned_head(run)?.map(|_| Ok(snapshot.prune_mark()?.until)).transpose()
}

/// Tells a person that a list of effects is not whole.
pub fn pruning_note(until: Timestamp) -> String {
    format!(
        "effects from before {until} have been pruned: they may be missing here, and cannot be undone; their keys stay taken"
    )
}

/// Lists the effects of a run and its descendants, oldest first.
pub fn effects_of(snapshot: &Snapshot, run: &RunId) -> StoreResult<Vec<ReportedEffect>> {
    let mut all = Vec::new();
    let mut unread = vec![run.clone()];
    while let Some(run) = unread.pop() {
        let mut reader = ChainReader { snapshot, effects: Vec::new(), latest: HashMap::new() };
        for event in snapshot.events(Some(&run), 0) {
            let event = event?.1.open().map_err(StoreError::from)?;
            if let Fact::ChildStarted { child_run_id } | Fact::RunForked { child_run_id, .. } =
                &event.fact
            {
                unread.push(child_run_id.clone());
            }
            reader.read(&event)?;
        }
        all.extend(reader.finish(&run)?);
    }
    all.sort_by_key(|effect| effect.time);
    Ok(all)
}

/// Gathers the effects in one run's chain.
struct ChainReader<'a> {
    snapshot: &'a Snapshot,
    effects: Vec<ReportedEffect>,
    /// For each action, the index of its latest effect, and whether sending it again is harmless.
    latest: HashMap<ActionId, (usize, bool)>,
}

impl ChainReader<'_> {
    fn read(&mut self, event: &Event) -> StoreResult<()> {
        let (id, status, receipt) = match &event.fact {
            Fact::ActionDispatched(step) => {
                let sent = &step.change;
                let begun = Begun {
                    attempt: sent.attempt,
                    status: Status::InFlight,
                    shown: sent.shown,
                    charges: &sent.charges,
                };
                return self.begin(event, step.action_id, begun, sent.repeatable);
            }
            Fact::ActionClaimed(step) if !step.change.routed => {
                let begun = Begun {
                    attempt: 0,
                    status: Status::Unknown,
                    shown: None,
                    charges: &step.change.charges,
                };
                return self.begin(event, step.action_id, begun, false);
            }
            Fact::ActionSettled(step) => {
                let status = match step.change.outcome {
                    Settlement::Completed => Status::Completed,
                    Settlement::Failed => Status::Failed,
                    Settlement::Retry => Status::Started,
                    Settlement::Unknown => Status::Unknown,
                };
                (step.action_id, status, &step.change.external_id)
            }
            Fact::ActionResolved(step) => {
                let status = match step.change.verdict {
                    Verdict::Occurred => Status::Completed,
                    Verdict::NotOccurred => Status::Failed,
                    Verdict::Compensated => Status::Compensated,
                };
                (step.action_id, status, &step.change.external_id)
            }
            Fact::ActionReported(step) => {
                (step.action_id, step.change.status, &step.change.external_id)
            }
            Fact::ActionDoubted(step) => (step.action_id, Status::Unknown, &None),
            Fact::ActionWithdrawn(step) => (step.action_id, Status::Failed, &None),
            Fact::ActionGated(step) if step.change.deadline.is_some() => {
                (step.action_id, Status::Unknown, &None)
            }
            _ => return Ok(()),
        };
        if let Some(&(index, _)) = self.latest.get(&id) {
            let effect = &mut self.effects[index];
            effect.status = status;
            effect.external_id = receipt.clone().or(effect.external_id.take());
        }
        Ok(())
    }

    fn begin(
        &mut self,
        event: &Event,
        id: ActionId,
        begun: Begun<'_>,
        is_repeatable: bool,
    ) -> StoreResult<()> {
        // A resend is the effect that is already listed.
        let is_in_doubt =
            |&(index, repeats): &(usize, bool)| self.effects[index].status.holds_key() && !repeats;
        if self.latest.get(&id).is_some_and(is_in_doubt) {
            return Ok(());
        }
        let Some(action) = self.snapshot.action(id)? else { return Ok(()) };
        let effect = ReportedEffect {
            time: event.timestamp,
            action_id: id,
            undoes: undone_by(&action.identity).map(|(original, _)| original),
            action_type: action.identity.action_type,
            key: action.identity.key,
            run_id: event.run_id.clone(),
            status: begun.status,
            shown: shown(self.snapshot, begun.shown)?,
            external_id: None,
            charges: begun.charges.into(),
            attempt: begun.attempt,
            is_latest: false,
        };
        self.latest.insert(id, (self.effects.len(), is_repeatable));
        self.effects.push(effect);
        Ok(())
    }

    /// Brings each action's latest effect up to date with its row, which also knows of lapses and of
    /// what other runs have resent.
    fn finish(mut self, run: &RunId) -> StoreResult<Vec<ReportedEffect>> {
        let mut resent_for_others = Vec::new();
        for (id, &(index, _)) in &self.latest {
            let Some(action) = current(*id, self.snapshot, self.snapshot.now())? else { continue };
            let effect = &mut self.effects[index];
            if action.run_id != *run {
                // A resend leaves the action with the run that first sent it, whose effect it is.
                let is_resend = action.resends > 0
                    && action.attempt.saturating_sub(action.resends) < effect.attempt;
                // The later send could begin only once this one had ended.
                if effect.status == Status::InFlight {
                    effect.status = Status::Unknown;
                }
                resent_for_others.extend((is_resend && !action.repeatable).then_some(index));
                continue;
            }
            if effect.status.holds_key() {
                effect.status = if action.is_in_doubt() { Status::Unknown } else { action.status };
                effect.external_id = action.external_id.clone();
            }
            effect.is_latest = effect.status == action.status || action.is_in_doubt();
        }
        // An attempt that was throttled or never left is no effect at all.
        let effects = self.effects.into_iter().enumerate();
        let effects = effects.filter(|(_, effect)| effect.status != Status::Started);
        Ok(effects
            .filter(|(index, _)| !resent_for_others.contains(index))
            .map(|(_, effect)| effect)
            .collect())
    }
}

/// What the event that begins an effect says of it.
struct Begun<'a> {
    attempt: u32,
    status: Status,
    shown: Option<Digest>,
    charges: &'a [Charge],
}
