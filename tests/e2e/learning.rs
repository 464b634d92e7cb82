//! `gateway --learn` and `suggest`.

use serde_json::json;

use crate::harness::*;

/// An upstream under a name that no rule has, which the address guard lets by because it is pinned.
fn pinned(upstream: &Upstream, rules: &str) -> String {
    format!("connect_to = {{ 'shop.test:80' = '{}' }}\n{rules}\n", upstream.address)
}

fn order() -> Call {
    let body = r#"{"amount": 1, "customer_id": "SECRET", "metadata": {"order_id": "SECRET"}, "password": "SECRET", "SECRET@x.test": 1}"#;
    Call::post("http://shop.test/v1/orders?source=SECRET&api_key=SECRET").json(body)
}

#[test]
fn what_is_learned_becomes_a_config_that_guards_the_same_traffic() {
    let upstream = Upstream::start();
    let world = World::new(&pinned(&upstream, ""));
    let gateway = world.gateway("--learn");
    let calls = [
        Call::get("http://shop.test/v1/items/SECRET1?q=SECRET"),
        Call::get("http://shop.test/v1/stock"),
        order(),
        Call::new("DELETE", "http://shop.test/v1/carts/SECRET2"),
    ];
    for call in calls.iter().chain(&calls) {
        assert_eq!(gateway.send(call).outcome(), "200");
    }
    assert_eq!(upstream.hits(), 8);
    let log = gateway.stop();
    assert!(
        log.contains("LEARNING IS ON") && !log.contains("SECRET") && !world.store_holds("SECRET")
    );

    let suggested = world.run("suggest --json").json();
    assert_eq!(
        (&suggested["allow"][0]["prefix"], &suggested["allow"][0]["count"]),
        (&json!("/v1"), &json!(4))
    );
    let [cart, order] = [0, 1].map(|at| &suggested["routes"][at]);
    assert_eq!(
        (&cart["path"], &cart["key_template"]),
        (&json!("/v1/carts/{id}"), &json!("{@fingerprint}"))
    );
    assert_eq!(
        order["candidates"],
        json!(["metadata.order_id", "customer_id", "@query.source", "amount"])
    );

    world.shell("continuum suggest >> .continuum/gateway.toml").exits(0);
    let gateway = world.gateway("");
    let outcomes = || calls.each_ref().map(|call| gateway.send(call).outcome());
    assert_eq!(outcomes(), ["200", "200", "200 completed", "200 completed"]);
    assert_eq!(outcomes(), ["200", "200", "200 replayed", "200 completed"]);
    assert_eq!(world.run("suggest").says("no rules to suggest").stdout, "");
}

#[test]
fn routes_denies_and_the_address_guard_hold_while_learning() {
    let upstream = Upstream::start();
    let rules = "deny = [{ host = 'shop.test', prefix = '/admin' }, { host = 'bad.test' }]\n\
                 routes = [{ host = 'http://shop.test', path = '/v1/orders', action_type = 't', key_template = '{amount}' }]";
    let world = World::new(&pinned(&upstream, rules));
    let gateway = world.gateway("--learn");
    for (call, expected) in [
        (order(), "403 claim_required"),
        (Call::post("http://shop.test/V1//orders"), "403 request_denied"),
        (
            Call::get("http://shop.test/v1/orders").header("X-HTTP-Method-Override: POST"),
            "403 request_denied",
        ),
        (Call::get("http://shop.test/admin"), "403 request_denied"),
        (Call::get("http://shop.test/x/../admin"), "403 request_denied"),
        (Call::new("CONNECT", "bad.test:443"), "403 host_denied"),
        (Call::get(&upstream.url("/")), "403 address_denied"),
    ] {
        assert_eq!(gateway.send(&call).outcome(), expected);
    }
    assert_eq!(upstream.connections(), 0);
    gateway.stop();
    let suggested = world.run("suggest").stdout;
    assert!(
        suggested.contains(&upstream.url(""))
            && !suggested.contains("admin")
            && !suggested.contains("bad.test"),
        "{suggested}"
    );
    assert!(!suggested.contains("[[routes]]"), "{suggested}");
}

#[test]
fn refusals_give_suggestions_too_and_unguarded_writes_are_listed() {
    let upstream = Upstream::start();
    let (world, gateway) =
        World::running(&pinned(&upstream, &allow_all(&upstream, "prefix = '/notes'")));
    let note = Call::post(&upstream.url("/notes/SECRET"));
    let statuses = [order(), Call::new("CONNECT", "docs.test:443"), note.clone(), note]
        .map(|call| gateway.send(&call).status());
    assert_eq!(statuses, [403, 403, 200, 200]);
    gateway.stop();
    let suggested = world.run("suggest").exits(0);
    let unguarded = format!("#   POST {}  (2 times)", upstream.url("/notes/**"));
    let suggested = suggested
        .says("host = \"docs.test\"")
        .says("key_template = \"{metadata.order_id}\"")
        .says(&unguarded);
    assert!(!suggested.stdout.contains("SECRET") && !world.store_holds("SECRET"));
}
