//! Turns the Python CONTINUUM's runs into what will be written here.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value;

use super::actions::{Actions, agree};
use super::source::{RunRow, Source, SourceError, SourceEvent, damaged};
use crate::model::chain::Flaw;
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{AuthorityId, RunId};
use crate::model::report::{MAX_PROSE_BYTES, ObservedFile};
use crate::model::run::Opening;
use crate::model::time::Timestamp;
use crate::ops::recovery::workspace::Workspace;
use crate::recovery::facts;
use crate::store::Progress;

pub struct OldRun {
    pub source_id: String,
    pub run: RunId,
    pub opening: Opening,
    /// Of each of its events, from the first.
    pub hashes: Vec<Digest>,
    /// Each with its event's sequence.
    pub facts: Vec<(u64, Fact)>,
    pub actions: Actions,
    pub ending: Option<Fact>,
}

pub struct OldLedger {
    /// Parents come before their children.
    pub runs: Vec<OldRun>,
    /// What could not be carried over, and why.
    pub left_out: Vec<String>,
}

impl OldLedger {
    /// How many actions that may have been performed were claimed with no key.
    pub fn keyless(&self) -> u64 {
        let all = self.runs.iter().flat_map(|run| run.actions.0.values());
        all.filter(|it| it.is_keyless && !it.carried.status.is_dormant()).count() as u64
    }
}

/// Colons cannot be in a run's name here.
fn name_for(source_id: &str, prefix: &str) -> Result<RunId, SourceError> {
    let name = format!("{prefix}{source_id}").replace(|c: char| c == ':' || c.is_control(), "-");
    let short = || {
        let digest = hex::encode(&Digest::of(name.as_bytes()).0[..8]);
        format!("{}-{digest}", &name[..name.floor_char_boundary(100)]).parse()
    };
    let run = name.parse().ok().filter(|run: &RunId| !run.is_system());
    run.map_or_else(short, Ok)
        .map_err(|error| SourceError::Unusable(format!("the run '{source_id}': {error}")))
}

fn prose(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_PROSE_BYTES)].replace('\0', " ")
}

/// Nothing is returned unless all of it is intact.
pub fn read(
    path: &Path,
    prefix: &str,
    workspace: &Workspace,
    progress: &dyn Progress,
) -> Result<OldLedger, SourceError> {
    let mut source = Source::open(path)?;
    progress.begin("checking events", None);
    let (mut runs, mut left_out) = (Vec::new(), Vec::new());
    for row in source.runs()? {
        let mut old = OldRun::of(&row, prefix)?;
        source.walk(&row.id, |event| {
            progress.advance(1);
            let place =
                format!("event {} of run '{}' ({})", event.head.sequence, row.id, event.kind);
            left_out.extend(old.add(event, workspace)?.err().map(|why| format!("{place}: {why}")));
            Ok(())
        })?;
        runs.push(old);
    }
    let by_id: HashMap<_, _> = runs.iter().map(|run| (run.source_id.as_str(), run)).collect();
    for [run, key, status] in source.indexed_actions()? {
        let Some(old) = by_id.get(run.as_str()) else { continue };
        let logged = Digest::from_hex(&key).and_then(|key| old.actions.0.get(&key));
        if logged.is_none_or(|logged| logged.last.1 != status) {
            let detail = format!(
                "its index has the action {key} as {status}, and its log does not. If no event was removed, \
                 the Python CONTINUUM's `verify --index --repair-index` mends that"
            );
            return Err(damaged(Flaw::Truncated, &run, old.hashes.len() as u64 + 1, detail));
        }
    }
    agree(runs.iter_mut().map(|run| &mut run.actions));
    Ok(OldLedger { runs: parents_first(runs), left_out })
}

/// Otherwise in their order. A parent that is not there, or is its own descendant, is dropped.
fn parents_first(runs: Vec<OldRun>) -> Vec<OldRun> {
    let places: HashMap<_, _> =
        runs.iter().enumerate().map(|(place, it)| (it.run.clone(), place)).collect();
    let mut waiting: Vec<_> = runs.into_iter().map(Some).collect();
    let (mut ordered, mut placed) = (Vec::new(), HashSet::new());
    for first in 0..waiting.len() {
        let (mut line, mut next) = (Vec::new(), Some(first));
        while let Some(run) = next.and_then(|place| waiting[place].take()) {
            next =
                run.opening.parent_run_id.as_ref().and_then(|parent| places.get(parent)).copied();
            line.push(run);
        }
        for mut run in line.into_iter().rev() {
            run.opening.parent_run_id.take_if(|parent| !placed.contains(parent));
            placed.insert(run.run.clone());
            ordered.push(run);
        }
    }
    ordered
}

