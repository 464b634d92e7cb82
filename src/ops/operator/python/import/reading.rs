//! Translates the Python CONTINUUM's runs and events into the facts and actions that are imported.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value;

use super::actions::{ActionHistories, unify_across_runs};
use super::error::{SourceDamage, SourceError, UnusableSource};
use super::source::{IndexedAction, PythonDatabase, RunRow, SourceEvent};
use crate::model::chain::{Head, ViolationKind};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{AuthorityId, BadId, RunId};
use crate::model::mistake::Mistake;
use crate::model::report::{MAX_PROSE_BYTES, ObservedFile};
use crate::model::run::RunOpening;
use crate::model::time::Timestamp;
use crate::ops::recovery::workspace::{Workspace, WorkspaceError};
use crate::recovery::facts;
use crate::store::ProgressReporter;

/// How much of a run's name is kept when the name cannot be used as it is.
const SHORTENED_NAME_BYTES: usize = 100;

/// A Python ledger that has been read and checked, and is ready to import.
pub struct PythonLedger {
    /// The runs, with each parent before its children.
    pub runs: Vec<PythonRun>,
    /// A line for each event that cannot be imported, which says why.
    pub left_out: Vec<String>,
}

/// One run of a Python ledger, translated.
pub struct PythonRun {
    /// The run's name in the Python ledger.
    pub source_id: String,
    /// The run's name in this ledger.
    pub run: RunId,
    pub opening: RunOpening,
    /// The hash of each of the run's Python events, in order.
    pub hashes: Vec<Digest>,
    /// The facts to import, each with the sequence of the Python event that it came from.
    pub facts: Vec<(u64, Fact)>,
    pub actions: ActionHistories,
    /// The fact that closes the run, if it was completed or aborted.
    pub ending: Option<Fact>,
}

