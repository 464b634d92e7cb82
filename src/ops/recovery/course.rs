//! A person's say in a run: confirming it, noting a repair, closing it and forking it.

use super::family::{Member, gather};
use super::restore::find;
use super::{Error, MAX_LOOKS, Result, append, checkpoint, closed, still_busy};
use crate::ledger::runs::recording::Append;
use crate::ledger::runs::{Start, StartRun};
use crate::model::action::{Action, Status};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, RunId};
use crate::model::report::{Mode, Review};
use crate::model::run::{Opening, RunStatus, Trigger};
use crate::recovery::contract::Contract;
use crate::store::Store;

pub const REPORTS: [Review; 3] = [Review::Goal, Review::Progress, Review::Facts];
const MAX_NOTED_REPAIRS: usize = 100;

fn say(store: &Store, run: &RunId, fact: Fact) -> Result<()> {
    append(store, Append { run: run.clone(), origin: Origin::Human, facts: vec![fact], seen: None })
        .map(drop)
}

/// Covers the events up to `through`, or else those that there are when it begins.
pub fn confirm(store: &Store, run: &RunId, scope: Vec<Review>, through: Option<u64>) -> Result<()> {
    let newest = find(&*store.ledger().snapshot()?, run)?.1.sequence;
    match through.unwrap_or(newest) {
        through if through > newest => Err(Error::Mistaken(format!(
            "the run has {newest} events, and {through} is not among them yet"
        ))),
        through => say(store, run, Fact::ReviewConfirmed { scope, through }),
    }
}

pub fn note_repair(store: &Store, mode: Mode, contract: &Contract) -> Result<()> {
    let repairs = contract.required_actions.iter().take(MAX_NOTED_REPAIRS).cloned().collect();
    say(
        store,
        &contract.run_id,
        Fact::RecoveryStarted { mode, repairs, contract_hash: contract.integrity_hash },
    )
}

/// Fails while one of `actions` is in doubt or in flight, unless it is `carried`. Gives those that are.
pub fn check_settled<'a>(
    actions: impl Iterator<Item = &'a Action>,
    carried: &[ActionId],
    way_round: &str,
) -> Result<Vec<ActionId>> {
    let open = actions.filter(|action| action.is_unresolved());
    let (taken, mut left): (Vec<_>, Vec<_>) = open.partition(|action| carried.contains(&action.id));
    left.sort_by_key(|action| action.status == Status::InFlight);
    let Some(Action { id, identity, status, run_id, .. }) = left.first() else {
        return Ok(taken.iter().map(|action| action.id).collect());
    };
    let others =
        if left.len() > 1 { format!(", and {} more", left.len() - 1) } else { String::new() };
    let what = format!("{identity} ({id}, of the run '{run_id}')");
    Err(match status {
        Status::InFlight => {
            Error::InFlight(format!("{what} is in flight{others}; wait for its outcome{way_round}"))
        }
        _ => Error::InDoubt(format!(
            "{what} is in doubt{others}; settle it with `continuum reconcile` or `continuum resolve`{way_round}"
        )),
    })
}

/// Completing confirms what was reported. Aborting does not, and does not wait for doubts, since it
/// is how a run is stopped.
pub fn close(store: &Store, run: &RunId, status: RunStatus, summary: Option<String>) -> Result<()> {
    for _ in 0..MAX_LOOKS {
        let (row, head) = find(&*store.ledger().snapshot()?, run)?;
        let summary = summary.clone();
        let (facts, seen) = match (row.status, status) {
            (now, wanted) if now == wanted => return Ok(()),
            (RunStatus::Started, RunStatus::Completed) => {
                let family = gather(&*store.ledger().snapshot()?, run)?;
                check_settled(family.iter().flat_map(|it| &it.case.open_actions), &[], "")?;
                let review =
                    Fact::ReviewConfirmed { scope: REPORTS.into(), through: head.sequence };
                (vec![review, Fact::RunCompleted { summary }], Some(head))
            }
            (RunStatus::Started, _) => (vec![Fact::RunAborted { summary }], None),
            (other, _) => return Err(closed(run, other)),
        };
        if append(store, Append { run: run.clone(), origin: Origin::Human, facts, seen })?.is_some()
        {
            // It is closed, whatever comes of this.
            let _ = checkpoint::take(store, run, Trigger::RunCompleted, None);
            return Ok(());
        }
    }
    Err(still_busy(run))
}

pub struct Fork {
    pub parent: RunId,
    pub child: Option<RunId>,
    pub reason: String,
    pub carried: Vec<ActionId>,
}

/// The child has the parent's goal, tenant, agent and capabilities, and none of its state. Gives its name.
pub fn fork(store: &Store, fork: Fork) -> Result<RunId> {
    let Fork { parent, child, reason, carried } = fork;
    for _ in 0..MAX_LOOKS {
        let command = {
            let snapshot = store.ledger().snapshot()?;
            let Some(Member { case, .. }) = gather(&*snapshot, &parent)?.into_iter().next() else {
                break;
            };
            let carried = check_settled(
                case.open_actions.iter(),
                &carried,
                ", or pass it on with --carry-forward",
            )?;
            let mut names = (1..).map(|number| format!("{parent}_fork{number}").parse::<RunId>());
            let run = loop {
                match (&child, names.next()) {
                    (Some(child), _) => break child.clone(),
                    (None, Some(Ok(name))) if snapshot.run(&name)?.is_none() => break name,
                    (None, Some(Ok(_))) => {}
                    (None, _) => {
                        return Err(Error::Mistaken(
                            "its name would be too long; give one with --child".into(),
                        ));
                    }
                }
            };
            let goal = case.state.goal;
            StartRun {
                run,
                opening: Opening {
                    parent_run_id: Some(parent.clone()),
                    carried,
                    capabilities: case.run.capabilities,
                    ..Opening::of(goal.description)
                },
                owner: None,
                // Forking is no review of a goal.
                origin: if goal.standing.unreviewed.is_some() {
                    Origin::ExternalAgent
                } else {
                    Origin::Human
                },
                fork_reason: Some(reason.clone()),
            }
        };
        let name = command.run.clone();
        match store.run_blocking(command)? {
            Start::Started => return Ok(name),
            Start::AlreadyExists if child.is_none() => {}
            Start::ParentHalted(kind) => {
                return Err(Error::Refused(format!(
                    "the run '{parent}' is {kind}, and cannot be forked"
                )));
            }
            _ => {
                return Err(Error::Refused(format!(
                    "the name '{name}' is taken; give another with --child"
                )));
            }
        }
    }
    Err(still_busy(&parent))
}
