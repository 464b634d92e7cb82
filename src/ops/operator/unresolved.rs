//! The check that completing, forking and rewinding share: no unresolved action may be left behind
//! unnoticed. An action is unresolved if it is in flight, if it is unknown, or if the agent was told
//! to perform it and has not reported back.

use std::fmt;

use crate::model::action::{Action, Status};
use crate::model::ids::{ActionId, Identity, RunId};
use crate::ops::recovery::{RunError, RunResult};

/// Fails if any of `actions` is in doubt or in flight, unless the operator has listed it in
/// `carried_forward`. Returns the listed actions that are indeed in doubt or in flight.
///
/// `alternative` ends the error's advice, as in `", or pass it on with --carry-forward"`.
pub fn check_resolved<'a>(
    actions: impl Iterator<Item = &'a Action>,
    carried_forward: &[ActionId],
    alternative: &'static str,
) -> RunResult<Vec<ActionId>> {
    let (carried, mut blocking): (Vec<_>, Vec<_>) = actions
        .filter(|action| action.is_unresolved())
        .partition(|action| carried_forward.contains(&action.id));
    // An action in doubt is reported before one in flight, because waiting will not settle it.
    blocking.sort_by_key(|action| action.status == Status::InFlight);
    let Some(first) = blocking.first() else {
        return Ok(carried.iter().map(|action| action.id).collect());
    };
    let error = UnresolvedActions {
        id: first.id,
        identity: first.identity.clone(),
        run: first.run_id.clone(),
        is_in_flight: first.status == Status::InFlight,
        others: blocking.len() - 1,
        alternative,
    };
    Err(if error.is_in_flight { RunError::in_flight(error) } else { RunError::in_doubt(error) })
}

/// The first action that blocks an operation, and how many others do.
#[derive(Debug, thiserror::Error)]
struct UnresolvedActions {
    id: ActionId,
    identity: Identity,
    run: RunId,
    is_in_flight: bool,
    others: usize,
    alternative: &'static str,
}

impl fmt::Display for UnresolvedActions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, identity, run, is_in_flight, others, alternative } = self;
        let (state, advice) = if *is_in_flight {
            ("in flight", "wait for its outcome")
        } else {
            ("in doubt", "settle it with `continuum reconcile` or `continuum resolve`")
        };
        write!(f, "{identity} ({id}, of the run '{run}') is {state}")?;
        if *others > 0 {
            write!(f, ", and {others} more")?;
        }
        write!(f, "; {advice}{alternative}")
    }
}
