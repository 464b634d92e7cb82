//! What only a ledger in PostgreSQL has: its tables, its locks and its clock.

mod fleet;
mod outages;
mod safety;
mod servers;

use crate::audit::history_in;
use crate::harness::*;

fn world() -> World {
    World::with_ledger_in(Some(Database::new()))
}

fn database(world: &World) -> &Database {
    world.postgres.as_ref().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_operator_can_read_the_tables_and_the_manuals_queries_run() {
    let world = history_in(world());
    let ask = |sql| database(&world).ask(sql);
    assert_eq!(
        ask(
            "SELECT action_type, key, run_id, status, attempts FROM continuum.actions ORDER BY position"
        ),
        ["charge charge:1 work completed 1", "charge charge:2 work completed 1"]
    );
    assert_eq!(
        ask("SELECT run_id, goal FROM continuum.runs ORDER BY position"),
        ["work test", "later test"]
    );
    assert_eq!(
        ask(
            "SELECT type, payload ->> 'key' FROM continuum.log WHERE run_id = 'work' AND sequence = 2"
        ),
        ["ACTION_CLAIMED charge:1"]
    );
    assert_eq!(
        ask(
            "SELECT count(*) FROM continuum.events WHERE hash = sha256(convert_to(event::text, 'UTF8'))"
        ),
        ["9"]
    );
    let manual = include_str!("../../../docs/reference/postgres.md");
    let queries: Vec<_> =
        manual.split("```sql").skip(1).filter_map(|it| it.split("```").next()).collect();
    assert!(!queries.is_empty() && queries.iter().all(|sql| !ask(sql).is_empty()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_were_edited_with_sql_exit_3_and_cannot_be_backed_up() {
    let event = |number| format!("WHERE run_id = 'work' AND sequence = {number}");
    let reopened = "replace(state::text, '\"completed\"', '\"failed\"')::json";
    for (edit, finding) in [
        (
            format!(
                "UPDATE continuum.events SET event = replace(event::text, 'completed', 'failed')::json {}",
                event(4)
            ),
            "TAMPERED_CONTENT at event 4 of run 'work'",
        ),
        (
            format!("DELETE FROM continuum.events {}", event(3)),
            "SEQUENCE_GAP at event 3 of run 'work'",
        ),
        (
            format!("DELETE FROM continuum.events {}", event(7)),
            "TRUNCATED at event 7 of run 'work'",
        ),
        (format!("UPDATE continuum.events SET sequence = 8 {}", event(7)), "INDEX_DRIFT"),
        (format!("UPDATE continuum.actions SET state = {reopened}"), "charge 'charge:1'"),
        ("DELETE FROM continuum.actions WHERE key = 'charge:2'".into(), "INDEX_DRIFT"),
        ("UPDATE continuum.runs SET tenant = 'other'".into(), "`runs`"),
        ("DELETE FROM continuum.run_actions".into(), "`run_actions`"),
        ("UPDATE continuum.responses SET response = response || 'x'".into(), "TAMPERED_RESPONSE"),
        ("DROP TABLE continuum.grants".into(), "continuum.grants"),
    ] {
        let world = history_in(world());
        database(&world).ask(&edit);
        world.run("verify").exits(3).says(finding);
        world.run("backup copy.redb").exits(3);
        world.shell("! ls copy.redb*").exits(0);
    }
    for column in ["status = 'failed'", "action_id = upper(action_id)", "held_key = 'x'"] {
        let world = history_in(world());
        database(&world).ask(&format!("UPDATE continuum.actions SET {column}"));
        world.run("verify").exits(3).says("INDEX_DRIFT");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn gateways_that_start_together_make_one_ledger() {
    let upstream = Upstream::start();
    let world = world();
    world.configure(&charge_route(&upstream, AUTO));
    let gateways: Vec<_> = std::thread::scope(|scope| {
        let starting: Vec<_> = (0..6).map(|_| scope.spawn(|| world.gateway(""))).collect();
        starting.into_iter().map(|it| it.join().unwrap()).collect()
    });
    gateways.iter().for_each(|it| assert_eq!(it.send(&charge(&upstream, 1)).status(), 200));
    let logs: String = gateways.into_iter().map(Gateway::stop).collect();
    assert_eq!((logs.matches("created a new, empty ledger").count(), upstream.hits()), (1, 1));
    assert!(database(&world).ask("TABLE continuum.gateways").is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_format_or_another_ledger_stops_a_running_gateway_and_a_foreign_schema_is_left_alone() {
    let upstream = Upstream::start();
    let world = world();
    world.configure(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("");
    let refusal = || gateway.send(&charge(&upstream, 1)).text().to_owned();
    database(&world).ask("INSERT INTO continuum.migrations VALUES (99)");
    world.run("actions").exits(1).says("format 99");
    assert!(refusal().contains("upgrade continuum"));

    database(&world)
        .ask("DROP SCHEMA continuum CASCADE; CREATE SCHEMA continuum CREATE TABLE mine ()");
    world.run("init").exits(1).says("not a continuum ledger");
    database(&world).ask("DROP TABLE continuum.mine");
    world.run("init").exits(0).says("created a new, empty ledger");
    wait_until("it sees the other ledger", || refusal().contains("another ledger"));
    assert_eq!(upstream.hits(), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_is_held_up_delays_no_other_run_on_its_own_gateway_or_another() {
    let upstream = Upstream::start();
    let world = world();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '60s'")));
    world.start_runs(&["held", "free"]);
    let gateways = [world.gateway(""), world.gateway("")];
    let call = |run: &str, order| charge(&upstream, order).header(&format!("Continuum-Run: {run}"));
    gateways[0].send(&call("free", 0));

    let mut holder = database(&world).connect();
    holder
        .batch_execute("BEGIN; SELECT FROM continuum.heads WHERE run_id = 'held' FOR UPDATE")
        .unwrap();
    let mut held = gateways[0].begin(&call("held", 1));
    let waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    wait_until("its commit waits", || !database(&world).ask(waiting).is_empty());
    for (order, gateway) in (2..).zip(&gateways) {
        assert_eq!(gateway.send(&call("free", order)).outcome(), "200 completed");
    }
    assert_eq!(upstream.hits(), 3);

    // Its events have lower positions than those that have overtaken them, and a follower gets them too.
    let mut follow = world.command("events --follow --json");
    let mut follower = Process(follow.stdout(std::process::Stdio::piped()).spawn().unwrap());
    let looking = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'SELECT virtual%'";
    wait_until("the follower waits too", || !database(&world).ask(looking).is_empty());
    drop(holder);
    assert_eq!(held.read().outcome(), "200 completed");
    let all = world.run("events --json").json()["events"].as_array().unwrap().clone();
    let lines = std::io::BufRead::lines(std::io::BufReader::new(follower.0.stdout.take().unwrap()));
    for (event, line) in all.iter().zip(lines) {
        assert_eq!(*event, line.unwrap().parse::<serde_json::Value>().unwrap());
    }
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commands_that_wait_together_share_a_commit() {
    let upstream = Upstream::start();
    let world = world();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '60s'")));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    gateway.send(&charge(&upstream, 0));
    let lock = world.lock_store();
    let clients: Vec<_> = (1..=60).map(|order| gateway.begin(&charge(&upstream, order))).collect();
    wait_until("all have come", || gateway.metric("client_connections") >= Some(60));
    drop(lock);
    clients.into_iter().for_each(|mut it| assert_eq!(it.read().outcome(), "200 completed"));
    let commits = "SELECT count(DISTINCT xmin::text) FROM continuum.events WHERE event ->> 'type' = 'ACTION_DISPATCHED'";
    assert!(database(&world).ask(commits)[0].parse::<u32>().unwrap() < 20);
}

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn deadlines_follow_the_databases_clock_however_wrong_a_gateways_is() {
    for offset in ["+3h", "-3h"] {
        let (upstream, gate) = Upstream::gated(Upstream::receipt);
        let world = world();
        world.configure(&charge_route(&upstream, AUTO));
        let library =
            Ran::of(world.program("faketime").args(["now", "printenv", "LD_PRELOAD"])).stdout;
        let skewed = |args: &str| {
            let mut command = world.command(args);
            command.env("LD_PRELOAD", library.trim()).env("FAKETIME", offset);
            command
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
                .env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
            command
        };
        let gateway = Gateway::start(&mut skewed("gateway --port 0"));
        let mut client = gateway.begin(&charge(&upstream, 1));
        upstream.wait_for(1);
        for mut reader in [world.command("actions"), skewed("actions")] {
            Ran::of(&mut reader).exits(0).says("in_flight");
        }
        let is_near = "SELECT (payload ->> 'deadline')::timestamptz - now() BETWEEN '0' AND '60 s'
            FROM continuum.log WHERE type = 'ACTION_DISPATCHED'";
        assert_eq!(database(&world).ask(is_near), ["t"]);
        gate.open();
        assert_eq!(client.read().outcome(), "200 completed");

        let (upstream, _gate) = Upstream::gated(Upstream::receipt);
        let route = charge_route(&upstream, &format!("{AUTO}\ntimeout = '1s'\nsettle_time = '1h'"));
        gateway.reloads(|| world.configure(&route));
        assert_eq!(gateway.send(&charge(&upstream, 2)).outcome(), "504 upstream_failed");
        let id = world.action("charge:2")["action_id"].as_str().unwrap().to_owned();
        Ran::of(&mut skewed(&format!("resolve {id} --not-occurred")))
            .exits(1)
            .says("could still act");
        let shown: jiff::Timestamp =
            gateway.stop().lines().find_map(|it| it.split(' ').next()?.parse().ok()).unwrap();
        assert!(
            shown.duration_since(jiff::Timestamp::now()).as_hours().abs() >= 2,
            "its clock was right"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_ledger_moves_to_a_database_and_back_from_a_file_or_from_another() {
    for world in [World::on_file(), world()] {
        let there = Database::new();
        crate::transfer::there_and_back(&world, &there.url());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_beside_a_file_that_was_never_moved_gets_a_warning() {
    let (world, [new, target]) = (crate::audit::history(), [(); 2].map(|()| Database::new()));
    for command in ["exec true", "doctor"] {
        world
            .run(&format!("--db {} {command}", new.url()))
            .exits(0)
            .says("continuum.redb has keys");
    }
    world.run(&format!("migrate --to {}", new.url())).exits(1).says("DROP SCHEMA");
    world.run(&format!("migrate --to {}", target.url())).exits(0);
    assert!(
        !world
            .run(&format!("--db {} exec true", target.url()))
            .exits(0)
            .stderr
            .contains("has keys")
    );
}
