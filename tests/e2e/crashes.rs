//! Gateways, clients and the store failing at the worst moment.

use crate::harness::*;

/// A world whose gateway was killed with `charge:1` at the upstream.
fn killed_mid_flight(settings: &str) -> (Upstream, World) {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, settings);
    world.run("claim charge charge:1").exits(0);
    let _client = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    assert_eq!(world.action("charge:1")["status"], "in_flight");
    world.kill(gateway);
    gate.open();
    (upstream, world)
}

#[test]
fn after_kill_9_the_action_reads_unknown_at_once_and_a_retry_sends_nothing_until_it_is_resolved() {
    let (upstream, world) = killed_mid_flight(AUTO);
    assert_eq!(world.action("charge:1")["status"], "unknown");

    let gateway = world.gateway("");
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 outcome_unknown");
    world.run("claim charge charge:1").exits(21);
    let advice = world.run("actions").exits(20).says("the gateway that sent it died").stderr;
    wait_until("the doubt is in the log", || world.events("ACTION_DOUBTED").len() == 1);

    let occurred = advice.lines().find(|line| line.ends_with(" --occurred")).unwrap();
    world.shell(&format!("{occurred} --external-id ch_1")).exits(0);
    let refused = gateway.send(&charge(&upstream, 1));
    assert_eq!(
        (refused.outcome().as_str(), refused.json()["external_id"].as_str()),
        ("403 already_completed", Some("ch_1"))
    );
    assert_eq!(upstream.hits(), 1);
    world.run("actions").exits(0);
    world.run("verify").exits(0);
}

#[test]
fn not_occurred_waits_for_the_upstream_to_be_quiet_unless_it_is_forced() {
    let (upstream, world) = killed_mid_flight("");
    world.resolve("charge:1", "--not-occurred").exits(1).says("could still act");
    world
        .resolve("charge:1", "--not-occurred --force --attempt 2")
        .exits(1)
        .says("the latest is attempt 1");
    world.resolve("charge:1", "--not-occurred --force --attempt 1 --note checked").exits(0);
    let verdict = &world.events("ACTION_RESOLVED")[0];
    assert_eq!(
        (verdict["origin"].as_str(), verdict["payload"]["forced"].as_bool()),
        (Some("human"), Some(true))
    );

    world.run("claim charge charge:1").exits(0);
    assert_eq!(world.gateway("").send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(upstream.hits(), 2);
    world.run("verify").exits(0);
}

#[test]
fn not_occurred_needs_no_force_once_the_deadline_and_settle_time_have_passed() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, ""));
    let (world, gateway) =
        guarding(&upstream, "claim = 'auto'\ntimeout = '2s'\nsettle_time = '100ms'");
    gateway.send(&charge(&upstream, 1));
    wait_until("the verdict is taken", || world.resolve("charge:1", "--not-occurred").code == 0);
    let (verdict, dispatch) =
        (&world.events("ACTION_RESOLVED")[0], &world.events("ACTION_DISPATCHED")[0]);
    assert!(verdict["timestamp"].as_str() > dispatch["payload"]["quiet_at"].as_str());
    assert_eq!(world.action("charge:1")["status"], "failed");
}

#[test]
fn one_gateways_death_does_not_touch_anothers_attempt() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, survivor) = guarding(&upstream, AUTO);
    let victim = world.gateway("");
    let (mut kept, _lost) =
        (survivor.begin(&charge(&upstream, 1)), victim.begin(&charge(&upstream, 2)));
    upstream.wait_for(2);
    let mut duplicate = survivor.begin(&charge(&upstream, 2));
    drop(victim);
    assert_eq!(duplicate.read().outcome(), "403 outcome_unknown");
    let _restarted = world.gateway("");
    assert_eq!(world.action("charge:1")["status"], "in_flight");
    world.resolve("charge:1", "--not-occurred --force").exits(1).says("still sending");
    gate.open();
    assert_eq!((kept.read().outcome().as_str(), upstream.hits()), ("200 completed", 2));
}

