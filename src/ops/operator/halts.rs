//! Freezing, thawing and revoking runs and agents. Only an operator may do these.

use std::collections::VecDeque;
use std::time::Duration;

use super::approvals;
use crate::ledger::StoreResult;
use crate::ledger::operator::halt::{HaltOutcome, SetHalt};
use crate::ledger::rows::HaltRow;
use crate::model::event::Origin;
use crate::model::halt::{Halt, HaltKind, HaltOrder, HaltTarget};
use crate::ops::recovery::restore::restore;
use crate::ops::recovery::{RunError, RunResult};
use crate::store::{Snapshot, Store, blocking};

/// A gateway judges allowed traffic by a list of halts that is at most this old.
pub const LEASE: Duration = Duration::from_millis(500);

/// Returns every halt that is in force.
pub fn all(snapshot: &Snapshot) -> StoreResult<Vec<Halt>> {
    snapshot.list::<HaltRow>().collect()
}

/// Freezes or revokes an agent, or a run with all its descendants. With no `kind`, it thaws them.
///
/// Returns the targets that changed. It first waits for [`LEASE`], so that by the time it returns,
/// every gateway that can read the ledger obeys the order.
pub fn set_halt(
    store: &Store,
    order: HaltOrder,
    kind: Option<HaltKind>,
) -> RunResult<Vec<HaltTarget>> {
    let changed = halt_family(store, order, kind, Origin::Human)?;
    std::thread::sleep(LEASE);
    Ok(changed)
}

/// Does the same as [`set_halt`], without the wait.
pub fn halt_family(
    store: &Store,
    order: HaltOrder,
    kind: Option<HaltKind>,
    origin: Origin,
) -> RunResult<Vec<HaltTarget>> {
    let mut waiting = VecDeque::from([order]);
    let mut changed = Vec::new();
    while let Some(order) = waiting.pop_front() {
        match (store.run_blocking(SetHalt { order: order.clone(), kind, origin })?, &order) {
            (HaltOutcome::Changed, _) => changed.push(order.target.clone()),
            (HaltOutcome::NoSuchRun, HaltOrder { target: HaltTarget::Run(run), .. }) => {
                return Err(RunError::NoSuchRun(run.clone()));
            }
            (HaltOutcome::Stays(halt), HaltOrder { with: None, .. }) => {
                return Err(RunError::refused(StaysHalted::because_of(&halt, &order)));
            }
            // A descendant that stays halted keeps its own descendants halted too.
            (HaltOutcome::Stays(_), _) => continue,
            _ => {}
        }
        // The children are listed after the run is halted. It can then start no more, so none is
        // missed.
        if let HaltTarget::Run(run) = &order.target {
            let children = restore(&*store.database().snapshot()?, run)?.state.children;
            let with = order.with.clone().or(Some(run.clone()));
            waiting.extend(children.into_iter().map(|child| HaltOrder {
                target: HaltTarget::Run(child),
                with: with.clone(),
                ..order.clone()
            }));
        }
    }
    if kind == Some(HaltKind::Revoked) {
        blocking::wait(approvals::expire(store))?;
    }
    Ok(changed)
}

/// Why an order leaves its target halted as it is.
#[derive(Debug, thiserror::Error)]
enum StaysHalted {
    #[error("{0} is revoked, which is for good")]
    Revoked(HaltTarget),
    #[error("{target} stays frozen while its parent, {parent}, is; thaw that")]
    ParentFrozen { target: HaltTarget, parent: HaltTarget },
}

impl StaysHalted {
    fn because_of(halt: &Halt, order: &HaltOrder) -> Self {
        let halted = halt.order.target.clone();
        match halt.kind {
            HaltKind::Revoked => Self::Revoked(halted),
            HaltKind::Frozen => Self::ParentFrozen { target: order.target.clone(), parent: halted },
        }
    }
}
