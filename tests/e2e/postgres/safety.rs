//! Poolers, damage, slow commits and busy readers: none may lead to a wrong send.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use super::{database, world};
use crate::harness::*;

/// Starts PgBouncer in front of the world's database, and returns the URL that leads through it.
fn pgbouncer(world: &World, settings: &str) -> (Process, String) {
    let (server, port) = (
        database(world).address(),
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
    );
    world.write("pgbouncer.ini", format!(
        "[databases]\n* = host=127.0.0.1 port={} user=postgres\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
        server.port()
    ));
    // PgBouncer refuses to run as root.
    std::fs::set_permissions(world.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let start =
        "PATH=$PATH:/usr/sbin; exec pgbouncer $([ $(id -u) = 0 ] && echo -u nobody) pgbouncer.ini";
    let process =
        Process(world.program("sh").args(["-c", start]).stderr(Stdio::null()).spawn().unwrap());
    wait_until("PgBouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (process, database(world).url().replace(&server.to_string(), &format!("127.0.0.1:{port}")))
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn pgbouncer_is_refused_by_name_in_transaction_mode_and_works_in_session_mode() {
    let (upstream, world) = (Upstream::start(), world());
    world.configure(&charge_route(&upstream, AUTO));
    for more in ["default_pool_size = 1", "server_round_robin = 1\nmin_pool_size = 2"] {
        let (_pooler, url) = pgbouncer(&world, &format!("pool_mode = transaction\n{more}"));
        world.run(&format!("gateway --port 0 --db {url}")).exits(1).says("PgBouncer");
        let mut other = postgres::Client::connect(&url, postgres::NoTls).unwrap();
        let leaked = other.simple_query("SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'").unwrap();
        assert!(
            !leaked.iter().any(|said| matches!(said, postgres::SimpleQueryMessage::Row(_))),
            "{leaked:?}"
        );
    }
    let (_pooler, url) = pgbouncer(&world, "pool_mode = session");
    let gateway = world.gateway(&format!("--db {url}"));
    let outcomes = [1, 1].map(|order| gateway.send(&charge(&upstream, order)).outcome());
    assert_eq!((outcomes, upstream.hits()), (["200 completed".into(), "200 replayed".into()], 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn damage_stops_every_gateway_until_it_is_repaired() {
    for damage in [
        "DELETE FROM continuum.actions",
        "UPDATE continuum.actions SET state = replace(state::text, '\"completed\"', '\"failed\"')::json",
        "UPDATE continuum.ledger SET salt = repeat('0', 64)",
    ] {
        let (upstream, world) = (Upstream::start(), world());
        world.configure(&charge_route(&upstream, AUTO));
        let gateway = world.gateway("");
        gateway.send(&charge(&upstream, 1));
        database(&world).ask(damage);
        gateway.wait_for_log("the ledger cannot be trusted");
        for order in [1, 2] {
            assert_eq!(
                gateway.send(&charge(&upstream, order)).outcome(),
                "503 store_unavailable",
                "{damage}"
            );
        }
        gateway.stop();
        world.run("verify").exits(3);
        world.run("gateway --port 0").exits(3).says("continuum repair");

        world.wait_until_no_gateway_lives();
        world.run("repair").exits(0);
        world.run("verify").exits(0);
        let gateway = world.gateway("");
        gateway.send(&charge(&upstream, 1));
        assert_eq!(
            (gateway.send(&charge(&upstream, 2)).status(), upstream.hits()),
            (200, 2),
            "{damage}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_gateway_stops_when_the_database_goes_back_to_an_earlier_state() {
    let (upstream, world) = (Upstream::start(), world());
    world.configure(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    let tables = ["events", "heads", "actions", "run_actions", "responses"];
    let for_each_table =
        |sql: &str| database(&world).ask(&tables.map(|table| sql.replace('#', table)).concat());
    for_each_table("CREATE TABLE public.# AS TABLE continuum.#;");
    gateway.send(&charge(&upstream, 2));
    for_each_table("DELETE FROM continuum.#; INSERT INTO continuum.# TABLE public.#;");

    let refusal = gateway.send(&charge(&upstream, 2));
    assert_eq!((refusal.status(), upstream.hits()), (503, 2));
    assert!(refusal.text().contains("lost events"), "{}", refusal.text());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_claim_whose_commit_lands_after_its_timeout_is_withdrawn_and_the_retry_proceeds() {
    let world = world();
    world.configure("[limits]\nstore_wait = '300ms'");
    world.start_runs(&["r"]);
    database(&world).ask(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER INSERT ON continuum.actions FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let gateway = world.gateway("");
    let claim = Call::post("http://continuum.internal/v1/claim")
        .json(r#"{"action_type": "mail", "key": "a"}"#);
    assert_eq!(gateway.send(&claim).outcome(), "503 store_unavailable");
    let mut answer = None;
    wait_until("the retry is answered", || answer.insert(gateway.send(&claim)).status() != 503);
    assert_eq!(answer.unwrap().json()["proceed"], true);

    world.run("claim mail b").exits(1);
    world.run("claim mail b").exits(0);
    assert_eq!(world.events("ACTION_WITHDRAWN").len(), 2);
    world.run("claim mail b").exits(21);
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn busy_agent_calls_cannot_let_traffic_pass_after_a_freeze_has_returned() {
    let (site, world) = (Upstream::start(), world());
    world.configure(&format!("{}[limits]\nstore_wait = '500ms'", allow_all(&site, "")));
    world.start_runs(&["seen", "unseen", "busy"]);
    let gateway = world.gateway("");
    let read = |run| gateway.send(&Call::get(&site.url("/")).in_run(run)).outcome();
    assert_eq!(read("seen"), "200");

    let mut blocker = database(&world).connect();
    blocker.batch_execute("BEGIN; LOCK continuum.run_actions").unwrap();
    let listing = Call::post("http://continuum.internal/v1/list_actions")
        .json(json!({"run_id": "busy"}).to_string());
    let _calls = [(); 6].map(|()| gateway.begin(&listing));
    let stuck = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    wait_until("every reader is taken", || database(&world).ask(stuck).len() >= 3);

    for run in ["seen", "unseen"] {
        world.run(&format!("freeze {run}")).exits(0);
        assert_eq!((read(run).as_str(), site.hits()), ("403 frozen", 1), "{run}");
    }
}
