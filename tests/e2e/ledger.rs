//! What a claim and a request get in each status.

use serde_json::json;

use crate::harness::*;

#[test]
fn an_effect_is_refused_without_a_claim_sent_once_with_one_and_replayed_after() {
    let upstream = Upstream::scripted(|_: &Message, _| {
        respond_with(201, &["Location: /v1/charges/1", "Set-Cookie: s=1"], b"made")
    });
    let (world, gateway) = guarding(&upstream, "");

    let refused = gateway.send(&charge(&upstream, 42));
    assert_eq!(
        refused.start_line,
        "HTTP/1.1 403 claim_required: charge 'charge:42' has no ledger claim"
    );
    assert_eq!(
        (refused.header("x-should-retry"), refused.header("stripe-should-retry")),
        (Some("false"), Some("false"))
    );
    let body = refused.json();
    assert_eq!(
        (&body["ok"], &body["reason"]),
        (&json!(false), &json!("charge 'charge:42' has no ledger claim"))
    );
    assert_eq!(
        (&body["error"]["type"], &body["error"]["code"]),
        (&json!("continuum_refusal"), &json!("claim_required"))
    );
    assert_eq!(
        [&body["action_type"], &body["key"], &body["run_id"]],
        ["charge", "charge:42", "default"]
    );
    assert_eq!(body["next"], "continuum claim charge charge:42");
    assert_eq!(upstream.connections(), 0);

    world.run("claim charge charge:42").exits(0);
    world.run("claim charge charge:42").exits(0);
    let sent = gateway.send(&charge(&upstream, 42));
    assert_eq!(
        (sent.outcome().as_str(), sent.header("set-cookie")),
        ("201 completed", Some("s=1"))
    );

    let replayed = gateway.send(&charge(&upstream, 42));
    assert_eq!((replayed.outcome().as_str(), replayed.text()), ("201 replayed", "made"));
    assert_eq!(
        (replayed.header("location"), replayed.header("set-cookie")),
        (Some("/v1/charges/1"), None)
    );
    assert_eq!(replayed.header("continuum-status"), Some("completed"));
    assert_eq!(world.run("claim charge charge:42 --json").exits(12).json()["proceed"], false);
    assert_eq!(upstream.hits(), 1);
    wait_until("the replay is counted", || world.action("charge:42")["replays"] == 1);
    assert_eq!(world.action("charge:42")["attempts"], 1);
}

#[test]
fn the_command_in_a_refusal_runs_as_printed_whatever_the_key_holds() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(
        &charge_route(&upstream, "scope = 'run'").replace("charge:{order}", "{order}"),
    );
    world.start_runs(&["mine", "newer"]);
    for key in ["it's $(touch pwned) `x`", "--json", "two\nlines", "e\u{301}"] {
        let call = charge(&upstream, 0).body(json!({"order": key}).to_string()).in_run("mine");
        world.shell(gateway.send(&call).json()["next"].as_str().unwrap()).exits(0);
        assert_eq!(gateway.send(&call).outcome(), "200 completed", "{key}");
    }
    assert!(!world.path("pwned").exists());
    assert_eq!(upstream.hits(), 4);
}

