//! Doubt that a machine settles.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::*;

const QUICK: &str = "claim = 'auto'\ntimeout = '1500ms'\nsettle_time = '1ms'";
const LISTED: &str = "occurred_when = { field = 'data.0.id', exists = true }, absent_when = { field = 'data.0', exists = false }, external_id = '{data.0.id}'";

/// Answers every charge with 500, and every probe with whatever the test has set.
fn flaky() -> (Upstream, Arc<Mutex<Vec<u8>>>) {
    let answer = Arc::new(Mutex::new(respond(503, "")));
    let current = answer.clone();
    (
        Upstream::scripted(move |request: &Message, _| {
            if request.start_line.starts_with("GET") {
                current.lock().unwrap().clone()
            } else {
                respond(500, "")
            }
        }),
        answer,
    )
}

/// A world with `charge:1` unknown and no gateway running, whose route then gains `more`.
fn in_doubt(upstream: &Upstream, settings: &str, more: &str) -> World {
    let (world, gateway) = guarding(upstream, settings);
    assert_eq!(gateway.send(&charge(upstream, 1)).outcome(), "500 unknown");
    world.configure(&charge_route(upstream, &format!("{settings}\n{more}")));
    world
}

fn probe(upstream: &Upstream, target: &str, conditions: &str) -> String {
    format!("probe = {{ url = '{}', {conditions} }}", upstream.url(target))
}

