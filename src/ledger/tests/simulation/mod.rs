//! Seeded schedules of clients, gateways, an upstream and probes around one key.
//!
//! The ledger, the settlement rules and the reading of probes are the real ones. `upstream` is an
//! independent model that knows what really happened, and `world` judges the ledger against it.

mod promises;
mod setups;
mod upstream;
mod world;

use promises::{BrokenPromise, RemovedRule};
use setups::GatewayConfig;
use world::Simulation;

const DEFAULT_SCHEDULES: u64 = 5000;
const MAX_SCHEDULES_TO_FIND_A_FAULT: u64 = 200_000;

fn first_failure(
    seeds: impl Iterator<Item = u64>,
    removed: Option<RemovedRule>,
) -> Option<(u64, BrokenPromise)> {
    let setups = GatewayConfig::all();
    seeds
        .map(|seed| (seed, Simulation::new(seed, &setups, removed).run()))
        .find_map(|(seed, ran)| Some((seed, ran.err()?)))
}

/// `SCHEDULES` says how many to run, and `FIRST_SEED` where to start.
#[test]
fn no_schedule_has_a_duplicate_a_lost_outcome_or_a_dead_end() {
    let failure = first_failure(super::seeds(DEFAULT_SCHEDULES), None);
    assert_eq!(failure, None, "run it alone with FIRST_SEED set to that seed and SCHEDULES=1");
}

#[test]
fn it_fails_when_any_rule_of_time_is_removed() {
    use BrokenPromise::{DeadEnd, Duplicate, FreedThoughPerformed, LostSuccess};
    // Two sends of a key that was wrongly freed show as one or the other, whichever comes first.
    const FREED: &[BrokenPromise] = &[Duplicate, FreedThoughPerformed];
    for (removed, expected) in [
        (RemovedRule::RecordOfDispatch, FREED),
        (RemovedRule::WriteDeadline, FREED),
        (RemovedRule::Lapse, &[DeadEnd]),
        (RemovedRule::LateSuccess, &[LostSuccess]),
        (RemovedRule::CurrentAttemptOnly, FREED),
        (RemovedRule::ResendIsIdentical, &[Duplicate]),
        (RemovedRule::ResendWindow, &[Duplicate]),
        (RemovedRule::ResendNeverFrees, FREED),
        (RemovedRule::VerdictNamesAttempt, FREED),
        (RemovedRule::VerdictWaits, FREED),
        (RemovedRule::NewKeyAfterFailure, &[DeadEnd]),
    ] {
        let failure = first_failure(0..MAX_SCHEDULES_TO_FIND_A_FAULT, Some(removed));
        println!("without {removed:?}: (seed, violation) = {failure:?}");
        assert!(
            failure.is_some_and(|(_, violation)| expected.contains(&violation)),
            "{removed:?}: {failure:?}"
        );
    }
}
