//! The rows of plans while one event changes them. An event can touch a row more than once, and the
//! view does not show its own changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::ledger::apply::Change;
use crate::ledger::plans::step::{Lack, TrackedStep};
use crate::ledger::rows::{Lease, LeasesRow, PlanState, PlanStateRow, StepProgressRow};
use crate::ledger::{StoreResult, View};
use crate::model::ids::{ActionType, RunId, Tenant};

pub struct PlanEdit<'a> {
    pub view: &'a dyn View,
    /// Each plan's state as it was stored, and as it is now.
    states: BTreeMap<RunId, (Option<PlanState>, PlanState)>,
    steps: BTreeMap<(RunId, usize), TrackedStep>,
    leases: BTreeMap<ActionType, Vec<Lease>>,
}

impl<'a> PlanEdit<'a> {
    pub fn new(view: &'a dyn View) -> Self {
        Self { view, states: BTreeMap::new(), steps: BTreeMap::new(), leases: BTreeMap::new() }
    }

    pub fn state(&mut self, run: &RunId) -> StoreResult<Option<&mut PlanState>> {
        if !self.states.contains_key(run)
            && let Some(state) = self.view.get::<PlanStateRow>(run)?
        {
            self.states.insert(run.clone(), (Some(state.clone()), state));
        }
        Ok(self.states.get_mut(run).map(|(_, state)| state))
    }

    /// Returns a step in order to change it. Call [`Self::refresh`] afterwards.
    pub fn step(&mut self, run: &RunId, index: usize) -> StoreResult<Option<&mut TrackedStep>> {
        Ok(match self.steps.entry((run.clone(), index)) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                TrackedStep::read(run, index, self.view)?.map(|step| entry.insert(step))
            }
        })
    }

    /// Puts a new plan in the place of the run's old one.
    pub fn replace(&mut self, state: PlanState, steps: Vec<TrackedStep>) {
        let run = state.run.clone();
        self.steps.retain(|(owner, _), _| *owner != run);
        self.steps.extend(steps.into_iter().map(|step| ((run.clone(), step.index()), step)));
        self.states.insert(run, (None, state));
    }

    /// Works out again whether a step is done, and gives up its scopes if it has finished.
    pub fn refresh(&mut self, run: &RunId, index: usize) -> StoreResult<()> {
        let Some(step) = self.step(run, index)? else { return Ok(()) };
        let lack = step.lack();
        let is_done = lack.is_none();
        let is_idle = step.progress.open == 0;
        let can_do_no_more = step.is_full()
            || step.progress.accepted.is_some()
            || matches!(lack, Some(Lack::Repairs));
        let Some(state) = self.state(run)? else { return Ok(()) };
        state.done.set(index, is_done);
        if is_idle && (can_do_no_more || state.closed.contains(index)) {
            self.release(run, index)?;
        }
        Ok(())
    }

    /// Gives a step its scopes, unless it has them.
    pub fn hold(&mut self, run: &RunId, index: usize, tenant: &Tenant) -> StoreResult<()> {
        self.set_holding(run, index, true, |leases, key_prefix| {
            let key_prefix = key_prefix.into();
            leases.push(Lease {
                run: run.clone(),
                step: index,
                tenant: tenant.clone(),
                key_prefix,
            });
        })
    }

    /// Takes a step's scopes from it. Returns the tenant for which it held them, if it did.
    pub fn release(&mut self, run: &RunId, index: usize) -> StoreResult<Option<Tenant>> {
        let mut tenant = None;
        self.set_holding(run, index, false, |leases, _| {
            for own in leases.extract_if(.., |lease| lease.step == index && lease.run == *run) {
                tenant = Some(own.tenant);
            }
        })?;
        Ok(tenant)
    }

    /// If whether the step holds its scopes changes, calls `edit` with the leases and the prefix of each.
    fn set_holding(
        &mut self,
        run: &RunId,
        index: usize,
        is_holding: bool,
        mut edit: impl FnMut(&mut Vec<Lease>, &str),
    ) -> StoreResult<()> {
        let state = self.state(run)?;
        let Some(state) = state.filter(|state| state.holding.contains(index) != is_holding) else {
            return Ok(());
        };
        state.holding.set(index, is_holding);
        let Some(certified) = self.step(run, index)?.map(|step| step.certified.clone()) else {
            return Ok(());
        };
        for effect in &certified.step.effects {
            let leases = match self.leases.entry(effect.action_type.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry
                    .insert(self.view.get::<LeasesRow>(&effect.action_type)?.unwrap_or_default()),
            };
            edit(leases, &effect.key_prefix);
        }
        Ok(())
    }

    pub fn into_changes(self) -> Vec<Change> {
        let changed =
            self.states.into_values().filter(|(before, now)| before.as_ref() != Some(now));
        let states =
            changed.map(|(_, state)| Change::put::<PlanStateRow>(&state.run.clone(), state));
        let steps = (self.steps.into_iter())
            .map(|(key, step)| Change::put::<StepProgressRow>(&key, step.progress));
        let leases = self.leases.into_iter().map(|(action_type, leases)| match leases.is_empty() {
            true => Change::delete::<LeasesRow>(&action_type),
            false => Change::put::<LeasesRow>(&action_type, leases),
        });
        states.chain(steps).chain(leases).collect()
    }
}
