//! An agent that loops gets only its share of each limit, and its neighbour is still served.

use std::time::Instant;

use serde_json::json;

use crate::harness::*;
use crate::people::OPERATORS;

const AGENTS: &str = "[agents]\n\
    hog = { token = 'token-of-hog-0123456789' }\n\
    calm = { token = 'token-of-calm-0123456789' }\n";

fn by(agent: &str, call: Call) -> Call {
    call.login(&format!(":token-of-{agent}-0123456789"))
}

/// Returns a config with [`charge_route`] and the two agents.
fn shared(upstream: &Upstream, route: &str, limits: &str) -> String {
    let route = charge_route(upstream, &format!("{AUTO}\n{route}"));
    format!("{route}{}{AGENTS}[limits]\n{limits}\n", allow_all(upstream, ""))
}

#[track_caller]
fn assert_over_share(reply: &Message, limit: &str) {
    assert_eq!(reply.outcome(), "503 overloaded");
    assert!(reply.text().contains(&format!("its share of limits.{limit}")), "{}", reply.text());
}

#[test]
fn approvals_are_shared_and_revoking_an_agent_frees_its_own() {
    let upstream = Upstream::start();
    let config = shared(&upstream, "risk = 'high'", "approvals = 6");
    let (world, gateway) = World::running(&format!("{config}{OPERATORS}[approvals]\nhold = 0"));
    let ask = |agent, order| gateway.send(&by(agent, charge(&upstream, order)));
    for order in [1, 2, 3, 3] {
        assert_eq!(ask("hog", order).outcome(), "403 approval_required");
    }
    assert_over_share(&ask("hog", 4), "approvals");
    for order in [11, 12] {
        assert_eq!(ask("calm", order).outcome(), "403 approval_required");
    }
    assert_over_share(&ask("calm", 13), "approvals");

    world.run("revoke --agent hog").exits(0);
    let open = world.run("approvals --json").json();
    let agents: Vec<_> =
        open["approvals"].as_array().unwrap().iter().map(|open| &open["agent"]).collect();
    assert_eq!(agents, ["calm", "calm"]);
    assert_eq!(ask("calm", 13).outcome(), "403 approval_required");
    assert_eq!(upstream.hits(), 0);
    world.run("verify").exits(0);
}

#[test]
fn retries_use_up_only_their_agents_share_of_a_rate() {
    let upstream = Upstream::start();
    let (_world, gateway) = World::running(&shared(&upstream, "rate = '10/h'", ""));
    let statuses: Vec<_> =
        (0..20).map(|_| gateway.send(&by("hog", charge(&upstream, 1))).status()).collect();
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 5);
    assert_eq!(statuses[19], 429);
    for order in [2, 3] {
        assert_eq!(gateway.send(&by("calm", charge(&upstream, order))).outcome(), "200 completed");
    }
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn connections_are_shared() {
    let upstream = Upstream::start();
    let (_world, gateway) = World::running(&shared(&upstream, "", "connections = 6"));
    let read = || Call::get(&upstream.url("/"));
    let mut kept = [(); 3].map(|()| gateway.connect());
    for connection in &mut kept {
        assert_eq!(connection.send(&by("hog", read())).status(), 200);
    }
    let mut fourth = gateway.connect();
    assert_over_share(&fourth.send(&by("hog", read())), "connections");
    assert_eq!(fourth.rest(), "", "the refused connection is closed");
    assert_eq!(gateway.send(&by("calm", read())).status(), 200);
    assert_eq!(kept[0].send(&by("hog", read())).status(), 200);
}

#[test]
fn upstream_connections_are_shared_and_given_back() {
    let (slow, gate) = Upstream::gated(Upstream::receipt);
    let quick = Upstream::start();
    let config = allow_all(&slow, "") + &shared(&quick, "", "upstream_connections = 4");
    let (_world, gateway) = World::running(&config);
    let hogging = by("hog", Call::get(&slow.url("/")));
    let waiting = [(); 2].map(|()| gateway.begin(&hogging));
    slow.wait_for(2);
    assert_over_share(&gateway.send(&hogging), "upstream_connections");
    assert_eq!(gateway.send(&by("calm", charge(&quick, 1))).outcome(), "200 completed");
    gate.open();
    for mut connection in waiting {
        assert_eq!(connection.read().status(), 200);
    }
    wait_until("the share is free again", || gateway.send(&hogging).status() == 200);
}

