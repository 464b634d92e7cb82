//! Upstream idempotency keys, and sending again what may have been performed.

use crate::harness::*;

const KEYED: &str =
    "claim = 'auto'\nidempotency_header = 'Idempotency-Key'\nmatch_fields = 'amount'";

/// Answers with these statuses in turn; 0 drops the connection.
fn answering(statuses: &'static [u16]) -> Upstream {
    Upstream::scripted(move |_: &Message, number| match statuses[number - 1] {
        0 => Vec::new(),
        status => respond(status, &format!("answer {number}")),
    })
}

/// Each request's key, as the number of the first request that had it.
fn keys(upstream: &Upstream) -> Vec<usize> {
    let keys: Vec<_> = upstream
        .seen()
        .iter()
        .map(|request| request.header("idempotency-key").unwrap().to_owned())
        .collect();
    keys.iter().map(|key| 1 + keys.iter().position(|other| other == key).unwrap()).collect()
}

#[test]
fn an_unanswered_request_is_sent_again_under_the_gateways_own_key_and_then_replayed() {
    let upstream = answering(&[0, 200]);
    let (world, gateway) = guarding(&upstream, KEYED);
    let outcomes = ["a", "b", "c"].map(|own| {
        gateway.send(&charge(&upstream, 1).header(&format!("Idempotency-Key: {own}"))).outcome()
    });
    assert_eq!(outcomes, ["502 upstream_failed", "200 completed", "200 replayed"]);
    assert_eq!(
        (keys(&upstream), world.action("charge:1")["attempts"].as_u64()),
        (vec![1, 1], Some(2))
    );
}

#[test]
fn after_kill_9_the_retry_is_a_resend_and_needs_no_new_claim() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, "idempotency_header = 'Idempotency-Key'");
    world.run("claim charge charge:1").exits(0);
    let _client = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    world.kill(gateway);
    gate.open();
    assert_eq!(world.gateway("").send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(keys(&upstream), [1, 1]);
    world.run("verify").exits(0);
}

#[test]
fn a_resend_must_be_the_same_in_every_field_and_in_its_account() {
    let upstream = answering(&[500]);
    let (_world, gateway) = guarding(&upstream, KEYED);
    gateway.send(&charge(&upstream, 1));
    for other in [
        charge(&upstream, 1).body(r#"{"order": 1, "amount": 10, "note": 1}"#),
        charge(&upstream, 1).header("Authorization: other"),
    ] {
        let refused = gateway.send(&other);
        assert!(
            refused.outcome() == "403 outcome_unknown"
                && refused.text().contains("differs from the first")
        );
    }
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_refused_resend_leaves_the_action_unknown_and_spends_an_attempt() {
    let upstream = answering(&[500, 402, 429, 200]);
    let (world, gateway) = guarding(&upstream, KEYED);
    let send = || gateway.send(&charge(&upstream, 1)).outcome();
    assert_eq!(
        [send(), send(), send(), send()],
        ["500 unknown", "402 unknown", "429 unknown", "403 outcome_unknown"]
    );
    world
        .run(&format!("budget --raise {}", world.action("charge:1")["action_id"].as_str().unwrap()))
        .exits(0);
    assert_eq!((send().as_str(), keys(&upstream)), ("200 completed", vec![1, 1, 1, 1]));
}

#[test]
fn after_a_failure_the_next_send_has_a_new_key() {
    let upstream = answering(&[402, 500, 200]);
    let (world, gateway) = guarding(&upstream, KEYED);
    gateway.send(&charge(&upstream, 1));
    gateway.send(&charge(&upstream, 1));
    world.resolve("charge:1", "--not-occurred --force").exits(0);
    gateway.send(&charge(&upstream, 1));
    assert_eq!(keys(&upstream), [1, 2, 3]);
}

#[test]
fn once_it_is_known_not_to_have_occurred_a_send_and_its_resends_count_as_one_attempt() {
    let upstream = answering(&[500, 500, 500, 200]);
    let (world, gateway) = guarding(&upstream, KEYED);
    assert_eq!(
        [(); 4].map(|()| gateway.send(&charge(&upstream, 1)).status()),
        [500, 500, 500, 403]
    );
    world.resolve("charge:1", "--not-occurred --force").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(
        (keys(&upstream), world.action("charge:1")["attempts"].as_u64()),
        (vec![1, 1, 1, 4], Some(2))
    );
}

#[test]
fn nothing_is_sent_again_that_could_outlast_the_upstreams_memory() {
    let upstream = answering(&[500]);
    let (_world, gateway) = guarding(&upstream, &format!("{KEYED}\nidempotency_window = '90s'"));
    gateway.wait_for_log("no resend fits");
    gateway.send(&charge(&upstream, 1));
    assert!(
        gateway.send(&charge(&upstream, 1)).text().contains("could forget its idempotency key")
    );
}
