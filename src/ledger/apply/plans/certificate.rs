//! How a certificate turns a run's proposal into the rows of a plan in force.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::edit::PlanEdit;
use super::observation_digest;
use crate::ledger::apply::Change;
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::plans::step::TrackedStep;
use crate::ledger::rows::{
    CertificateRow, CertifiedStep, Count, ObservationRow, PlanState, PrefixName, PrefixRow,
    ProposalRow, SealedPlan, StepIndexRow, StepProgress, StepProgressRow, StepRow, Watched,
};
use crate::ledger::{StoreResult, View};
use crate::model::event::Event;
use crate::model::ids::{Name, RunId};
use crate::model::plan::{CarriedCount, Certificate, Plan, StepSet};

/// A step that is the same as in the old plan keeps its verdicts, its failures and its scopes, and stays
/// closed. Each count starts at what the certificate carries, and the events that follow the certificate count the earlier effects again.
pub fn certify(
    event: &Event,
    certificate: &Certificate,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let Some(plan) = view.get::<ProposalRow>(run)?.map(|proposal| proposal.plan) else {
        return Ok(Vec::new());
    };
    let (old, was_closed) =
        CertifiedPlan::own(run, view)?.map(|old| (old.steps, old.state.closed)).unwrap_or_default();
    let mut edit = PlanEdit::new(view);
    let mut old_by_id = HashMap::new();
    for step in &old {
        old_by_id.insert(&step.step().id, (step, edit.release(run, step.index())?));
    }
    let watched = watched_evidence(run, &plan, view)?;

    let mut steps = Vec::new();
    let mut still_holding = Vec::new();
    let mut closed = StepSet::default();
    for (index, (step, ancestors)) in plan.steps.iter().zip(plan.ancestors()).enumerate() {
        let same = old_by_id.remove(&step.id).filter(|(old, _)| old.step() == step);
        let evidence =
            step.observation.as_ref().and_then(|own| watched.get(&own.id)?.evidence.as_ref());
        let progress = StepProgress {
            counts: vec![Count::default(); step.effects.len()],
            open: 0,
            observed: evidence.map(observation_digest),
            ..same.as_ref().map(|(old, _)| old.progress.clone()).unwrap_or_default()
        };
        let is_finished =
            |old: &TrackedStep| was_closed.contains(old.index()) && old.lack().is_none();
        closed.set(index, same.as_ref().is_some_and(|(old, _)| is_finished(old)));
        still_holding.extend(same.and_then(|(_, tenant)| Some((index, tenant?))));
        let is_high_risk = certificate.high_risk.contains(index);
        let certified =
            Arc::new(CertifiedStep { index, step: step.clone(), ancestors, is_high_risk });
        steps.push(TrackedStep { certified, progress });
    }

    for &CarriedCount { step, effect, completed } in &certificate.carried {
        if let Some(count) = steps.get_mut(step).and_then(|own| own.progress.counts.get_mut(effect))
        {
            count.spent = count.spent.saturating_add(completed);
            count.completed = count.spent;
        }
    }

    let mut changes = deletions(run, &old);
    changes.extend(lookup_rows(run, &steps));
    changes.extend(
        watched.into_iter().map(|(id, row)| Change::put::<ObservationRow>(&(run.clone(), id), row)),
    );
    let sealed = SealedPlan {
        goal: plan.goal.clone(),
        certificate: certificate.clone(),
        certified_at: event.timestamp,
    };
    changes
        .extend([Change::put::<CertificateRow>(run, sealed), Change::delete::<ProposalRow>(run)]);
    let state = PlanState {
        run: run.clone(),
        version: certificate.version,
        lease_ms: certificate.lease_ms,
        done: steps.iter().filter(|step| step.lack().is_none()).map(TrackedStep::index).collect(),
        closed,
        holding: StepSet::default(),
    };
    edit.replace(state, steps);
    for (index, tenant) in still_holding {
        edit.hold(run, index, &tenant)?;
    }
    changes.extend(edit.into_changes());
    Ok(changes)
}

/// Returns the evidence that the plan's steps rest on, with what the old plan has seen of it.
fn watched_evidence(
    run: &RunId,
    plan: &Plan,
    view: &dyn View,
) -> StoreResult<BTreeMap<Name, Watched>> {
    let mut watched = BTreeMap::<Name, Watched>::new();
    for (index, step) in plan.steps.iter().enumerate() {
        let Some(observation) = &step.observation else { continue };
        let old = view.get::<ObservationRow>(&(run.clone(), observation.id.clone()))?;
        let row = watched.entry(observation.id.clone()).or_default();
        row.steps.push(index);
        row.evidence = old.and_then(|old| old.evidence);
    }
    Ok(watched)
}

/// Returns the rows that hold the steps, and by which they are found.
fn lookup_rows(run: &RunId, steps: &[TrackedStep]) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
    for tracked in steps {
        let index = tracked.index();
        changes.push(Change::put::<StepRow>(&(run.clone(), index), tracked.certified.clone()));
        changes.push(Change::put::<StepIndexRow>(&(run.clone(), tracked.step().id.clone()), index));
        for (place, effect) in tracked.step().effects.iter().enumerate() {
            by_prefix
                .entry((&effect.action_type, &effect.key_prefix))
                .or_default()
                .push((index, place));
        }
    }
    for ((action_type, prefix), slots) in by_prefix {
        changes.push(Change::put::<PrefixRow>(
            &(run.clone(), PrefixName::new(action_type, prefix)),
            slots,
        ));
    }
    changes
}

fn deletions(run: &RunId, old: &[TrackedStep]) -> Vec<Change> {
    let mut changes = Vec::new();
    for tracked in old {
        let step = tracked.step();
        let key = (run.clone(), tracked.index());
        changes.push(Change::delete::<StepRow>(&key));
        changes.push(Change::delete::<StepProgressRow>(&key));
        changes.push(Change::delete::<StepIndexRow>(&(run.clone(), step.id.clone())));
        for effect in &step.effects {
            let name = PrefixName::new(&effect.action_type, &effect.key_prefix);
            changes.push(Change::delete::<PrefixRow>(&(run.clone(), name)));
        }
        if let Some(observation) = &step.observation {
            changes.push(Change::delete::<ObservationRow>(&(run.clone(), observation.id.clone())));
        }
    }
    changes
}
