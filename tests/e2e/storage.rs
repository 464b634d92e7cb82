//! The store's space: responses that expire, and a disk that fills up.

use crate::harness::*;

#[test]
fn responses_expire_their_space_is_used_again_and_their_keys_stay() {
    const RESPONSE_BYTES: u64 = 200_000;
    let upstream =
        Upstream::scripted(|_: &Message, _| respond(200, &"x".repeat(RESPONSE_BYTES as usize)));
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\n[limits]\nresponse_retention = '200ms'"));
    let expired = || {
        world
            .events("RESPONSES_EXPIRED")
            .iter()
            .map(|event| event["payload"]["action_ids"].as_array().unwrap().len())
            .sum::<usize>()
    };
    for order in 0..60 {
        gateway.send(&charge(&upstream, order));
        if order % 5 == 4 {
            wait_until("the responses expire", || expired() == order as usize + 1);
        }
    }
    assert_eq!(
        (gateway.send(&charge(&upstream, 0)).outcome().as_str(), upstream.hits()),
        ("403 already_completed", 60)
    );
    assert!((world.stored().len() as u64) < 60 * RESPONSE_BYTES / 2);
    world.run("verify").exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_nothing_is_sent_and_the_gateway_recovers_when_it_clears() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = World::on_file();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '1s'")));
    let gateway = Gateway::start(
        world
            .program("sh")
            .args(["-c", "trap '' XFSZ; exec continuum gateway --port 0 --admin 127.0.0.1:0"]),
    );
    let limit_files_to = |current| {
        prlimit(
            Pid::from_raw(gateway.id() as i32),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };
    let mut in_flight = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);

    limit_files_to(Some(0));
    gate.open();
    assert_eq!(in_flight.read().outcome(), "502 upstream_failed");
    for order in 2..5 {
        assert_eq!(gateway.send(&charge(&upstream, order)).outcome(), "503 store_unavailable");
    }
    assert_eq!((upstream.hits(), gateway.metric("store_up")), (1, Some(0)));
    Ran::of(world.command("doctor").env("PATH", "")).exits(1).says("its ledger is full");

    limit_files_to(None);
    let outcomes = [1, 2].map(|order| gateway.send(&charge(&upstream, order)).outcome());
    assert_eq!((outcomes, upstream.hits()), (["200 replayed".into(), "200 completed".into()], 2));
    world.run("verify").exits(0);
}