#[test]
fn a_repeat_with_another_payload_or_account_gets_neither_a_send_nor_the_response() {
    let upstream = Upstream::start();
    let (_world, gateway) = guarding(&upstream, AUTO);
    let as_ada = || charge(&upstream, 1).header("Authorization: Bearer ada");
    assert_eq!(gateway.send(&as_ada()).outcome(), "200 completed");

    assert_eq!(
        gateway.send(&as_ada().body(r#"{"amount":10.0,"order":"1"}"#)).outcome(),
        "200 replayed"
    );
    assert_eq!(
        gateway.send(&as_ada().body(r#"{"order": 1, "amount": 99}"#)).outcome(),
        "422 payload_mismatch"
    );
    for other in [
        charge(&upstream, 1).header("Authorization: Bearer bob"),
        as_ada().header("X-Api-Key: bob"),
        charge(&upstream, 1),
    ] {
        let refused = gateway.send(&other);
        assert_eq!(refused.outcome(), "403 already_completed");
        assert!(!refused.text().contains("ch_1"));
    }
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_route_can_ignore_rotating_credentials_and_unmatched_fields_or_refuse_repeats() {
    let upstream = Upstream::start();
    let (_world, gateway) =
        guarding(&upstream, "claim = 'auto'\naccount_headers = []\nmatch_fields = ['amount']");
    gateway.send(&charge(&upstream, 1).header("Authorization: one"));
    let repeat = charge(&upstream, 1)
        .header("Authorization: two")
        .body(r#"{"order": 1, "amount": 10, "at": 5}"#);
    assert_eq!(gateway.send(&repeat).outcome(), "200 replayed");

    let (_world, gateway) = guarding(&upstream, "claim = 'auto'\non_duplicate = 'refuse'");
    gateway.send(&charge(&upstream, 1));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 already_completed");
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn keys_come_from_forms_paths_queries_headers_and_fingerprints() {
    let upstream = Upstream::start();
    let host = upstream.url("");
    let (world, gateway) = World::running(&format!(
        "routes = [
           {{ host = '{host}', path = '/c/{{who}}', action_type = 'a', claim = 'auto', key_template = '{{@path.who}}:{{@query.q}}:{{@header.X-Job}}:{{meta.id}}' }},
           {{ host = '{host}', path = '/mail', action_type = 'b', claim = 'auto', key_template = '{{@fingerprint}}' }},
         ]"
    ));
    let form = Call::post(&upstream.url("/c/ad%61?q=x+y"))
        .header("x-job: 7")
        .header("Content-Type: application/x-www-form-urlencoded");
    assert_eq!(gateway.send(&form.clone().body("meta%5Bid%5D=9")).outcome(), "200 completed");
    assert_eq!(world.action("ada:x y:7:9")["status"], "completed");
    // A header that stops at the gateway cannot make a key.
    assert_eq!(
        gateway.send(&form.header("Connection: x-job").body("meta[id]=8")).outcome(),
        "403 key_unavailable"
    );

    let mail = |body: &str| {
        gateway
            .send(&Call::post(&upstream.url("/mail")).header("Content-Type: text/plain").body(body))
            .outcome()
    };
    assert_eq!(
        [mail("hello"), mail("hello"), mail("hello!")],
        ["200 completed", "200 replayed", "200 completed"]
    );
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn a_claim_pins_the_values_that_it_expects() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "");
    world.run("claim charge charge:1 --expect amount=99").exits(0);
    world.run("claim charge charge:1").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "422 payload_mismatch");
    assert_eq!(
        gateway.send(&charge(&upstream, 1).body(r#"{"order": 1}"#)).outcome(),
        "422 payload_mismatch"
    );
    assert_eq!(upstream.hits(), 0);

    world.run("claim charge charge:1 --expect amount=10.00").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
}

#[test]
fn expected_values_outlive_a_failure_and_a_claim_that_gives_none() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(402, ""));
    let (world, gateway) = guarding(&upstream, "");
    world.run("claim charge charge:1 --expect amount=10").exits(0);
    gateway.send(&charge(&upstream, 1));
    world.run("claim charge charge:1").exits(0);
    assert_eq!(
        gateway.send(&charge(&upstream, 1).body(r#"{"order": 1, "amount": 9999}"#)).outcome(),
        "422 payload_mismatch"
    );
}

#[test]
fn a_claim_that_the_agent_was_to_perform_itself_is_not_sent_once_its_type_gains_a_route() {
    let (upstream, world) = (Upstream::start(), World::new(""));
    world.start_runs(&["a"]);
    world.run("claim charge charge:1").exits(0);
    world.configure(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("");
    assert_eq!(
        (gateway.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
        ("403 outcome_unknown", 0)
    );
    world.resolve("charge:1", "--not-occurred").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
}

#[test]
fn a_claim_made_under_another_config_may_be_sent_if_the_ledger_knows_a_route() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "");
    world.write("other.toml", "");
    world.run("claim charge charge:1 --config other.toml").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");

    // But the agent may be performing it itself, as its config says.
    world.run("claim charge charge:2 --config other.toml").exits(0);
    world.run("claim charge charge:2 --config other.toml").exits(21);
}

#[test]
fn a_failed_action_needs_a_new_claim_unless_the_route_claims_for_itself() {
    for (settings, after_failure) in [("", "403 claim_required"), (AUTO, "200 completed")] {
        let upstream = Upstream::scripted(|_: &Message, number| {
            respond(if number == 1 { 402 } else { 200 }, "")
        });
        let (world, gateway) = guarding(&upstream, settings);
        world.run("claim charge charge:1").exits(0);
        assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "402 failed");
        assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), after_failure);
        world.run("claim charge charge:1");
        gateway.send(&charge(&upstream, 1));
        assert_eq!((upstream.hits(), &world.action("charge:1")["attempts"]), (2, &json!(2)));
    }
}

#[test]
fn a_compensated_action_needs_a_claim_even_where_claims_are_automatic() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 1));
    world.resolve("charge:1", "--not-occurred --force").exits(1).says("--compensated");
    world.resolve("charge:1", "--compensated --note refunded").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 claim_required");

    world.run("claim charge charge:1").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).json()["id"], "ch_2");
    assert_eq!(gateway.send(&charge(&upstream, 1)).json()["id"], "ch_2");
    world.run("verify").exits(0);
}

#[test]
fn a_global_key_is_one_effect_in_every_run_and_any_run_may_send_its_claim() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "");
    world.start_runs(&["a", "b", "c"]);
    world.run("claim charge charge:1 --run-id a").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("b")).outcome(), "200 completed");
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("c")).outcome(), "200 replayed");
    world.run("claim charge charge:1 --run-id c").exits(12);
    assert_eq!(upstream.hits(), 1);
    let listed = ["a", "b", "c"].map(|run| {
        world.run(&format!("actions {run} --json")).json()["actions"].as_array().unwrap().len()
    });
    assert_eq!(listed, [1, 1, 0]);
    world.run("verify").exits(0);
}

