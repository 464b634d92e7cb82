//! Importing a ledger of the Python CONTINUUM, so that the effects that it performed stay blocked.
//!
//! First [`read`] reads and checks the whole SQLite file, and writes nothing. Then [`import`] writes
//! it in parts. Each part records how far into its run it reaches, so an import that is run again
//! writes only what is missing.

mod actions;
mod error;
mod reading;
mod source;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

pub use self::error::SourceError;
use self::reading::PythonRun;
pub use self::reading::{PythonLedger, read};
use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::python::import::{ImportPart, ImportScopes, PartStart};
use crate::model::action::Status;
use crate::model::chain::Head;
use crate::model::ids::{ActionType, RunId};
use crate::model::run::{ImportMark, Run, Trigger};
use crate::ops::recovery::{RunError, RunResult, checkpoint};
use crate::store::{ProgressReporter, Snapshot, Store};

const EVENTS_PER_PART: u64 = MAX_ACTIONS_PER_COMMAND as u64;
const SCOPES_PER_EVENT: usize = 1000;

/// What one import added. It does not count what an earlier import had already written.
#[derive(Default, Serialize)]
pub struct ImportReport {
    pub runs: Vec<RunId>,
    /// How many of the Python ledger's events were covered.
    pub events: u64,
    pub facts: u64,
    pub actions: u64,
    /// How many of the imported actions have an unknown outcome.
    pub unknown: u64,
}

/// Why a Python ledger does not fit with the runs that this ledger has.
#[derive(Debug, thiserror::Error)]
enum ImportConflict {
    #[error("the run '{0}' changed here during the import; run it again")]
    ChangedMeanwhile(RunId),
    #[error(
        "nothing was imported, since its run '{source_id}' is here already as '{name}'; use the same --prefix as then"
    )]
    ImportedUnderOtherName { source_id: String, name: RunId },
    #[error("nothing was imported, since two of its runs would be '{0}' here")]
    DuplicateName(RunId),
    #[error(
        "nothing was imported, since a run '{0}' was imported from another file, or from a later copy of this one. To keep both, add --prefix old-"
    )]
    OtherHistory(RunId),
    #[error(
        "nothing was imported, since a run '{0}' is here already. To keep both, add --prefix old-"
    )]
    NameTaken(RunId),
}

impl From<ImportConflict> for RunError {
    fn from(conflict: ImportConflict) -> Self {
        Self::refused(conflict)
    }
}

/// Writes whatever this ledger does not yet have of a Python ledger.
pub fn import(
    store: &Store,
    python: &PythonLedger,
    progress: &dyn ProgressReporter,
) -> RunResult<ImportReport> {
    let existing_rows = find_earlier_imports(&*store.database().snapshot()?, python)?;
    import_scopes(store, python)?;
    progress.begin("importing runs", Some(python.runs.len() as u64));
    let mut report = ImportReport::default();
    for (run, existing) in python.runs.iter().zip(existing_rows) {
        import_run(store, run, existing.as_ref(), &mut report)?;
        progress.advance(1);
    }
    Ok(report)
}

/// Records which runs have actions of each type. The Python CONTINUUM kept only a hash of each key,
/// which may include the run's name, so a later lookup must try the key with each of these names.
fn import_scopes(store: &Store, python: &PythonLedger) -> RunResult<()> {
    let mut scopes_by_type = BTreeMap::<&ActionType, Vec<String>>::new();
    for run in &python.runs {
        let action_types: HashSet<_> =
            run.actions.iter().map(|history| &history.carried.action_type).collect();
        for action_type in action_types {
            scopes_by_type.entry(action_type).or_default().push(run.source_id.clone());
        }
    }
    for (action_type, scopes) in scopes_by_type {
        for scopes in scopes.chunks(SCOPES_PER_EVENT) {
            let action_type = action_type.clone();
            store.run_blocking(ImportScopes { action_type, scopes: scopes.into() })?;
        }
    }
    Ok(())
}

