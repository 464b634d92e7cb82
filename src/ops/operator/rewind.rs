//! Rewinding a run: taking its state, and the files that it has observed, back to an earlier point.
//!
//! The ledger of actions is never rewound. What was sent stays sent, and its key stays used.

use std::str::FromStr;

use serde::Serialize;

use super::unresolved::check_resolved;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, Name, RunId};
use crate::model::run::Trigger;
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::restore::{history, state_at};
use crate::ops::recovery::workspace::{Workspace, WorkspaceError};
use crate::ops::recovery::{RunError, RunResult, append, checkpoint};
use crate::recovery::rewind::{FileStep, file_steps};
use crate::recovery::validation::FileOnDisk;
use crate::store::{Snapshot, Store};

/// The point to go back to, as an operator writes it.
#[derive(Clone)]
pub enum RewindTarget {
    /// A checkpoint's id, such as `checkpoint_9f86d0...`.
    Checkpoint(String),
    /// A checkpoint's version, such as `v3`.
    Version(u64),
    /// A bare number. It is a version if the run has that version, and otherwise the sequence of the
    /// last event that a checkpoint covers.
    Number(u64),
    /// The sequence of any event, such as `event:17`.
    Event(u64),
}

/// The error for text that is in none of the forms of a point to go back to.
#[derive(Debug, thiserror::Error)]
#[error("give a version like v3, a checkpoint's id, or an event like event:17")]
pub struct BadRewindTarget;

impl FromStr for RewindTarget {
    type Err = BadRewindTarget;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let number_after = |prefix| text.strip_prefix(prefix)?.parse().ok();
        if let Ok(number) = text.parse() {
            return Ok(Self::Number(number));
        }
        if let Some(version) = number_after("v") {
            return Ok(Self::Version(version));
        }
        if let Some(sequence) = number_after("event:") {
            return Ok(Self::Event(sequence));
        }
        if text.starts_with("checkpoint_") {
            return Ok(Self::Checkpoint(text));
        }
        Err(BadRewindTarget)
    }
}

/// Which run to rewind, and how.
pub struct RewindRequest {
    pub run: RunId,
    pub target: RewindTarget,
    pub reason: Option<String>,
    /// The actions that may stay in doubt or in flight. Any other such action blocks the rewind.
    pub carried: Vec<ActionId>,
    /// Overwrites files that were edited since the run saw them, and skips files that cannot be put
    /// back. Without this, either kind of file blocks the rewind.
    pub force: bool,
    /// Reports what would be done, and changes nothing.
    pub is_dry_run: bool,
}

/// What a rewind did, or in a dry run would do.
#[derive(Default, Serialize)]
pub struct RewindReport {
    /// The sequence of the run's newest event before the rewind.
    pub from_sequence: u64,
    /// The sequence of the event that the state went back to.
    pub source_sequence: u64,
    pub restored: Vec<Name>,
    pub deleted: Vec<Name>,
    pub left: Vec<SkippedFile>,
    pub edits_kept: Vec<OverwrittenEdit>,
}

/// Content that a rewind overwrote, though the run had never seen it. A copy is kept under its digest.
#[derive(Serialize)]
pub struct OverwrittenEdit {
    pub path: Name,
    pub sha256: Digest,
}

/// A file that a rewind left as it was, and why.
#[derive(Debug, Serialize)]
pub struct SkippedFile {
    pub path: Name,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
enum RewindError {
    #[error("the run '{0}' has no such point; `continuum history` lists its checkpoints")]
    NoSuchTarget(RunId),
    #[error(
        "nothing was rewound. --force overwrites edits, keeping a copy, and leaves what cannot be put back:{}",
        one_per_line(.0)
    )]
    NeedsForce(Vec<SkippedFile>),
    #[error("{path}: {source}. The state was not rewound; mend that and run it again")]
    NotPutBack { path: Name, source: WorkspaceError },
}

fn one_per_line(files: &[SkippedFile]) -> String {
    files.iter().map(|file| format!("\n  {}: {}", file.path, file.reason)).collect()
}

impl From<RewindError> for RunError {
    fn from(error: RewindError) -> Self {
        match error {
            RewindError::NoSuchTarget(_) => Self::bad_input(error),
            RewindError::NeedsForce(_) | RewindError::NotPutBack { .. } => Self::refused(error),
        }
    }
}

/// Why one file is not put back.
#[derive(Debug, thiserror::Error)]
enum FileObstacle {
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error("{0}")]
    Unreadable(String),
    #[error("it is too large to keep a copy of")]
    TooLargeToCopy(#[source] WorkspaceError),
    #[error("it has changed since the run last saw it")]
    Edited,
}

