//! A route can keep its keys, such as people's addresses, out of the ledger.

use crate::harness::*;

const CONCEALED: &str = "conceal_key = true";

fn mail(upstream: &Upstream, address: &str) -> Call {
    charge(upstream, 0).body(format!(r#"{{"order": "{address}"}}"#))
}

#[test]
fn a_concealed_key_guards_its_effect_and_is_nowhere_in_the_store_or_the_log() {
    let upstream = Upstream::scripted(|request: &Message, number| {
        if request.text().contains("bob") {
            respond(500, "")
        } else {
            Upstream::receipt(request, number)
        }
    });
    let (world, gateway) = guarding(&upstream, CONCEALED);
    let ada = mail(&upstream, "ada@example.com");
    assert_eq!(gateway.send(&ada).outcome(), "403 claim_required");
    world.run("claim charge charge:ada@example.com").exits(0);
    assert_eq!([(); 2].map(|()| gateway.send(&ada).outcome()), ["200 completed", "200 replayed"]);

    // A claimer with no config goes by the ledger.
    world.write("empty.toml", "");
    let claim = world.run("claim charge charge:ada@example.com --json --config empty.toml");
    assert_eq!(claim.json()["status"], "completed");
    world.run("claim charge charge:bob@example.com").exits(0);
    assert_eq!(gateway.send(&mail(&upstream, "bob@example.com")).outcome(), "500 unknown");
    world.run("resolve charge charge:bob@example.com --occurred").exits(0);
    let listed = world.run("actions --type charge --key charge:ada@example.com --json").json();
    let key = listed["actions"][0]["key"].as_str().unwrap();
    assert!(key.starts_with("concealed:"), "{key}");
    assert_eq!(world.run(&format!("claim charge {key} --json")).json()["status"], "completed");

    world.wait_for_events("REQUEST_REFUSED", 1);
    assert!(!gateway.stop().contains("example.com"));
    assert!(!world.store_holds("example.com"));
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn the_same_key_has_another_digest_in_another_ledger() {
    let upstream = Upstream::start();
    let [first, second] = [(); 2].map(|()| {
        let (world, gateway) = guarding(&upstream, &format!("{AUTO}\n{CONCEALED}"));
        gateway.send(&charge(&upstream, 1));
        world.actions().remove(0)
    });
    assert!(first["key"] != second["key"] && first["action_id"] != second["action_id"]);
}

#[test]
fn concealing_or_revealing_a_type_that_has_actions_is_a_change_of_keys() {
    for [before, after] in [["", CONCEALED], [CONCEALED, ""]] {
        let upstream = Upstream::start();
        let (world, gateway) = guarding(&upstream, &format!("{AUTO}\n{before}"));
        gateway.send(&charge(&upstream, 1));
        gateway.stop();
        world.configure(&charge_route(&upstream, after));
        world.run("check").says("--accept-changes").says(", concealed");
    }
}

#[test]
fn no_probe_is_asked_about_a_key_that_is_not_kept() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, ""));
    let settings = format!("{AUTO}\n{CONCEALED}\ntimeout = '1s'\nsettle_time = 0");
    let (world, gateway) = guarding(&upstream, &settings);
    gateway.send(&charge(&upstream, 1));
    world.write(
        ".continuum/reconcilers.json",
        r#"{"probes": {"charge": {"command": "echo occurred=true"}}}"#,
    );
    world.run("reconcile").says("it has no probe");
    let probe = format!(
        "probe = {{ url = '{}', absent_when = {{ status = 404 }} }}",
        upstream.url("/{key}")
    );
    world.configure(&charge_route(&upstream, &format!("{settings}\n{probe}")));
    world.run("check").says("a probe cannot ask about {key}");
}

#[test]
fn two_configs_that_disagree_never_give_one_effect_two_keys() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    world.write("concealing.toml", charge_route(&upstream, CONCEALED));
    world.run("--config concealing.toml exec -- true").exits(0);
    let outcomes = [(); 2].map(|()| gateway.send(&charge(&upstream, 1)).outcome());
    assert_eq!(outcomes, ["200 completed", "200 replayed"]);
    world.run("--config concealing.toml claim charge charge:1").exits(12);
}

#[test]
fn a_key_that_looks_like_a_digest_of_arguments_can_be_claimed_after_it_fails() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(402, ""));
    let route = charge_route(&upstream, CONCEALED).replace("charge:{", "arguments:{");
    let (world, gateway) = World::running(&route);
    world.run("claim charge arguments:1").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "402 failed");
    world.run("claim charge arguments:1").exits(0);
    world.run("verify").exits(0);
}