/// Writes the missing parts of one run, and adds them to the report.
fn import_run(
    store: &Store,
    run: &PythonRun,
    existing: Option<&Run>,
    report: &mut ImportReport,
) -> RunResult<()> {
    let parts = missing_parts(run, existing);
    if !parts.is_empty() {
        report.runs.push(run.run.clone());
    }
    let mut facts = 0;
    for (events, part) in parts {
        let unknown = part.actions.iter().filter(|action| action.status == Status::Unknown);
        report.unknown += unknown.count() as u64;
        report.actions += part.actions.len() as u64;
        report.events += events;
        facts += part.facts.len() as u64;
        let is_written = store.run_blocking(part)?;
        if !is_written {
            return Err(ImportConflict::ChangedMeanwhile(run.run.clone()).into());
        }
    }
    report.facts += facts;
    // Without a checkpoint, every later read of a long run would fold all of its facts.
    if facts > EVENTS_PER_PART {
        checkpoint::take(store, &run.run, Trigger::Recovery, Some("imported".into()))?;
    }
    Ok(())
}

/// Returns, for each Python run, the row that this ledger has under its name. Fails unless every such
/// row is an earlier import of the same history, and no history was imported under another name.
fn find_earlier_imports(snapshot: &Snapshot, python: &PythonLedger) -> RunResult<Vec<Option<Run>>> {
    let mut imports_by_source = HashMap::<String, Vec<(RunId, Head)>>::new();
    for row in snapshot.runs() {
        let row = row?;
        if let Some(ImportMark { source_run_id, through: Some(head) }) = row.imported {
            imports_by_source.entry(source_run_id).or_default().push((row.run_id, head));
        }
    }
    let mut names = HashSet::new();
    let mut rows = Vec::new();
    for run in &python.runs {
        let existing = snapshot.run(&run.run)?;
        for (name, head) in imports_by_source.get(&run.source_id).into_iter().flatten() {
            if *name != run.run && run.has_event(*head) {
                let source_id = run.source_id.clone();
                let name = name.clone();
                return Err(ImportConflict::ImportedUnderOtherName { source_id, name }.into());
            }
        }
        if !names.insert(&run.run) {
            return Err(ImportConflict::DuplicateName(run.run.clone()).into());
        }
        if let Some(existing) = &existing {
            check_same_history(run, existing)?;
        }
        rows.push(existing);
    }
    Ok(rows)
}

/// Checks that an existing run was imported from `run`, when `run` had the same events or fewer.
fn check_same_history(run: &PythonRun, existing: &Run) -> Result<(), ImportConflict> {
    let Some(imported) = &existing.imported else {
        return Err(ImportConflict::NameTaken(run.run.clone()));
    };
    let is_same = imported.source_run_id == run.source_id
        && imported.through.is_none_or(|head| run.has_event(head));
    if !is_same {
        return Err(ImportConflict::OtherHistory(run.run.clone()));
    }
    Ok(())
}

/// Returns the parts of a run that are still to be written, each with the number of Python events
/// that it covers. An action goes in the part that covers its latest event.
fn missing_parts(run: &PythonRun, existing: Option<&Run>) -> Vec<(u64, ImportPart)> {
    let imported_through = |sequence| ImportMark {
        source_run_id: run.source_id.clone(),
        through: run.head_at(sequence),
    };
    let end = run.hashes.len() as u64;
    let already_imported =
        existing.and_then(|row| row.imported.as_ref()?.through).map_or(0, |head| head.sequence);

    let mut actions: Vec<_> =
        run.actions.iter().filter(|history| history.last_sequence > already_imported).collect();
    actions.sort_by_key(|history| history.last_sequence);
    let mut actions = actions.into_iter().peekable();
    let mut facts =
        run.facts.iter().filter(|(sequence, _)| *sequence > already_imported).peekable();
    let mut opening = existing.is_none().then(|| run.opening.clone());
    let mut ending = run.ending.clone().filter(|_| existing.is_none_or(Run::is_open));

    let mut parts = Vec::new();
    let mut done = already_imported;
    while done < end || opening.is_some() || ending.is_some() {
        let through = (done + EVENTS_PER_PART).min(end);
        let mut part = ImportPart {
            run: run.run.clone(),
            begins: match opening.take() {
                Some(opening) => PartStart::Run(opening),
                None => PartStart::After(imported_through(done)),
            },
            facts: Vec::new(),
            actions: Vec::new(),
            reaches: imported_through(through),
        };
        while let Some((_, fact)) = facts.next_if(|(sequence, _)| *sequence <= through) {
            part.facts.push(fact.clone());
        }
        if through == end {
            part.facts.extend(ending.take());
        }
        while let Some(history) = actions.next_if(|history| history.last_sequence <= through) {
            part.actions.push(history.carried.clone());
        }
        parts.push((through - done, part));
        done = through;
    }
    parts
}
