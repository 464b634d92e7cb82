//! This build beside another build of `continuum`, to see whether a change has cost any speed.

use std::path::PathBuf;

use crate::harness::{Server, World};
use crate::load::{Amount, REPLAYED_KEYS, Work};
use crate::report::{Target, median};
use crate::servers::Ours;
use crate::solo::millis;
use crate::{Bench, CONNECTIONS};

/// Names the other build. Without it this build meets itself, which shows the machine's noise.
const BASELINE: &str = "CONTINUUM_BENCH_BASELINE";

fn binary() -> Option<PathBuf> {
    std::env::var_os(BASELINE).map(|path| PathBuf::from(path).canonicalize().expect(BASELINE))
}

/// Reports one measure of this build, and of the baseline if one is named. Each gets a new `world`.
pub fn state(
    bench: &Bench,
    title: &str,
    unit: &str,
    target: Target,
    world: impl Fn() -> World,
    measure: fn(&Bench, World) -> f64,
) {
    bench.report.state(title, measure(bench, world()), unit, target);
    if let Some(binary) = binary() {
        let mut world = world();
        world.binary = binary;
        bench.report.state("The baseline", measure(bench, world), unit, Target::None);
    }
}

pub fn compare(bench: &mut Bench) {
    let server = Server::start();
    for (title, work, is_on_postgres) in [
        ("Allowed HTTP", Work::Read, false),
        ("Intercepted HTTPS, kept alive", Work::SecureRead, false),
        ("Guarded effects", Work::Charge, false),
        ("Replays", Work::Replay, false),
        ("Guarded effects on PostgreSQL", Work::Charge, true),
    ] {
        let builds = start_both(bench, is_on_postgres.then_some(&server));
        if matches!(work, Work::Replay) {
            for build in &builds {
                let keys = Amount::Requests(REPLAYED_KEYS);
                build.load.run(&bench.upstream, Work::Charge, CONNECTIONS, keys);
            }
        }
        let [ours, theirs] = bench.race(builds.each_ref().map(|build| (&build.load, work)));
        bench.compare(title, ours, "the baseline", theirs, Target::None);
    }
    claim_as_a_process(bench);
}

/// Starts a gateway of this build and one of the baseline, each with an empty ledger.
fn start_both(bench: &Bench, server: Option<&Server>) -> [Ours; 2] {
    [None, binary()].map(|binary| {
        let mut world = World::with_ledger_in(server.map(Server::database));
        if let Some(binary) = binary {
            world.binary = binary;
        }
        bench.upstream.gateway_in(world, "")
    })
}

fn claim_as_a_process(bench: &Bench) {
    let builds = start_both(bench, None);
    let claim = |build: &Ours, round: usize| {
        millis(|| drop(build.world.run(&format!("claim invoice invoice:{round}")).exits(0)))
    };
    let rounds: Vec<_> = (0..bench.size(1, 101))
        .map(|round| builds.each_ref().map(|build| claim(build, round)))
        .collect();
    let [ours, theirs] =
        [0, 1].map(|place| median(rounds.iter().map(|round| round[place]).collect()));
    let title = "`continuum claim` as a process";
    bench.report.compare(title, (ours, " ms", None), ("the baseline", theirs), Target::None);
}
