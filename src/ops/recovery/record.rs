//! Recording facts about a run, such as its progress, its findings and the files that it has seen.

use std::collections::BTreeMap;

use super::references::{self, ReferenceError};
use super::restore::{RestoredRun, encode, restore};
use super::workspace::Workspace;
use super::{RunError, RunResult, append, checkpoint};
use crate::model::event::{Event, Fact, Origin};
use crate::model::ids::{Name, RunId};
use crate::model::report::Dependency;
use crate::recovery::state::{Progress, RunState};
use crate::recovery::{cadence, cautions};
use crate::store::Store;

const MAX_STATE_BYTES: usize = 32 * 1024 * 1024;
/// A state that is at its limit may still grow by this much at a time, so that a small fact such as
/// a risk or a retraction can always be recorded.
const GROWTH_ALWAYS_ALLOWED_BYTES: usize = 1024;
const MAX_WARNINGS: usize = 5;

/// The result of recording a batch of facts.
pub struct RecordedBatch {
    /// The sequence of the last fact's event.
    pub sequence: u64,
    /// The run's progress after the batch.
    pub progress: Progress,
    /// What looked wrong in the facts, though they were recorded.
    pub warnings: Vec<String>,
}

/// Why a batch of facts was not recorded. A `location` is the prefix that came with the bad fact.
#[derive(Debug, thiserror::Error)]
enum RecordError {
    #[error("{location}{source} (nothing was recorded)")]
    BadReference { location: String, source: ReferenceError },
    #[error("{location}{excess}; raise it with `progress total=N` (nothing was recorded)")]
    ExceedsTotal { location: String, excess: String },
    #[error("a run's state can be 32 MiB at most; go on in a child run")]
    StateTooLarge,
}

impl From<RecordError> for RunError {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::BadReference { .. } | RecordError::ExceedsTotal { .. } => {
                Self::bad_input(error)
            }
            RecordError::StateTooLarge => Self::refused(error),
        }
    }
}

/// Records all of the facts or none of them, and then takes a checkpoint if one is due.
///
/// Each fact comes with its location in the caller's input, such as `"line 3: "`, which prefixes
/// any error or warning about it.
pub fn record(
    store: &Store,
    workspace: &Workspace,
    run: &RunId,
    origin: Origin,
    located_facts: Vec<(String, Fact)>,
) -> RunResult<RecordedBatch> {
    let snapshot = store.database().snapshot()?;
    let RestoredRun { run: row, head, mut state, mut tail } = restore(&*snapshot, run)?;
    let timestamp = snapshot.now();
    drop(snapshot);
    if !row.is_open() {
        return Err(RunError::closed(run, row.status));
    }

    // Each fact is applied to this copy of the state, so that the next is checked against it.
    let size_before = encode(&state)?.len();
    let mut facts = Vec::new();
    let mut warnings = Vec::new();
    for ((location, mut fact), sequence) in located_facts.into_iter().zip(head.sequence + 1..) {
        if let Err(source) = references::resolve(&mut fact, &state, workspace) {
            return Err(RecordError::BadReference { location, source }.into());
        }
        if warnings.len() < MAX_WARNINGS {
            let cautions = cautions::about(&fact, &state);
            warnings.extend(cautions.map(|caution| format!("{location}{caution}")));
        }
        let event =
            Event { run_id: run.clone(), sequence, prev_hash: None, timestamp, origin, fact };
        let counts_before = counts(&state);
        state.apply(&event);
        if counts(&state) != counts_before
            && let Some(excess) = state.progress.excess()
        {
            return Err(RecordError::ExceedsTotal { location, excess }.into());
        }
        tail.facts += u64::from(event.fact.affects_run_state());
        facts.push(event.fact);
    }
    if encode(&state)?.len() > MAX_STATE_BYTES.max(size_before + GROWTH_ALWAYS_ALLOWED_BYTES) {
        return Err(RecordError::StateTooLarge.into());
    }

    let checkpoint_due = cadence::due(&facts, &state, tail);
    let sequence = append(store, run, origin, facts)?.unwrap_or(head.sequence);
    if let Some(trigger) = checkpoint_due {
        // A failure is ignored, because the facts are already durable and the caller would record
        // them again. The next batch tries the checkpoint anew.
        let _ = checkpoint::take(store, run, trigger, None);
    }
    Ok(RecordedBatch { sequence, progress: state.progress, warnings })
}

/// Returns how many units of work are finished, and how many there are in all.
fn counts(state: &RunState) -> (u64, Option<u64>) {
    (state.progress.finished(), state.progress.total)
}

/// Records the version of each dependency that the run does not yet have at that version.
pub fn declare_versions(
    store: &Store,
    run: &RunId,
    origin: Origin,
    versions: &BTreeMap<Name, String>,
) -> RunResult<()> {
    if versions.is_empty() {
        return Ok(());
    }
    let state = restore(&*store.database().snapshot()?, run)?.state;
    let facts = versions
        .iter()
        .filter_map(|(resource, version)| changed_dependency(&state, resource, version))
        .map(Fact::DependencyDeclared)
        .collect();
    append(store, run, origin, facts)?;
    Ok(())
}

/// Returns the dependency at `version`, unless the state has that as its version or its checksum.
fn changed_dependency(state: &RunState, resource: &Name, version: &str) -> Option<Dependency> {
    let version = Some(version.to_owned());
    let Some(known) = state.external_dependencies.get(resource).cloned() else {
        let resource = resource.clone();
        return Some(Dependency { resource, kind: None, version, checksum: None, path: None });
    };
    if known.version == version || known.checksum == version {
        return None;
    }
    // A checksum that was measured from a file is kept. Any other belonged to the old version.
    let checksum = known.checksum.filter(|_| known.path.is_some());
    Some(Dependency { version, checksum, ..known })
}
