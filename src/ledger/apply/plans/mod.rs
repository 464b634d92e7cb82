//! How events change the rows of plans. An event of a run that has no plan changes none.

mod certificate;
mod edit;
mod effects;

use std::sync::Arc;

pub use self::certificate::certify;
use self::edit::PlanEdit;
pub use self::effects::follow;
use super::Change;
use crate::ledger::plans::governing;
use crate::ledger::rows::{
    ObservationRow, PlanState, Proposal, ProposalRow, StepIndexRow, StepProgress,
};
use crate::ledger::{StoreResult, View};
use crate::model::approval::Vote;
use crate::model::digest::Digest;
use crate::model::event::Event;
use crate::model::ids::{Name, RunId, StepId};
use crate::model::plan::{Finding, Method, Plan, StepVerdict};
use crate::model::report::{Evidence, PlanStep, StepStatus};

pub fn propose(event: &Event, digest: Digest, plan: &Arc<Plan>) -> Vec<Change> {
    let proposal = Proposal { digest, plan: plan.clone(), origin: event.origin, votes: Vec::new() };
    vec![Change::put::<ProposalRow>(&event.run_id, proposal)]
}

pub fn endorse(run: &RunId, vote: &Vote, view: &dyn View) -> StoreResult<Vec<Change>> {
    let Some(mut proposal) = view.get::<ProposalRow>(run)? else { return Ok(Vec::new()) };
    proposal.votes.retain(|earlier| earlier.operator != vote.operator);
    proposal.votes.push(vote.clone());
    Ok(vec![Change::put::<ProposalRow>(run, proposal)])
}

pub fn judge(run: &RunId, verdict: &StepVerdict, view: &dyn View) -> StoreResult<Vec<Change>> {
    let index = view.get::<StepIndexRow>(&(run.clone(), verdict.step.clone()))?;
    edit_steps(run, index, view, |progress| {
        let kept = Some(Box::new(verdict.clone()));
        progress.revision += 1;
        match verdict.finding {
            Finding::Passed => {
                progress.accepted = kept;
                progress.submissions = 0;
            }
            Finding::Failed => {
                progress.accepted = None;
                progress.submissions = 0;
                progress.failures += 1;
            }
            Finding::Retry => progress.retries += 1,
            Finding::Verified | Finding::Unverified | Finding::Contested => progress.checked = kept,
        }
    })
}

/// Notes the steps that the agent has reported done. That asks for their acceptance, and passes none.
pub fn submit(run: &RunId, reported: &[PlanStep], view: &dyn View) -> StoreResult<Vec<Change>> {
    let Some(PlanState { ref run, .. }) = governing(run, view)? else { return Ok(Vec::new()) };
    let mut indexes = Vec::new();
    for step in reported.iter().filter(|step| step.status == StepStatus::Done) {
        if let Ok(id) = StepId::read(step.id.as_str()) {
            indexes.extend(view.get::<StepIndexRow>(&(run.clone(), id))?);
        }
    }
    edit_steps(run, indexes, view, |progress| {
        progress.submissions = progress.submissions.saturating_add(1);
    })
}

/// Reopens the steps that rest on evidence which has changed. `evidence` is `None` if it is retracted.
pub fn observe(
    run: &RunId,
    id: &Name,
    evidence: Option<&Evidence>,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let Some(PlanState { ref run, .. }) = governing(run, view)? else { return Ok(Vec::new()) };
    let key = (run.clone(), id.clone());
    let watched = view.get::<ObservationRow>(&key)?;
    let Some(mut watched) = watched.filter(|watched| watched.evidence.as_ref() != evidence) else {
        return Ok(Vec::new());
    };
    watched.evidence = evidence.cloned();
    let digest = evidence.map(observation_digest);
    let mut changes = edit_steps(run, watched.steps.iter().copied(), view, |progress| {
        progress.revision += 1;
        progress.observed = digest;
        // The agent cannot get round a person's objection by recording the evidence in other words.
        progress.checked.take_if(|verdict| {
            (verdict.finding, verdict.evidence.method) != (Finding::Contested, Method::Review)
        });
        progress.accepted = None;
    })?;
    changes.push(Change::put::<ObservationRow>(&key, watched));
    Ok(changes)
}

fn observation_digest(evidence: &Evidence) -> Digest {
    Digest::of(serde_json::json!(evidence).to_string().as_bytes())
}

/// A closed run drops its proposal, and the scopes in which it has no effect in doubt.
pub fn close(run: &RunId, view: &dyn View) -> StoreResult<Vec<Change>> {
    let mut edit = PlanEdit::new(view);
    let holding = edit.state(run)?.map(|state| state.holding.clone()).unwrap_or_default();
    for index in holding.iter() {
        if edit.step(run, index)?.is_some_and(|step| step.progress.open == 0) {
            edit.release(run, index)?;
        }
    }
    let mut changes = edit.into_changes();
    changes.extend(view.get::<ProposalRow>(run)?.map(|_| Change::delete::<ProposalRow>(run)));
    Ok(changes)
}

fn edit_steps(
    run: &RunId,
    indexes: impl IntoIterator<Item = usize>,
    view: &dyn View,
    change: impl Fn(&mut StepProgress),
) -> StoreResult<Vec<Change>> {
    let mut edit = PlanEdit::new(view);
    for index in indexes {
        if let Some(step) = edit.step(run, index)? {
            change(&mut step.progress);
        }
        edit.refresh(run, index)?;
    }
    Ok(edit.into_changes())
}
