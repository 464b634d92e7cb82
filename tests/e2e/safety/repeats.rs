//! Repeats that are meant, and requests that only look like repeats.

use super::*;

const SEND: &str = "claim = 'auto'\non_duplicate = 'send'";

#[test]
fn a_write_that_sets_a_state_is_always_sent_and_its_doubt_blocks_nothing() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        2 => respond(500, ""),
        _ => Upstream::receipt(request, number),
    });
    let (world, gateway) = guarding(&upstream, SEND);
    world.start_runs(&["r"]);
    let call = charge(&upstream, 1).in_run("r");
    expect(&gateway, &[(&call, SENT), (&call, "500 unknown")]);
    world.run("resume r").exits(0);
    expect(&gateway, &[(&call, SENT); 6]);
    assert_eq!(
        (upstream.hits(), world.action("charge:1")["status"].as_str()),
        (8, Some("completed"))
    );

    world.run("freeze r").exits(0);
    expect(&gateway, &[(&call, "403 frozen")]);
    assert_eq!((upstream.hits(), world.events("ACTION_DISPATCHED").len()), (8, 8));
    world.run("verify").exits(0);
}

#[test]
fn a_claim_on_a_state_write_in_doubt_keeps_the_doubt_and_binds_the_next_request() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        1 => respond(500, ""),
        _ => Upstream::receipt(request, number),
    });
    let (world, gateway) = guarding(&upstream, "on_duplicate = 'send'");
    let set =
        |amount: u32| charge(&upstream, 1).body(format!(r#"{{"order": 1, "amount": {amount}}}"#));
    world.run("claim charge charge:1").exits(0);
    expect(&gateway, &[(&set(5), "500 unknown")]);
    world.run("claim charge charge:1 --expect amount=10").exits(0);
    assert_eq!(world.action("charge:1")["status"], "unknown");
    expect(&gateway, &[(&set(99_999), MISMATCH), (&set(10), SENT)]);
    assert_eq!(upstream.hits(), 2);
    world.run("verify").exits(0);
}

#[test]
fn a_route_that_repeats_cannot_share_keys_with_one_that_does_not() {
    let route = |method: &str, more: &str| {
        format!(
            "[[routes]]\nhost = 'a.test'\npath = '/orders'\nmethods = ['{method}']\naction_type = 'order'\nkey_template = '{{id}}'\n{more}\n"
        )
    };
    for repeats in ["on_duplicate = 'send'", "repeat_after = '1h'"] {
        let world = World::on_file();
        world.configure(&(route("POST", "") + &route("PUT", repeats)));
        world.run("check").exits(1).says("`action_type` of its own");
    }
}

#[test]
fn a_crowd_of_state_writes_is_sent_in_full() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (_world, gateway) = guarding(&upstream, SEND);
    let clients = [(); 5].map(|()| gateway.begin(&charge(&upstream, 1)));
    upstream.wait_for(1);
    gate.open();
    assert_eq!(
        (clients.map(|mut client| client.read().outcome()), upstream.hits()),
        ([SENT; 5].map(String::from), 5)
    );
}

#[test]
fn every_repeat_of_a_risky_state_write_needs_an_approval_of_its_own() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, &format!("{SEND}\nrisk = 'high'\n{APPROVER}"));
    let call = charge(&upstream, 1);
    expect(&gateway, &[(&call, "403 approval_required")]);
    approve(&world);
    expect(&gateway, &[(&call, SENT), (&call, "403 approval_required")]);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn time_frees_a_completed_key_but_never_one_in_doubt() {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["order"].as_u64() {
            Some(2) => respond(500, ""),
            _ => Upstream::receipt(request, number),
        });
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\nrepeat_after = '1h'"));
    let (done, doubtful) = (charge(&upstream, 1), charge(&upstream, 2));
    expect(&gateway, &[(&doubtful, "500 unknown"), (&done, SENT), (&done, REPLAYED)]);

    gateway.reloads(|| {
        world.configure(&charge_route(&upstream, &format!("{AUTO}\nrepeat_after = '50ms'")))
    });
    wait_until("the key may be used again", || gateway.send(&done).outcome() == SENT);
    expect(&gateway, &[(&doubtful, "403 outcome_unknown")]);
    assert_eq!((upstream.hits(), world.action("charge:1")["external_id"].is_null()), (3, true));
    world.run("verify").exits(0);
}

