//! `resume` as a run's history grows.

use crate::Bench;
use crate::harness::World;
use crate::load::{Amount, Work};
use crate::report::{Target, figure, median};
use crate::solo::millis;

fn time(world: &World, args: &str, rounds: usize) -> f64 {
    median((0..rounds).map(|_| millis(|| drop(world.run(args).exits(0)))).collect())
}

pub fn resume(bench: &mut Bench) {
    let (upstream, rounds) = (&bench.upstream, bench.size(1, 9));
    let gateway = upstream.ours(None, "");
    gateway.world.start_runs(&["r"]);
    let (world, mut done) = (&gateway.world, 0);
    // Each effect is three events, and has one fact beside it.
    for effects in bench.size(&[100][..], &[250, 4500, 25_000, 250_000]) {
        gateway.load.run(upstream, Work::Charge, 32, Amount::Requests(effects - done));
        while done < *effects {
            let count = (effects - done).min(10_000);
            world.write("facts.jsonl", "{\"type\": \"work\"}\n".repeat(count as usize));
            world.run("record r --origin deterministic --file facts.jsonl").exits(0);
            done += count;
        }
        let verdict = world.run("resume r --json").exits(0).json();
        assert_eq!(verdict["progress"]["completed"], *effects);
        let whole =
            if verdict["integrity"]["whole_ledger"] == true { ", verified whole" } else { "" };
        let title =
            format!("`resume` of a run with {} events{whole}", figure(*effects as f64 * 4.0));
        bench.report.state(&title, time(world, "resume r", rounds), " ms", Target::None);
    }
    let one = time(world, "record r work --origin deterministic", rounds);
    bench.report.state("`record` of one fact in that run", one, " ms", Target::None);
}
