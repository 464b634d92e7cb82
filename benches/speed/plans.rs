//! What a plan of 1,000 steps costs: to check, and for each effect under it.

use std::time::Instant;

use crate::harness::{Database, Server, World};
use crate::load::{Amount, Work};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::median;
use crate::servers::Ours;
use crate::{Bench, CONNECTIONS, Speed};

const STEPS: u64 = 1000;

/// Returns a chain of steps. Only the last makes charges, so each charge has 999 steps before it.
fn chain() -> String {
    let step = |number: u64| {
        let needs = number.checked_sub(1).map(|before| format!("needs = 's{before}'"));
        let effect = match number + 1 {
            STEPS => "action_type = 'charge', max = 1000000".into(),
            _ => format!(
                "action_type = 'invoice', key_prefix = 'invoice:{number}', min = 0, max = 1"
            ),
        };
        format!(
            "[[steps]]\nid = 's{number}'\n{}\neffects = [{{ {effect} }}]\n",
            needs.unwrap_or_default()
        )
    };
    (0..STEPS).map(step).collect()
}

/// Returns a step for each charge, so that every effect takes a scope and passes a step.
fn one_step_each() -> String {
    let step = |number| {
        let effect = format!("action_type = 'charge', key_prefix = 'charge:{number}'");
        format!("[[steps]]\nid = 's{number}'\neffects = [{{ {effect} }}]\n")
    };
    (0..STEPS).map(step).collect()
}

/// Starts two gateways, each for a run. Only the second run has a plan.
fn pair(bench: &Bench, database: impl Fn() -> Option<Database>, steps: &str) -> [Ours; 2] {
    let gateways = [(); 2].map(|()| {
        let world = World::with_ledger_in(database());
        world.start_runs(&["r"]);
        bench.upstream.gateway_with_flags(world, "", "--run-id r")
    });
    let world = &gateways[1].world;
    world.write("plan.toml", format!("goal = 'Bill'\n{steps}"));
    world.run("plan certify r plan.toml").exits(0);
    gateways
}

pub fn cost(bench: &mut Bench) {
    let [_, planned] = pair(bench, || None, &chain());
    let time_check = |_| {
        let began = Instant::now();
        planned.world.run("plan check plan.toml").exits(0);
        began.elapsed().as_secs_f64() * 1000.0
    };
    let millis = median((0..bench.size(1, 5)).map(time_check).collect());
    bench.report.state("`plan check` of 1,000 steps", millis, " ms", AtMost(1000.0));

    let server = Server::start();
    on(bench, "a file", || None);
    on(bench, "PostgreSQL", || Some(server.database()));
}

fn on(bench: &mut Bench, store: &str, database: impl Fn() -> Option<Database>) {
    let [plain, planned] = pair(bench, &database, &chain());
    let [without, with] = bench.race([&plain, &planned].map(|it| (&it.load, Work::Charge)));
    let title = format!("Effects in the last of 1,000 steps, on {store}");
    bench.compare(&title, with, "with no plan", without, AtLeast(0.9));

    let charge_all = |gateway: Ours| {
        let amount = Amount::Requests(bench.size(50, STEPS));
        gateway.load.run(&bench.upstream, Work::Charge, CONNECTIONS, amount)
    };
    let round = |_| pair(bench, &database, &one_step_each()).map(charge_all);
    let rounds: Vec<_> = (0..bench.size(1, 9)).map(round).collect();
    let [without, with] = [0, 1].map(|place| Speed::over(rounds.iter().map(|it| &it[place])));
    let title = format!("Effects with a step each, on {store}");
    bench.compare(&title, with, "with no plan", without, AtLeast(0.9));
}