#[test]
fn a_run_scoped_key_repeats_in_another_run_but_not_while_it_is_in_flight_or_unknown() {
    let (upstream, gate) =
        Upstream::gated(|_: &Message, number| respond(if number == 1 { 500 } else { 200 }, ""));
    let (world, gateway) = guarding(&upstream, "claim = 'auto'\nscope = 'run'");
    world.start_runs(&["a", "b"]);
    let mut first = gateway.begin(&charge(&upstream, 1).in_run("a"));
    upstream.wait_for(1);
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("b")).outcome(), "409 in_flight");
    world.run("claim charge charge:1 --run-id b").exits(20);

    gate.open();
    assert_eq!(first.read().outcome(), "500 unknown");
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("b")).outcome(), "403 outcome_unknown");
    world.run("claim charge charge:1 --run-id b").exits(21);
    assert_eq!(upstream.hits(), 1);

    world.resolve("charge:1", "--occurred").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("b")).outcome(), "200 completed");
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("a")).outcome(), "403 already_completed");
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_request_belongs_to_the_pinned_run_the_named_one_or_the_fallback() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    let run_of = |gateway: &Gateway, order, call: &dyn Fn(Call) -> Call| {
        assert_eq!(gateway.send(&call(charge(&upstream, order))).outcome(), "200 completed");
        world.action(&format!("charge:{order}"))["run_id"].clone()
    };
    world.start_runs(&["old", "newest"]);
    assert_eq!(run_of(&gateway, 1, &|call| call), "newest");
    world.start_runs(&["later"]);
    assert_eq!(run_of(&gateway, 2, &|call| call), "newest");
    // old:token
    assert_eq!(
        run_of(&gateway, 3, &|call| call.header("Proxy-Authorization: Basic b2xkOnRva2Vu")),
        "old"
    );
    assert_eq!(run_of(&gateway, 4, &|call| call.in_run("later")), "later");
    assert_eq!(gateway.send(&charge(&upstream, 5).in_run("typo")).outcome(), "400 bad_request");
    assert_eq!(run_of(&world.gateway("--run-id pinned"), 5, &|call| call.in_run("old")), "pinned");
}

#[test]
fn an_action_that_the_agent_performs_itself_is_in_doubt_when_claimed_again() {
    let world = World::new("");
    world.start_runs(&["a"]);
    world.run("claim deploy v1").exits(0).says("no route has this action type");
    world.run("claim deploy v1").exits(21);
    world.run("actions").exits(20).says("claimed again");
    world.resolve("v1", "--occurred --external-id release-7").exits(0);
    assert_eq!(world.run("claim deploy v1 --json").exits(12).json()["external_id"], "release-7");
}

#[test]
fn moving_a_keys_path_parameter_is_a_rekeying_too() {
    let route = |path| {
        format!(
            "[[routes]]\nhost = 'a.test'\npath = '{path}'\naction_type = 't'\nkey_template = '{{@path.a}}'"
        )
    };
    let world = World::new(&route("/{a}/{b}"));
    world.start_runs(&["r"]);
    world.run("claim t 1").exits(0);
    world.configure(&route("/{b}/{a}"));
    world.run("check").exits(1).says("segment 2");
}

#[test]
fn a_config_that_would_rekey_existing_actions_is_refused_until_accepted() {
    let upstream = Upstream::start();
    let original = charge_route(&upstream, AUTO);
    for changed in
        [original.replace("charge:{order}", "order-{order}"), format!("{original}scope = 'run'")]
    {
        let (world, unused) = World::running(&changed);
        world.kill(unused);
        world.configure(&original);
        let old = world.gateway("");
        old.send(&charge(&upstream, 1));

        world.configure(&changed);
        world.run("gateway --port 0").exits(1).says("continuum check --accept-changes");
        world.run("check").exits(1).says("charge:{order}");
        world.run("check --accept-changes").exits(0);
        assert_eq!(old.send(&charge(&upstream, 2)).outcome(), "403 request_denied");
        assert_eq!(world.gateway("").send(&charge(&upstream, 2)).outcome(), "200 completed");
    }
    assert_eq!(upstream.hits(), 4);
}

#[test]
fn a_response_from_a_google_api_is_not_replayed_to_another_key() {
    let upstream = Upstream::start();
    let (_world, gateway) = World::running(&format!(
        "connect_to = {{ 'mail.googleapis.com:80' = '{}' }}\n[[routes]]\nhost = 'http://mail.googleapis.com'\n\
         path = '/send'\naction_type = 'mail'\nkey_template = '{{@fingerprint}}'\n{AUTO}",
        upstream.address
    ));
    let send = |key: &str| {
        let call = Call::post("http://mail.googleapis.com/send").json("{}");
        gateway.send(&call.header(&format!("X-Goog-Api-Key: {key}"))).outcome()
    };
    assert_eq!(
        ["a", "a", "b"].map(send),
        ["200 completed", "200 replayed", "403 already_completed"]
    );
}