#[test]
fn the_gateway_keeps_probing_by_itself_until_the_answer_is_clear() {
    let (upstream, answer) = flaky();
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\n{}", probe(&upstream, "/find?order={key}", LISTED)));
    gateway.send(&charge(&upstream, 0).body(r#"{"order": "a&b=c #é"}"#));
    gateway.wait_for_log("a probe left an action unknown");
    *answer.lock().unwrap() = respond(200, r#"{"data": [{"id": "ch_9"}]}"#);
    gateway.wait_for_log("a probe settled");

    assert_eq!(upstream.seen()[1].target(), "/find?order=charge%3Aa%26b%3Dc%20%23%C3%A9");
    assert_eq!(
        [&world.actions()[0]["status"], &world.actions()[0]["external_id"]],
        ["completed", "ch_9"]
    );
    assert_eq!(world.events("ACTION_RESOLVED")[0]["origin"], "deterministic");
}

#[test]
fn absent_frees_the_key_only_once_the_upstream_is_quiet() {
    let (upstream, answer) = flaky();
    *answer.lock().unwrap() = respond(200, r#"{"data": []}"#);
    let world = in_doubt(&upstream, AUTO, &probe(&upstream, "/find?order={key}", LISTED));
    world.run("reconcile").exits(20).says("could still act");

    let (world, gateway) =
        guarding(&upstream, &format!("{QUICK}\n{}", probe(&upstream, "/find?order={key}", LISTED)));
    gateway.send(&charge(&upstream, 1));
    wait_until("the probe frees it", || world.action("charge:1")["status"] == "failed");
    assert!(
        world.events("ACTION_RESOLVED")[0]["timestamp"].as_str()
            > world.action("charge:1")["quiet_at"].as_str()
    );
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "500 unknown");
}

#[test]
fn anything_unclear_leaves_the_action_alone_and_a_dry_run_records_nothing() {
    let (upstream, answer) = flaky();
    let world = in_doubt(&upstream, QUICK, &probe(&upstream, "/find/{key}", LISTED));
    let answering = |bytes: Vec<u8>, args: &str| {
        *answer.lock().unwrap() = bytes;
        world.run(&format!("reconcile --json {args}"))
    };
    wait_until("the upstream is quiet", || {
        answering(respond(200, r#"{"data": []}"#), "--dry-run").code == 0
    });
    for unclear in [
        respond(401, r#"{"data": []}"#),
        respond(404, ""),
        respond(200, r#"{"error": "no data here"}"#),
        respond(200, r#"{"data": [{}]}"#),
        respond(200, "<html>"),
        respond_with(302, &["Location: /elsewhere"], b""),
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"data\": []}".to_vec(),
        Vec::new(),
    ] {
        let report = answering(unclear, "").exits(20).json();
        assert_eq!(
            (&report["settled_total"], &report["unresolved"][0]["action_type"]),
            (&json!(0), &json!("charge"))
        );
    }
    assert!(world.events("ACTION_RESOLVED").is_empty());
    let settled = format!("charge:{}", world.action("charge:1")["action_id"].as_str().unwrap());
    assert_eq!(
        answering(respond(200, r#"{"data": []}"#), "default").exits(0).json(),
        json!({"run_id": "default", "dry_run": false, "settled_occurred": [], "settled_not_occurred": [settled],
               "unresolved": [], "no_probe_registered": [], "settled_total": 1})
    );
}

#[test]
fn a_probe_is_held_to_denies_and_the_address_guard_and_never_asks_about_another_path() {
    let (upstream, _) = flaky();
    let (other, by_status) = (Upstream::start(), "occurred_when = { status = 200 }");
    let by_name = format!(
        "probe = {{ url = 'http://localhost:{}/{{key}}', {by_status} }}",
        other.address.port()
    );
    for (more, why) in [
        (
            format!("{}\n[[deny]]\nhost = '{}'", probe(&other, "/{key}", by_status), other.address),
            "denied by a rule",
        ),
        (
            format!(
                "{by_name}\n[[deny]]\nhost = '127.0.0.0/8'\nmethods = 'GET'\n[[deny]]\nhost = '::1'"
            ),
            "an address that a deny rule names",
        ),
    ] {
        in_doubt(&upstream, AUTO, &more).run("reconcile").exits(20).says(why);
    }
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\n{}", probe(&other, "/c/{key}", by_status)));
    gateway.send(&charge(&upstream, 0).body(r#"{"order": "/../../health"}"#));
    world.run("reconcile").exits(20).says("cannot stand in a path");
    assert_eq!(other.connections(), 0);
}

#[test]
fn a_probe_cannot_take_another_tenants_or_runs_effect_for_this_ones() {
    for (scope, flags, placeholder) in [
        ("global", ["", "--tenant b"], "tenant"),
        ("global", ["--tenant a", ""], "tenant"),
        ("run", ["", ""], "run_id"),
    ] {
        let (upstream, answer) = flaky();
        let settings = format!("{AUTO}\nscope = '{scope}'");
        let (world, gateway) = guarding(&upstream, &settings);
        for (run, flags) in ["first", "second"].iter().zip(flags) {
            world.run(&format!("start {run} --goal g {flags}")).exits(0);
        }
        gateway.send(&charge(&upstream, 1).in_run("first"));
        world.resolve("charge:1", "--occurred").exits(0);
        gateway.send(&charge(&upstream, 1).in_run("second"));

        *answer.lock().unwrap() = respond(200, r#"{"data": [{"id": "ch_1"}]}"#);
        for (target, code) in [("/{key}".into(), 20), (format!("/{{{placeholder}}}/{{key}}"), 0)] {
            world.configure(&charge_route(
                &upstream,
                &format!("{settings}\n{}", probe(&upstream, &target, LISTED)),
            ));
            world.run("reconcile").exits(code).says("occurred");
        }
        world.run("verify").exits(0);
    }
}

#[test]
fn after_a_resend_from_another_run_a_probe_still_asks_about_the_run_that_first_sent_it() {
    let (upstream, _) = flaky();
    let settings = "claim = 'auto'\nidempotency_header = 'Key'";
    let (world, gateway) = guarding(&upstream, settings);
    world.start_runs(&["first", "second"]);
    for run in ["first", "second"] {
        assert_eq!(gateway.send(&charge(&upstream, 1).in_run(run)).outcome(), "500 unknown");
    }
    world.configure(&charge_route(
        &upstream,
        &format!("{settings}\n{}", probe(&upstream, "/{run_id}/{key}", LISTED)),
    ));
    world.run("reconcile second").exits(20);
    assert_eq!(upstream.seen()[2].target(), "/first/charge%3A1");
    world.run("verify").exits(0);
}

#[test]
fn a_probe_does_not_trust_the_gateways_own_ca_even_in_a_shell_that_does() {
    let (upstream, _) = flaky();
    let world = in_doubt(&upstream, AUTO, "");
    let ours = TestCa::of(&world);
    let impostor = Upstream::tls(&ours, &["127.0.0.1"]);
    world.configure(&charge_route(
        &upstream,
        &probe(&impostor, "/{key}", "occurred_when = { status = 200 }"),
    ));
    world
        .shell("SSL_CERT_FILE=.continuum/bundle.pem continuum reconcile")
        .exits(20)
        .says("TLS failed");
    assert_eq!(impostor.hits(), 0);
}

#[test]
fn only_the_route_that_sent_an_action_probes_it_and_a_probe_that_could_not_find_it_is_warned_of() {
    let ((upstream, _), elsewhere) = (flaky(), Upstream::start());
    let world = in_doubt(&upstream, AUTO, "");
    world.configure(&charge_route(&elsewhere, &probe(&elsewhere, "/{action_id}", LISTED)));
    world
        .run("reconcile")
        .exits(20)
        .says("it has no probe")
        .says("may call a performed effect absent");
}

#[test]
fn a_probe_cannot_take_a_compensated_effect_for_the_new_one() {
    let (upstream, answer) = flaky();
    *answer.lock().unwrap() = respond(200, r#"{"data": [{"id": "ch_refunded"}]}"#);
    let world = in_doubt(&upstream, AUTO, &probe(&upstream, "/{key}", LISTED));
    world.run("reconcile").exits(0);
    world.resolve("charge:1", "--compensated").exits(0);
    world.run("claim charge charge:1").exits(0);
    world.gateway("").send(&charge(&upstream, 1));
    world.run("reconcile").exits(20).says("its key was performed before");
}

fn reconcilers(world: &World, probe: serde_json::Value) {
    world.write(".continuum/reconcilers.json", json!({"probes": {"charge": probe}}).to_string());
}

#[test]
fn a_command_gets_the_action_on_stdin_and_may_return_a_receipt() {
    let ((upstream, _), world) = (flaky(), World::empty());
    world.configure(&charge_route(&upstream, AUTO));
    reconcilers(
        &world,
        json!({"command": r#"cat > asked.json; echo looking; echo '{"occurred": true, "external_id": "ch_7"}'"#}),
    );
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 0).body(r#"{"order": "'; touch pwned; $(touch pwned)"}"#));
    gateway.wait_for_log("a probe settled");

    let (asked, action) = (
        serde_json::from_str::<serde_json::Value>(&world.read("asked.json")).unwrap(),
        &world.actions()[0],
    );
    for field in ["action_id", "action_type", "key", "run_id"] {
        assert_eq!(asked[field], action[field]);
    }
    assert_eq!(
        [&asked["status"], &action["status"], &action["external_id"]],
        ["unknown", "completed", "ch_7"]
    );
    assert!(!world.path("pwned").exists());
}

#[test]
fn a_command_that_fails_rambles_or_hangs_settles_nothing() {
    let (upstream, _) = flaky();
    let world = in_doubt(&upstream, AUTO, "");
    assert_eq!(
        world.run("reconcile --json").exits(20).json()["no_probe_registered"],
        json!([world.action("charge:1")["action_id"]])
    );
    for (probe, why) in [
        (json!({"command": "echo occurred=true; exit 1"}), "the command failed"),
        (json!({"command": "echo occurred=true; echo maybe"}), "last line"),
        (json!({"command": "yes occurred=true"}), "more than 1 MiB"),
        // The helper keeps the test's own pipe open, so this returns only if it is killed too.
        (
            json!({"command": "sleep 3600 & echo occurred=true; wait", "timeout": 0.2}),
            "did not finish",
        ),
    ] {
        reconcilers(&world, probe);
        world.run("reconcile").exits(20).says(why);
    }
    assert_eq!(world.action("charge:1")["status"], "unknown");
}

#[test]
fn a_verdict_is_dropped_if_the_action_moved_on_while_the_probe_ran() {
    let (upstream, _) = flaky();
    let world = in_doubt(&upstream, AUTO, "");
    let id = world.action("charge:1")["action_id"].as_str().unwrap().to_owned();
    reconcilers(
        &world,
        json!({"command": format!("continuum resolve {id} --occurred; echo occurred=false")}),
    );
    world.run("reconcile").exits(20);
    assert_eq!(world.action("charge:1")["status"], "completed");
}

#[test]
fn reconcile_also_asks_about_what_the_agent_was_to_perform_and_takes_its_file_as_config() {
    let world = World::empty();
    world.start_runs(&["r"]);
    world.run("claim deploy v1").exits(0);
    world.write(
        "probes.json",
        r#"{"probes": {"deploy": {"command": "echo FALSE"}, "build": {"type": "artifact_check"}}}"#,
    );
    world.run("reconcile r --config probes.json").exits(0).says("built-in probes are not run");
    world.run("claim deploy v1").exits(0);
}