/// Rewinds a run. The files are put back before the rewind is logged, so a rewind that was
/// interrupted can simply be run again.
pub fn rewind(
    store: &Store,
    workspace: &Workspace,
    request: RewindRequest,
) -> RunResult<RewindReport> {
    let RewindPlan { from_sequence, source_sequence, steps } =
        plan(&*store.database().snapshot()?, workspace, &request)?;
    let mut report = RewindReport { from_sequence, source_sequence, ..RewindReport::default() };

    let mut possible_steps = Vec::new();
    for step in steps {
        match prepare(&step, workspace, &request) {
            Ok(()) => possible_steps.push(step),
            Err(obstacle) => {
                report.left.push(SkippedFile { path: step.path, reason: obstacle.to_string() });
            }
        }
    }
    if !request.force && !report.left.is_empty() {
        return Err(RewindError::NeedsForce(report.left).into());
    }

    let RewindRequest { run, reason, is_dry_run, .. } = request;
    for FileStep { path, wanted, found, is_edited } in possible_steps {
        if !is_dry_run && let Err(source) = workspace.put_back(&path, wanted) {
            return Err(RewindError::NotPutBack { path, source }.into());
        }
        if is_edited && let FileOnDisk::Has(sha256) = found {
            report.edits_kept.push(OverwrittenEdit { path: path.clone(), sha256 });
        }
        match wanted {
            Some(_) => report.restored.push(path),
            None => report.deleted.push(path),
        }
    }
    if !is_dry_run {
        append(store, &run, Origin::Human, vec![Fact::RunRestored { source_sequence, reason }])?;
        checkpoint::take(store, &run, Trigger::Recovery, Some("rewound".into()))?;
    }
    Ok(report)
}

/// Between which events a rewind goes, and which files must change for it.
struct RewindPlan {
    from_sequence: u64,
    source_sequence: u64,
    steps: Vec<FileStep>,
}

/// Checks that the run may be rewound, and works out what that takes.
fn plan(
    snapshot: &Snapshot,
    workspace: &Workspace,
    request: &RewindRequest,
) -> RunResult<RewindPlan> {
    let RewindRequest { run, target, carried, .. } = request;
    let root = read_family(snapshot, run)?.into_iter().next();
    let case = root.ok_or_else(|| RunError::NoSuchRun(run.clone()))?.case;
    if !case.run.is_open() {
        return Err(RunError::closed(run, case.run.status));
    }
    let source_sequence = find_target(snapshot, run, target, case.sequence)?;
    check_resolved(case.open_actions.iter(), carried, ", or leave it so with --carry-forward")?;
    let earlier = state_at(snapshot, run, source_sequence)?;
    let steps = file_steps(&earlier, &case.state, |path| workspace.inspect(path));
    Ok(RewindPlan { from_sequence: case.sequence, source_sequence, steps })
}

/// Returns the sequence of the event that `target` names, in a run whose last event is `newest`.
fn find_target(
    snapshot: &Snapshot,
    run: &RunId,
    target: &RewindTarget,
    newest: u64,
) -> RunResult<u64> {
    let history = history(snapshot, run)?;
    let checkpoints = || history.iter().map(|sealed| &sealed.checkpoint);
    let with_version = |version| checkpoints().find(|checkpoint| checkpoint.version == version);
    let checkpoint = match *target {
        RewindTarget::Event(sequence) if (1..=newest).contains(&sequence) => return Ok(sequence),
        RewindTarget::Event(_) => None,
        RewindTarget::Checkpoint(ref id) => {
            let sealed = history.iter().find(|sealed| sealed.checkpoint_id == *id);
            sealed.map(|sealed| &sealed.checkpoint)
        }
        RewindTarget::Version(version) => with_version(version),
        RewindTarget::Number(number) => with_version(number)
            .or_else(|| checkpoints().find(|checkpoint| checkpoint.source_sequence == number)),
    };
    let checkpoint = checkpoint.ok_or_else(|| RewindError::NoSuchTarget(run.clone()))?;
    Ok(checkpoint.source_sequence)
}

/// Checks that a file can be put back. Unless this is a dry run, it also keeps a copy of the content
/// that would be overwritten, so that a rewind never destroys anything.
fn prepare(
    step: &FileStep,
    workspace: &Workspace,
    request: &RewindRequest,
) -> Result<(), FileObstacle> {
    workspace.check_writable(&step.path)?;
    if let Some(wanted) = step.wanted {
        workspace.read_copy(wanted)?;
    }
    match &step.found {
        FileOnDisk::Unreadable(reason) => return Err(FileObstacle::Unreadable(reason.clone())),
        FileOnDisk::Has(current) if !request.is_dry_run => {
            workspace.hash_and_copy(&step.path, None)?;
            workspace.read_copy(*current).map_err(FileObstacle::TooLargeToCopy)?;
        }
        FileOnDisk::Has(_) | FileOnDisk::Gone => {}
    }
    if step.is_edited && !request.force {
        return Err(FileObstacle::Edited);
    }
    Ok(())
}
