//! Certified plans. Under one, a run's effects happen only in the agreed order.
//!
//! 1. [`certify`] takes a proposal, gathers its roles, and puts it in force. [`earlier`] counts what
//!    the run has done by then.
//! 2. [`admission`] finds the step that a new effect falls in, and [`leases`] keeps overlapping steps
//!    apart. Both run in the commit that sends.
//! 3. [`judge`] records verdicts on a step's work and on its observation.
//! 4. [`step`] says what a step still lacks, and [`status`] tells that of a whole plan.
//!
//! `apply::plans` keeps the rows in step with the log. A row that ought to exist may be absent in a
//! rehearsal on PostgreSQL, so its absence refuses an effect and is never an error.

pub mod admission;
pub mod certify;
pub mod earlier;
pub mod judge;
mod leases;
pub mod status;
pub mod step;

use std::collections::{BTreeMap, BTreeSet};

use self::step::TrackedStep;
use super::rows::{
    CertificateRow, ObservationRow, PlanState, PlanStateRow, SealedPlan, StepProgressRow, StepRow,
};
use super::{StoreResult, View};
use crate::model::digest::Digest;
use crate::model::ids::{Name, RunId, StepId};
use crate::model::plan::FileSet;
use crate::model::report::Evidence;

/// Returns the state of the plan that a run's effects fall under: its own, or else its nearest
/// ancestor's.
pub fn governing(run: &RunId, view: &dyn View) -> StoreResult<Option<PlanState>> {
    let mut run = run.clone();
    loop {
        if let Some(state) = view.get::<PlanStateRow>(&run)? {
            return Ok(Some(state));
        }
        match view.run(&run)?.and_then(|row| row.parent_run_id) {
            Some(parent) => run = parent,
            None => return Ok(None),
        }
    }
}

/// All of a plan in force.
pub struct CertifiedPlan {
    pub state: PlanState,
    pub sealed: SealedPlan,
    /// The steps, by index.
    pub steps: Vec<TrackedStep>,
    /// The evidence that steps rest on, as far as the agent has recorded it.
    pub observations: BTreeMap<Name, Evidence>,
}

impl CertifiedPlan {
    /// Reads the plan that a run's effects fall under.
    pub fn governing(run: &RunId, view: &dyn View) -> StoreResult<Option<Self>> {
        governing(run, view)?.map_or(Ok(None), |state| Self::own(&state.run, view))
    }

    /// Reads the plan that was certified for this very run.
    pub fn own(run: &RunId, view: &dyn View) -> StoreResult<Option<Self>> {
        let Some(state) = view.get::<PlanStateRow>(run)? else { return Ok(None) };
        let certified = view.list_group::<StepRow, _, _>(run)?;
        let progress = view.list_group::<StepProgressRow, _, _>(run)?;
        let track = |(certified, progress)| TrackedStep { certified, progress };
        let steps = certified.into_iter().zip(progress).map(track).collect();
        let watched = view.list_group::<ObservationRow, _, _>(run)?.into_iter();
        let recorded = watched.filter_map(|watched| watched.evidence);
        let observations =
            recorded.map(|evidence| (evidence.evidence_id.clone(), evidence)).collect();
        Ok(view.get::<CertificateRow>(run)?.map(|sealed| Self {
            state,
            sealed,
            steps,
            observations,
        }))
    }

    pub fn step(&self, id: &StepId) -> Option<&TrackedStep> {
        self.steps.iter().find(|tracked| tracked.step().id == *id)
    }

    /// Returns the files that those of `steps` which are accepted were accepted on.
    pub fn files_behind<'a>(&self, steps: impl IntoIterator<Item = &'a TrackedStep>) -> FileQuery {
        let accepted = steps.into_iter().filter(|tracked| tracked.progress.accepted.is_some());
        self.query(accepted.map(|tracked| tracked.step().files.clone()).collect())
    }

    pub fn query(&self, sets: BTreeSet<FileSet>) -> FileQuery {
        FileQuery { directory: self.sealed.certificate.directory.clone(), sets }
    }
}

/// The files that somebody must hash, since the ledger's rules read nothing but rows.
#[derive(Clone, Debug)]
pub struct FileQuery {
    /// See [`Certificate::directory`](crate::model::plan::Certificate::directory).
    pub directory: Option<String>,
    pub sets: BTreeSet<FileSet>,
}

/// The answer to a [`FileQuery`]: each set's digest, or why it has none.
pub type MeasuredFiles = BTreeMap<FileSet, Result<Digest, String>>;
