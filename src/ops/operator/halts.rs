//! Freezing, thawing and revoking. The operator's alone.

use std::collections::VecDeque;
use std::time::Duration;

use crate::ledger::StoreResult;
use crate::ledger::operator::halt::{HaltOutcome, SetHalt};
use crate::ledger::rows::HaltRow;
use crate::model::halt::{Halt, HaltKind, Halted, Order};
use crate::ops::recovery::restore::restore;
use crate::ops::recovery::{Error, Result};
use crate::store::{Snapshot, Store};

/// A gateway judges allowed traffic by a list of halts that is at most this old.
pub const LEASE: Duration = Duration::from_millis(500);

pub fn all(snapshot: &Snapshot) -> StoreResult<Vec<Halt>> {
    snapshot.list::<HaltRow>().collect()
}

/// Freezes or revokes, or with no `kind` thaws: an agent, or a run with its descendants. It returns
/// once every gateway that can read the ledger obeys, and gives what it has changed.
pub fn rule(store: &Store, order: Order, kind: Option<HaltKind>) -> Result<Vec<Halted>> {
    let (mut waiting, mut changed) = (VecDeque::from([order]), Vec::new());
    while let Some(order) = waiting.pop_front() {
        match (store.run_blocking(SetHalt { order: order.clone(), kind })?, &order) {
            (HaltOutcome::Changed, _) => changed.push(order.target.clone()),
            (HaltOutcome::NoSuchRun, Order { target: Halted::Run(run), .. }) => {
                return Err(Error::NoSuchRun(run.clone()));
            }
            (HaltOutcome::Stays(halt), Order { with: None, .. }) => {
                return Err(Error::Refused(why_it_stays(&halt, &order)));
            }
            (HaltOutcome::Stays(_), _) => continue,
            _ => {}
        }
        // A halted run starts no child, so none is missed.
        if let Halted::Run(run) = &order.target {
            let children = restore(&*store.ledger().snapshot()?, run)?.state.children;
            let with = order.with.clone().or(Some(run.clone()));
            waiting.extend(children.into_iter().map(|it| Order {
                target: Halted::Run(it),
                with: with.clone(),
                ..order.clone()
            }));
        }
    }
    std::thread::sleep(LEASE);
    Ok(changed)
}

fn why_it_stays(halt: &Halt, asked: &Order) -> String {
    match (halt.kind, &halt.order.target) {
        (HaltKind::Revoked, target) => format!("{target} is revoked, which is for good"),
        (HaltKind::Frozen, parent) => {
            format!("{} stays frozen while its parent, {parent}, is; thaw that", asked.target)
        }
    }
}
