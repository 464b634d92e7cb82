//! Recording facts of a run: all of them or none.

use std::collections::BTreeMap;

use super::restore::{Restored, encode, restore};
use super::workspace::Workspace;
use super::{Error, Result, append, checkpoint, closed};
use crate::ledger::runs::recording::Append;
use crate::model::event::{Event, Fact, Origin};
use crate::model::ids::{Name, RunId};
use crate::model::report::{Component, Dependency, Retraction};
use crate::model::text::WireName;
use crate::recovery::state::{Progress, State};
use crate::recovery::{cadence, cautions};
use crate::store::Store;

const MAX_STATE_BYTES: usize = 32 * 1024 * 1024;
const MAX_WARNINGS: usize = 5;

pub struct Recorded {
    /// Of the last fact.
    pub sequence: u64,
    pub progress: Progress,
    pub warnings: Vec<String>,
}

/// Each fact has the words that say where it came from, such as "line 3: ".
pub fn record(
    store: &Store,
    workspace: &Workspace,
    run: &RunId,
    origin: Origin,
    given: Vec<(String, Fact)>,
) -> Result<Recorded> {
    let (restored, timestamp) = {
        let snapshot = store.ledger().snapshot()?;
        (restore(&*snapshot, run)?, snapshot.now())
    };
    let Restored { run: row, head, mut state, mut tail } = restored;
    if !row.is_open() {
        return Err(closed(run, row.status));
    }
    let (size, mut facts, mut warnings) = (encode(&state)?.len(), Vec::new(), Vec::new());
    for ((place, mut fact), sequence) in given.into_iter().zip(head.sequence + 1..) {
        let refuse = |why| Error::Mistaken(format!("{place}{why} (nothing was recorded)"));
        complete(&mut fact, &state, workspace).map_err(refuse)?;
        if warnings.len() < MAX_WARNINGS {
            warnings.extend(cautions::about(&fact, &state).map(|why| format!("{place}{why}")));
        }
        let event =
            Event { run_id: run.clone(), sequence, prev_hash: None, timestamp, origin, fact };
        let finished = (state.progress.finished(), state.progress.total);
        state.apply(&event);
        if let Some(why) = state
            .progress
            .excess()
            .filter(|_| finished != (state.progress.finished(), state.progress.total))
        {
            return Err(refuse(format!("{why}; raise it with `progress total=N`")));
        }
        tail.facts += u64::from(event.fact.is_of_state());
        facts.push(event.fact);
    }
    // A full state still takes what hardly adds to it, such as a risk or a retraction.
    if encode(&state)?.len() > MAX_STATE_BYTES.max(size + 1024) {
        return Err(Error::Refused(
            "a run's state can be 32 MiB at most; go on in a child run".into(),
        ));
    }
    let due = cadence::due(&facts, &state, tail);
    let command = Append { run: run.clone(), origin, facts, seen: None };
    let sequence = append(store, command)?.unwrap_or(head.sequence);
    if let Some(trigger) = due {
        // The facts are durable. To fail now would have them recorded twice, and the next fact tries again.
        let _ = checkpoint::take(store, run, trigger, None);
    }
    Ok(Recorded { sequence, progress: state.progress, warnings })
}

/// Measures the files that a fact names, and checks what it refers to.
fn complete(
    fact: &mut Fact,
    state: &State,
    workspace: &Workspace,
) -> std::result::Result<(), String> {
    let cited = match fact {
        Fact::EvidenceAdded(it) => it.source.iter_mut().collect(),
        Fact::FindingAdded(it) => it.evidence.iter_mut().collect(),
        Fact::DecisionCreated(it) => it.evidence.iter_mut().collect(),
        Fact::PlanUpsert { units, .. } => {
            units.iter_mut().flat_map(|it| &mut it.evidence).collect()
        }
        Fact::ReportRetracted(Retraction { component: Component::File, id, .. }) => vec![id],
        _ => Vec::new(),
    };
    // A file is cited as it was recorded: from the working directory.
    for name in cited.into_iter().filter(|_| !state.files.0.is_empty()) {
        let is_another = |component: &Component| {
            *component != Component::File && state.find(*component, name).is_some()
        };
        if !Component::ALL.iter().any(is_another)
            && let Some(file) =
                workspace.name(name.as_str()).ok().filter(|it| state.files.0.contains_key(it))
        {
            *name = file;
        }
    }
    match fact {
        Fact::FileObserved(file) => {
            file.path = workspace.name(file.path.as_str())?;
            file.sha256 = workspace.keep(&file.path, file.sha256)?;
            if file.sha256.is_none() && state.files.get(&file.path).is_none() {
                return Err(format!("there is no file {}", file.path));
            }
        }
        Fact::DependencyDeclared(Dependency { path: Some(path), checksum, .. }) => {
            *path = workspace.name(path.as_str())?;
            let digest =
                workspace.digest(path)?.ok_or_else(|| format!("there is no file {path}"))?;
            let measured = digest.to_string();
            if checksum.as_ref().is_some_and(|given| {
                !given.trim_start_matches("sha256:").eq_ignore_ascii_case(&measured)
            }) {
                return Err(format!("the SHA-256 of {path} is not the checksum that was given"));
            }
            *checksum = Some(measured);
        }
        Fact::ReportRetracted(Retraction { component, id, .. })
            if state.find(*component, id).is_none() =>
        {
            return Err(format!(
                "the run has no {component} '{id}' that could be retracted; `continuum inspect` shows what it has"
            ));
        }
        _ => {}
    }
    Ok(())
}

/// Declares the dependencies that are new or at another version.
pub fn declare(
    store: &Store,
    run: &RunId,
    origin: Origin,
    env: &BTreeMap<Name, String>,
) -> Result<()> {
    if env.is_empty() {
        return Ok(());
    }
    let state = restore(&*store.ledger().snapshot()?, run)?.state;
    let declaration = |(resource, version): (&Name, &String)| {
        let (resource, version) = (resource.clone(), Some(version.clone()));
        let declared = match state.external_dependencies.get(&resource).cloned() {
            Some(old) if old.version == version || old.checksum == version => return None,
            Some(old) => {
                Dependency { version, checksum: old.checksum.filter(|_| old.path.is_some()), ..old }
            }
            None => Dependency { resource, kind: None, version, checksum: None, path: None },
        };
        Some(Fact::DependencyDeclared(declared))
    };
    let facts = env.iter().filter_map(declaration).collect();
    append(store, Append { run: run.clone(), origin, facts, seen: None }).map(drop)
}
