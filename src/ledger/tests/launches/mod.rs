//! Seeded schedules of an agent that keeps being killed, a model that rewords, and gateways that die.
//!
//! The ledger and the digest of a request are the real ones. `agent` is the agent and its task,
//! `services` knows what really happened, `gateway` stands in for the proxy's part of the rules,
//! and `world` schedules them all and judges the result.

mod agent;
mod gateway;
mod promises;
mod sabotage;
mod services;
mod world;

use promises::{BrokenPromise, RemovedRule};
use world::Simulation;

const DEFAULT_SCHEDULES: u64 = 1000;
const MAX_SCHEDULES_TO_FIND_A_FAULT: u64 = 50_000;

fn first_failure(
    seeds: impl Iterator<Item = u64>,
    removed: Option<RemovedRule>,
) -> Option<(u64, BrokenPromise)> {
    let policy = gateway::config(removed);
    seeds
        .map(|seed| (seed, Simulation::new(seed, &policy, removed).run()))
        .find_map(|(seed, ran)| Some((seed, ran.err()?)))
}

/// `SCHEDULES` says how many to run, and `FIRST_SEED` where to start.
#[test]
fn no_schedule_of_the_simulation_repeats_or_swallows_an_effect() {
    let failure = first_failure(super::seeds(DEFAULT_SCHEDULES), None);
    if let Some((seed, broken)) = failure {
        let policy = gateway::config(None);
        let mut traced = Simulation::new(seed, &policy, None);
        traced.is_traced = true;
        panic!("the seed {seed} gives {broken:?}, and run again, {:?}", traced.run());
    }
}

#[test]
fn the_simulation_fails_when_any_rule_is_removed() {
    use BrokenPromise::*;
    use RemovedRule::*;
    for (removed, expected) in [
        (CountOfReplies, SameReplyTwice),
        (AccountInName, WrongAnswer),
        (HangUpIsNotGiven, ModelAskedAgain),
        (RecordingsGoWithRun, Leftover),
        (RestOfReplyIsRead, ModelAskedAgain),
        (OnlyWholeReplies, WrongAnswer),
        (EffectWaitsForReply, NeedlessHold),
        (NothingMaskedByGuess, WrongAnswer),
        (ReadsStopWhenLive, StaleRead),
        (ModelCallsGoOnWhenLive, ModelAskedAgain),
        (DivergenceIsLogged, SilentDivergence),
        (Supersession, Duplicate),
        (StuckRecordingsAreDropped, DeadEnd),
        (OlderRecordingsAreKept, NeedlessHold),
        (CheckpointedReplaysOnlyModel, StaleRead),
        (PossibleRepeatsAreHeld, Duplicate),
        (OnlySameFieldsMustAgree, Duplicate),
        (SameFieldsMustAgree, NeedlessHold),
        (EffectCountsWithinItsTime, Duplicate),
        (SuccessEndsCounting, NeedlessHold),
        (RunningLaunchDoesNotCount, NeedlessHold),
        (RepeatEndsCounting, NeedlessHold),
        (SameAsCountsAsRepeat, NeedlessHold),
        (ReplayIsNoDefault, Swallowed),
        (CheckpointEndsCounting, NeedlessHold),
        (OnlyHitsOnSendersRecordings, Duplicate),
        (NoHitMeansAllCount, Duplicate),
        (BranchesVoidTheProof, Duplicate),
    ] {
        let policy = gateway::config(Some(removed));
        let breaks =
            |seed: &u64| Simulation::new(*seed, &policy, Some(removed)).run() == Err(expected);
        let seed = (0..MAX_SCHEDULES_TO_FIND_A_FAULT).find(breaks);
        println!("without {removed:?}: {expected:?} at the seed {seed:?}");
        let seed = seed.unwrap_or_else(|| panic!("nothing shows {expected:?} without {removed:?}"));
        assert_eq!(first_failure(seed..=seed, None), None, "it fails with {removed:?} too");
    }
}
