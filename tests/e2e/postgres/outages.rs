//! The database, or the way to it, failing at the worst moment.

use super::{database, world};
use crate::harness::*;

fn configure(world: &World, upstream: &Upstream, allowed: &Upstream) {
    let more = format!("{AUTO}\n{}\n[limits]\nstore_wait = '1s'", allow_all(allowed, ""));
    world.configure(&charge_route(upstream, &more));
}

fn behind(link: &Link, world: &World) -> Gateway {
    Gateway::start(world.command("gateway --port 0").env("CONTINUUM_DB", &link.url))
}

/// Sends a request for as long as it is told to try again.
fn insist(gateway: &Gateway, call: &Call) -> String {
    let mut answer = None;
    wait_until("it is answered", || {
        !matches!(answer.insert(gateway.send(call)).status(), 409 | 503)
    });
    answer.unwrap().outcome()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_away_nothing_guarded_leaves_and_afterwards_no_outcome_is_lost() {
    for failure in [None, Some(State::Cut), Some(State::Silent)] {
        let ((upstream, gate), allowed) = (Upstream::gated(Upstream::receipt), Upstream::start());
        let mut server = Server::start();
        let world = World::with_ledger_in(Some(server.database()));
        configure(&world, &upstream, &allowed);
        world.start_runs(&["unseen", "newest"]);
        let link = Link::to(database(&world));
        let gateway = behind(&link, &world);
        let mut in_flight = gateway.begin(&charge(&upstream, 1));
        upstream.wait_for(1);

        failure.map_or_else(|| server.crash(), |state| link.set(state));
        gate.open();
        assert_eq!(in_flight.read().outcome(), "502 upstream_failed");
        let in_run = |call: Call| call.header("Continuum-Run: unseen");
        let claim = Call::post("http://continuum.internal/v1/claim")
            .json(r#"{"action_type": "charge", "key": "k"}"#);
        for call in [charge(&upstream, 2), in_run(charge(&upstream, 3)), in_run(claim)] {
            assert_eq!(gateway.send(&call).outcome(), "503 store_unavailable", "{failure:?}");
        }
        for call in [Call::get(&allowed.url("/")), in_run(Call::post(&allowed.url("/")))] {
            assert_eq!(gateway.send(&call).outcome(), "200");
        }
        assert_eq!(upstream.hits(), 1);

        failure.map_or_else(|| server.resume(""), |_| link.set(State::Up));
        wait_until("the outcome is recorded", || world.action("charge:1")["status"] == "completed");
        let outcomes = [1, 2].map(|order| insist(&gateway, &charge(&upstream, order)));
        assert_eq!(
            (outcomes, upstream.hits()),
            (["200 replayed".into(), "200 completed".into()], 2)
        );
        world.wait_for_events("WRITE_ALLOWED", 1);
        gateway.wait_for_log("answering again");
        world.run("verify").exits(0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_acknowledgement_is_lost_leads_to_no_second_send_and_strands_no_key() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = world();
    world.configure(&charge_route(&upstream, AUTO));
    world.start_runs(&["work"]);
    let link = Link::to(database(&world));
    let gateway = behind(&link, &world);

    link.set(State::LosingCommit);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "503 store_unavailable");
    wait_until("it is taken back", || world.events("ACTION_SETTLED").len() == 1);
    assert_eq!(world.events("ACTION_DISPATCHED").len(), 1);
    assert_eq!(
        (world.action("charge:1")["status"].as_str(), upstream.hits()),
        (Some("started"), 0)
    );

    world.wait_for_events("REQUEST_REFUSED", 1);
    let mut client = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    link.set(State::LosingCommit);
    gate.open();
    assert_eq!((client.read().outcome().as_str(), link.state()), ("200 completed", State::Up));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 replayed");
    assert_eq!((world.events("ACTION_SETTLED").len(), upstream.hits()), (2, 1));
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn after_a_restart_only_the_attempt_of_a_gateway_that_died_meanwhile_becomes_unknown() {
    let ((upstream, gate), mut server) = (Upstream::gated(Upstream::receipt), Server::start());
    let world = World::with_ledger_in(Some(server.database()));
    world.configure(&charge_route(&upstream, AUTO));
    let [survivor, victim, watcher] = [(); 3].map(|()| world.gateway(""));
    let (mut kept, _lost) =
        (survivor.begin(&charge(&upstream, 1)), victim.begin(&charge(&upstream, 2)));
    upstream.wait_for(2);

    // As if the outage had been long.
    survivor.signal("STOP");
    database(&world).ask("UPDATE continuum.gateways SET seen_at = now() - interval '1 h'");
    server.crash();
    drop(victim);
    watcher.wait_for_log("not answering");
    server.resume("");
    watcher.wait_for_log("answering again");
    survivor.signal("CONT");

    wait_until("a doubt is logged", || !world.events("ACTION_DOUBTED").is_empty());
    let statuses = ["charge:1", "charge:2"].map(|key| world.action(key)["status"].clone());
    assert_eq!(statuses, ["in_flight", "unknown"]);
    let mut duplicate = watcher.begin(&charge(&upstream, 1));
    gate.open();
    assert_eq!(
        [kept.read().outcome(), duplicate.read().outcome()],
        ["200 completed", "200 replayed"]
    );
    assert_eq!((world.events("ACTION_DOUBTED").len(), upstream.hits()), (1, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_gateway_that_is_paused_with_a_run_locked_loses_the_lock_and_sends_nothing() {
    let upstream = Upstream::start();
    let world = world();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '30s'")));
    let (paused, other) = (world.gateway(""), world.gateway(""));
    paused.send(&charge(&upstream, 0));
    let has_session = |condition: &str| {
        let sql = format!(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        );
        wait_until(condition, || !database(&world).ask(&sql).is_empty());
    };

    let lock = world.lock_store();
    let mut client = paused.begin(&charge(&upstream, 1));
    has_session("wait_event = 'advisory'");
    paused.signal("STOP");
    drop(lock);
    has_session("state = 'idle in transaction' AND query LIKE '%nextval%'");
    assert_eq!(other.send(&charge(&upstream, 1)).outcome(), "200 completed");

    paused.signal("CONT");
    assert!(matches!(client.read().outcome().as_str(), "503 store_unavailable" | "200 replayed"));
    assert_eq!(insist(&paused, &charge(&upstream, 1)), "200 replayed");
    assert_eq!(upstream.hits(), 2);
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn large_responses_are_settled_and_replayed_over_a_slow_link() {
    let (upstream, gate) = Upstream::gated(|_: &Message, _| respond(200, &"x".repeat(1_000_000)));
    let world = world();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '30s'")));
    let link = Link::to(database(&world));
    let gateway = behind(&link, &world);
    let clients = [1, 2, 3].map(|order| gateway.begin(&charge(&upstream, order)));
    upstream.wait_for(3);
    link.set(State::Slow);
    gate.open();
    clients.into_iter().for_each(|mut it| assert_eq!(it.read().outcome(), "200 completed"));
    assert_eq!(world.gateway("").send(&charge(&upstream, 2)).body.len(), 1_000_000);
    assert_eq!(gateway.send(&charge(&upstream, 3)).outcome(), "200 replayed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_several_hosts_the_primary_is_found_past_a_silent_one_and_a_replica() {
    let (upstream, mut replica) = (Upstream::start(), Server::start());
    let world = world();
    world.configure(&charge_route(&upstream, AUTO));
    let (ours, other) = (database(&world), replica.database());
    other.ask(&format!("CREATE DATABASE {}", ours.name));
    replica.crash();
    std::fs::write(replica.path("standby.signal"), "").unwrap();
    replica.resume("");
    world.run(&format!("runs --db {}", other.url())).exits(1).says("is a replica");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("@{},{},", silent.local_addr().unwrap(), other.address());
    let gateway =
        world.gateway(&format!("--db {}?connect_timeout=1", ours.url().replace('@', &hosts)));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(world.action("charge:1")["status"], "completed");
}