/// Why an event is left out of an import that otherwise goes ahead.
#[derive(Debug, thiserror::Error)]
enum LeftOutReason {
    /// The mistake's fix is not shown, since an imported event cannot be corrected.
    #[error("{}", .0.cause)]
    BadFact(#[from] Mistake),
    #[error(transparent)]
    BadPath(#[from] WorkspaceError),
    #[error(transparent)]
    BadAuthority(#[from] BadId),
    #[error("the state here is as if it had not happened")]
    RestoreOrMerge,
}

impl PythonLedger {
    /// Counts the actions that may have been performed, and that were claimed with no key.
    pub fn keyless(&self) -> u64 {
        let actions = self.runs.iter().flat_map(|run| run.actions.iter());
        let keyless = actions.filter(|history| history.is_keyless);
        keyless.filter(|history| !history.carried.status.is_dormant()).count() as u64
    }
}

/// Reads and checks a whole Python ledger, and fails if any of it is damaged. Each run is named with
/// `prefix` before its Python name.
pub fn read(
    path: &Path,
    prefix: &str,
    workspace: &Workspace,
    progress: &dyn ProgressReporter,
) -> Result<PythonLedger, SourceError> {
    let mut database = PythonDatabase::open(path)?;
    progress.begin("checking events", None);
    let mut runs = Vec::new();
    let mut left_out = Vec::new();
    for row in database.runs()? {
        let mut run = PythonRun::from_row(&row, prefix)?;
        database.for_each_event(&row.id, |event| {
            progress.advance(1);
            if let Some(reason) = run.add_event(&event, workspace)? {
                let SourceEvent { head, kind, .. } = &event;
                let line =
                    format!("event {} of run '{}' ({kind}): {reason}", head.sequence, row.id);
                left_out.push(line);
            }
            Ok(())
        })?;
        runs.push(run);
    }
    check_against_index(&runs, database.indexed_actions()?)?;
    unify_across_runs(runs.iter_mut().map(|run| &mut run.actions));
    Ok(PythonLedger { runs: parents_first(runs), left_out })
}

/// Checks that the log gives each action the status that the Python ledger's index gives it. A chain
/// whose last events were removed still verifies, so only the index can reveal that.
fn check_against_index(runs: &[PythonRun], index: Vec<IndexedAction>) -> Result<(), SourceDamage> {
    let runs: HashMap<_, _> = runs.iter().map(|run| (run.source_id.as_str(), run)).collect();
    for IndexedAction { run_id, key, status } in index {
        let Some(run) = runs.get(run_id.as_str()) else { continue };
        let logged = Digest::from_hex(&key).and_then(|key| run.actions.get(&key));
        if logged.is_none_or(|logged| logged.last_status != status) {
            let detail = format!(
                "its index has the action {key} as {status}, and its log does not. If no event was removed, \
                 the Python CONTINUUM's `verify --index --repair-index` mends that"
            );
            let next_sequence = run.hashes.len() as u64 + 1;
            return Err(SourceDamage::in_event(
                ViolationKind::Truncated,
                &run_id,
                next_sequence,
                detail,
            ));
        }
    }
    Ok(())
}

/// Moves each parent before its children, and otherwise keeps the order. A run loses its link to a
/// parent that is missing, or that is also its descendant.
fn parents_first(runs: Vec<PythonRun>) -> Vec<PythonRun> {
    let index_of: HashMap<_, _> =
        runs.iter().enumerate().map(|(index, run)| (run.run.clone(), index)).collect();
    let mut unplaced: Vec<_> = runs.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    let mut placed = HashSet::new();
    for start in 0..unplaced.len() {
        // The lineage is the run and those of its ancestors that are not yet placed.
        let mut lineage = Vec::new();
        let mut next = Some(start);
        while let Some(run) = next.and_then(|index| unplaced[index].take()) {
            let parent = run.opening.parent_run_id.as_ref();
            next = parent.and_then(|parent| index_of.get(parent)).copied();
            lineage.push(run);
        }
        for mut run in lineage.into_iter().rev() {
            run.opening.parent_run_id.take_if(|parent| !placed.contains(parent));
            placed.insert(run.run.clone());
            ordered.push(run);
        }
    }
    ordered
}

/// Returns the name that a Python run has here. Colons and control characters are not allowed, and
/// become `-`. A name that is still not allowed is shortened, and a hash is added to keep it unique.
fn run_name(source_id: &str, prefix: &str) -> Result<RunId, UnusableSource> {
    let name = format!("{prefix}{source_id}").replace(|c: char| c == ':' || c.is_control(), "-");
    if let Ok(run) = name.parse::<RunId>()
        && !run.is_system()
    {
        return Ok(run);
    }
    let start = &name[..name.floor_char_boundary(SHORTENED_NAME_BYTES)];
    let hash = hex::encode(&Digest::of(name.as_bytes()).0[..8]);
    format!("{start}-{hash}")
        .parse()
        .map_err(|source| UnusableSource::BadRunName { run: source_id.to_owned(), source })
}

/// Fits free text to what this ledger stores: it is cut to the limit, and NULs become spaces.
fn prose(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_PROSE_BYTES)].replace('\0', " ")
}

impl PythonRun {
    /// Starts a run from its row. Its events are added afterwards.
    fn from_row(row: &RunRow, prefix: &str) -> Result<Self, UnusableSource> {
        let metadata = |name: &str| row.metadata.get(name)?.as_str();
        let tenant = metadata("tenant_id").or(metadata("tenant"));
        let opening = RunOpening {
            tenant: tenant.and_then(|tenant| tenant.parse().ok()),
            parent_run_id: row
                .parent
                .as_ref()
                .map(|parent| run_name(parent, prefix))
                .transpose()?,
            a2a_task_id: metadata("a2a_task_id").map(prose),
            ..RunOpening::of(prose(&row.goal))
        };
        Ok(Self {
            source_id: row.id.clone(),
            run: run_name(&row.id, prefix)?,
            opening,
            hashes: Vec::new(),
            facts: Vec::new(),
            actions: ActionHistories::default(),
            // A run that crashed or failed is imported as open, so that it can be resumed.
            ending: match row.status.as_str() {
                "completed" => Some(Fact::RunCompleted { summary: None }),
                "aborted" => Some(Fact::RunAborted { summary: None }),
                _ => None,
            },
        })
    }

    /// Returns the head of the run's Python chain after the event `sequence`, if there is that event.
    pub(super) fn head_at(&self, sequence: u64) -> Option<Head> {
        let hash = *self.hashes.get(sequence.checked_sub(1)? as usize)?;
        Some(Head { sequence, hash })
    }

