//! Confirming a run: a person vouches for what its agent has reported.

use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::report::ReviewScope;
use crate::ops::recovery::restore::find;
use crate::ops::recovery::{RunError, RunResult, append};
use crate::store::Store;

/// The scope that covers everything an agent reports: its goal, its progress and its other facts.
pub const FULL_REVIEW: [ReviewScope; 3] =
    [ReviewScope::Goal, ReviewScope::Progress, ReviewScope::Facts];

#[derive(Debug, thiserror::Error)]
#[error("the run has {newest} events, and {through} is not among them yet")]
struct EventNotYetLogged {
    newest: u64,
    through: u64,
}

/// Records that a person has reviewed `scope` in the run's events up to the sequence `through`.
/// Without `through`, the review covers the events that exist when this function starts.
pub fn confirm(
    store: &Store,
    run: &RunId,
    scope: Vec<ReviewScope>,
    through: Option<u64>,
) -> RunResult<()> {
    let (_, head) = find(&*store.database().snapshot()?, run)?;
    let newest = head.sequence;
    let through = through.unwrap_or(newest);
    if through > newest {
        return Err(RunError::bad_input(EventNotYetLogged { newest, through }));
    }
    append(store, run, Origin::Human, vec![Fact::ReviewConfirmed { scope, through }])?;
    Ok(())
}
