//! The API on the gateway's own port.

use serde_json::json;

use crate::harness::*;

fn claim(body: &str) -> Call {
    Call::post("http://continuum.internal/v1/claim").body(body)
}

#[test]
fn a_claim_made_over_http_is_the_one_that_the_gateway_honours() {
    let upstream = Upstream::start();
    let (_world, gateway) = guarding(&upstream, "");
    let body = r#"{"action_type": "charge", "key": " charge:1 ", "expect": {"amount": 10.0}}"#;
    let direct = Call::post("/v1/claim")
        .header(&format!("Host: localhost:{}", gateway.address.port()))
        .body(body);
    let reply = gateway.send(&direct).json();
    assert_eq!(
        [&reply["proceed"], &reply["status"], &reply["external_id"]],
        [&json!(true), &json!("started"), &json!(null)]
    );

    assert_eq!(
        gateway.send(&charge(&upstream, 1).body(r#"{"order": 1, "amount": 11}"#)).outcome(),
        "422 payload_mismatch"
    );
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    let again = gateway.tunnel("continuum.internal:80").send(&claim(body));
    assert_eq!(
        (again.status(), &again.json()["proceed"], &again.json()["action_id"]),
        (200, &json!(false), &reply["action_id"])
    );
}

#[test]
fn the_claim_command_uses_the_api_where_continuum_url_is_set() {
    let upstream = Upstream::start();
    let (_world, gateway) = guarding(&upstream, "");
    let (elsewhere, url) = (World::empty(), format!("http://{}", gateway.address));
    let claim = |args: &str| {
        Ran::of(
            elsewhere.command(&format!("claim charge charge:1 {args}")).env("CONTINUUM_URL", &url),
        )
    };
    claim("--run-id typo").exits(2).says("'typo'");
    claim("--expect amount=10").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    Ran::of(
        elsewhere
            .command("claim charge charge:1")
            .envs([("CONTINUUM_URL", "http://continuum.internal"), ("http_proxy", &url)]),
    )
    .exits(12);
    assert!(!elsewhere.path(".continuum/continuum.redb").exists());
}

#[test]
fn a_bad_claim_names_its_cause_and_claims_nothing() {
    let (world, gateway) = World::running("");
    for (body, cause) in [
        ("{", "EOF"),
        (r#"{"action_type": "t"}"#, "missing field `key`"),
        (r#"{"action_type": "t", "key": " "}"#, "`key` is empty"),
        (r#"{"action_type": "t", "key": "k", "expects": {}}"#, "unknown field `expects`"),
        (r#"{"action_type": "t", "key": "k", "expect": {"a": [1]}}"#, "list or an object"),
    ] {
        let refused = gateway.send(&claim(body));
        assert!(
            refused.outcome() == "400 bad_request" && refused.text().contains(cause),
            "{}",
            refused.text()
        );
    }
    let in_no_run = claim(r#"{"action_type": "t", "key": "k", "run_id": "nope"}"#);
    assert_eq!(gateway.send(&in_no_run).outcome(), "404 not_found");
    assert_eq!(gateway.send(&claim(&" ".repeat(100_000))).outcome(), "413 too_large");
    assert!(world.actions().is_empty());
}

#[test]
fn actions_are_listed_in_pages() {
    let (_world, gateway) = World::running("");
    for key in [1, 2, 3, 3] {
        gateway.send(&claim(&format!(r#"{{"action_type": "t", "key": {key}}}"#)));
    }
    let list = |query: &str| {
        gateway.send(&Call::get(&format!("http://continuum.internal/v1/actions?{query}")))
    };
    let keys = |page: &serde_json::Value| {
        page["actions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["key"].as_str().unwrap())
            .collect::<String>()
    };
    let first = list("limit=2&run_id=default").json();
    let second = list(&format!("limit=2&after={}", first["next_after"])).json();
    assert_eq!(
        (keys(&first).as_str(), keys(&second).as_str(), second["next_after"].is_null()),
        ("12", "3", true)
    );
    assert_eq!(keys(&list("status=unknown").json()), "3");
    assert_eq!([list("limit=0").status(), list("run_id=nope").status()], [400, 404]);
}

#[test]
fn the_port_serves_health_and_the_ca_but_no_web_page_and_no_operators_work() {
    let (world, gateway) = World::running("");
    let own = |path: &str| format!("http://{}{path}", gateway.address);
    assert_eq!(gateway.send(&Call::get(&own("/healthz"))).json()["ok"], true);
    assert_eq!(gateway.send(&Call::get(&own("/ca.pem"))).text(), world.read(".continuum/ca.pem"));
    for path in ["/v1/resolve", "/v1/reconcile", "/ca.key"] {
        assert_eq!(gateway.send(&Call::post(&own(path))).outcome(), "404 not_found");
    }
    let from_page =
        claim(r#"{"action_type": "t", "key": "k"}"#).header("Origin: https://evil.test");
    assert_eq!(gateway.send(&from_page).outcome(), "403 request_denied");
    assert!(world.actions().is_empty());
    world.run("gateway --port 0 --bind 0.0.0.0").exits(2).says("loopback");
}