#[test]
fn memory_is_shared() {
    let upstream = Upstream::start();
    let world = World::new(&shared(&upstream, "", "buffered_bytes = '100KiB'"));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let unfinished = charge(&upstream, 0).header("Content-Length: 45001").body([b' '; 45_000]);
    let _hoarder = gateway.begin(&by("hog", unfinished));
    wait_until("the bytes are held", || gateway.metric("buffered_bytes") >= Some(45_000));
    let large =
        charge(&upstream, 1).body(json!({"order": 1, "note": "x".repeat(12_000)}).to_string());
    assert_over_share(&gateway.send(&by("hog", large.clone())), "buffered_bytes");
    assert_eq!(gateway.send(&by("calm", large)).outcome(), "200 completed");
}

#[test]
fn held_requests_are_shared() {
    let upstream = Upstream::start();
    let config = shared(&upstream, "risk = 'high'", "held_requests = 2");
    let world = World::new(&format!("{config}{OPERATORS}[approvals]\nhold = '1h'"));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let _held = gateway.begin(&by("hog", charge(&upstream, 1)));
    wait_until("one is held", || gateway.metric("held_requests") == Some(1));
    assert_eq!(gateway.send(&by("hog", charge(&upstream, 2))).outcome(), "403 approval_required");
    let _neighbours = gateway.begin(&by("calm", charge(&upstream, 3)));
    wait_until("the neighbour's is held", || gateway.metric("held_requests") == Some(2));
}

const PROBE: &str = "occurred_when = { field = 'id', exists = true }, timeout = '10m'";

#[test]
fn one_agents_stuck_probes_do_not_hold_up_anothers() {
    let upstream = Upstream::scripted(|request: &Message, _| match request.target() {
        "/v1/charges" => respond(500, ""),
        "/find/charge%3A99" => respond(200, r#"{"id": "ch_99"}"#),
        _ => loop {
            std::thread::park();
        },
    });
    let probe = format!("probe = {{ url = '{}', {PROBE} }}", upstream.url("/find/{key}"));
    let (world, gateway) = World::running(&shared(&upstream, &probe, ""));
    for order in 0..20 {
        assert_eq!(gateway.send(&by("hog", charge(&upstream, order))).outcome(), "500 unknown");
    }
    upstream.wait_for(28);
    assert_eq!(gateway.send(&by("calm", charge(&upstream, 99))).outcome(), "500 unknown");
    wait_until("the neighbour's action is settled", || {
        world.action("charge:99")["status"] == "completed"
    });
    assert_eq!(upstream.hits(), 30);
}

#[test]
fn probes_obey_their_routes_rate() {
    let upstream = Upstream::scripted(|request: &Message, _| match request.target() {
        "/v1/charges" => respond(500, ""),
        _ => respond(200, r#"{"id": "ch_1"}"#),
    });
    let (world, gateway) = guarding(&upstream, AUTO);
    for order in 0..6 {
        assert_eq!(gateway.send(&charge(&upstream, order)).outcome(), "500 unknown");
    }
    gateway.stop();
    let at_rate = |rate| {
        let probe = format!("probe = {{ url = '{}', {PROBE} }}", upstream.url("/find/{key}"));
        world.configure(&charge_route(&upstream, &format!("{AUTO}\nrate = '{rate}'\n{probe}")));
    };
    at_rate("2/h");
    let gateway = world.gateway("");
    gateway.wait_for_log("past its rate of 2/1h");
    wait_until("two are settled", || world.events("ACTION_RESOLVED").len() == 2);
    gateway.stop();
    assert_eq!(upstream.hits(), 6 + 2);

    at_rate("1/200ms");
    let began = Instant::now();
    world.run("reconcile").exits(0).says("settled 4 of 4");
    assert!(began.elapsed().as_millis() >= 600, "a short wait is waited out");
}
