//! What it costs to watch 1,000 open runs, all of which are making effects.

use std::time::Instant;

use crate::harness::{Call, Database, Server, wait_until};
use crate::load::{Amount, SPREAD_RUNS, Work};
use crate::report::Target::{self, AtLeast};
use crate::servers::Ours;
use crate::{Bench, CONNECTIONS, Speed};

pub fn cost(bench: &mut Bench) {
    let server = Server::start();
    on(bench, "a file", || None);
    on(bench, "PostgreSQL", || Some(server.database()));
}

fn with_runs(bench: &Bench, database: Option<Database>, config: &str) -> Ours {
    let ours = bench.upstream.ours(database, config);
    let mut connection = ours.gateway.connect();
    for number in 0..SPREAD_RUNS {
        let start = Call::post("http://continuum.internal/v1/start_run");
        assert_eq!(
            connection.send(&start.json(format!(r#"{{"run_id": "r{number}"}}"#))).status(),
            200
        );
    }
    ours
}

fn on(bench: &mut Bench, store: &str, database: impl Fn() -> Option<Database>) {
    let gateways = ["", "[watch]"].map(|config| with_runs(bench, database(), config));
    let turn = |ours: &Ours| bench.turn((&ours.load, Work::SpreadCharge));
    for ours in &gateways {
        ours.load.run(
            &bench.upstream,
            Work::SpreadCharge,
            CONNECTIONS,
            Amount::Requests(SPREAD_RUNS),
        );
    }
    let rounds: Vec<_> = (0..bench.size(1, 15)).map(|_| gateways.each_ref().map(turn)).collect();
    let [without, with] = [0, 1].map(|place| Speed::over(rounds.iter().map(|round| &round[place])));
    let title = format!("Effects in 1,000 watched runs, on {store}");
    bench.compare(&title, with, "not watched", without, AtLeast(0.95));

    let [_, watched] = &gateways;
    let began = Instant::now();
    let forbidden = Call::post(&format!("http://127.0.0.1:{}/v1/admin", bench.upstream.plain));
    (0..3).for_each(|_| drop(watched.gateway.send(&forbidden.clone().in_run("r0"))));
    wait_until("the watcher has caught up", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        watched.world.run("advice r0").stdout.contains("scope_drift")
    });
    let title = format!("From the end of that load to a new advisory, on {store}");
    bench.report.state(&title, began.elapsed().as_secs_f64(), " s", Target::None);
}
