//! What heavy or long use costs in memory, disk, connections and queries.
//!
//! If a baseline is named, each measure is taken of that build too.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use crate::footprint::{dashboard, megabytes};
use crate::harness::{
    AUTO, Call, Gateway, Http2, Message, Process, Server, TestCa, Upstream, World, charge,
    charge_route, respond,
};
use crate::load::{Amount, Work};
use crate::report::Target::{self, AtMost};
use crate::{Bench, CONNECTIONS, baseline};

/// The default of `limits.buffered_bytes`, and 100 MB more.
const MAX_MEGABYTES: f64 = 368.0;
const STREAMS_PER_CLIENT: usize = 125;

pub fn measure(bench: &mut Bench) {
    let row = |title, unit, target, measure: fn(&Bench, World) -> f64| {
        baseline::state(bench, title, unit, target, World::on_file, measure);
    };
    row("The ledger after 2,000 effects", " MB", Target::None, |bench, world| {
        ledger_size(bench, world, false)
    });
    row("The same, while an `export` is unread", " MB", Target::None, |bench, world| {
        ledger_size(bench, world, true)
    });
    row("Most memory for 20 JSON bodies of 2 MB", " MB", AtMost(MAX_MEGABYTES), large_bodies);
    row("Most memory for 1,000 replays of 1 MB", " MB", AtMost(MAX_MEGABYTES), large_replays);
    row("Upstream connections for three waves of 1,000 streams", "", AtMost(15.0), connections);
    row("A run's page with 30,000 claims", " MB", AtMost(1.0), run_page);

    let mut server = Server::start();
    server.crash();
    server.resume("-c shared_preload_libraries=pg_stat_statements");
    let world = || World::with_ledger_in(Some(server.database()));
    let row = |title, measure| baseline::state(bench, title, "", Target::None, world, measure);
    row("Queries of `exec true` with 500 unknown actions", |bench, world| {
        queries(world, bench.size(2, 500))
    });
    row("The same, with 5,000", |bench, world| queries(world, bench.size(20, 5000)));
    pruning(bench);
}

fn disk_bytes(world: &World, name: &str) -> f64 {
    world.path(name).metadata().unwrap().blocks() as f64 * 512.0
}

fn start(world: &World, config: &str) -> Gateway {
    world.configure(config);
    world.gateway("--no-access-log")
}

/// Makes `count` calls on 16 connections, and checks each answer's status.
fn send_many(gateway: &Gateway, count: u32, status: u16, call: impl Fn(u32) -> Call + Sync) {
    std::thread::scope(|scope| {
        for first in 0..16 {
            let (mut connection, call) = (gateway.connect(), &call);
            scope.spawn(move || {
                for number in (first..count).step_by(16) {
                    assert_eq!(connection.send(&call(number)).status(), status);
                }
            });
        }
    });
}

fn ledger_size(bench: &Bench, world: World, has_reader: bool) -> f64 {
    let ours = bench.upstream.gateway_in(world, "");
    let charge = |count| ours.load.run(&bench.upstream, Work::Charge, 1, Amount::Requests(count));
    charge(200);
    let _reader = has_reader.then(|| {
        let mut export = ours.world.command("export");
        let mut reader = Process(export.stdout(Stdio::piped()).spawn().unwrap());
        reader.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        reader
    });
    charge(bench.size(10, 2000));
    disk_bytes(&ours.world, ".continuum/continuum.redb") / 1e6
}

/// A request that is refused as `overloaded` is sent again.
fn large_bodies(bench: &Bench, world: World) -> f64 {
    let upstream = Upstream::start();
    let gateway = start(&world, &charge_route(&upstream, AUTO));
    let items = vec![r#"{"a":123}"#; bench.size(100, 200_000)].join(",");
    std::thread::scope(|scope| {
        for order in 0..20 {
            let body = format!(r#"{{"order":{order},"items":[{items}]}}"#);
            let (gateway, call) = (&gateway, charge(&upstream, 0).body(body));
            scope.spawn(move || {
                let outcomes = std::iter::repeat_with(|| gateway.send(&call).outcome());
                let outcome = outcomes.take(1000).find(|outcome| outcome != "503 overloaded");
                assert_eq!(outcome.as_deref(), Some("200 completed"));
            });
        }
    });
    assert_eq!(upstream.hits(), 20);
    megabytes(gateway.id(), "VmHWM").unwrap()
}

/// Every request is made before any answer is read. Some may be refused as `overloaded`.
fn large_replays(bench: &Bench, world: World) -> f64 {
    let upstream = Upstream::scripted(|_: &Message, _| respond(200, &"x".repeat(1_000_000)));
    let gateway = start(&world, &charge_route(&upstream, AUTO));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    let clients = [(); 8].map(|()| Http2::to(&gateway));
    let streams = begin_all(&clients, bench.size(2, STREAMS_PER_CLIENT), &charge(&upstream, 1));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let readers = Vec::from_iter(streams.map(|read| scope.spawn(|| read().outcome())));
        readers.into_iter().map(|reader| reader.join().unwrap()).collect()
    });
    assert!(outcomes.iter().all(|it| it == "200 replayed" || it == "503 overloaded"));
    assert!(outcomes.iter().any(|it| it == "200 replayed") && upstream.hits() == 1);
    megabytes(gateway.id(), "VmHWM").unwrap()
}

