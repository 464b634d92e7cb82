//! Whose a key is.

use crate::harness::*;

#[test]
fn tenants_that_an_operator_set_have_keys_and_responses_of_their_own() {
    let upstream = Upstream::start();
    let (world, shared) = guarding(&upstream, "");
    world.run("start for-rival --goal g --tenant rival").exits(0);
    world.run("start for-acme --goal g --tenant acme").exits(0);
    let bound = world.gateway("--tenant acme");
    let as_rival = charge(&upstream, 1).in_run("for-rival");
    for (gateway, call, receipt) in
        [(&bound, &charge(&upstream, 1), "ch_1"), (&shared, &as_rival, "ch_2")]
    {
        world.shell(gateway.send(call).json()["next"].as_str().unwrap()).exits(0);
        assert_eq!(
            [&gateway.send(call).json()["id"], &gateway.send(call).json()["id"]],
            [receipt; 2]
        );
    }
    assert_eq!(shared.send(&charge(&upstream, 1).in_run("for-acme")).json()["id"], "ch_1");

    for (gateway, call) in [
        (&bound, as_rival.clone()),
        (&bound, charge(&upstream, 1).header("X-Continuum-Tenant: rival")),
        (&shared, as_rival.header("X-Continuum-Tenant: acme")),
    ] {
        assert!(gateway.send(&call).text().contains("tenant mismatch"));
    }
    world
        .run("claim charge charge:2 --run-id for-rival --tenant acme")
        .exits(21)
        .says("tenant mismatch");
    let listed = bound.send(&Call::get("http://continuum.internal/v1/actions")).json();
    assert_eq!(
        (listed["actions"].as_array().unwrap().len(), listed["actions"][0]["tenant"].as_str()),
        (1, Some("acme"))
    );
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_tenant_that_the_agent_only_states_neither_repeats_an_effect_nor_gets_anothers_response() {
    let upstream = Upstream::start();
    let (_world, gateway) = guarding(&upstream, AUTO);
    let send = |tenant: &str| {
        gateway
            .send(&charge(&upstream, 1).header(&format!("X-Continuum-Tenant: {tenant}")))
            .outcome()
    };
    assert_eq!(
        ["acme", "acme", "rival", ""].map(send),
        ["200 completed", "200 replayed", "403 already_completed", "403 already_completed"]
    );
}

#[test]
fn binding_a_tenant_over_keys_that_have_none_is_warned_of() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 1));
    world.gateway("--tenant acme").wait_for_log("could be performed again");
    world.configure(&format!("bound_tenant = 'acme'\n{}", charge_route(&upstream, AUTO)));
    world.run("gateway --port 0 --tenant rival").exits(2).says("tenant mismatch");
}

#[test]
fn a_memory_record_is_one_effect_whoever_writes_it_and_only_its_tenant_may() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(
        &charge_route(&upstream, AUTO).replace("charge:{order}", "mem:notes:{owner}:{record}"),
    );
    world.run("start for-acme --goal g --tenant acme").exits(0);
    world.start_runs(&["plain"]);
    let write = |tenant: &str| {
        charge(&upstream, 0).body(format!(r#"{{"owner": "{tenant}", "record": 1}}"#))
    };
    for call in
        [write("rival").in_run("for-acme"), write("rival").header("X-Continuum-Tenant: acme")]
    {
        assert!(gateway.send(&call).text().contains("tenant mismatch"));
    }
    world
        .run("claim remember mem:notes:rival:1 --run-id for-acme")
        .exits(21)
        .says("tenant mismatch");
    assert_eq!(gateway.send(&write("acme").in_run("for-acme")).outcome(), "200 completed");
    assert_eq!(
        (gateway.send(&write("acme").in_run("plain")).outcome().as_str(), upstream.hits()),
        ("403 already_completed", 1)
    );
}

#[test]
fn a_bound_gateway_takes_the_newest_run_that_is_not_another_tenants() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    world.shell("continuum start ours --goal g --tenant one; continuum start theirs --goal g --tenant two").exits(0);
    assert_eq!(world.gateway("--tenant one").send(&charge(&upstream, 1)).status(), 200);
    assert_eq!(world.gateway("--tenant three").send(&charge(&upstream, 2)).status(), 200);
    assert_eq!(
        ["charge:1", "charge:2"].map(|key| world.action(key)["run_id"].clone()),
        ["ours", "default"]
    );
}
