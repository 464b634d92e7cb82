//! Past a limit comes a quick refusal, and afterwards service.

use std::io::Write;

use crate::harness::*;

#[test]
fn past_a_rules_rate_nothing_is_sent_no_claim_is_spent_and_a_reload_forgets_nothing() {
    let upstream = Upstream::start();
    let config = format!(
        "limits = {{ rate = '1/h' }}\n{}{}",
        charge_route(&upstream, "rate = '2/hour'"),
        allow_all(&upstream, "")
    );
    let (world, gateway) = World::running(&config);
    let outcomes = [1, 2, 3].map(|order| {
        world.run(&format!("claim charge charge:{order}")).exits(0);
        gateway.send(&charge(&upstream, order)).outcome()
    });
    assert_eq!(outcomes, ["200 completed", "200 completed", "429 rate_limited"]);
    assert_eq!(gateway.send(&Call::get(&upstream.url("/"))).outcome(), "200");

    gateway.reloads(|| world.configure(&format!("# moved down a line\n{config}")));
    let refused = gateway.send(&Call::get(&upstream.url("/")));
    assert_eq!(
        (refused.outcome().as_str(), refused.header("x-should-retry")),
        ("429 rate_limited", None)
    );
    assert!((3000..=3600).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!((upstream.hits(), &world.action("charge:3")["status"]), (3, &"started".into()));
}

#[test]
fn bodies_share_one_budget_which_they_give_back() {
    let upstream = Upstream::start();
    let world = World::new(&format!(
        "limits = {{ buffered_bytes = '100KiB' }}\n{}",
        charge_route(&upstream, AUTO)
    ));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let text =
        |order: u32, size| format!(r#"{{"order": {order}, "note": "{}"}}"#, "x".repeat(size));
    let _only_promised = gateway.begin(&charge(&upstream, 0).header("Content-Length: 9000000"));
    let hoarder =
        gateway.begin(&charge(&upstream, 0).header("Content-Length: 90001").body([b' '; 90_000]));
    wait_until("the bytes are held", || gateway.metric("buffered_bytes") >= Some(90_000));
    let large = charge(&upstream, 1).body(text(1, 30_000));
    assert_eq!(
        [gateway.send(&large).outcome(), gateway.send(&charge(&upstream, 2)).outcome()],
        ["503 overloaded", "200 completed"]
    );

    drop(hoarder);
    wait_until("they are let go", || gateway.metric("buffered_bytes") < Some(1000));
    assert_eq!(gateway.send(&large).outcome(), "200 completed");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text(3, 500_000).as_bytes()).unwrap();
    let swelling =
        charge(&upstream, 3).header("Content-Encoding: gzip").body(gzip.finish().unwrap());
    assert_eq!(
        (gateway.send(&swelling).outcome().as_str(), upstream.hits()),
        ("503 overloaded", 2)
    );
}

#[test]
fn an_outcome_is_stored_even_when_the_budget_is_full() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(200, &"x".repeat(50_000)));
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\n[limits]\nbuffered_bytes = '4KiB'"));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    gateway.reloads(|| world.configure(&charge_route(&upstream, AUTO)));
    assert_eq!(gateway.send(&charge(&upstream, 1)).body.len(), 50_000);
}

#[test]
fn past_the_limit_on_upstream_connections_idle_ones_make_way_and_busy_ones_do_not() {
    let ((slow, gate), other) = (Upstream::gated(Upstream::receipt), Upstream::start());
    let (_world, gateway) = guarding(
        &other,
        &format!("{AUTO}\n{}[limits]\nupstream_connections = 1", allow_all(&slow, "")),
    );
    let mut busy = gateway.begin(&Call::get(&slow.url("/")));
    slow.wait_for(1);
    assert_eq!(gateway.send(&charge(&other, 1)).outcome(), "503 overloaded");
    gate.open();
    assert_eq!(busy.read().status(), 200);
    wait_until("the idle connection has made way", || {
        gateway.send(&charge(&other, 1)).outcome() == "200 completed"
    });
    assert_eq!(other.hits(), 1);
}

#[test]
fn with_few_descriptors_a_client_is_told_that_the_gateway_is_full() {
    let world = World::new("");
    let gateway = Gateway::start(
        world.program("sh").args(["-c", "ulimit -n 128; exec continuum gateway --port 0"]),
    );
    let _seated: Vec<_> = (0..16).map(|_| gateway.tunnel("continuum.internal:80")).collect();
    assert_eq!(
        gateway.send(&Call::get("http://continuum.internal/healthz")).outcome(),
        "503 overloaded"
    );
    gateway.wait_for_log("raise `ulimit -n`");
}

#[test]
fn every_client_of_a_crowd_past_the_limit_is_told_so() {
    let (_world, gateway) = World::running("limits = { connections = 1 }");
    let _seated = gateway.tunnel("continuum.internal:80");
    let mut crowd: Vec<_> = (0..100).map(|_| gateway.connect()).collect();
    for client in &mut crowd {
        client.write(Call::get("http://continuum.internal/healthz").bytes());
    }
    for mut client in crowd {
        assert_eq!(client.read().outcome(), "503 overloaded");
    }
}

#[test]
fn a_replay_counts_against_the_budget_once_and_is_refused_past_it() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(200, &"x".repeat(60_000)));
    let within =
        |size| charge_route(&upstream, &format!("{AUTO}\n[limits]\nbuffered_bytes = '{size}'"));
    let (world, gateway) = World::running(&within("100KiB"));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    wait_until("it is replayed", || {
        gateway.send(&charge(&upstream, 1)).outcome() == "200 replayed"
    });
    gateway.reloads(|| world.configure(&within("50KiB")));
    assert_eq!(
        (gateway.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
        ("503 overloaded", 1)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn an_endless_ca_file_is_refused() {
    World::new("upstream_ca = '/dev/zero'").run("check").says("larger than 4 MiB");
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_descriptors_is_survived_with_no_effect_lost_or_repeated() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (_world, gateway) = guarding(&upstream, AUTO);
    let (mut in_flight, mut open) =
        (gateway.begin(&charge(&upstream, 1)), gateway.tunnel(&upstream.address.to_string()));
    upstream.wait_for(1);
    let few = Rlimit { current: Some(40), maximum: Some(40) };
    prlimit(Pid::from_raw(gateway.id().try_into().unwrap()), Resource::Nofile, few).unwrap();
    let crowd: Vec<_> = (0..60).map(|_| gateway.connect()).collect();
    gateway.wait_for_log("connections cannot be accepted");

    assert_eq!(open.send(&charge(&upstream, 2)).outcome(), "502 upstream_unreachable");
    gate.open();
    assert_eq!(in_flight.read().outcome(), "200 completed");
    drop(crowd);
    wait_until("it serves again", || {
        gateway.send(&charge(&upstream, 2)).outcome() == "200 completed"
    });
    assert_eq!(
        (gateway.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
        ("200 replayed", 2)
    );
}
