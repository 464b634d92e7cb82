//! Carries a ledger of the Python CONTINUUM over. It is read and checked whole, and then written in
//! parts, each of which is written once however often this runs.

mod actions;
mod reading;
mod source;

use std::collections::{BTreeMap, HashMap, HashSet};

use reading::OldRun;
pub use reading::{OldLedger, read};
use serde::Serialize;
pub use source::SourceError;

use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::python::import::{Begins, ImportPart, ImportScopes};
use crate::model::action::Status;
use crate::model::chain::Head;
use crate::model::ids::{ActionType, RunId};
use crate::model::run::{Imported, Run, Trigger};
use crate::ops::recovery::{Error, Result, checkpoint};
use crate::store::{Progress, Snapshot, Store};

const EVENTS_PER_PART: u64 = MAX_ACTIONS_PER_COMMAND as u64;
const SCOPES_PER_EVENT: usize = 1000;

/// What this import added.
#[derive(Default, Serialize)]
pub struct Report {
    pub runs: Vec<RunId>,
    pub events: u64,
    pub facts: u64,
    pub actions: u64,
    /// Of those actions.
    pub unknown: u64,
}

pub fn import(store: &Store, old: &OldLedger, progress: &dyn Progress) -> Result<Report> {
    let here = standing(&*store.ledger().snapshot()?, old)?;
    let mut scopes = BTreeMap::<&ActionType, Vec<String>>::new();
    for run in &old.runs {
        for action_type in
            HashSet::<_>::from_iter(run.actions.0.values().map(|it| &it.carried.action_type))
        {
            scopes.entry(action_type).or_default().push(run.source_id.clone());
        }
    }
    for (action_type, scopes) in scopes {
        for scopes in scopes.chunks(SCOPES_PER_EVENT) {
            store.run_blocking(ImportScopes {
                action_type: action_type.clone(),
                scopes: scopes.into(),
            })?;
        }
    }
    progress.begin("importing runs", Some(old.runs.len() as u64));
    let mut report = Report::default();
    for (run, here) in old.runs.iter().zip(here) {
        let (parts, facts) = (parts(run, here.as_ref()), report.facts);
        report.runs.extend((!parts.is_empty()).then(|| run.run.clone()));
        for (events, part) in parts {
            report.events += events;
            report.facts += part.facts.len() as u64;
            report.unknown +=
                part.actions.iter().filter(|it| it.status == Status::Unknown).count() as u64;
            report.actions += part.actions.len() as u64;
            if !store.run_blocking(part)? {
                return Err(Error::Refused(format!(
                    "the run '{}' changed here during the import; run it again",
                    run.run
                )));
            }
        }
        if report.facts - facts > EVENTS_PER_PART {
            checkpoint::take(store, &run.run, Trigger::Recovery, Some("imported".into()))?;
        }
        progress.advance(1);
    }
    Ok(report)
}

/// Each run's row here. One that is there already must be an earlier import of the same history.
fn standing(snapshot: &Snapshot, old: &OldLedger) -> Result<Vec<Option<Run>>> {
    let mut earlier = HashMap::<String, Vec<(RunId, Head)>>::new();
    for run in snapshot.runs() {
        if let Run {
            run_id, imported: Some(Imported { source_run_id, through: Some(head) }), ..
        } = run?
        {
            earlier.entry(source_run_id).or_default().push((run_id, head));
        }
    }
    let mut names = HashSet::new();
    let check = |old: &OldRun| {
        let here = snapshot.run(&old.run)?;
        let is_beginning = |head: Head| {
            old.hashes.get(head.sequence.saturating_sub(1) as usize) == Some(&head.hash)
        };
        let mut twins = earlier.get(&old.source_id).into_iter().flatten();
        if let Some((twin, _)) = twins.find(|(name, head)| *name != old.run && is_beginning(*head))
        {
            return Err(Error::Refused(format!(
                "nothing was imported, since its run '{}' is here already as '{twin}'; use the same --prefix as then",
                old.source_id
            )));
        }
        let clash = match here.as_ref().map(|run| &run.imported) {
            _ if !names.insert(old.run.clone()) => {
                return Err(Error::Refused(format!(
                    "nothing was imported, since two of its runs would be '{}' here",
                    old.run
                )));
            }
            None => return Ok(here),
            Some(Some(mark))
                if mark.source_run_id == old.source_id && mark.through.is_none_or(is_beginning) =>
            {
                return Ok(here);
            }
            Some(Some(_)) => "was imported from another file, or from a later copy of this one",
            Some(None) => "is here already",
        };
        Err(Error::Refused(format!(
            "nothing was imported, since a run '{}' {clash}. To keep both, add --prefix old-",
            old.run
        )))
    };
    old.runs.iter().map(check).collect()
}

/// What is still to be written of a run, each part with how many of its events it covers.
fn parts(old: &OldRun, here: Option<&Run>) -> Vec<(u64, ImportPart)> {
    let mark = |sequence: u64| Imported {
        source_run_id: old.source_id.clone(),
        through: sequence
            .checked_sub(1)
            .and_then(|at| old.hashes.get(at as usize))
            .map(|hash| Head { sequence, hash: *hash }),
    };
    let mut done =
        here.and_then(|run| run.imported.as_ref()?.through).map_or(0, |head| head.sequence);
    let mut actions: Vec<_> = old.actions.0.values().filter(|it| it.last.0 > done).collect();
    actions.sort_by_key(|it| it.last.0);
    let mut actions = actions.into_iter().peekable();
    let mut facts = old.facts.iter().filter(move |(sequence, _)| *sequence > done).peekable();
    let mut ending = old.ending.clone().filter(|_| here.is_none_or(Run::is_open));
    let (end, mut opening) = (old.hashes.len() as u64, here.is_none().then(|| old.opening.clone()));
    let mut parts = Vec::new();
    while done < end || opening.is_some() || ending.is_some() {
        let upto = (done + EVENTS_PER_PART).min(end);
        let own_facts =
            std::iter::from_fn(|| facts.next_if(|it| it.0 <= upto)).map(|it| it.1.clone());
        let part = ImportPart {
            run: old.run.clone(),
            begins: opening.take().map_or_else(|| Begins::After(mark(done)), Begins::Run),
            facts: own_facts.chain(ending.take_if(|_| upto == end)).collect(),
            actions: std::iter::from_fn(|| actions.next_if(|it| it.last.0 <= upto))
                .map(|it| it.carried.clone())
                .collect(),
            reaches: mark(upto),
        };
        parts.push((upto - done, part));
        done = upto;
    }
    parts
}