#[test]
fn a_paused_gateways_attempt_is_unknown_when_overdue_and_its_late_success_still_counts() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = World::new(&charge_route(&upstream, "claim = 'auto'\ntimeout = '3s'"));
    let gateway = world.gateway_as_job();
    let mut client = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    gateway.suspend();
    gate.open();
    wait_until("it is overdue", || world.action("charge:1")["cause"] == "overdue");
    assert_eq!(world.gateway("").send(&charge(&upstream, 1)).outcome(), "403 outcome_unknown");
    world.resolve("charge:1", "--not-occurred --force").exits(0);

    gateway.signal("CONT");
    assert_eq!(client.read().outcome(), "200 completed");
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 replayed");
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_late_failure_does_not_reopen_a_key_that_has_since_completed() {
    let (upstream, gate) =
        Upstream::gated(|_: &Message, number| respond(if number == 1 { 402 } else { 200 }, ""));
    let settings = "claim = 'auto'\ntimeout = '3s'\nidempotency_header = 'Key'";
    let world = World::new(&charge_route(&upstream, settings));
    let paused = world.gateway_as_job();
    let mut client = paused.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    paused.suspend();
    gate.open();
    wait_until("it is overdue", || world.action("charge:1")["status"] == "unknown");
    assert_eq!(world.gateway("").send(&charge(&upstream, 1)).outcome(), "200 completed");

    paused.signal("CONT");
    assert_eq!(client.read().outcome(), "402 completed");
    assert_eq!(
        (paused.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
        ("200 replayed", 2)
    );
}

#[test]
fn a_client_that_hangs_up_cancels_nothing_and_its_retry_gets_the_result() {
    for resets in [false, true] {
        let (upstream, gate) = Upstream::gated(Upstream::receipt);
        let (world, gateway) = guarding(&upstream, AUTO);
        let socket = std::net::TcpStream::connect(gateway.address).unwrap();
        socket2::SockRef::from(&socket)
            .set_linger(resets.then_some(std::time::Duration::ZERO))
            .unwrap();
        let mut client = Connection::over(socket);
        client.write(charge(&upstream, 1).bytes());
        upstream.wait_for(1);
        drop(client);
        gate.open();
        wait_until("the action settles", || world.action("charge:1")["status"] == "completed");
        let retry = gateway.send(&charge(&upstream, 1));
        assert_eq!(
            (retry.outcome().as_str(), retry.text(), upstream.hits()),
            ("200 replayed", r#"{"id":"ch_1"}"#, 1)
        );
    }
}

#[test]
fn an_answered_request_is_already_durable() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    world.kill(gateway);
    assert_eq!(world.gateway("").send(&charge(&upstream, 1)).outcome(), "200 replayed");
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn sigterm_lets_a_request_in_flight_settle() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, AUTO);
    let mut client = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    gateway.signal("TERM");
    gateway.wait_for_log("stopping");
    gate.open();
    assert_eq!(client.read().outcome(), "200 completed");
    gateway.finish();
    assert_eq!(world.action("charge:1")["status"], "completed");
}

#[test]
fn while_the_store_is_locked_nothing_guarded_leaves_and_no_outcome_is_lost() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let allow = format!("[[allow]]\nhost = '{}'", upstream.url(""));
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\n{allow}\n[limits]\nstore_wait = '1500ms'"));
    let mut in_flight = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);

    let lock = world.lock_store();
    gate.open();
    assert_eq!(gateway.send(&charge(&upstream, 2)).outcome(), "503 store_unavailable");
    assert_eq!(in_flight.read().outcome(), "502 upstream_failed");
    assert_eq!(upstream.hits(), 1);
    assert_eq!(gateway.send(&Call::get(&upstream.url("/"))).outcome(), "200");

    drop(lock);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 replayed");
    assert_eq!(world.actions().len(), 1);
    assert_eq!(gateway.send(&charge(&upstream, 2)).outcome(), "200 completed");
}

#[test]
fn gateways_killed_under_load_never_send_a_key_twice_and_leave_a_chain_that_verifies() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    for round in 1..=12 {
        let gateways = [world.gateway(""), world.gateway("")];
        // Each round retries the last one's keys and adds as many new ones.
        let orders = (round - 1) * 10..(round + 1) * 10;
        let before = upstream.hits();
        let _clients: Vec<_> = orders
            .flat_map(|order| gateways.each_ref().map(|it| it.begin(&charge(&upstream, order))))
            .collect();
        upstream.wait_for(before + 1 + round as usize % 5);
    }
    world.wait_until_no_gateway_lives();
    let mut orders: Vec<_> = upstream
        .seen()
        .iter()
        .filter(|it| it.is_whole)
        .map(|it| it.json()["order"].as_u64().unwrap())
        .collect();
    orders.sort_unstable();
    assert!(orders.windows(2).all(|pair| pair[0] != pair[1]), "{orders:?}");
    let actions = world.actions();
    for order in orders {
        let action =
            actions.iter().find(|action| action["key"] == format!("charge:{order}")).unwrap();
        assert!(action["status"] == "completed" || action["status"] == "unknown", "{action}");
    }
    world.run("verify").exits(0);
}