/// Begins `each` streams on every client. Returns a function for each, which reads its answer.
fn begin_all(
    clients: &[Http2],
    each: usize,
    call: &Call,
) -> impl Iterator<Item = impl FnOnce() -> Message + use<>> + use<> {
    let streams = clients.iter().flat_map(|client| (0..each).map(|_| client.begin(call)));
    Vec::from_iter(streams).into_iter().map(|stream| || stream.read())
}

fn connections(bench: &Bench, world: World) -> f64 {
    let (ca, pause) = (TestCa::new(), Duration::from_millis(bench.size(10, 500)));
    let upstream = Upstream::http2(Some((&ca, "pay.test")), move |_: &Message, _| {
        std::thread::sleep(pause);
        respond(200, "{}")
    });
    world.write(".continuum/roots.pem", ca.pem());
    let config = format!(
        "upstream_ca = 'roots.pem'\nconnect_to = {{ 'pay.test:443' = '{}' }}\n\
         [[allow]]\nhost = 'pay.test'",
        upstream.address
    );
    let gateway = start(&world, &config);
    let own_ca = world.read(".continuum/ca.pem");
    let clients = [(); 8].map(|()| Http2::through(&gateway, "pay.test:443", Some(&own_ca)));
    for _ in 0..3 {
        let each = bench.size(2, STREAMS_PER_CLIENT);
        for read in begin_all(&clients, each, &Call::get("https://pay.test/")) {
            assert_eq!(read().status(), 200);
        }
    }
    upstream.connections() as f64
}

fn run_page(bench: &Bench, world: World) -> f64 {
    let gateway = start(&world, "");
    world.start_runs(&["busy"]);
    send_many(&gateway, bench.size(20, 30_000), 200, |number| {
        Call::post("http://continuum.internal/v1/claim")
            .json(format!(r#"{{"action_type":"mail","key":"mail:{number}","run_id":"busy"}}"#))
    });
    dashboard(&world)("/runs/busy").body.len() as f64 / 1e6
}

/// Most of the queries are those of the check of the newest 1,000 events, which every start makes.
fn queries(world: World, unknown: u32) -> f64 {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, ""));
    let gateway = start(&world, &charge_route(&upstream, AUTO));
    send_many(&gateway, unknown, 500, |order| charge(&upstream, order));
    gateway.stop();
    let database = world.postgres.as_ref().unwrap();
    database.ask("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()");
    world.run("exec -- true").exits(0);
    database.ask("SELECT sum(calls) FROM pg_stat_statements")[0].parse().unwrap()
}

/// A ledger file does not shrink, so what is left is measured in a backup.
fn pruning(bench: &Bench) {
    let (upstream, count) = (&bench.upstream, bench.size(100, 100_000));
    let ours = upstream.ours(None, "");
    ours.load.run(upstream, Work::Charge, CONNECTIONS, Amount::Requests(count));
    let mut pruned = serde_json::Value::Null;
    let took = crate::solo::millis(|| {
        pruned = ours.world.run("prune --older-than 0s --json").exits(0).json();
    });
    assert_eq!(pruned["actions"], count);
    ours.world.run("backup left.redb").exits(0);
    let each = |bytes: f64| bytes / count as f64;
    let report = &bench.report;
    report.state("`prune` of 100,000 effects", took / 1000.0, " s", Target::None);
    let left = each(disk_bytes(&ours.world, "left.redb"));
    report.state("Disk for each pruned key", left, " B", AtMost(300.0));
    let archived = each(pruned["archive_bytes"].as_f64().unwrap());
    report.state("Archive for each pruned effect", archived, " B", Target::None);
}