#[test]
fn a_throttle_that_is_sent_as_a_success_costs_no_attempt() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        1..=5 => respond(200, r#"{"error": "slow_down"}"#),
        _ => Upstream::receipt(request, number),
    });
    let settings = format!(
        "{AUTO}\nmax_attempts = 1\nretry_when = {{ field = 'error', equals = 'slow_down' }}"
    );
    let (_world, gateway) = guarding(&upstream, &settings);
    let call = charge(&upstream, 1);
    expect(&gateway, &[(&call, "200 started"); 5]);
    expect(&gateway, &[(&call, SENT), (&call, REPLAYED)]);
    assert_eq!(upstream.hits(), 6);
}

fn objects(upstream: &Upstream, settings: &str) -> String {
    format!(
        "[[routes]]\nhost = '{}'\nprefix = '/'\nmethods = ['PUT']\naction_type = 'put'\n{AUTO}\n{settings}\n",
        upstream.url("")
    )
}

#[test]
fn a_copy_from_another_source_is_refused_unless_the_route_tells_them_apart() {
    let upstream = Upstream::start();
    let copy = |source: &str| {
        Call::new("PUT", &upstream.url("/bucket/report"))
            .header(&format!("X-Amz-Copy-Source: {source}"))
    };
    let (first, second) = (copy("/bucket/a"), copy("/bucket/b"));
    let (_world, gateway) = World::running(&objects(&upstream, "key_template = '{@fingerprint}'"));
    expect(&gateway, &[(&first, SENT), (&first, REPLAYED), (&second, MISMATCH)]);
    let refusal = gateway.send(&second);
    let advice = refusal.text();
    assert!(advice.contains("x-amz-copy-source") && !advice.contains("already done"), "{advice}");
    assert_eq!(upstream.hits(), 1);

    let told_apart = "key_template = '{@fingerprint}'\nmatch_headers = ['X-Amz-Copy-Source']";
    let (_world, gateway) = World::running(&objects(&upstream, told_apart));
    expect(&gateway, &[(&first, SENT), (&second, SENT), (&second, REPLAYED)]);
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn a_key_takes_the_first_of_its_alternatives_that_is_present() {
    let upstream = Upstream::start();
    let (world, gateway) =
        World::running(&objects(&upstream, "key_template = '{@header.Idempotency-Key|name}'"));
    let plain = Call::new("PUT", &upstream.url("/")).json(r#"{"name": "from-body"}"#);
    let keyed = plain.clone().header("Idempotency-Key: chosen");
    let neither = Call::new("PUT", &upstream.url("/")).json("{}");
    expect(&gateway, &[(&plain, SENT), (&keyed, SENT), (&keyed, REPLAYED)]);
    assert!(gateway.send(&neither).outcome().ends_with("key_unavailable"));
    assert_eq!(
        Vec::from_iter(world.actions().iter().map(|action| action["key"].clone())),
        ["from-body", "chosen"]
    );
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_reworded_request_is_told_that_the_effect_is_done_and_what_differs() {
    let upstream = Upstream::start();
    let (_world, gateway) = guarding(&upstream, &format!("{AUTO}\nexternal_id = '{{id}}'"));
    let refund = |reason: &str| {
        charge(&upstream, 1).body(format!(r#"{{"order": 1, "amount": 10, "reason": "{reason}"}}"#))
    };
    gateway.send(&refund("arrived broken"));
    let refusal = gateway.send(&refund("it was damaged"));
    let text = refusal.text();
    assert_eq!((refusal.outcome().as_str(), upstream.hits()), (MISMATCH, 1));
    assert!(["already", "ch_1", "`reason`"].iter().all(|words| text.contains(words)), "{text}");
    assert!(
        ["key of its own", "amount", "broken"].iter().all(|words| !text.contains(words)),
        "{text}"
    );
}
