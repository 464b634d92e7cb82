//! Multi-step runs under random kills, and what recording costs a stream.
//!
//! `cargo bench --bench durable [-- RUNS]`. It exits 1 if a durable run has a duplicate or a swallowed
//! effect, or if a request is held although the prompt is stable and only the agent is killed.

mod agent;
mod cost;
#[expect(dead_code, unused_imports, reason = "the tests use the rest of their harness")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod services;

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use agent::{Agent, Interruptions};
use harness::{World, wait_until};
use services::{RECIPIENTS, Services};

const AGENTS_AT_ONCE: usize = 16;
const RUNS_PER_GATEWAY_KILL: usize = 10;

#[derive(Clone, Copy)]
pub struct Setup {
    name: &'static str,
    has_gateway: bool,
    is_durable: bool,
    kills_gateway: bool,
    /// Whether the prompt holds a time, which is different in every launch.
    has_clock: bool,
}

const DURABLE: Setup = Setup {
    name: "Durable",
    has_gateway: true,
    is_durable: true,
    kills_gateway: true,
    has_clock: false,
};
const SETUPS: [Setup; 5] = [
    Setup {
        name: "No gateway",
        has_gateway: false,
        is_durable: false,
        kills_gateway: false,
        ..DURABLE
    },
    Setup { name: "Gateway, not durable", is_durable: false, ..DURABLE },
    Setup { name: "Durable, only the agent killed", kills_gateway: false, ..DURABLE },
    DURABLE,
    Setup { name: "Durable, with a clock in the prompt", has_clock: true, ..DURABLE },
];

fn main() -> std::process::ExitCode {
    let runs = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(1000);
    println!("{runs} runs of {} emails each, {AGENTS_AT_ONCE} at once\n", RECIPIENTS.len());
    println!(
        "| Set-up | Agent kills | Gateway kills | Duplicates | Swallowed | Holds | Unknown | Model calls repeated | Seconds |\n\
         |---|---|---|---|---|---|---|---|---|"
    );
    let kept = SETUPS.map(|setup| run(setup, runs));
    cost::print(runs);
    u8::from(kept.contains(&false)).into()
}

/// Prints one row, and says whether the promises held.
fn run(setup: Setup, runs: usize) -> bool {
    let began = Instant::now();
    let services = Services::start();
    let world = World::new(&services.config());
    let start = || world.gateway("--no-access-log");
    let mut gateway = setup.has_gateway.then(start);
    let proxy = RwLock::new(gateway.as_ref().map(|gateway| gateway.address));
    let interruptions = Interruptions::default();
    let next_run = AtomicUsize::new(0);
    let mut gateway_kills = 0;
    std::thread::scope(|scope| {
        let work = || {
            let numbers = std::iter::repeat_with(|| next_run.fetch_add(1, Ordering::SeqCst));
            for run in numbers.take_while(|run| *run < runs) {
                Agent {
                    run,
                    setup,
                    world: &world,
                    services: &services,
                    proxy: &proxy,
                    interruptions: &interruptions,
                }
                .finish_task();
            }
        };
        for _ in 0..AGENTS_AT_ONCE {
            scope.spawn(work);
        }
        while setup.kills_gateway && gateway_kills < runs / RUNS_PER_GATEWAY_KILL {
            gateway_kills += 1;
            let due = AGENTS_AT_ONCE + (gateway_kills - 1) * RUNS_PER_GATEWAY_KILL + 1;
            wait_until("more runs have begun", || next_run.load(Ordering::SeqCst) >= due);
            world.kill(gateway.take().unwrap());
            *proxy.write().unwrap() = Some(gateway.insert(start()).address);
        }
    });

    let steps = (0..runs).flat_map(|run| (0..RECIPIENTS.len()).map(move |step| (run, step)));
    let arrivals: Vec<_> = steps.map(|(run, step)| services.arrivals(run, step)).collect();
    let duplicates: usize = arrivals.iter().map(|count| count.saturating_sub(1)).sum();
    let swallowed = arrivals.iter().filter(|count| **count == 0).count();
    let repeated = services.model_calls() - runs * (RECIPIENTS.len() + 1);
    let Interruptions { kills, holds, unknown } = interruptions;
    let [kills, holds, unknown] = [kills, holds, unknown].map(AtomicUsize::into_inner);
    println!(
        "| {} | {kills} | {gateway_kills} | {duplicates} | {swallowed} | {holds} | {unknown} | {repeated} | {:.0} |",
        setup.name,
        began.elapsed().as_secs_f64()
    );
    if !setup.is_durable {
        // Without duplicates here, the kills would be proving nothing.
        return duplicates > 0;
    }
    let may_hold = setup.kills_gateway || setup.has_clock;
    duplicates + swallowed == 0 && (holds == 0 || may_hold) && world.run("verify").code == 0
}