    /// Whether the run's Python chain passes through `head`.
    pub(super) fn has_event(&self, head: Head) -> bool {
        self.hashes.get(head.sequence.saturating_sub(1) as usize) == Some(&head.hash)
    }

    /// Adds the run's next event, or returns the reason why it is left out. An event about an action
    /// is never left out, since that could free a key: if it cannot be read, the import fails.
    fn add_event(
        &mut self,
        event: &SourceEvent,
        workspace: &Workspace,
    ) -> Result<Option<LeftOutReason>, SourceDamage> {
        let sequence = event.head.sequence;
        self.hashes.push(event.head.hash);
        if let "ACTION_RECORDED" | "ACTION_RECONCILED" | "ACTION_COMPENSATED" = event.kind.as_str()
        {
            self.actions.apply(&self.source_id, event).map_err(|error| {
                SourceDamage::in_event(
                    ViolationKind::UnreadableRecord,
                    &self.source_id,
                    sequence,
                    error,
                )
            })?;
            return Ok(None);
        }
        match self.translate(event, workspace) {
            Ok(Some(fact)) => self.facts.push((sequence, fact)),
            Ok(None) => {}
            Err(reason) => return Ok(Some(reason)),
        }
        Ok(None)
    }

    /// Returns the fact that an event becomes, if any. Some events change the run's opening, its
    /// ending or its earlier facts instead.
    fn translate(
        &mut self,
        event: &SourceEvent,
        workspace: &Workspace,
    ) -> Result<Option<Fact>, LeftOutReason> {
        let payload: Value = serde_json::from_str(&event.payload).unwrap_or_default();
        let text = |name: &str| payload.get(name)?.as_str();
        let read_as = |kind| facts::from_python(kind, &event.payload).transpose();
        let authority_id = || text("authority_id").unwrap_or_default().parse::<AuthorityId>();
        let summary = || text("summary").filter(|summary| !summary.is_empty()).map(prose);
        match event.kind.as_str() {
            "RUN_STARTED" if event.head.sequence == 1 => {
                if let Some(goal) = text("goal") {
                    self.opening.goal = prose(goal);
                }
                let update = read_as("TASK_UPDATED")?;
                let has_more_than_goal =
                    payload.get("total").or(payload.get("constraints")).is_some();
                Ok(update.filter(|_| has_more_than_goal))
            }
            "RUN_COMPLETED" => {
                self.ending = Some(Fact::RunCompleted { summary: summary() });
                Ok(None)
            }
            "RUN_ABORTED" => {
                self.ending = Some(Fact::RunAborted { summary: summary() });
                Ok(None)
            }
            "TOOL_COMPLETED" => {
                let Some(path) = text("path") else { return Ok(None) };
                let Some(sha256) = text("sha256").and_then(Digest::from_hex) else {
                    return Ok(None);
                };
                Ok(Some(Fact::FileObserved(ObservedFile {
                    path: workspace.name(path)?,
                    sha256: Some(sha256),
                    tool: text("tool").map(prose),
                })))
            }
            "AUTHORITY_CONSUMED" => {
                let time =
                    text("consumed_at").unwrap_or(&event.timestamp).parse::<jiff::Timestamp>();
                Ok(Some(Fact::AuthorityConsumed {
                    authority_id: authority_id()?,
                    consumer_run_id: self.run.clone(),
                    consumed_at: Timestamp(time.map_or(0, |time| time.as_millisecond())),
                    via_action_id: None,
                }))
            }
            // This run's use of the authority is dropped. No fact is imported that frees the
            // authority, because another run may have consumed it too.
            "AUTHORITY_RECONCILED" if payload.get("valid") == Some(&Value::Bool(true)) => {
                let freed = authority_id()?;
                self.facts.retain(|(_, fact)| !consumes(fact, &freed));
                Ok(None)
            }
            "RUN_RESTORED" | "RUN_MERGED" => Err(LeftOutReason::RestoreOrMerge),
            kind => Ok(read_as(kind)?),
        }
    }
}

fn consumes(fact: &Fact, authority: &AuthorityId) -> bool {
    matches!(fact, Fact::AuthorityConsumed { authority_id, .. } if authority_id == authority)
}