impl OldRun {
    fn of(row: &RunRow, prefix: &str) -> Result<Self, SourceError> {
        let text = |name: &str| row.metadata.get(name)?.as_str();
        let opening = Opening {
            tenant: text("tenant_id").or(text("tenant")).and_then(|tenant| tenant.parse().ok()),
            parent_run_id: row
                .parent
                .as_ref()
                .map(|parent| name_for(parent, prefix))
                .transpose()?,
            a2a_task_id: text("a2a_task_id").map(prose),
            ..Opening::of(prose(&row.goal))
        };
        Ok(Self {
            source_id: row.id.clone(),
            run: name_for(&row.id, prefix)?,
            opening,
            hashes: Vec::new(),
            facts: Vec::new(),
            actions: Actions::default(),
            // One that crashed or failed is one to resume.
            ending: match row.status.as_str() {
                "completed" => Some(Fact::RunCompleted { summary: None }),
                "aborted" => Some(Fact::RunAborted { summary: None }),
                _ => None,
            },
        })
    }

    /// The inner error says why the event is left out. An action is never left out.
    fn add(
        &mut self,
        event: SourceEvent,
        workspace: &Workspace,
    ) -> Result<Result<(), String>, SourceError> {
        let (sequence, kind) = (event.head.sequence, event.kind.as_str());
        self.hashes.push(event.head.hash);
        if matches!(kind, "ACTION_RECORDED" | "ACTION_RECONCILED" | "ACTION_COMPENSATED") {
            let payload = serde_json::from_str(&event.payload).map_err(|error| error.to_string());
            let added =
                payload.and_then(|it| self.actions.add(&self.source_id, (sequence, kind), it));
            return added
                .map(Ok)
                .map_err(|why| damaged(Flaw::UnreadableRecord, &self.source_id, sequence, why));
        }
        Ok(self
            .fact_of(&event, workspace)
            .map(|fact| self.facts.extend(fact.map(|it| (sequence, it)))))
    }

    fn fact_of(
        &mut self,
        event: &SourceEvent,
        workspace: &Workspace,
    ) -> Result<Option<Fact>, String> {
        let payload: Value = serde_json::from_str(&event.payload).unwrap_or_default();
        let text = |name: &str| payload.get(name)?.as_str();
        let report =
            |kind| facts::from_python(kind, &event.payload).transpose().map_err(|it| it.cause);
        let authority = || {
            text("authority_id")
                .unwrap_or_default()
                .parse::<AuthorityId>()
                .map_err(|it| it.to_string())
        };
        Ok(match event.kind.as_str() {
            "RUN_STARTED" if event.head.sequence == 1 => {
                self.opening.goal = text("goal").map_or(self.opening.goal.clone(), prose);
                report("TASK_UPDATED")?
                    .filter(|_| payload.get("total").or(payload.get("constraints")).is_some())
            }
            "RUN_COMPLETED" | "RUN_ABORTED" => {
                let summary = text("summary").filter(|it| !it.is_empty()).map(prose);
                let is_done = event.kind == "RUN_COMPLETED";
                self.ending = Some(if is_done {
                    Fact::RunCompleted { summary }
                } else {
                    Fact::RunAborted { summary }
                });
                None
            }
            "TOOL_COMPLETED" => match (text("path"), text("sha256").and_then(Digest::from_hex)) {
                (Some(path), sha256 @ Some(_)) => Some(Fact::FileObserved(ObservedFile {
                    path: workspace.name(path)?,
                    sha256,
                    tool: text("tool").map(prose),
                })),
                _ => None,
            },
            "AUTHORITY_CONSUMED" => {
                let time =
                    text("consumed_at").unwrap_or(&event.timestamp).parse::<jiff::Timestamp>();

                Some(Fact::AuthorityConsumed {
                    authority_id: authority()?,
                    consumer_run_id: self.run.clone(),
                    consumed_at: Timestamp(time.map_or(0, |time| time.as_millisecond())),
                    via_action_id: None,
                })
            }
            // Nothing is freed here, since another run may have consumed it too.
            "AUTHORITY_RECONCILED" if payload.get("valid") == Some(&Value::Bool(true)) => {
                let freed = authority()?;
                self.facts.retain(|(_, fact)| !matches!(fact, Fact::AuthorityConsumed { authority_id, .. } if *authority_id == freed));
                None
            }
            "RUN_RESTORED" | "RUN_MERGED" => {
                return Err("the state here is as if it had not happened".into());
            }
            kind => report(kind)?,
        })
    }
}
